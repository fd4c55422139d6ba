#pragma once

// The kernels of ops/quantized.hpp, and what they share.

#include <cstdint>

#include "backends/cpu/gemm/byte_gemm.hpp"
#include "backends/dense.hpp"
#include "runtime/registry.hpp"

namespace ndtape::detail::cpu {

void add_quantized_matmul(const OpTable& table);
void add_quantized_conv(const OpTable& table);
void add_packed_linear(const OpTable& table);

/// The multiply-adds of bytes that take as long as an addition of floats, for `share_work`.
inline constexpr std::int64_t byte_products_per_addition = 16;

/// Input 0 or 1 in C order, and its zero points.
class ByteOperand {
 public:
  ByteOperand(const KernelCall& call, int index)
      : array_(dense_input(call, index, call.input(index).dtype)), zero_(call.input(index + 2)) {}

  const RawArray& elements() const { return raw(array_); }
  ByteMatrix matrix(std::int64_t offset, std::int64_t row_stride) const {
    return {elements().data<const std::uint8_t>() + offset, row_stride, array_.dtype() == DType::int8,
            zero_.data<const std::uint8_t>(), zero_.shape.empty() ? 0 : zero_.strides[0]};
  }

 private:
  NDArray array_;
  const RawArray& zero_;
};

}  // namespace ndtape::detail::cpu
