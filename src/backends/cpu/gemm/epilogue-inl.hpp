// The stages of an epilogue, on vectors. Compiled once per target: include it after hwy/foreach_target.h.
#if defined(NDTAPE_KERNELS_CPU_EPILOGUE_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef NDTAPE_KERNELS_CPU_EPILOGUE_INL_HPP
#undef NDTAPE_KERNELS_CPU_EPILOGUE_INL_HPP
#else
#define NDTAPE_KERNELS_CPU_EPILOGUE_INL_HPP
#endif

#include "backends/cpu/gemm/epilogue.hpp"
#include "backends/cpu/lanes-inl.hpp"
#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {

/// From one element to a whole vector, for counts that are seldom less.
template <class D> HWY_INLINE hn::Vec<D> load_some(D d, const hn::TFromD<D>* from, std::int64_t count) {
  return HWY_TARGET != HWY_AVX3 && count == lane_count<D> ? hn::LoadU(d, from) : load_partial(d, from, count);
}
template <class D> HWY_INLINE void store_some(hn::Vec<D> v, D d, hn::TFromD<D>* to, std::int64_t count) {
  HWY_TARGET != HWY_AVX3&& count == lane_count<D> ? hn::StoreU(v, d, to) : store_partial(v, d, to, count);
}

/// A block of a matrix, in registers. The last vector of each row has `last_count` elements.
template <class T, int Rows, int Vectors> struct Sums {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr std::int64_t lanes = lane_count<D>;

  /// Zeros. On some targets a vector's own constructor leaves it unset.
  HWY_INLINE explicit Sums(std::int64_t count) : last_count(count) {
    HWY_UNROLL(24)
    for (int s = 0; s < Rows * Vectors; ++s) at[s / Vectors][s % Vectors] = hn::Zero(D());
  }

  HWY_INLINE V load(const T* row, int v) const {
    return v == Vectors - 1 ? load_some(D(), row + v * lanes, last_count) : hn::LoadU(D(), row + v * lanes);
  }

  /// Replaces each sum by `f` of it and its element of `x`, of which only so many rows exist.
  template <class F> HWY_INLINE void combine(const Matrix<T>& x, int rows, const F& f) {
    const T* row = x.data;
    HWY_UNROLL(8)
    for (int i = 0; i < Rows; ++i) {
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) at[i][v] = f(at[i][v], load(row, v));
      if (i + 1 < rows) row += x.row_stride;
    }
  }
  /// The same where `x` may repeat along either axis.
  template <class F> HWY_INLINE void combine_any(const Matrix<T>& x, int rows, const F& f) {
    if (x.column_stride != 0) return x.row_stride == 0 ? combine({x.data, 0, 1}, Rows, f) : combine(x, rows, f);
    const T* row = x.data;
    HWY_UNROLL(8)
    for (int i = 0; i < Rows; ++i) {
      const V number = hn::Set(D(), *row);
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) at[i][v] = f(at[i][v], number);
      if (i + 1 < rows) row += x.row_stride;
    }
  }

  /// The block starts at this element of the epilogue's matrix.
  HWY_INLINE void run_stages(const Epilogue& epilogue, std::int64_t row, std::int64_t column, int rows = Rows) {
    using Kind = Epilogue::Stage::Kind;
    for (const Epilogue::Stage& stage : epilogue.stages()) {
      const Matrix<float>& x = stage.operand;
      if (stage.kind == Kind::at_least || stage.kind == Kind::at_most) {
        const Matrix<float> bound{x.data, 0, 0};
        stage.kind == Kind::at_least ? combine_any(bound, Rows, [](V a, V b) HWY_ATTR { return math::at_least(a, b); })
                                     : combine_any(bound, Rows, [](V a, V b) HWY_ATTR { return math::at_most(a, b); });
        // The ops give the bound where it equals the element, which for -0 shows.
        if (*x.data == 0) combine_any(bound, Rows, [](V a, V b) HWY_ATTR { return a + b; });
      } else if (stage.kind == Kind::add) {
        combine_any(starting_at(x, row, column), rows, [](V a, V b) HWY_ATTR { return a + b; });
      } else if (stage.kind == Kind::multiply) {
        combine_any(starting_at(x, row, column), rows, [](V a, V b) HWY_ATTR { return a * b; });
      } else {
        combine_any(starting_at(x, row, column), rows, [](V a, V b) HWY_ATTR { return a - b; });
      }
    }
  }

  HWY_INLINE void store(T* to, std::int64_t row_stride, int rows = Rows) const {
    HWY_UNROLL(8)
    for (int i = 0; i < Rows; ++i) {
      if (i >= rows) continue;
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors - 1; ++v) hn::StoreU(at[i][v], D(), to + (i * row_stride + v * lanes));
      store_some(at[i][Vectors - 1], D(), to + (i * row_stride + (Vectors - 1) * lanes), last_count);
    }
  }

  std::int64_t last_count;
  V at[Rows][Vectors];
};

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
