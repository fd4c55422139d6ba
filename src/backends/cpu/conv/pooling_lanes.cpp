// Pooling with a vector of channels at each cell.

#include <limits>

#include "backends/cpu/conv/channel_lanes.hpp"
#include "backends/cpu/layer_kernels.hpp"
#include "backends/cpu/simd.hpp"
#include "ndtape/core/pool.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/pooling_lanes.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/conv/bands-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using namespace bands;

/// The first of equal cells wins, or the first NaN.
struct Largest {
  HWY_INLINE V start() const { return hn::Set(D(), -std::numeric_limits<float>::infinity()); }
  HWY_INLINE V operator()(V best, V x) const { return hn::IfThenElse(hn::Or(x <= best, hn::IsNaN(best)), best, x); }
};

struct ScaledSum {
  HWY_INLINE V start() const { return hn::Zero(D()); }
  HWY_INLINE V operator()(V sum, V x) const { return sum + x * hn::Set(D(), scale); }

  float scale;
};

template <class Fold>
HWY_INLINE void fold_cells(Fold fold, std::span<const float* const> cells, int64_t channels, float* y) {
  for (int64_t channel = 0; channel < channels; channel += lanes) {
    const int64_t count = std::min(lanes, channels - channel);
    V result = fold.start();
    for (const float* const cell : cells) result = fold(result, load_some(D(), cell + channel, count));
    store_some(result, D(), y + channel, count);
  }
}

template <class Fold> void pool(const KernelCall& call, Fold fold) {
  const auto& p = params<PoolWindowParams>(call);
  const Shape& shape = call.input(0).shape;
  const WindowAxis down = WindowAxis::of(-2, p, shape, p.kernel), across = WindowAxis::of(-1, p, shape, p.kernel);
  const Images x = Images::of(call.input(0)), y = Images::of(call.output());
  const int64_t channels = shape[1], taps = down.taps * across.taps;
  share_work(shape[0] * down.outputs, across.outputs * channels * taps / 4, [&](int64_t begin, int64_t end) HWY_ATTR {
    PoolVector<const float*> cells(taps);
    for (int64_t line = begin; line < end; ++line) {
      const int64_t example = line / down.outputs, row = line % down.outputs;
      for (int64_t column = 0; column < across.outputs; ++column) {
        std::size_t count = 0;
        for (int64_t i = 0; i < down.taps; ++i) {
          for (int64_t j = 0; j < across.taps && down.is_inside(down.cell(row, i)); ++j) {
            if (across.is_inside(across.cell(column, j)))
              cells[count++] = x.at(example, 0, down.cell(row, i), across.cell(column, j));
          }
        }
        fold_cells(fold, {cells.data(), count}, channels, y.at(example, 0, row, column));
      }
    }
  });
}

void pool_max(const KernelCall& call) { pool(call, Largest()); }
void pool_sum(const KernelCall& call) {
  pool(call, ScaledSum{static_cast<float>(params<WindowSumParams>(call).scale)});
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(pool_max);
HWY_EXPORT(pool_sum);

bool pools_channels_last(const PoolWindowParams& p) {
  return p.kernel.rank() <= 2 && element_count(p.kernel) <= most_narrow_terms;
}

void window_max_channels_last(const KernelCall& call) { HWY_DYNAMIC_DISPATCH(pool_max)(call); }

void window_sum_channels_last(const KernelCall& call) { HWY_DYNAMIC_DISPATCH(pool_sum)(call); }

}  // namespace ndtape::detail::cpu
#endif
