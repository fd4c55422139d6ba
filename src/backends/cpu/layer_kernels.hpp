#pragma once

// What plans may ask of the float32 kernels of network layers, beyond what eager calls do. Each gives the bits of the
// eager calls that it stands for. No array is empty.

#include "backends/cpu/gemm/epilogue.hpp"
#include "ndtape/dispatch/kernel.hpp"
#include "ndtape/ops/windows.hpp"

namespace ndtape::detail::cpu {

/// The epilogue's columns are the output's last axis. Both operands have two axes or more.
void matmul_and_finish(const KernelCall& call, const Epilogue& epilogue);

/// Whether a weight of this shape is best stored with its output channels adjacent, and then its input channels.
bool prefers_outputs_last(const Shape& weight, std::int64_t groups, const Ints& stride);
/// Whether `convolve` is at its fastest on an input that has its channels last in memory, and can give such an output.
bool prefers_channels_last(const ConvolveParams& p, const Shape& x, const Shape& weight, const Shape& y);
/// The same for `convolve_transposed`.
bool transposes_by_phases(const ConvolveParams& p, const Shape& x, const Shape& weight);
/// For such an output of `convolve`. The epilogue has a row for each pixel, and room for one more stage.
void convolve_and_finish(const KernelCall& call, int inputs, const Epilogue& epilogue);

/// The first output of `window_max`, and that of `window_sum`, where it and the input have their channels last.
bool pools_channels_last(const PoolWindowParams& p);
void window_max_channels_last(const KernelCall& call);
void window_sum_channels_last(const KernelCall& call);

}  // namespace ndtape::detail::cpu
