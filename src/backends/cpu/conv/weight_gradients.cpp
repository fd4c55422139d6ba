// The gradient of a convolution's weight, with channels in the lanes.

#include "backends/cpu/conv/channel_lanes.hpp"
#include "backends/cpu/conv/columns.hpp"
#include "backends/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/weight_gradients.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/conv/winograd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using namespace winograd;

/// Each task's sums, with a row for each term and a column for each output channel of every group.
class Totals {
 public:
  Totals(const ConvolutionSizes& s, int tasks)
      : s_(s),
        tasks_(tasks),
        stride_(row_stride_for<float>(s.groups * s.outputs + lanes)),
        sums_({tasks, s.terms, stride_}) {}

  void clear(int task) const { std::fill_n(at(task, 0, 0), s_.terms * stride_, 0.F); }
  /// Lanes past the last channel of a group must be zero.
  HWY_INLINE void add(int task, int64_t term, int64_t channel, V x) const {
    float* const to = at(task, term, channel);
    hn::StoreU(hn::LoadU(D(), to) + x, D(), to);
  }

  /// Returns whether the sums are finite.
  bool write(float* weight) const {
    V faults = hn::Zero(D());
    for (int64_t i = 0, size = s_.terms * stride_; i < size; i += lanes) {
      V total = hn::LoadU(D(), &sums_[i]);
      for (int task = 1; task < tasks_; ++task) total += hn::LoadU(D(), &sums_[task * size + i]);
      hn::StoreU(total, D(), &sums_[i]);
      faults = hn::Or(faults, total - total);
    }
    copy_transposing<false>(D(), s_.groups * s_.outputs, s_.terms, sums_.begin(), stride_, weight, s_.terms);
    return hn::AllTrue(D(), faults == hn::Zero(D()));
  }

 private:
  float* at(int task, int64_t term, int64_t channel) const {
    return &sums_[(task * s_.terms + term) * stride_ + channel];
  }

  const ConvolutionSizes& s_;
  int tasks_;
  int64_t stride_;
  Buffer<float> sums_;
};

// The transposes of `interpolate` and `evaluate_weights`.

HWY_INLINE void evaluate_outputs(const V (&x)[4], V (&y)[6]) {
  y[0] = x[0];
  y[5] = x[3];
  HWY_UNROLL(2)
  for (int64_t i = 0; i < 2; ++i) {
    const V point = number(i == 0 ? a : b), square = number(i == 0 ? aa : bb);
    const V even = hn::MulAdd(square, x[2], x[0]), odd = hn::MulAdd(square, x[3], x[1]);
    y[2 * i + 1] = hn::MulAdd(point, odd, even);
    y[2 * i + 2] = hn::NegMulAdd(point, odd, even);
  }
}

HWY_INLINE void interpolate_weights(const V (&x)[6], V (&y)[3]) {
  const V even_a = (x[1] + x[2]) * number(scale_at(a)), even_b = (x[3] + x[4]) * number(scale_at(b));
  y[0] = hn::MulAdd(x[0], number(1 / (aa * bb)), even_a + even_b);
  y[1] = hn::MulAdd(x[1] - x[2], number(a * scale_at(a)), (x[3] - x[4]) * number(b * scale_at(b)));
  y[2] = hn::MulAdd(number(aa), even_a, hn::MulAdd(number(bb), even_b, x[5]));
}

/// Sums over a job's tiles at each point, and interpolates those sums. False where they are not finite.
bool by_winograd(const PlaneConvolution& c, float* weight) {
  const ConvolutionSizes& s = c.sizes;
  const Tiling tiling(c);
  const Totals totals(s, tiling.tasks());
  run_tasks(tiling.tasks(), [&](int task) HWY_ATTR {
    totals.clear(task);
    const EvaluatedInputs inputs(tiling, c.x, c.down, c.across, s.inputs);
    const Evaluated<4, evaluate_outputs, panel> slopes(tiling, c.y, {c.down.outputs}, {c.across.outputs}, panel);
    const Buffer<float> sums({depth, panel_step});
    const auto add_kernels = [&](int64_t input, int64_t count, int64_t channel, int64_t outputs) HWY_ATTR {
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t output = 0; output < outputs; output += lanes) {
          const float* const from = sums.begin() + i * panel_step + output;
          transform<6, 3, interpolate_weights>(
              [=](int row, int column) HWY_ATTR { return hn::LoadU(D(), from + (6 * row + column) * panel); },
              [&](int64_t row, int64_t column, V x)
                  HWY_ATTR { totals.add(task, 9 * (input + i) + 3 * row + column, channel + output, x); });
        }
      }
    };
    tiling.for_each_job(task, [&](const Tiling::Job& job) HWY_ATTR {
      inputs.take(job, job.group * s.inputs, s.inputs);
      for (int64_t output = job.first_output; output < job.last_output; output += panel) {
        const int64_t outputs = std::min(panel, job.last_output - output), channel = job.group * s.outputs + output;
        slopes.take(job, channel, outputs);
        for (int64_t input = 0; input < s.inputs; input += depth) {
          const int64_t count = std::min(depth, s.inputs - input);
          for (int64_t p = 0; p < points; ++p) {
            tiles::multiply(Product<float>{count,
                                           whole_vectors(outputs),
                                           (job.end - job.begin) * tiling.across,
                                           {inputs.at(input) + p * depth, 1, input_step},
                                           {slopes.at(0) + p * panel, panel_step, 1},
                                           sums.begin() + p * panel,
                                           panel_step,
                                           false});
          }
          add_kernels(input, count, channel, outputs);
        }
      }
    });
  });
  return totals.write(weight);
}

/// The sum over some rows of outputs of each one's slope times its cell under one tap.
HWY_INLINE V sum_for_tap(const PlaneConvolution& c, const Band& x, const Band& y, int64_t first, int64_t last,
                         int64_t tap, int64_t count) {
  const int64_t i = tap / c.across.taps, j = tap % c.across.taps, step = c.across.stride * x.column;
  int64_t begin = 0, end = c.across.outputs;
  while (begin < end && !c.across.is_inside(c.across.cell(begin, j))) ++begin;
  while (begin < end && !c.across.is_inside(c.across.cell(end - 1, j))) --end;
  V total = hn::Zero(D());
  for (int64_t row = first; row < last && begin < end; ++row) {
    if (!c.down.is_inside(c.down.cell(row, i))) continue;
    const float *cells = x.at(c.down.cell(row, i), c.across.cell(begin, j)), *slopes = y.at(row, begin);
    const auto plus_term = [&](V sum, int64_t at) HWY_ATTR {
      return hn::MulAdd(load_some(D(), cells + at * step, count), load_some(D(), slopes + at * y.column, count), sum);
    };
    for (int64_t block = 0; block < end - begin; block += 256) {
      V even = hn::Zero(D()), odd = even;
      const int64_t stop = std::min(block + 256, end - begin);
      for (int64_t at = block; at + 1 < stop; at += 2) {
        even = plus_term(even, at);
        odd = plus_term(odd, at + 1);
      }
      total += stop % 2 == 0 ? even + odd : plus_term(even + odd, stop - 1);
    }
  }
  return total;
}

void depthwise(const PlaneConvolution& c, float* weight) {
  const ConvolutionSizes& s = c.sizes;
  const int64_t rows = c.rows_in_band(), bands = (c.down.outputs - 1) / rows + 1, vectors = (s.groups - 1) / lanes + 1;
  const int64_t jobs = s.batch * vectors * bands;
  const int tasks = task_count(jobs, std::max<int64_t>((1 << 14) / (rows * c.across.outputs * s.terms), 1));
  const Totals totals(s, tasks);
  run_tasks(tasks, [&](int task) HWY_ATTR {
    totals.clear(task);
    const Bands inputs(c.x, std::min(c.down.span(rows), c.down.size), c.across.size),
        slopes(c.y, rows, c.across.outputs);
    for (int64_t job = part_begin(jobs, tasks, task); job < part_begin(jobs, tasks, task + 1); ++job) {
      const int64_t example = job / bands / vectors, channel = job / bands % vectors * lanes;
      const int64_t first = job % bands * rows, last = std::min(first + rows, c.down.outputs);
      const int64_t count = std::min(lanes, s.groups - channel);
      const Band x = inputs.load(example, channel, count, c.down.seen(first, last - first));
      const Band y = slopes.load(example, channel, count, {first, last});
      for (int64_t tap = 0; tap < s.terms; ++tap)
        totals.add(task, tap, channel, sum_for_tap(c, x, y, first, last, tap, count));
    }
  });
  totals.write(weight);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(by_winograd);
HWY_EXPORT(depthwise);

bool convolve_weights_in_lanes(const ConvolutionSizes& s, const WindowParams& p, const RawArray& x, const RawArray& y,
                               float* weight) {
  using Method = PlaneConvolution::Method;
  PlaneConvolution c(s, p);
  const Method method = x.size > 0 && y.size > 0 ? c.method() : Method::none;
  if (method == Method::none) return false;
  NDArray kept_x, kept_y;
  c.x = Images::readable(x, kept_x);
  c.y = Images::readable(y, kept_y);
  if (method == Method::depthwise) {
    HWY_DYNAMIC_DISPATCH(depthwise)(c, weight);
  } else if (method == Method::direct || !HWY_DYNAMIC_DISPATCH(by_winograd)(c, weight)) {
    convolve_weights_directly(c, weight);
  }
  return true;
}

}  // namespace ndtape::detail::cpu
#endif
