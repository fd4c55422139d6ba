#pragma once

// What ops ask of the tape, which is defined in a layer above them.

#include <vector>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/dispatch/backward.hpp"

namespace ndtape::detail {

/// Runs `work` with all of this thread's tapes paused.
void without_recording(FunctionRef<void()> work);

namespace ops {

/// The gradient rule of a fused op, from `equivalent`: the same function of its saved inputs, written in other ops.
void gradients_of_equivalent(Backward& backward,
                             FunctionRef<std::vector<NDArray>(const std::vector<NDArray>&)> equivalent);

}  // namespace ops
}  // namespace ndtape::detail
