#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <numbers>

#include "ndtape/ops/ops.hpp"

namespace ndtape::detail {

inline void check_schedule(std::string_view schedule, std::int64_t steps, double factor) {
  if (steps < 1) fail(schedule, "the number of steps is {}, and must be 1 or more", steps);
  if (!(factor >= 0 && std::isfinite(factor))) fail(schedule, "the factor is {}, and must be 0 or more", factor);
}

}  // namespace ndtape::detail

namespace ndtape::optim {

/// From the number of steps taken so far, a factor for the learning rate. Both are arrays of rank 0, and ops compute
/// it.
using Schedule = std::function<NDArray(const NDArray& steps)>;

/// Multiplies by `factor` once every `period` steps. A period of 1 gives an exponential decay.
inline Schedule step_decay(std::int64_t period, double factor) {
  detail::check_schedule("step_decay", period, factor);
  return [=](const NDArray& taken) { return pow(factor, floor_divide(taken, period)); };
}

/// From 1 to `last` over so many steps, in a straight line or along half a cosine. It then stays there.
inline Schedule linear_decay(std::int64_t steps, double last = 0) {
  detail::check_schedule("linear_decay", steps, last);
  return [=](const NDArray& taken) { return 1 + minimum(taken / steps, 1) * (last - 1); };
}

inline Schedule cosine_decay(std::int64_t steps, double last = 0) {
  detail::check_schedule("cosine_decay", steps, last);
  return [=](const NDArray& taken) {
    return last + (1 + cos(minimum(taken / steps, 1) * std::numbers::pi)) * ((1 - last) / 2);
  };
}

/// Rises evenly from 1 / steps to 1, and then follows `after` from its start.
inline Schedule warmup(std::int64_t steps, Schedule after = {}) {
  detail::check_schedule("warmup", steps, 1);
  return [steps, after = std::move(after)](const NDArray& taken) {
    const NDArray rising = minimum((taken + 1) / steps, 1);
    return after ? where(taken < steps, rising, after(maximum(taken - steps, 0))) : rising;
  };
}

}  // namespace ndtape::optim
