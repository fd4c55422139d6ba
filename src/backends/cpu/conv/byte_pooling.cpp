// Max pooling with a vector of channels at each cell, for int8 and uint8.

#include <algorithm>

#include "backends/cpu/conv/byte_layers.hpp"
#include "backends/cpu/conv/channel_lanes.hpp"
#include "backends/cpu/simd.hpp"
#include "runtime/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/byte_pooling.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

template <class T> void pool_bytes(const KernelCall& call) {
  const auto& p = params<PoolWindowParams>(call);
  const RawArray &x = call.input(0), &y = call.output();
  const WindowAxis down = WindowAxis::of(-2, p, x.shape, p.kernel, p.size),
                   across = WindowAxis::of(-1, p, x.shape, p.kernel, p.size);
  const int64_t channels = x.shape[1], cost = across.outputs * channels * down.taps * across.taps / 16 + 1;
  share_work(x.shape[0] * down.outputs, cost, [&](int64_t begin, int64_t end) HWY_ATTR {
    constexpr hn::ScalableTag<T> d;
    constexpr int64_t lanes = lane_count<hn::ScalableTag<T>>;
    const int64_t pitch = x.strides[-2], step = x.strides[-1];
    for (int64_t line = begin; line < end; ++line) {
      const int64_t example = line / down.outputs, row = line % down.outputs;
      const T* const image = x.data<const T>() + example * x.strides[0];
      const auto [top, bottom] = down.seen(row, 1);
      for (int64_t column = 0; column < across.outputs; ++column) {
        const auto [left, right] = across.seen(column, 1);
        T* const to = y.data<T>() + (example * y.strides[0] + row * y.strides[-2] + column * y.strides[-1]);
        for (int64_t channel = 0; channel < channels; channel += lanes) {
          const int64_t count = std::min(lanes, channels - channel);
          auto best = hn::Set(d, hwy::LimitsMin<T>());
          for (int64_t i = top; i < bottom; ++i) {
            for (int64_t j = left; j < right; ++j) {
              const T* const cell = image + (i * pitch + j * step + channel);
              best = hn::Max(best, count == lanes ? hn::LoadU(d, cell) : load_partial(d, cell, count));
            }
          }
          count == lanes ? hn::StoreU(best, d, to + channel) : store_partial(best, d, to + channel, count);
        }
      }
    }
  });
}

void pool_byte_max(const KernelCall& call) {
  call.input(0).dtype == DType::int8 ? pool_bytes<std::int8_t>(call) : pool_bytes<std::uint8_t>(call);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(pool_byte_max);

void byte_max_channels_last(const KernelCall& call) { HWY_DYNAMIC_DISPATCH(pool_byte_max)(call); }

}  // namespace ndtape::detail::cpu
#endif
