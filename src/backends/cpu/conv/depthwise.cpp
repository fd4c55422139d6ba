#include <span>

#include "backends/cpu/conv/channel_lanes.hpp"
#include "backends/cpu/simd.hpp"
#include "ndtape/core/pool.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/conv/bands-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using namespace bands;

/// `Count` adjacent outputs, whose windows are `step` apart.
template <int Count>
HWY_INLINE void sum_windows(const float* from, int64_t step, std::span<const int64_t> taps, const float* weights,
                            V start, float* to) {
  const D d;
  V sums[Count];
  HWY_UNROLL(7)
  for (V& sum : sums) sum = start;
  for (const int64_t tap : taps) {
    const V weight = hn::LoadU(d, weights);
    weights += lanes;
    HWY_UNROLL(7)
    for (int i = 0; i < Count; ++i) sums[i] = hn::MulAdd(weight, hn::LoadU(d, from + tap + i * step), sums[i]);
  }
  HWY_UNROLL(7)
  for (int i = 0; i < Count; ++i) hn::StoreU(sums[i], d, to + i * lanes);
}

bool depthwise(const PlaneConvolution& c) {
  constexpr int64_t band_cells = 384, widest = 4096, together = 7;
  const int64_t channels = c.sizes.groups, width = c.across.span(c.across.outputs), columns = c.across.outputs;
  if (c.sizes.inputs != 1 || c.sizes.outputs != 1 || lanes == 1 || channels < lanes / 2 ||
      std::max(width, c.across.size) > widest / c.down.span(1))
    return false;
  // A band stays in the first-level cache, unless most of its rows would then be shared with the next.
  const int64_t rows = std::min(std::max(band_cells / width / c.down.stride, 2 * c.down.taps), c.down.outputs);
  if (c.down.span(rows) > 8 * widest / width) return false;
  PoolVector<int64_t> taps;
  for (int64_t i = 0; i < c.down.taps; ++i) {
    for (int64_t j = 0; j < c.across.taps; ++j)
      taps.push_back((i * c.down.dilation * width + j * c.across.dilation) * lanes);
  }
  const int64_t vectors = (channels + lanes - 1) / lanes, count = std::ssize(taps), step = c.across.stride * lanes;
  share_work(c.sizes.batch * vectors, c.sizes.windows.count() * (count + 32), [&](int64_t begin, int64_t end) HWY_ATTR {
    const Band band(c, c.down.span(rows), width);
    const Buffer<float> weights({count, lanes}), results({rows * columns, lanes});
    for (int64_t job = begin; job < end; ++job) {
      const int64_t channel = job % vectors * lanes, some = std::min(lanes, channels - channel);
      const int64_t part = job / vectors * channels + channel;
      copy_transposing<true>(D(), count, some, c.weight + channel * count, count, weights.begin(), lanes);
      const V start = load_partial(D(), c.bias + channel, some);
      for (int64_t first = 0; first < c.down.outputs; first += rows) {
        const int64_t height = std::min(rows, c.down.outputs - first);
        const float* const cells =
            band.load(c.x + c.sizes.input_of(part), some, first * c.down.stride, c.down.span(height));
        for (int64_t row = 0; row < height; ++row) {
          const float* const from = cells + row * c.down.stride * width * lanes;
          float* const to = results.begin() + row * columns * lanes;
          for (int64_t x = 0; x < columns; x += columns < together ? 1 : together) {
            // The last few overlap those before.
            const int64_t at = columns < together ? x : std::min(x, columns - together);
            columns < together
                ? sum_windows<1>(from + at * step, step, taps, weights.begin(), start, to + at * lanes)
                : sum_windows<together>(from + at * step, step, taps, weights.begin(), start, to + at * lanes);
          }
        }
        store_rows(c, results.begin(), c.y + c.sizes.output_of(part), some, first, height);
      }
    }
  });
  return true;
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(depthwise);

bool convolve_depthwise(const PlaneConvolution& c) { return HWY_DYNAMIC_DISPATCH(depthwise)(c); }

}  // namespace ndtape::detail::cpu
#endif
