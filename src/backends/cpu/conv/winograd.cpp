// F(4×4, 3×3): a tile of 6 by 6 inputs and a kernel are each evaluated at 36 points, where convolving is multiplying,
// and the products are interpolated. Summing over channels makes a matrix product for each point. Along an axis the
// points are 0, ±a, ±b and infinity; with these values the error is a few times that of the plain sum.

#include <atomic>

#include "backends/cpu/conv/channel_lanes.hpp"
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
        channels_(whole_vectors(c.sizes.inputs) + lanes),
        // The extra vectors keep the points out of each other's cache sets.
        input_step_(most_rows * across_ * channels_ + lanes),
        sum_step_(most_rows * across_ * panel + lanes),
        band_(c, 4 * std::min(most_rows, down_) + 2, 4 * across_ + 2),
        inputs_({points, input_step_}),
        weights_({points, weight_step}),
        sums_({points, sum_step_}),
        turned_({depth * 9, lanes}),
        results_({4 * std::min(most_rows, down_) * c.across.outputs, lanes}) {}

  /// Computes some output channels of one group. False where a result is not finite, and may have spread to its tile.
  bool run(int64_t group, int64_t begin, int64_t end, int64_t first_output, int64_t last_output) const {
    for_each_image(begin, end, [&](int64_t image, int64_t row, int64_t rows, int64_t tile) HWY_ATTR {
      take_inputs(c_.x + c_.sizes.input_of(image * c_.sizes.groups + group), row, rows, tile);
    });
    bool finite = true;
    for (int64_t output = first_output; output < last_output; output += panel) {
      const int64_t outputs = std::min(panel, last_output - output), channel = group * c_.sizes.outputs + output;
      for (int64_t input = 0; input < c_.sizes.inputs; input += depth) {
        const int64_t count = std::min(depth, c_.sizes.inputs - input);
        take_weights(c_.weight + channel * c_.sizes.terms + input * 9, outputs, count);
        for (int64_t p = 0; p < points; ++p) {
          tiles::multiply(Product<float>{(end - begin) * across_,
                                         whole_vectors(outputs),
                                         count,
                                         {inputs_.begin() + p * input_step_ + input, channels_, 1},
                                         {weights_.begin() + p * weight_step, panel, 1},
                                         sums_.begin() + p * sum_step_,
                                         panel,
                                         input > 0});
        }
      }
      for_each_image(begin, end, [&](int64_t image, int64_t row, int64_t rows, int64_t tile) HWY_ATTR {
        float* const planes =
            c_.y + c_.sizes.output_of(image * c_.sizes.groups + group) + output * c_.sizes.windows.count();
        finite &= give_outputs(planes, c_.bias + channel, outputs, row, rows, tile);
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

  void take_inputs(const float* planes, int64_t row, int64_t rows, int64_t first_tile) const {
    const int64_t width = 4 * across_ + 2, step = input_step_;
    for (int64_t channel = 0; channel < c_.sizes.inputs; channel += lanes) {
      const float* const cells = band_.load(planes + channel * c_.sizes.windows.cells(),
                                            std::min(lanes, c_.sizes.inputs - channel), 4 * row, 4 * rows + 2);
      for (int64_t tile = 0; tile < rows * across_; ++tile) {
        const float* const from = cells + 4 * (tile / across_ * width + tile % across_) * lanes;
        float* const to = inputs_.begin() + (first_tile + tile) * channels_ + channel;
        transform<6, 6, evaluate_inputs>(
            [=](int i, int j) HWY_ATTR { return hn::LoadU(D(), from + (i * width + j) * lanes); },
            [=](int i, int j, V x) HWY_ATTR { hn::StoreU(x, D(), to + (6 * i + j) * step); });
      }
    }
  }

  void take_weights(const float* kernels, int64_t outputs, int64_t inputs) const {
    for (int64_t output = 0; output < outputs; output += lanes) {
      copy_transposing<true>(D(), inputs * 9, std::min(lanes, outputs - output), kernels + output * c_.sizes.terms,
                             c_.sizes.terms, turned_.begin(), lanes);
      for (int64_t input = 0; input < inputs; ++input) {
        const float* const from = turned_.begin() + input * 9 * lanes;
        float* const to = weights_.begin() + input * panel + output;
        transform<3, 6, evaluate_weights>(
            [=](int i, int j) HWY_ATTR { return hn::LoadU(D(), from + (3 * i + j) * lanes); },
            [=](int i, int j, V x) HWY_ATTR { hn::StoreU(x, D(), to + (6 * i + j) * weight_step); });
      }
    }
  }

  bool give_outputs(float* planes, const float* bias, int64_t outputs, int64_t row, int64_t rows,
                    int64_t first_tile) const {
    const int64_t columns = c_.across.outputs, step = sum_step_;
    V faults = hn::Zero(D());
    for (int64_t output = 0; output < outputs; output += lanes) {
      const int64_t some = std::min(lanes, outputs - output);
      const V start = load_partial(D(), bias + output, some);
      for (int64_t tile = 0; tile < rows * across_; ++tile) {
        const float* const from = sums_.begin() + (first_tile + tile) * panel + output;
        const int64_t x = tile % across_ * 4;
        float* const to = results_.begin() + (tile / across_ * 4 * columns + x) * lanes;
        transform<6, 4, interpolate>([=](int i, int j) HWY_ATTR { return hn::LoadU(D(), from + (6 * i + j) * step); },
                                     [&](int i, int j, V y) HWY_ATTR {
                                       faults = hn::Or(faults, y - y);
                                       if (x + j < columns) hn::StoreU(y + start, D(), to + (i * columns + j) * lanes);
                                     });
      }
      store_rows(c_, results_.begin(), planes + output * c_.sizes.windows.count(), some, 4 * row,
                 std::min(4 * rows, c_.down.outputs - 4 * row));
    }
    return hn::AllTrue(D(), faults == hn::Zero(D()));
  }

  const PlaneConvolution& c_;
  int64_t across_, down_, channels_, input_step_, sum_step_;
  Band band_;
  Buffer<float> inputs_, weights_, sums_, turned_, results_;
};

bool by_winograd(const PlaneConvolution& c) {
  constexpr int64_t fewest_channels = 32, smallest_plane = 7, widest = 2048;
  const auto suits = [](const PlaneConvolution::Axis& x) {
    return x.taps == 3 && x.stride == 1 && x.dilation == 1 && x.outputs >= smallest_plane;
  };
  const ConvolutionSizes& s = c.sizes;
  if (lanes == 1 || !suits(c.down) || !suits(c.across) || std::min(s.inputs, s.outputs) < fewest_channels ||
      std::max(c.across.size, c.across.outputs) > widest)
    return false;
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
