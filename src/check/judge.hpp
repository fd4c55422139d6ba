#pragma once

#include "check/line.hpp"
#include "check/slopes.hpp"
#include "ndtape/check/check_gradients.hpp"

namespace ndtape::detail::checking {

/// What a slope is held to.
struct Standard {
  Standard(const Subject& subject, double largest_gradient, const CheckOptions& options);

  /// With the larger steps, and the coarser resolution, that suit noise above round-off.
  Standard for_noise() const;

  /// The difference that is let through however precise the numerical slope is.
  double allowance(double tape, double numerical) const {
    return atol + rtol * std::max(std::abs(tape), std::abs(numerical));
  }

  Precision precision;
  /// The largest gradient of this variable, and of any.
  double scale;
  double overall_scale = 0;
  double rtol;
  double atol;
  std::optional<double> fixed_step;
  /// The most round-off that values inside the function could plausibly leave in its outputs.
  double hidden_noise;
  double stated_noise;
  bool outputs_finite;
};

struct Judgement {
  Verdict verdict = Verdict::noisy;
  double numerical = std::numeric_limits<double>::quiet_NaN();
  double tolerance = infinity;
  /// The smallest step behind `numerical`.
  double step = 0;
  /// Whether the slopes on the two sides are known, and agree.
  bool smooth = false;
};

/// Holds the tape's slope along a line against differences.
Judgement judge(Line& line, const Standard& standard);

/// How many tolerances the tape's slope is from that of three steps down to `step`. It guides a search, and is no
/// verdict.
double suspicion(Line& line, const Standard& standard, double step);

}  // namespace ndtape::detail::checking
