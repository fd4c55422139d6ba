#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <utility>
#include <vector>

#include "ndtape/core/shape.hpp"

namespace ndtape {

/// What a check made of one entry of an input.
enum class Verdict : std::uint8_t {
  right,
  wrong,
  /// The slopes on the two sides differ, and the tape's value lies between them.
  kink,
  /// The numerical derivative is too uncertain to tell.
  noisy,
};

/// One entry that was checked by itself.
struct EntryCheck {
  /// 1 for the gradient, 2 for the gradient's gradient, and so on.
  int order = 1;
  /// The inputs count first and then the captured parameters. At higher orders, upstream gradients follow those.
  int input = 0;
  Ints index;
  /// Whether this is the imaginary part of a complex entry.
  bool imaginary = false;
  Verdict verdict = Verdict::noisy;
  /// The derivative of the outputs' randomly weighted sum, from the tape and from differences.
  double tape = 0;
  double numerical = 0;
  /// How far apart those two may be.
  double tolerance = 0;
};

namespace detail {

struct Findings {
  bool ok = false;
  bool repeatable = true;
  std::string culprit;
  std::string text;
  std::vector<EntryCheck> entries;
  std::int64_t covered = 0;
  double sensitivity = 0;
};

}  // namespace detail

/// The result of `check_gradients`. Print it for the diagnosis.
class [[nodiscard]] GradCheck {
 public:
  explicit GradCheck(detail::Findings findings) noexcept : findings_(std::move(findings)) {}

  /// Whether no entry is wrong and at least one could be judged, at every order.
  bool ok() const noexcept { return findings_.ok; }

  /// The name of the op that is to blame for a failure, "untracked copy" where values left the tape, or nothing.
  const std::string& culprit() const noexcept { return findings_.culprit; }

  /// Whether the function gave the same result for the same inputs. If not, nothing was checked.
  bool repeatable() const noexcept { return findings_.repeatable; }

  /// Every entry that was checked by itself, at every order.
  const std::vector<EntryCheck>& entries() const noexcept { return findings_.entries; }

  /// How many of the entries that were checked by themselves got this verdict at the first order.
  std::int64_t count(Verdict verdict) const noexcept {
    std::int64_t found = 0;
    for (const EntryCheck& entry : entries()) found += entry.order == 1 && entry.verdict == verdict ? 1 : 0;
    return found;
  }
  std::int64_t kinks() const noexcept { return count(Verdict::kink); }

  /// How many entries were judged at the first order, by themselves or together along a random direction.
  std::int64_t covered() const noexcept { return findings_.covered; }

  /// The smallest error that would have shown in any entry judged right, as a fraction of its input's largest gradient.
  double sensitivity() const noexcept { return findings_.sensitivity; }

  friend const std::string& to_string(const GradCheck& report) noexcept { return report.findings_.text; }

 private:
  detail::Findings findings_;
};

std::ostream& operator<<(std::ostream& stream, const GradCheck& report);

}  // namespace ndtape

template <> struct fmt::formatter<ndtape::GradCheck> : ndtape::detail::ToStringFormatter {};
