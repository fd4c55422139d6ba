#pragma once

// Large products, and convolutions with channels last, which are products whose rows lie anywhere.

#include <cstdint>
#include <span>

#include "backends/cpu/gemm/epilogue.hpp"

namespace ndtape::detail::cpu {

/// The sum of one product for each tap of a window, which differ only in where their operands start. The order of
/// each sum depends on `k` and the number of taps alone, and so not on any layout.
template <class T> struct PackedProduct : Product<T> {
  static constexpr std::int64_t most_taps = 1024, only_tap[] = {0};

  /// Where each tap's a starts, and the step between the taps' b. With several, a's columns must be adjacent, and so
  /// must b's columns, or else its taps and then its rows.
  std::span<const std::int64_t> taps = only_tap;
  std::int64_t tap_stride = 0;
  /// Where each row of a starts, in place of its stride.
  const std::int64_t* rows = nullptr;
  /// Only for float.
  const Epilogue* epilogue = nullptr;
};

/// On the calling thread. No size may be zero.
void packed_gemm(const PackedProduct<float>& product);
void packed_gemm(const PackedProduct<double>& product);

}  // namespace ndtape::detail::cpu
