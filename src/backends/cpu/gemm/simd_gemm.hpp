#pragma once

#include "backends/cpu/gemm/gemm.hpp"
#include "ndtape/core/dtype.hpp"

namespace ndtape::detail::cpu {

/// Our own matrix product, for any sizes and strides, on the calling thread.
void simd_gemm(const Product<float>& product);
void simd_gemm(const Product<double>& product);
void simd_gemm(const Product<float>& product, const Epilogue& epilogue);

/// The dot products of `count` rows of a half type with each of at most four vectors, all of `size` elements.
struct HalfDots {
  static constexpr std::int64_t most_vectors = 4;

  DType dtype;
  const void* rows;
  std::int64_t row_stride, size, count, few;
  Matrix<float> vectors;
  float* c;
  std::int64_t row_step, vector_step;
};

void simd_gemm(const HalfDots& product);

}  // namespace ndtape::detail::cpu
