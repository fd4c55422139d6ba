#pragma once

#include <cstdint>
#include <functional>

#include "ndtape/core/ndarray.hpp"

namespace ndtape::optim {

/// From the number of steps taken so far, a factor for the learning rate. Both are arrays of rank 0, and ops compute
/// it.
using Schedule = std::function<NDArray(const NDArray& steps)>;

/// Multiplies by `factor` once every `period` steps. A period of 1 gives an exponential decay.
Schedule step_decay(std::int64_t period, double factor);

/// From 1 to `last` over so many steps, in a straight line or along half a cosine. It then stays there.
Schedule linear_decay(std::int64_t steps, double last = 0);
Schedule cosine_decay(std::int64_t steps, double last = 0);

/// Rises evenly from 1 / steps to 1, and then follows `after` from its start.
Schedule warmup(std::int64_t steps, Schedule after = {});

}  // namespace ndtape::optim
