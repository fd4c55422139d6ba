// Arranges a product for the caches, and hands it to the register tiles.

#include "backends/cpu/gemm/simd_gemm.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "backends/cpu/scratch.hpp"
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
using tiles::max_columns;

/// How many elements stay in the first-level cache beside what else is needed, and are safe to put on the stack.
template <class T> constexpr int64_t near_size = 32 * (1024 / sizeof(T));

/// A packed block of b fills half the second-level cache that processors with the target have at least.
template <class T> constexpr int64_t block_size = (HWY_TARGET == HWY_AVX3 ? 512 : 128) * (1024 / sizeof(T));
/// The terms of each sum that a block holds.
template <class T> constexpr int64_t block_depth = HWY_TARGET == HWY_AVX3 ? 2048 / sizeof(T) : 256;
/// The rows of a that are packed at once: whole tiles, and whole squares to transpose.
constexpr int64_t packed_rows = 48;

constexpr int64_t round_up(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

/// The step that cuts `size` into even parts of at most `limit`, a multiple of `unit`.
constexpr int64_t even_step(int64_t size, int64_t limit, int64_t unit) {
  return round_up(size <= limit ? size : (size - 1) / ((size - 1) / limit + 1) + 1, unit);
}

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

/// Covers `p` with tiles, and meanwhile fetches the b of `next` from memory, a share before each tile.
template <class T> void multiply_looking_ahead(const Product<T>& p, int64_t panel_stride, const Product<T>& next) {
  constexpr int64_t line = 64 / sizeof(T);
  const bool in_rows = next.b.column_stride == 1;
  const int64_t length = in_rows ? next.n : next.k, stride = in_rows ? next.b.row_stride : next.b.column_stride;
  const int64_t runs = in_rows ? next.k : next.n, lines = (length + line - 1) / line;
  const int64_t share = runs * lines / (((p.m - 1) / tiles::max_rows + 1) * ((p.n - 1) / max_columns<T> + 1)) + 1;
  int64_t run = 0, at = 0;
  tiles::multiply(p, panel_stride, [&] {
    for (int64_t left = share; left > 0 && run < runs;) {
      const int64_t end = std::min(lines, at + left);
      for (left -= end - at; at < end; ++at) __builtin_prefetch(next.b.data + (run * stride + at * line), 0, 2);
      if (at < lines) break;
      at = 0;
      ++run;
    }
  });
}

/// The block after the one at these terms and columns; one of no terms after the last.
template <class T> Product<T> block_after(const Product<T>& p, int64_t l, int64_t depth, int64_t j, int64_t width) {
  const int64_t term = l + depth < p.k ? l + depth : 0, column = term == 0 ? j + width : j;
  if (column >= p.n) return p.terms(0, 0);
  return p.terms(term, std::min(depth, p.k - term)).block(0, p.m, column, std::min(width, p.n - column));
}

/// Whether b is large, and used so little that waiting for it would count, as a layer's weight is for a few rows.
/// Fetching it ahead costs a tenth if it is in the cache after all, and saves up to half if not.
template <class T> bool waits_for_b(const Product<T>& p) {
  // A thread's share of the columns counts as the whole matrix.
  const int64_t width = std::max(p.n, p.b.row_stride);
  return p.m <= 64 && p.n >= 128 && p.k >= 16 * near_size<T> / width && (p.b.column_stride == 1 || p.b.row_stride == 1);
}

/// For so few rows that packing b would cost more than it saves. Taking a few of b's rows at a time reads each in
/// order, which the prefetcher can follow.
template <class T> HWY_NOINLINE void multiply_streaming_b(const Product<T>& p) {
  constexpr int64_t width = 4096 / sizeof(T);
  const int64_t depth = std::max<int64_t>(16, near_size<T> / 2 / p.n);
  const bool looks_ahead = p.m > tiles::max_rows && waits_for_b(p);
  for (int64_t j = 0; j < p.n; j += width) {
    const Product<T> panel = p.block(0, p.m, j, std::min(width, p.n - j));
    for (int64_t l = 0; l < p.k; l += depth) {
      const Product<T> block = panel.terms(l, std::min(depth, p.k - l));
      looks_ahead ? multiply_looking_ahead(block, max_columns<T>, block_after(p, l, depth, j, width))
                  : tiles::multiply(block);
    }
  }
}

/// Packs b block by block, in panels of one tile's width. A few rows of a then stay in the first-level cache while
/// the block streams past from the second. Those rows are read in place if they are contiguous.
template <class T> HWY_NOINLINE void multiply_packed(const Product<T>& p) {
  constexpr int64_t a_stride = block_depth<T> + lanes<T>;
  static_assert((block_size<T> + packed_rows * a_stride) * sizeof(T) <= scratch_bytes);
  T* const packed_b = static_cast<T*>(thread_scratch());
  T* const packed_a = packed_b + block_size<T>;
  const bool pack_a = std::abs(p.a.column_stride) > 1 && p.n > max_columns<T>;
  // The next block then needs room too, twice over, and shorter tiles spread its fetching more evenly.
  const bool looks_ahead = !pack_a && waits_for_b(p);
  const int64_t size = looks_ahead ? 2 * near_size<T> : block_size<T>;
  const int64_t depth = even_step(p.k, looks_ahead ? 512 / int64_t{sizeof(T)} : block_depth<T>, 1);
  const int64_t width = even_step(p.n, size / depth / max_columns<T> * max_columns<T>, max_columns<T>);
  const int64_t height = pack_a ? packed_rows : p.m;
  const int64_t b_stride = std::min(max_columns<T>, round_up(p.n, lanes<T>));

  for (int64_t j = 0; j < p.n; j += width) {
    for (int64_t l = 0; l < p.k; l += depth) {
      const Product<T> block = p.terms(l, std::min(depth, p.k - l)).block(0, p.m, j, std::min(width, p.n - j));
      // Going across a few contiguous rows at a time reads them in order.
      const int64_t band = p.b.column_stride == 1 ? 8 : block.k;
      for (int64_t row = 0; row < block.k; row += band) {
        for (int64_t column = 0; column < block.n; column += max_columns<T>) {
          tiles::copy_rows(std::min(band, block.k - row), std::min(max_columns<T>, block.n - column),
                           starting_at(block.b, row, column), packed_b + (column * block.k + row * b_stride), b_stride);
        }
      }
      for (int64_t i = 0; i < p.m; i += height) {
        Product<T> strip = block.block(i, std::min(height, p.m - i), 0, block.n);
        strip.b = {packed_b, b_stride, 1};
        if (pack_a) {
          tiles::copy_rows(strip.m, strip.k, strip.a, packed_a, a_stride);
          strip.a = {packed_a, a_stride, 1};
        }
        looks_ahead ? multiply_looking_ahead(strip, block.k * max_columns<T>, block_after(p, l, depth, j, width))
                    : tiles::multiply(strip, block.k * max_columns<T>);
      }
    }
  }
}

template <class T> HWY_NOINLINE void multiply_any(const Product<T>& p) {
  const bool b_in_rows = p.b.column_stride == 1 || p.n == 1;
  // Tiles put c's columns in the lanes. With few of those, the terms of the sums or c's rows fill them better.
  if (p.n <= std::min(4, lanes<T> / 2) && p.a.column_stride == 1 && p.k >= 16 * p.n) {
    return multiply_by_dots(p.k, p.m, p.a, p.n, transposed(p.b), p.c, p.c_row_stride, 1, p.accumulate);
  }
  if (p.m <= 4 && p.b.row_stride == 1 && p.k >= 16 * p.m && (!b_in_rows || p.n == 1)) {
    return multiply_by_dots(p.k, p.n, transposed(p.b), p.m, p.a, p.c, 1, p.c_row_stride, p.accumulate);
  }
  if (p.n == 1 && p.m > 1 && p.a.row_stride == 1 && p.c_row_stride == 1) {
    return multiply_streaming_b(Product<T>{1, p.m, p.k, transposed(p.b), transposed(p.a), p.c, p.m, p.accumulate});
  }
  if (std::max(p.k, p.n) <= near_size<T> && p.k * round_up(p.n, lanes<T>) <= near_size<T>) {
    return b_in_rows ? tiles::multiply(p) : multiply_with_b_on_stack(p);
  }
  return b_in_rows && p.m <= 3 * tiles::max_rows ? multiply_streaming_b(p) : multiply_packed(p);
}

template <class T> HWY_INLINE void multiply(const Product<T>& p) {
  // A product that is one short tile has no time to spare for choosing.
  if (p.m <= tiles::max_rows && p.k < 16 && p.b.column_stride == 1) {
    int64_t columns = p.n;
    const tiles::Tile<T> tile = tiles::tiles_for<T>(columns)[p.m - 1];
    if (columns == p.n) return tile(p, p.a.data, p.b.data, p.c, columns);
  }
  multiply_any(p);
}

void multiply_floats(const Product<float>& p) { multiply(p); }
void multiply_doubles(const Product<double>& p) { multiply(p); }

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

void simd_gemm(const HalfDots& product) { HWY_DYNAMIC_DISPATCH(multiply_halves)(product); }

void simd_gemm(const Product<float>& product) { HWY_DYNAMIC_DISPATCH(multiply_floats)(product); }

void simd_gemm(const Product<double>& product) { HWY_DYNAMIC_DISPATCH(multiply_doubles)(product); }

}  // namespace ndtape::detail::cpu
#endif
