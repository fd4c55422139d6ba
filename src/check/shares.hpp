#pragma once

// How much of a wrong slope each suspect explains.

#include <map>
#include <optional>
#include <string>

#include "check/examination.hpp"
#include "check/trace.hpp"

namespace ndtape::detail::checking {

/// A custom op's part of the error, as a fraction of the whole. It is negative where it offsets the others.
struct OpShare {
  double share = 0;
  std::int64_t calls = 0;
  /// The call with the largest part.
  std::int64_t worst_place = 0;
  double worst_share = 0;
};

/// The part of the error that passes through the cuts of one kind, and the cut that carries most of it.
struct CutShare {
  double share;
  const Cut* worst;
};

/// Splits the error along some leads. Parts too small to measure are left out.
class Shares {
 public:
  Shares(const Subject& subject, const Trace& trace, std::vector<Lead> leads);

  /// Whether the error is a finite number, without which it has no parts.
  bool measurable() const { return !leads_.empty(); }
  /// By the op's name.
  std::map<std::string, OpShare> of_custom_ops() const;
  std::optional<CutShare> of_cuts(Cut::Kind kind) const;

 private:
  std::vector<Estimate> measure(const Frozen& frozen, bool with_calls) const;
  Reals changes(const Lead& lead, double step, const Frozen& frozen, bool with_calls) const;

  const Subject& subject_;
  const Trace& trace_;
  std::vector<Lead> leads_;
  double total_ = 0;
};

}  // namespace ndtape::detail::checking
