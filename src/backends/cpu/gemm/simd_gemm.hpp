#pragma once

#include "backends/cpu/gemm/gemm.hpp"

namespace ndtape::detail::cpu {

/// Our own matrix product, for any sizes and strides, on the calling thread.
void simd_gemm(const Product<float>& product);
void simd_gemm(const Product<double>& product);

}  // namespace ndtape::detail::cpu
