#pragma once

#include <span>

#include "backends/cpu/loops/simd_runs.hpp"
#include "ndtape/core/raw_array.hpp"

namespace ndtape::detail::cpu {

/// Covers `output`, which is not empty, with calls of `run`. The inputs have any strides and broadcast to the output,
/// which has any strides too. Each is the same elements as the output or does not overlap it.
void run_elementwise(const SimdRun& run, const RawArray& output, std::span<const RawArray* const> inputs);

}  // namespace ndtape::detail::cpu
