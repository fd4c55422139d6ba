// F(4×4, 3×3): a tile of 6 by 6 inputs and a kernel are each evaluated at 36 points, where convolving is multiplying,
// and the products are interpolated. Summing over channels makes a matrix product for each point. Along an axis the
// points are 0, ±a, ±b and infinity; with these values the error is a few times that of the plain sum.

#include <atomic>

#include "backends/cpu/conv/channel_lanes.hpp"
#include "backends/cpu/gemm/look_ahead.hpp"
#include "backends/cpu/simd.hpp"
#include "runtime/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/conv/bands-inl.hpp"
#include "backends/cpu/gemm/gemm_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using namespace bands;

constexpr double a = 0.625, b = 1.5, aa = a * a, bb = b * b;
constexpr int64_t points = 36, panel = tiles::max_columns<float>, depth = 32, usual_tiles = 56;

HWY_INLINE V number(double x) { return hn::Set(D(), static_cast<float>(x)); }
constexpr int64_t whole_vectors(int64_t count) { return (count + lanes - 1) / lanes * lanes; }

HWY_INLINE void evaluate_inputs(const V (&x)[6], V (&y)[6]) {
  HWY_UNROLL(2)
  for (int64_t i = 0; i < 2; ++i) {
    y[5 * i] = hn::MulAdd(number(aa * bb), x[i], hn::NegMulAdd(number(aa + bb), x[i + 2], x[i + 4]));
    const V other = number(i == 0 ? bb : aa), point = number(i == 0 ? a : b);
    const V even = hn::NegMulAdd(other, x[2], x[4]), odd = hn::NegMulAdd(other, x[1], x[3]);
    y[2 * i + 1] = hn::MulAdd(point, odd, even);
    y[2 * i + 2] = hn::NegMulAdd(point, odd, even);
  }
}

HWY_INLINE void evaluate_weights(const V (&x)[3], V (&y)[6]) {
  y[0] = x[0] * number(1 / (aa * bb));
  y[5] = x[2];
  HWY_UNROLL(2)
  for (int i = 0; i < 2; ++i) {
    const double point = i == 0 ? a : b, scale = 1 / (2 * point * point * (i == 0 ? aa - bb : bb - aa));
    const V even = hn::MulAdd(number(scale * point * point), x[2], x[0] * number(scale));
    y[2 * i + 1] = hn::MulAdd(number(scale * point), x[1], even);
    y[2 * i + 2] = hn::NegMulAdd(number(scale * point), x[1], even);
  }
}

HWY_INLINE void interpolate(const V (&x)[6], V (&y)[4]) {
  const V even_a = x[1] + x[2], odd_a = x[1] - x[2], even_b = x[3] + x[4], odd_b = x[3] - x[4];
  y[0] = x[0] + even_a + even_b;
  y[1] = hn::MulAdd(number(a), odd_a, number(b) * odd_b);
  y[2] = hn::MulAdd(number(aa), even_a, number(bb) * even_b);
  y[3] = hn::MulAdd(number(a * aa), odd_a, hn::MulAdd(number(b * bb), odd_b, x[5]));
}

/// Applies `Line` down the columns of a square and then along its rows.
template <int In, int Out, void (*Line)(const V (&)[In], V (&)[Out]), class Read, class Write>
HWY_INLINE void transform(const Read& read, const Write& write) {
  V half[Out][In], x[In], y[Out];
  HWY_UNROLL(6)
  for (int j = 0; j < In; ++j) {
    HWY_UNROLL(6)
    for (int i = 0; i < In; ++i) x[i] = read(i, j);
    Line(x, y);
    HWY_UNROLL(6)
    for (int i = 0; i < Out; ++i) half[i][j] = y[i];
  }
  HWY_UNROLL(6)
  for (int i = 0; i < Out; ++i) {
    Line(half[i], y);
    HWY_UNROLL(6)
    for (int j = 0; j < Out; ++j) write(i, j, y[j]);
  }
}

/// One task's work on blocks of tiles. Rows of tiles are numbered through the whole batch.
class Winograd {
 public:
  Winograd(const PlaneConvolution& c, int64_t most_rows)
      : c_(c),
        across_((c.across.outputs + 3) / 4),
        down_((c.down.outputs + 3) / 4),
        // The extra vectors keep the points out of each other's cache sets.
        input_step_(most_rows * across_ * depth + lanes),
        sum_step_(most_rows * across_ * panel + lanes),
        x_(c.x, 4 * std::min(most_rows, down_) + 2, c.across.size),
        y_(c.y, 4 * std::min(most_rows, down_), c.across.outputs),
        inputs_({(c.sizes.inputs - 1) / depth + 1, points, input_step_}),
        weights_({points, weight_step}),
        sums_({points, sum_step_}),
        turned_({depth * 9, lanes}) {}

  /// Computes some output channels of one group. False where a result is not finite, and may have spread to its tile.
  bool run(int64_t group, int64_t begin, int64_t end, int64_t first_output, int64_t last_output) const {
    for_each_image(begin, end, [&](int64_t image, int64_t row, int64_t rows, int64_t tile) HWY_ATTR {
      take_inputs(image, group * c_.sizes.inputs, row, rows, tile);
    });
    bool finite = true;
    for (int64_t output = first_output; output < last_output; output += panel) {
      const int64_t outputs = std::min(panel, last_output - output), channel = group * c_.sizes.outputs + output;
      for (int64_t input = 0; input < c_.sizes.inputs; input += depth) {
        const int64_t count = std::min(depth, c_.sizes.inputs - input);
        take_weights(c_.weight.data + channel * c_.weight.output + input * c_.weight.input, outputs, count);
        LookAhead ahead = input + depth < c_.sizes.inputs ? weights_at(channel, outputs, input + depth)
                          : output + panel < last_output
                              ? weights_at(channel + panel, std::min(panel, last_output - output - panel), 0)
                              : LookAhead();
        for (int64_t p = 0; p < points; ++p) {
          ahead.pass(depth);
          tiles::multiply(Product<float>{(end - begin) * across_,
                                         whole_vectors(outputs),
                                         count,
                                         {inputs_at(input) + p * input_step_, depth, 1},
                                         {weights_.begin() + p * weight_step, panel, 1},
                                         sums_.begin() + p * sum_step_,
                                         panel,
                                         input > 0});
        }
      }
      for_each_image(begin, end, [&](int64_t image, int64_t row, int64_t rows, int64_t tile) HWY_ATTR {
        finite &= give_outputs(image, channel, outputs, row, rows, tile);
      });
    }
    return finite;
  }

 private:
  static constexpr int64_t weight_step = depth * panel + lanes;

  template <class F> HWY_INLINE void for_each_image(int64_t begin, int64_t end, const F& f) const {
    for (int64_t row = begin, rows = 0; row < end; row += rows) {
      rows = std::min(down_ - row % down_, end - row);
      f(row / down_, row % down_, rows, (row - begin) * across_);
    }
  }

  /// The inputs lie in the order in which the products read them.
  float* inputs_at(int64_t channel) const {
    return inputs_.begin() + channel / depth * points * input_step_ + channel % depth;
  }

  LookAhead weights_at(int64_t output, int64_t outputs, int64_t input) const {
    constexpr int64_t item = sizeof(float), terms = points * depth;
    const Filters& w = c_.weight;
    const float* const start = w.data + output * w.output + input * w.input;
    const int64_t inputs = std::min(depth, c_.sizes.inputs - input);
    if (w.output == 1) return {start, outputs * item, {9, w.tap * item}, {inputs, w.input * item}, terms};
    return {start, inputs * 9 * item, {outputs, w.output * item}, {1, 0}, terms};
  }

  /// Channels that lie last are taken all at once, and so in the order of memory.
  static int64_t channel_step(const Images& images, int64_t channels) {
    return images.has_channels_last() ? channels : lanes;
  }

  void take_inputs(int64_t image, int64_t first_channel, int64_t row, int64_t rows, int64_t first_tile) const {
    const int64_t step = input_step_, together = channel_step(c_.x, c_.sizes.inputs);
    for (int64_t first = 0; first < c_.sizes.inputs; first += together) {
      const int64_t channels = std::min(together, c_.sizes.inputs - first);
      const Band band = x_.load(image, first_channel + first, channels, c_.down.seen(4 * row, 4 * rows));
      for (int64_t tile = 0; tile < rows * across_; ++tile) {
        const int64_t top = c_.down.cell(4 * (row + tile / across_)), left = c_.across.cell(tile % across_ * 4);
        const unsigned down = cells_inside(c_.down, top, 1, 6), across = cells_inside(c_.across, left, 1, 6);
        for (int64_t channel = 0; channel < channels; channel += lanes) {
          const int64_t count = std::min(lanes, channels - channel);
          float* const to = inputs_at(first + channel) + (first_tile + tile) * depth;
          transform<6, 6, evaluate_inputs>(
              [=](int i, int j) HWY_ATTR {
                return HWY_LIKELY(down >> i & across >> j & 1U)
                           ? load_some(D(), band.at(top + i, left + j) + channel, count)
                           : hn::Zero(D());
              },
              [=](int i, int j, V x) HWY_ATTR { hn::StoreU(x, D(), to + (6 * i + j) * step); });
        }
      }
    }
  }

  void take_weights(const float* kernels, int64_t outputs, int64_t inputs) const {
    const auto take = [&](const float* from, int64_t tap, int64_t count, float* to) HWY_ATTR {
      transform<3, 6, evaluate_weights>(
          [=](int i, int j) HWY_ATTR { return load_some(D(), from + (3 * i + j) * tap, count); },
          [=](int i, int j, V x) HWY_ATTR { hn::StoreU(x, D(), to + (6 * i + j) * weight_step); });
    };
    const Filters& w = c_.weight;
    const int64_t together = w.output == 1 ? outputs : lanes;
    for (int64_t first = 0; first < outputs; first += together) {
      const int64_t count = std::min(together, outputs - first);
      if (w.output != 1)
        copy_transposing<true>(D(), inputs * 9, count, kernels + first * w.output, w.output, turned_.begin(), lanes);
      const Filters near =
          w.output == 1 ? Filters{kernels, 1, w.input, w.tap} : Filters{turned_.begin(), 1, 9 * lanes, lanes};
      for (int64_t input = 0; input < inputs; ++input) {
        for (int64_t output = 0; output < count; output += lanes) {
          take(near.data + input * near.input + output, near.tap, std::min(lanes, count - output),
               weights_.begin() + input * panel + first + output);
        }
      }
    }
  }

  /// Gives zeros if all results are finite.
  HWY_INLINE V give_tile(const float* from, const Band& band, int64_t image, int64_t y, int64_t x, int64_t channel,
                         int64_t count) const {
    const int64_t step = sum_step_;
    V faults = hn::Zero(D()), results[4][4];
    transform<6, 4, interpolate>([=](int i, int j) HWY_ATTR { return hn::LoadU(D(), from + (6 * i + j) * step); },
                                 [&](int i, int j, V sum) HWY_ATTR {
                                   faults = hn::Or(faults, sum - sum);
                                   results[i][j] = sum;
                                 });
    const auto columns = static_cast<int>(std::min<int64_t>(4, c_.across.outputs - x));
    for (int64_t i = 0; i < std::min<int64_t>(4, c_.down.outputs - y); ++i) {
      Sums<float, 4, 1> sums{count, {{results[i][0]}, {results[i][1]}, {results[i][2]}, {results[i][3]}}};
      sums.run_stages(c_.epilogue, c_.pixel(image, y + i, x), channel, columns);
      sums.store(band.at(y + i, x), band.column, columns);
    }
    return faults;
  }

  bool give_outputs(int64_t image, int64_t channel, int64_t outputs, int64_t row, int64_t rows,
                    int64_t first_tile) const {
    const int64_t together = channel_step(c_.y, outputs), end = std::min(4 * (row + rows), c_.down.outputs);
    V faults = hn::Zero(D());
    for (int64_t first = 0; first < outputs; first += together) {
      const int64_t channels = std::min(together, outputs - first);
      const Band band = y_.to_write(image, channel + first, 4 * row);
      for (int64_t tile = 0; tile < rows * across_; ++tile) {
        const int64_t y = 4 * (row + tile / across_), x = tile % across_ * 4;
        for (int64_t output = 0; output < channels; output += lanes) {
          faults = hn::Or(faults, give_tile(sums_.begin() + (first_tile + tile) * panel + first + output,
                                            {band.data + output, band.offset, band.row, band.column}, image, y, x,
                                            channel + first + output, std::min(lanes, channels - output)));
        }
      }
      c_.epilogue.activate(band.at(4 * row, 0), band.column, (end - 4 * row) * c_.across.outputs, channels);
      y_.store(image, channel + first, channels, 4 * row, end);
    }
    return hn::AllTrue(D(), faults == hn::Zero(D()));
  }

  const PlaneConvolution& c_;
  int64_t across_, down_, input_step_, sum_step_;
  Bands x_, y_;
  Buffer<float> inputs_, weights_, sums_, turned_;
};

bool by_winograd(const PlaneConvolution& c) {
  const ConvolutionSizes& s = c.sizes;
  const int64_t rows = s.batch * ((c.down.outputs + 3) / 4), panels = (s.outputs + panel - 1) / panel;
  const int64_t most = std::max<int64_t>(usual_tiles / ((c.across.outputs + 3) / 4), 1),
                blocks = (rows + most - 1) / most;
  // Where blocks are few the tasks share each, and each task evaluates its inputs.
  const int tasks = task_count(s.groups * blocks * panels, 1);
  const int64_t shares =
      s.groups * blocks % tasks == 0 || s.groups * blocks >= int64_t{4} * tasks ? 1 : std::min<int64_t>(tasks, panels);
  std::atomic<bool> finite = true;
  parallel_for(s.groups * blocks * shares, 1, [&](int64_t begin, int64_t end) HWY_ATTR {
    const Winograd work(c, (rows + blocks - 1) / blocks);
    for (int64_t job = begin; job < end; ++job) {
      const int64_t share = job % shares, block = job / shares % blocks;
      if (!work.run(job / shares / blocks, block * rows / blocks, (block + 1) * rows / blocks,
                    share * panels / shares * panel, std::min((share + 1) * panels / shares * panel, s.outputs)))
        finite = false;
    }
  });
  return finite;
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(by_winograd);

bool convolve_by_winograd(const PlaneConvolution& c) { return HWY_DYNAMIC_DISPATCH(by_winograd)(c); }

}  // namespace ndtape::detail::cpu
#endif
