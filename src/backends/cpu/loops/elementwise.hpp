#pragma once

#include <span>

#include "backends/cpu/loops/simd_runs.hpp"
#include "ndtape/core/raw_array.hpp"

namespace ndtape::detail::cpu {

/// Covers `output`, which is not empty, with calls of `run`. The inputs have any strides and broadcast to the output,
/// which has any strides too. Each is the same elements as the output or does not overlap it. Real operands of
/// other dtypes than the run's are converted on the way.
void run_elementwise(const SimdRun& run, const RawArray& output, std::span<const RawArray* const> inputs);

/// Serves a call with repeated inputs through a run that takes none, by giving it blocks of copies. `items` has the
/// sizes of the output's elements and of each input's.
void run_on_copies(RunFunction run, void* out, const void* const* inputs,
                   const std::array<std::uint8_t, 1 + max_run_inputs>& items, unsigned repeated, std::int64_t count);

}  // namespace ndtape::detail::cpu
