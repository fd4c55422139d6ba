#pragma once

// The constants of gelu's two forms.

#include <numbers>

namespace ndtape::detail::gates {

inline constexpr double root_half = std::numbers::sqrt2 / 2;
/// The normal density at 0.
inline constexpr double normal_peak = std::numbers::inv_sqrtpi * root_half;

/// The approximate gate (1 + tanh(u / 2)) / 2 is sigmoid(u), with u = linear · x + cubic · x³.
inline constexpr double linear = 4 * normal_peak;
inline constexpr double cubic = 0.044715 * linear;

}  // namespace ndtape::detail::gates
