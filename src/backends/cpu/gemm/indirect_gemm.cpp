#include "backends/cpu/gemm/indirect_gemm.hpp"

#include <array>

#include "backends/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/indirect_gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/gemm_tiles-inl.hpp"
#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

template <class T> struct Indirect {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr int64_t lanes = lane_count<D>;
  static constexpr int64_t most_depth = 320;
  static constexpr int most_vectors = tiles::max_vectors;

  /// Computes `Rows` rows of c, from `row` on, and a range of columns in steps of `Vectors`, for the terms in a range.
  /// Only the last vector may be partly outside the columns.
  template <int Rows, int Vectors>
  static void strip(const IndirectProduct<T>& p, int64_t row, int64_t column, int64_t end, int64_t first,
                    int64_t last) {
    std::array<const T*, Rows> a;
    for (int i = 0; i < Rows; ++i) a[i] = p.a.data + p.a.offsets[row + i] + first;
    const int64_t* const offsets = p.b.offsets + first;
    const T* const starts = first == 0 && p.starts != nullptr ? p.starts + row : nullptr;
    for (; column < end; column += Vectors * lanes) {
      const T* const b = p.b.data + column;
      const int64_t last_count = std::min(lanes, end - column - (Vectors - 1) * lanes);
      tiles::multiply_in_registers<D, Rows, Vectors, true>(
          last - first, [a](int i, int64_t l) { return a[i][l]; },
          [=](int64_t l, int v) HWY_ATTR { return hn::LoadU(D(), b + offsets[l] + v * lanes); },
          tiles::Destination<T>{p.c + row * p.c_row_stride + column, p.c_row_stride, last_count, true, starts});
    }
  }

  template <int Vectors>
  static constexpr std::array by_rows{strip<1, Vectors>, strip<2, Vectors>, strip<3, Vectors>,
                                      strip<4, Vectors>, strip<5, Vectors>, strip<6, Vectors>};
  static constexpr std::array by_vectors{by_rows<1>, by_rows<2>, by_rows<std::min(3, most_vectors)>,
                                         by_rows<most_vectors>};

  /// For a column that would have a vector almost to itself: the terms go in the lanes instead.
  static void lone_column(const IndirectProduct<T>& p, int64_t top, int64_t bottom, int64_t column, int64_t first,
                          int64_t last) {
    T terms[most_depth];
    for (int64_t l = first; l < last; ++l) terms[l - first] = p.b.data[p.b.offsets[l] + column];
    T* const c = p.c + top * p.c_row_stride + column;
    for (int64_t i = 0; first == 0 && p.starts != nullptr && i < bottom - top; ++i)
      c[i * p.c_row_stride] = p.starts[top + i];
    add_dots(bottom - top, last - first, {p.a.data + first, p.a.offsets + top}, terms, c, p.c_row_stride);
  }

  /// Blocks of both operands stay in the second-level cache, and one panel of b in the first.
  static void multiply(const IndirectProduct<T>& p) {
    constexpr int64_t panel = most_vectors * lanes, height = 96;
    const int64_t n = p.k >= 64 && p.n % lanes <= lanes / 8 ? p.n / lanes * lanes : p.n;
    const int64_t depth = (p.k - 1) / ((p.k - 1) / most_depth + 1) + 1, whole = p.n / panel * panel;
    for (int64_t top = 0; top < p.m; top += height) {
      const int64_t bottom = std::min(p.m, top + height);
      for (int64_t first = 0; first < p.k; first += depth) {
        const int64_t last = std::min(p.k, first + depth);
        int64_t column = 0;
        if (p.m == 1) strip<1, 8>(p, 0, 0, column = p.n / (8 * lanes) * (8 * lanes), first, last);
        // With few rows or few terms there is nothing to keep, and long steps save calls.
        for (int64_t end = 0; column < n; column = end) {
          end = column >= whole ? n : p.m <= 6 || p.k <= 32 ? whole : column + panel;
          const auto& run = by_vectors[(std::min(end - column, panel) - 1) / lanes];
          for (int64_t row = top, rows = 0; row < bottom; row += rows) {
            const int64_t left = bottom - row;
            rows = left <= 6 ? left : left <= 8 ? 4 : 6;
            run[rows - 1](p, row, column, end, first, last);
          }
        }
        for (; column < p.n; ++column) lone_column(p, top, bottom, column, first, last);
      }
    }
  }

  static void add_dots(int64_t rows, int64_t size, const Rows<T>& a, const T* vector, T* c, int64_t c_stride) {
    for (int64_t i = 0; i < rows; ++i)
      c[i * c_stride] += static_cast<T>(sum_row<T>(
          size, [](V x, V y) HWY_ATTR { return x * y; }, a.data + a.offsets[i], vector));
  }
};

template <class T> constexpr IndirectLoops<T> indirect{Indirect<T>::multiply, Indirect<T>::add_dots};

const IndirectLoops<float>* float_indirect_loops() { return &indirect<float>; }
const IndirectLoops<double>* double_indirect_loops() { return &indirect<double>; }

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(float_indirect_loops);
HWY_EXPORT(double_indirect_loops);

template <> const IndirectLoops<float>& indirect_loops() { return *HWY_DYNAMIC_DISPATCH(float_indirect_loops)(); }
template <> const IndirectLoops<double>& indirect_loops() { return *HWY_DYNAMIC_DISPATCH(double_indirect_loops)(); }

}  // namespace ndtape::detail::cpu
#endif
