// Products that are too small or too thin for packing to pay.

#include "backends/cpu/gemm/simd_gemm.hpp"

#include <algorithm>
#include <cstdint>

#include "backends/cpu/gemm/packed_gemm.hpp"
#include "backends/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd_gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/gemm_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;
using tiles::lanes;
using tiles::round_up;

/// How many elements stay in the first-level cache beside what else is needed, and are safe to put on the stack.
template <class T> constexpr int64_t near_size = 32 * (1024 / sizeof(T));

/// Dot products of each of `count` contiguous rows with each of a few `vectors`, all of `size` elements.
template <class T, class Stored>
HWY_NOINLINE void multiply_by_dots(int64_t size, int64_t count, const Matrix<Stored>& rows, int64_t few,
                                   const Matrix<T>& vectors, T* c, int64_t row_step, int64_t vector_step, bool add) {
  constexpr int64_t depth = near_size<T> / 4;
  HWY_ALIGN T buffer[near_size<T>];
  for (int64_t l = 0; l < size; l += depth) {
    const int64_t terms = std::min(depth, size - l);
    Matrix<T> near = starting_at(vectors, 0, l);
    if (near.column_stride != 1) {
      tiles::copy_rows(few, terms, near, buffer, depth);
      near = {buffer, depth, 1};
    }
    for (int64_t i = 0, taken = 0; i < count; i += taken) {
      taken = count - i >= 4 ? 4 : 1;
      for (int64_t v = 0; v < few; ++v) {
        (taken == 4 ? tiles::dots<4, 2, T, Stored>
                    : tiles::dots<1, 4, T, Stored>)(terms, starting_at(rows, i, l).data, rows.row_stride,
                                                    near.data + v * near.row_stride,
                                                    c + (i * row_step + v * vector_step), row_step, add || l > 0);
      }
    }
  }
}

/// For a b that is small but whose columns are not adjacent.
template <class T> HWY_NOINLINE void multiply_with_b_on_stack(const Product<T>& p) {
  HWY_ALIGN T buffer[near_size<T>];
  const int64_t stride = round_up(p.n, lanes<T>);
  tiles::copy_rows(p.k, p.n, p.b, buffer, stride);
  tiles::multiply(Product<T>{p.m, p.n, p.k, p.a, {buffer, stride, 1}, p.c, p.c_row_stride, p.accumulate});
}

/// For so few rows that packing b would cost more than it saves. Taking a few of b's rows at a time reads each in
/// order, which the prefetcher can follow.
template <class T> HWY_NOINLINE void multiply_streaming_b(const Product<T>& p) {
  constexpr int64_t width = 4096 / sizeof(T);
  const int64_t depth = std::max<int64_t>(16, near_size<T> / 2 / p.n);
  for (int64_t j = 0; j < p.n; j += width) {
    const Product<T> panel = p.block(0, p.m, j, std::min(width, p.n - j));
    for (int64_t l = 0; l < p.k; l += depth) tiles::multiply(panel.terms(l, std::min(depth, p.k - l)));
  }
}

/// Multiplies, unless packing b would be faster.
template <class T> HWY_NOINLINE bool multiply_unpacked(const Product<T>& p) {
  const bool b_in_rows = p.b.column_stride == 1 || p.n == 1;
  // Tiles put c's columns in the lanes. With few of those, the terms of the sums or c's rows fill them better.
  if (p.n <= std::min(4, lanes<T> / 2) && p.a.column_stride == 1 && p.k >= 16 * p.n) {
    multiply_by_dots(p.k, p.m, p.a, p.n, transposed(p.b), p.c, p.c_row_stride, 1, p.accumulate);
  } else if (p.m <= 4 && p.b.row_stride == 1 && p.k >= 16 * p.m && (!b_in_rows || p.n == 1)) {
    multiply_by_dots(p.k, p.n, transposed(p.b), p.m, p.a, p.c, 1, p.c_row_stride, p.accumulate);
  } else if (p.n == 1 && p.m > 1 && p.a.row_stride == 1 && p.c_row_stride == 1) {
    multiply_streaming_b(Product<T>{1, p.m, p.k, transposed(p.b), transposed(p.a), p.c, p.m, p.accumulate});
  } else if (std::max(p.k, p.n) <= near_size<T> && p.k * round_up(p.n, lanes<T>) <= near_size<T>) {
    b_in_rows ? tiles::multiply(p) : multiply_with_b_on_stack(p);
  } else if (b_in_rows && p.m <= tiles::max_rows) {
    multiply_streaming_b(p);
  } else {
    return false;
  }
  return true;
}

template <class T> HWY_INLINE void multiply(const Product<T>& p) {
  // A product that is one short tile has no time to spare for choosing.
  if (p.m <= tiles::max_rows && p.k < 16 && p.b.column_stride == 1) {
    int64_t columns = p.n;
    const tiles::Tile<T> tile = tiles::tiles_for<T>(columns)[p.m - 1];
    if (columns == p.n) return tile(p, p.a.data, p.b.data, p.c, columns);
  }
  if (!multiply_unpacked(p)) packed_gemm(PackedProduct<T>{p});
}

void multiply_floats(const Product<float>& p) { multiply(p); }
void multiply_doubles(const Product<double>& p) { multiply(p); }

void multiply_and_finish(const Product<float>& p, const Epilogue& epilogue) {
  if (multiply_unpacked(p)) return run_epilogue(epilogue, p.c, p.c_row_stride, p.m, p.n);
  PackedProduct<float> packed{p};
  packed.epilogue = &epilogue;
  packed_gemm(packed);
}

void multiply_halves(const HalfDots& p) {
  const auto run = [&]<class Half>(Half) HWY_ATTR {
    multiply_by_dots(p.size, p.count, Matrix<Half>{static_cast<const Half*>(p.rows), p.row_stride, 1}, p.few, p.vectors,
                     p.c, p.row_step, p.vector_step, false);
  };
  p.dtype == DType::float16 ? run(Float16()) : run(BFloat16());
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(multiply_floats);
HWY_EXPORT(multiply_doubles);
HWY_EXPORT(multiply_halves);
HWY_EXPORT(multiply_and_finish);

void simd_gemm(const Product<float>& product, const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(multiply_and_finish)(product, epilogue);
}

void simd_gemm(const HalfDots& product) { HWY_DYNAMIC_DISPATCH(multiply_halves)(product); }

void simd_gemm(const Product<float>& product) { HWY_DYNAMIC_DISPATCH(multiply_floats)(product); }

void simd_gemm(const Product<double>& product) { HWY_DYNAMIC_DISPATCH(multiply_doubles)(product); }

}  // namespace ndtape::detail::cpu
#endif
