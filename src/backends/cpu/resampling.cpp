// Weighted sums of cells along one axis, for resizing and adaptive pooling. Lanes hold the other axes.

#include <algorithm>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/dense.hpp"
#include "backends/taps.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/resampling.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

template <class T> struct Mixer {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  using Taps = std::span<const TapRows::Tap>;
  static constexpr D d{};
  static constexpr int64_t lanes = lane_count<D>;

  /// Writes `Vectors` vectors of one row, or unless `Whole` just `width` lanes.
  template <int Vectors, bool Whole>
  static HWY_INLINE void mix_short(Taps taps, const T* x, int64_t stride, T* out, int64_t width) {
    V sums[Vectors];
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) sums[v] = hn::Set(d, taps.empty() ? T{0} : -T{0});
    for (const auto [cell, weight] : taps) {
      const V factor = hn::Set(d, static_cast<T>(weight));
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) {
        const T* const from = x + (cell * stride + v * lanes);
        sums[v] = hn::MulAdd(factor, Whole ? hn::LoadU(d, from) : load_partial(d, from, width), sums[v]);
      }
    }
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v)
      Whole ? hn::StoreU(sums[v], d, out + v * lanes) : store_partial(sums[v], d, out, width);
  }

  static constexpr std::size_t longest_chain = 64;

  /// The same for one vector and any number of taps, which are summed pairwise.
  static HWY_NOINLINE void mix_long(Taps taps, const T* x, int64_t stride, T* out, int64_t width) {
    if (taps.size() <= longest_chain) return mix_short<1, false>(taps, x, stride, out, width);
    HWY_ALIGN T halves[2][lanes] = {};
    mix_long(taps.first(taps.size() / 2), x, stride, halves[0], width);
    mix_long(taps.subspan(taps.size() / 2), x, stride, halves[1], width);
    store_partial(hn::Load(d, halves[0]) + hn::Load(d, halves[1]), d, out, width);
  }

  static HWY_INLINE void mix_row(Taps taps, const T* x, T* out, int64_t size) {
    int64_t i = 0;
    if (taps.size() <= longest_chain) {
      for (; i + 4 * lanes <= size; i += 4 * lanes) mix_short<4, true>(taps, x + i, size, out + i, lanes);
      for (; i + lanes <= size; i += lanes) mix_short<1, true>(taps, x + i, size, out + i, lanes);
    }
    for (; i < size; i += lanes) mix_long(taps, x + i, size, out + i, std::min(lanes, size - i));
  }

  static void run(const KernelCall& call) {
    const TapRows matrix(call);
    const Dense<T> x(call, 0);
    T* const out = call.output().data<T>();
    const int64_t cells = matrix.cells, rows = matrix.rows, inner = matrix.inner;
    if (cells == 0) return void(std::fill_n(out, call.output().size, T{0}));
    if (2 * inner >= lanes || matrix.outer < 4) {
      return share_work(matrix.outer * rows, inner * (matrix.tap_count() / rows + 1),
                        [&](int64_t begin, int64_t end) HWY_ATTR {
                          for (int64_t i = begin, slab = begin / rows, row = begin % rows; i < end; ++i) {
                            mix_row(matrix.taps_of(row), x.begin() + slab * cells * inner, out + i * inner, inner);
                            if (++row < rows) continue;
                            row = 0;
                            ++slab;
                          }
                        });
    }
    // Too few elements follow the axis to fill a vector, so some slabs at a time are transposed to lie in the lanes.
    const int64_t band = std::min((std::max(cells, rows) * inner > 1024 ? 1 : 4) * lanes, matrix.outer);
    share_work((matrix.outer - 1) / band + 1, band * inner * (matrix.tap_count() + rows + cells),
               [&](int64_t begin, int64_t end) HWY_ATTR {
                 const Buffer<T> before({cells, inner, band}), after({rows, inner, band});
                 for (int64_t slab = begin * band; slab < std::min(end * band, matrix.outer); slab += band) {
                   const int64_t count = std::min(band, matrix.outer - slab);
                   copy_transposing<false>(d, cells * inner, count, x.begin() + slab * cells * inner, cells * inner,
                                           before.begin(), count);
                   for (int64_t row = 0; row < rows; ++row)
                     mix_row(matrix.taps_of(row), before.begin(), after.begin() + row * inner * count, inner * count);
                   copy_transposing<false>(d, count, rows * inner, after.begin(), count, out + slab * rows * inner,
                                           rows * inner);
                 }
               });
  }
};

void mix_cells(const KernelCall& call) {
  call.output().dtype == DType::float32 ? Mixer<float>::run(call) : Mixer<double>::run(call);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(mix_cells);

void add_resampling(const OpTable& table) {
  for (const DType dtype : {DType::float32, DType::float64})
    table.add_kernel("mix_cells", Backend::cpu, dtype, [](const KernelCall& call) {
      HWY_DYNAMIC_DISPATCH(mix_cells)(call);
    });
}

}  // namespace ndtape::detail::cpu
#endif
