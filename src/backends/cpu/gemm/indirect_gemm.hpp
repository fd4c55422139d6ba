#pragma once

// Products of matrices whose rows lie anywhere, which is how a convolution reads its input without unfolding it.

#include <cstdint>

namespace ndtape::detail::cpu {

/// Row i is the adjacent elements from data + offsets[i] on.
template <class T> struct Rows {
  const T* data;
  const std::int64_t* offsets;
};

/// Each row of b is read up to a multiple of 64 bytes.
template <class T> struct IndirectProduct {
  std::int64_t m, n, k;
  Rows<T> a, b;
  T* c;
  std::int64_t c_row_stride;
  /// What each row of c starts from; null to add to c.
  const T* starts;
};

template <class T> struct IndirectLoops {
  void (*multiply)(const IndirectProduct<T>& product);
  /// Adds to c[i · c_stride] the dot product of `size` elements of row i and of `vector`.
  void (*add_dots)(std::int64_t rows, std::int64_t size, const Rows<T>& a, const T* vector, T* c,
                   std::int64_t c_stride);
};

/// The loops of the current SIMD target, for float or double.
template <class T> const IndirectLoops<T>& indirect_loops();
template <> const IndirectLoops<float>& indirect_loops();
template <> const IndirectLoops<double>& indirect_loops();

}  // namespace ndtape::detail::cpu
