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
#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using namespace bands;

/// The first of equal cells wins. NaN is kept apart, which keeps the chain of maxima short.
struct Largest {
  HWY_INLINE void take(V x) {
    best = math::at_least(best, x);
    has_nan = hn::Or(has_nan, hn::IsNaN(x));
  }
  HWY_INLINE V result() const {
    return hn::IfThenElse(has_nan, hn::Set(D(), std::numeric_limits<float>::quiet_NaN()), best);
  }

  V best;
  hn::Mask<D> has_nan;
};

struct ScaledSum {
  HWY_INLINE void take(V x) { sum += x * scale; }
  HWY_INLINE V result() const { return sum; }

  V sum, scale;
};

template <class Fold>
HWY_INLINE void fold_cells(const Fold& start, std::span<const float* const> cells, int64_t channels, float* y) {
  for (int64_t channel = 0; channel < channels; channel += lanes) {
    const int64_t count = std::min(lanes, channels - channel);
    Fold fold = start;
    for (const float* const cell : cells) fold.take(load_some(D(), cell + channel, count));
    store_some(fold.result(), D(), y + channel, count);
  }
}

template <class Fold> void pool(const KernelCall& call, const Fold& fold) {
  const auto& p = params<PoolWindowParams>(call);
  const Shape& shape = call.input(0).shape;
  const WindowAxis down = WindowAxis::of(-2, p, shape, p.kernel, p.size),
                   across = WindowAxis::of(-1, p, shape, p.kernel, p.size);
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

void pool_max(const KernelCall& call) {
  pool(call, Largest{hn::Set(D(), -std::numeric_limits<float>::infinity()), hn::FirstN(D(), 0)});
}
void pool_sum(const KernelCall& call) {
  pool(call, ScaledSum{hn::Zero(D()), hn::Set(D(), static_cast<float>(params<WindowSumParams>(call).scale))});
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
