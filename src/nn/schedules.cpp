#include "ndtape/nn/schedules.hpp"

#include <cmath>
#include <numbers>

#include "ndtape/ops/rounding.hpp"
#include "ndtape/ops/trigonometry.hpp"

namespace ndtape::optim {
namespace {

void check(std::string_view schedule, std::int64_t steps, double factor) {
  if (steps < 1) detail::fail(schedule, "the number of steps is {}, and must be 1 or more", steps);
  if (!(factor >= 0 && std::isfinite(factor)))
    detail::fail(schedule, "the factor is {}, and must be 0 or more", factor);
}

}  // namespace

Schedule step_decay(std::int64_t period, double factor) {
  check("step_decay", period, factor);
  return [=](const NDArray& taken) { return pow(factor, floor_divide(taken, period)); };
}

Schedule linear_decay(std::int64_t steps, double last) {
  check("linear_decay", steps, last);
  return [=](const NDArray& taken) { return 1 + minimum(taken / steps, 1) * (last - 1); };
}

Schedule cosine_decay(std::int64_t steps, double last) {
  check("cosine_decay", steps, last);
  return [=](const NDArray& taken) {
    return last + (1 + cos(minimum(taken / steps, 1) * std::numbers::pi)) * ((1 - last) / 2);
  };
}

Schedule warmup(std::int64_t steps, Schedule after) {
  check("warmup", steps, 1);
  return [steps, after = std::move(after)](const NDArray& taken) {
    const NDArray rising = minimum((taken + 1) / steps, 1);
    return after ? where(taken < steps, rising, after(maximum(taken - steps, 0))) : rising;
  };
}

}  // namespace ndtape::optim
