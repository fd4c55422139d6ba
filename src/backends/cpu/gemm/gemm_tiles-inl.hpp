// The innermost loops of the matrix product. Compiled once per target: include it after hwy/foreach_target.h.
#if defined(NDTAPE_KERNELS_CPU_GEMM_TILES_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef NDTAPE_KERNELS_CPU_GEMM_TILES_INL_HPP
#undef NDTAPE_KERNELS_CPU_GEMM_TILES_INL_HPP
#else
#define NDTAPE_KERNELS_CPU_GEMM_TILES_INL_HPP
#endif

#include <algorithm>
#include <array>
#include <cstdint>

#include <hwy/highway.h>

#include "backends/cpu/gemm/gemm.hpp"
#include "backends/cpu/halves-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE::tiles {

using std::int64_t;

template <class T> using Wide = hn::ScalableTag<T>;
/// For rows so short that most of a wide vector would be masked off, at a price in every load and store.
template <class T> using Narrow = hn::CappedTag<T, 4>;
template <class T> inline constexpr int lanes = lane_count<Wide<T>>;

/// The sums of a tile, one row of b and one element of a all but fill the 32 or 16 registers.
inline constexpr int max_rows = 6;
inline constexpr int max_vectors = HWY_TARGET == HWY_AVX3 || (HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64) ? 4 : 2;
template <class T> inline constexpr int64_t max_columns = int64_t{max_vectors} * lanes<T>;

constexpr int64_t round_up(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

/// The step that cuts `size` into even parts of at most `limit`, a multiple of `unit`.
constexpr int64_t even_step(int64_t size, int64_t limit, int64_t unit) {
  return round_up(size <= limit ? size : (size - 1) / ((size - 1) / limit + 1) + 1, unit);
}

/// Where masks cost nothing, one kernel serves whole and partial last vectors.
inline constexpr bool masks_are_free = HWY_TARGET == HWY_AVX3;

/// Where a tile's sums go, and what they are added to.
template <class T> struct Destination {
  T* c;
  int64_t row_stride;
  /// The elements in the last vector of a row.
  int64_t last_count;
  bool accumulate;
  /// A number for each row, in place of what c holds; null for none.
  const T* starts = nullptr;
};

/// The kernel of every product: `Rows` by `Vectors` sums of `k` terms, in registers. `a(i, l)` gives an element of one
/// operand and `b(l, v)` a vector of the other, wherever those lie. With `Partial`, the last vector may be short.
template <class D, int Rows, int Vectors, bool Partial, class A, class B, class T = hn::TFromD<D>>
HWY_INLINE void multiply_in_registers(int64_t k, const A a, const B b, const Destination<T> to) {
  constexpr int64_t width = lane_count<D>;
  const D d;
  hn::Vec<D> sums[Rows * Vectors];
  HWY_UNROLL(24)
  for (auto& sum : sums) sum = hn::Zero(d);
  int64_t l = 0;
  do {
    hn::Vec<D> row[Vectors];
    HWY_UNROLL(8)
    for (int v = 0; v < Vectors; ++v) row[v] = b(l, v);
    HWY_UNROLL(6)
    for (int i = 0; i < Rows; ++i) {
      const auto factor = hn::Set(d, a(i, l));
      HWY_UNROLL(8)
      for (int v = 0; v < Vectors; ++v) sums[i * Vectors + v] = hn::MulAdd(factor, row[v], sums[i * Vectors + v]);
    }
  } while (++l < k);

  const bool is_short = Partial && (masks_are_free || to.last_count < width);
  // All loads come first: one that follows a masked store to the same vector's worth of memory has to wait.
  if (to.starts != nullptr) {
    HWY_UNROLL(24)
    for (int s = 0; s < Rows * Vectors; ++s) sums[s] += hn::Set(d, to.starts[s / Vectors]);
  } else if (to.accumulate) {
    HWY_UNROLL(24)
    for (int s = 0; s < Rows * Vectors; ++s) {
      const T* from = to.c + s / Vectors * to.row_stride + s % Vectors * width;
      sums[s] += is_short && s % Vectors == Vectors - 1 ? load_partial(d, from, to.last_count) : hn::LoadU(d, from);
    }
  }
  HWY_UNROLL(24)
  for (int s = 0; s < Rows * Vectors; ++s) {
    T* place = to.c + s / Vectors * to.row_stride + s % Vectors * width;
    if (is_short && s % Vectors == Vectors - 1) {
      store_partial(sums[s], d, place, to.last_count);
    } else {
      hn::StoreU(sums[s], d, place);
    }
  }
}

/// Computes `Rows` by `columns` elements of c from the given corners of strided operands. The strides and the length of
/// the sums come from `p`; b's columns must be adjacent.
template <class D, int Rows, int Vectors, bool Partial, class T = hn::TFromD<D>>
void tile(const Product<T>& p, const T* a, const T* b, T* c, int64_t columns) {
  constexpr int64_t width = lane_count<D>;
  const int64_t last_count = columns - (Vectors - 1) * width;
  // GCC takes a masked load for a write, and would read the strides again after each.
  const int64_t a_row_stride = p.a.row_stride, a_column_stride = p.a.column_stride, b_row_stride = p.b.row_stride;
  multiply_in_registers<D, Rows, Vectors, Partial>(
      p.k, [=](int i, int64_t l) { return a[i * a_row_stride + l * a_column_stride]; },
      [=](int64_t l, int v) HWY_ATTR {
        const T* from = b + l * b_row_stride + v * width;
        return Partial && v == Vectors - 1 ? load_partial(D(), from, last_count) : hn::LoadU(D(), from);
      },
      Destination<T>{c, p.c_row_stride, last_count, p.accumulate});
}

template <class T> using Tile = void (*)(const Product<T>&, const T*, const T*, T*, int64_t);

/// The tiles of one width, for 1 to `max_rows` rows.
template <class D, int Vectors, bool Partial>
inline constexpr std::array<Tile<hn::TFromD<D>>, max_rows> tiles_of{
    tile<D, 1, Vectors, Partial>, tile<D, 2, Vectors, Partial>, tile<D, 3, Vectors, Partial>,
    tile<D, 4, Vectors, Partial>, tile<D, 5, Vectors, Partial>, tile<D, 6, Vectors, Partial>};

/// The tiles for as many of `columns` as one can take. Sets `columns` to that number.
template <class T> HWY_INLINE const Tile<T>* tiles_for(int64_t& columns) {
  if constexpr (masks_are_free) {
    if (columns <= lane_count<Narrow<T>>) return tiles_of<Narrow<T>, 1, true>.data();
  } else if constexpr (lanes<T> > 1) {
    if (columns < lanes<T>) return tiles_of<Wide<T>, 1, true>.data();
  }
  columns = std::min(masks_are_free ? columns : columns / lanes<T> * lanes<T>, max_columns<T>);
  if (columns <= lanes<T>) return tiles_of<Wide<T>, 1, masks_are_free>.data();
  if constexpr (max_vectors == 4) {
    if (columns > 3 * lanes<T>) return tiles_of<Wide<T>, 4, masks_are_free>.data();
    if (columns > 2 * lanes<T>) return tiles_of<Wide<T>, 3, masks_are_free>.data();
  }
  return tiles_of<Wide<T>, 2, masks_are_free>.data();
}

/// Covers c with tiles, a few rows at a time.
template <class T> HWY_INLINE void multiply(const Product<T>& p) {
  for (int64_t i = 0, rows = 0; i < p.m; i += rows) {
    // A last tile of one or two rows would have too few sums to hide their latency.
    const int64_t left = p.m - i;
    rows = left <= max_rows ? left : left <= max_rows + 2 ? 4 : max_rows;
    for (int64_t j = 0, columns = 0; j < p.n; j += columns) {
      columns = p.n - j;
      const Tile<T> run = tiles_for<T>(columns)[rows - 1];
      run(p, p.a.data + i * p.a.row_stride, p.b.data + j, p.c + (i * p.c_row_stride + j), columns);
    }
  }
}

/// `count` elements, or a whole vector of them, which are widened if they are of a half type.
template <class T, bool Whole, class Stored>
HWY_INLINE hn::Vec<Wide<T>> load_as(const Stored* from, int64_t count = 0) {
  if constexpr (std::is_same_v<T, Stored>) {
    return Whole ? hn::LoadU(Wide<T>(), from) : load_partial(Wide<T>(), from, count);
  } else {
    const typename Halves<Stored>::Tag tag;
    const auto* const bits = reinterpret_cast<const std::uint16_t*>(from);
    return Halves<Stored>::unpack(Whole ? hn::LoadU(tag, bits) : load_partial(tag, bits, count));
  }
}

/// Writes or adds to `out` the dot products of `vector` with `Rows` contiguous rows, in `Chains` sums each.
template <int Rows, int Chains, class T, class Stored>
void dots(int64_t size, const Stored* rows, int64_t row_stride, const T* vector, T* out, int64_t out_stride, bool add) {
  constexpr int64_t width = lanes<T>;
  const Wide<T> d;
  hn::Vec<Wide<T>> sums[Rows][Chains];
  HWY_UNROLL(8)
  for (int s = 0; s < Rows * Chains; ++s) sums[s / Chains][s % Chains] = hn::Zero(d);
  int64_t l = 0;
  for (; l + Chains * width <= size; l += Chains * width) {
    HWY_UNROLL(4)
    for (int chain = 0; chain < Chains; ++chain) {
      const int64_t at = l + chain * width;
      const auto x = hn::LoadU(d, vector + at);
      HWY_UNROLL(4)
      for (int i = 0; i < Rows; ++i) {
        sums[i][chain] = hn::MulAdd(load_as<T, true>(rows + (i * row_stride + at)), x, sums[i][chain]);
      }
    }
  }
  for (; l < size; l += width) {
    const int64_t count = std::min(width, size - l);
    const auto x = load_partial(d, vector + l, count);
    HWY_UNROLL(4)
    for (int i = 0; i < Rows; ++i) {
      sums[i][0] = hn::MulAdd(load_as<T, false>(rows + (i * row_stride + l), count), x, sums[i][0]);
    }
  }
  HWY_UNROLL(4)
  for (int i = 0; i < Rows; ++i) {
    HWY_UNROLL(4)
    for (int chain = 1; chain < Chains; ++chain) sums[i][0] += sums[i][chain];
    const T sum = hn::GetLane(hn::SumOfLanes(d, sums[i][0]));
    out[i * out_stride] = add ? out[i * out_stride] + sum : sum;
  }
}

/// Copies a matrix into contiguous rows. `to_stride` must be a multiple of the lanes: rows may be padded up to one.
template <class T>
HWY_NOINLINE void copy_rows(int64_t rows, int64_t columns, const Matrix<T>& from, T* to, int64_t to_stride) {
  const Wide<T> d;
  const auto [data, row_stride, column_stride] = from;
  if (column_stride == 1) {
    for (int64_t i = 0; i < rows; ++i) {
      const T* row = data + i * row_stride;
      int64_t j = 0;
      for (; j + lanes<T> <= columns; j += lanes<T>) hn::StoreU(hn::LoadU(d, row + j), d, to + (i * to_stride + j));
      if (j < columns) hn::StoreU(load_partial(d, row + j, columns - j), d, to + (i * to_stride + j));
    }
  } else if (row_stride == 1 && rows > 1) {
    if (std::min(rows, columns) <= 4)
      return copy_transposing<true>(Narrow<T>(), rows, columns, data, column_stride, to, to_stride);
    copy_transposing<true>(d, rows, columns, data, column_stride, to, to_stride);
  } else {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) to[i * to_stride + j] = data[i * row_stride + j * column_stride];
    }
  }
}

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE::tiles
HWY_AFTER_NAMESPACE();

#endif
