#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ndtape/core/ndarray.hpp"

namespace ndtape {

struct CheckOptions {
  /// The highest order of derivative to check, from 1 to 8.
  int order = 1;
  /// Arrays that the function captures, such as a model's weights, to check as if they were further inputs.
  std::vector<NDArray> parameters = {};
  /// For each input and then each parameter, a boolean array that picks the entries to check. Undefined picks all.
  std::vector<NDArray> masks = {};
  /// One central difference with this step, where otherwise steps are chosen for each entry.
  std::optional<double> step = {};
  /// An entry within atol + rtol · |gradient| is right. With a fixed step they default to 1e-5 and 1e-8.
  std::optional<double> rtol = {};
  std::optional<double> atol = {};
  /// For a function that is only solved to a tolerance: each output y is right to within noise · max(|y|, 1).
  double noise = 0;
  bool stop_at_first_failure = false;
  /// How many entries to check one by one. By default it follows from the function's cost; the rest are checked
  /// together along random directions.
  std::optional<std::int64_t> max_entries = {};
  /// Gives every call the same random numbers and the same captured arrays, so that dropout and the like can be
  /// checked.
  bool replay = false;
  /// Chooses the upstream gradients and the directions.
  std::uint64_t seed = 0;
  /// Called now and then with the share of the check that is done. It never falls, and ends at 1.
  std::function<void(double)> progress = {};
};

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
  /// In the input. For a Jacobian given to `check_derivative`, the output's index comes before that.
  Ints index;
  /// Whether this is the imaginary part of a complex entry.
  bool imaginary = false;
  Verdict verdict = Verdict::noisy;
  /// The derivative that is being checked, and the one from differences. Where `check_gradients` meets several
  /// outputs, they are those of a randomly weighted sum.
  double tape = 0;
  double numerical = 0;
  /// How far apart those two may be.
  double tolerance = 0;
};

namespace detail {

struct Findings {
  bool ok = false;
  bool inconclusive = false;
  bool repeatable = true;
  std::vector<std::string> culprits;
  std::string text;
  std::vector<EntryCheck> entries;
  std::int64_t covered = 0;
  double sensitivity = 0;
};

}  // namespace detail

/// The result of `check_gradients` or `check_derivative`. Print it for the diagnosis.
class [[nodiscard]] GradCheck {
 public:
  explicit GradCheck(detail::Findings findings) noexcept : findings_(std::move(findings)) {}

  /// Whether nothing is wrong and most entries could be judged, at every order.
  bool ok() const noexcept { return findings_.ok; }

  /// Whether nothing was found wrong, but too little could be judged for a pass. Such a check is not ok.
  bool inconclusive() const noexcept { return findings_.inconclusive; }

  /// The name of the op that explains most of a failure, "untracked copy" where values left the tape, or nothing.
  const std::string& culprit() const noexcept {
    static const std::string nobody;
    return findings_.culprits.empty() ? nobody : findings_.culprits.front();
  }

  /// Each one that matters, from the most to blame.
  const std::vector<std::string>& culprits() const noexcept { return findings_.culprits; }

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
