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

/// The adjacent outputs that are summed together.
constexpr int together = 7;
HWY_ALIGN constexpr float padding[2 * lanes] = {};

/// Adjacent taps of one row of the kernel, which share the cells that they load.
struct TapRun {
  /// Of its first cell in the band, and its first weight.
  int64_t offset, weight;
  unsigned inside;
};

/// Some adjacent outputs in each of a few rows, for a range of channels.
struct Group {
  /// So many for each row.
  const TapRun* runs;
  int64_t run_count, rows;
  const float *cells, *weights;
  /// From one cell of a run to the next, and from one tap's weights to the next.
  int64_t step, tap;
  float* y;
  int64_t y_step, y_row, pixel, pixel_row, channel, channels;
  int count;
  const Epilogue& epilogue;
};

/// For so many vectors of channels, of which the last has `last_count`.
template <int Taps, int Stride, int Vectors>
HWY_INLINE void sum_windows(const Group& g, int64_t row, int64_t channel, int64_t last_count) {
  constexpr int span = (together - 1) * Stride + Taps;
  const int64_t step = g.step, tap = g.tap;
  Sums<float, together, Vectors> sums(last_count);
  for (const TapRun& run : std::span(g.runs + row * g.run_count, g.run_count)) {
    V weights[Taps][Vectors];
    HWY_UNROLL(14)
    for (int j = 0; j < Taps * Vectors; ++j)
      weights[j / Vectors][j % Vectors] =
          sums.load(g.weights + (run.weight + j / Vectors * tap + channel), j % Vectors);
    const float* const cells = g.cells;
    const unsigned inside = run.inside;
    int64_t at = run.offset + channel;
    HWY_UNROLL(19)
    for (int i = 0; i < span; ++i, at += step) {
      const float* const from = HWY_LIKELY(inside >> i & 1U) ? cells + at : padding;
      HWY_UNROLL(2)
      for (int v = 0; v < Vectors; ++v) {
        const V cell = sums.load(from, v);
        HWY_UNROLL(7)
        for (int j = 0; j < Taps; ++j) {
          if (i < j || (i - j) % Stride != 0 || (i - j) / Stride >= together) continue;
          V& sum = sums.at[(i - j) / Stride][v];
          sum = hn::MulAdd(weights[j][v], cell, sum);
        }
      }
    }
  }
  sums.run_stages(g.epilogue, g.pixel + row * g.pixel_row, g.channel + channel, g.count);
  sums.store(g.y + (row * g.y_row + channel), g.y_step, g.count);
}

/// Going down the rows finds most cells in the first-level cache.
template <int Taps, int Stride> void sum_windows(const Group& g) {
  int64_t channel = 0;
  // With 32 registers, two vectors share the work of addressing.
  if constexpr (HWY_TARGET == HWY_AVX3) {
    for (; channel + 2 * lanes <= g.channels; channel += 2 * lanes) {
      for (int64_t row = 0; row < g.rows; ++row) sum_windows<Taps, Stride, 2>(g, row, channel, lanes);
    }
  }
  for (; channel < g.channels; channel += lanes) {
    for (int64_t row = 0; row < g.rows; ++row)
      sum_windows<Taps, Stride, 1>(g, row, channel, std::min(lanes, g.channels - channel));
  }
}

struct Kernel {
  int64_t taps, stride;
  void (*sum)(const Group&);
};

template <int Taps, int Stride> constexpr Kernel kernel_of{Taps, Stride, sum_windows<Taps, Stride>};
constexpr std::array kernels{kernel_of<3, 1>, kernel_of<3, 2>, kernel_of<4, 1>,
                             kernel_of<5, 1>, kernel_of<5, 2>, kernel_of<7, 1>};

class Depthwise {
 public:
  explicit Depthwise(const PlaneConvolution& c)
      : c_(c),
        channels_(c.sizes.groups),
        weight_(c.weight),
        turned_({c.weight.output == 1 ? 0 : c.sizes.terms, channels_}) {
    if (weight_.output != 1) {
      copy_transposing<false>(D(), c.sizes.terms, channels_, weight_.data, weight_.output, turned_.begin(), channels_);
      weight_ = {turned_.begin(), 1, 0, channels_};
    }
    const int64_t taps = c.across.taps, stride = c.across.stride;
    for (const Kernel& kernel : kernels) {
      if (kernel.taps == taps && kernel.stride == stride && c.across.dilation == 1) kernel_ = kernel;
    }
  }

  void run() const {
    const bool in_place = c_.x.has_channels_last() && c_.y.has_channels_last();
    const int64_t height = c_.down.outputs, width = in_place ? channels_ : lanes;
    const int64_t rows = in_place ? std::min<int64_t>(4, height) : c_.rows_in_band();
    const int64_t bands = (height - 1) / rows + 1, parts = (channels_ - 1) / width + 1;
    const int64_t cost = rows * c_.across.outputs * width * (c_.sizes.terms + 16) / 8;
    share_work(c_.sizes.batch * parts * bands, cost, [&](int64_t begin, int64_t end) HWY_ATTR {
      const Bands inputs(c_.x, std::min(c_.down.span(rows), c_.down.size), c_.across.size);
      const Bands outputs(c_.y, rows, c_.across.outputs);
      PoolVector<TapRun> runs(rows * c_.sizes.terms / kernel_.taps);
      for (int64_t job = begin; job < end; ++job) {
        const int64_t example = job / bands / parts, channel = job / bands % parts * width;
        const int64_t first = job % bands * rows, last = std::min(first + rows, height);
        const int64_t channels = std::min(width, channels_ - channel);
        const Band x = inputs.load(example, channel, channels, c_.down.seen(first, last - first));
        const Band y = outputs.to_write(example, channel, first);
        run_rows(x, y, example, first, last - first, channel, channels, runs.data());
        outputs.store(example, channel, channels, first, last);
      }
    });
  }

 private:
  void run_rows(const Band& x, const Band& y, int64_t example, int64_t row, int64_t rows, int64_t channel,
                int64_t channels, TapRun* runs) const {
    const WindowAxis &down = c_.down, &across = c_.across;
    const int64_t step = kernel_.taps == 1 ? across.stride : 1;
    const auto span = static_cast<int>(kernel_.taps == 1 ? together : across.span(together));
    for (int64_t column = 0; column < across.outputs; column += together) {
      const int64_t in_row = across.taps / kernel_.taps;
      for (int64_t part = 0; part < in_row; ++part) {
        const int64_t j = part * kernel_.taps, left = across.cell(column, j);
        const unsigned inside = cells_inside(across, left, step, span);
        for (int64_t r = 0; r < rows; ++r) {
          for (int64_t i = 0; i < down.taps; ++i) {
            const int64_t top = down.cell(row + r, i);
            runs[(r * down.taps + i) * in_row + part] = {x.offset + top * x.row + left * x.column,
                                                         (i * across.taps + j) * weight_.tap,
                                                         down.is_inside(top) ? inside : 0};
          }
        }
      }
      kernel_.sum({runs, down.taps * in_row, rows, x.data, weight_.data + channel, step * x.column, weight_.tap,
                   y.at(row, column), y.column, y.row, c_.pixel(example, row, column), across.outputs, channel,
                   channels, static_cast<int>(std::min<int64_t>(together, across.outputs - column)), c_.epilogue});
    }
    c_.epilogue.activate(y.at(row, 0), y.column, rows * across.outputs, channels);
  }

  const PlaneConvolution& c_;
  int64_t channels_;
  Filters weight_;
  Buffer<float> turned_;
  /// Runs of one tap serve any window.
  Kernel kernel_ = kernel_of<1, 1>;
};

void depthwise(const PlaneConvolution& c) { Depthwise(c).run(); }

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(depthwise);

void convolve_depthwise(const PlaneConvolution& c) { HWY_DYNAMIC_DISPATCH(depthwise)(c); }

}  // namespace ndtape::detail::cpu
#endif
