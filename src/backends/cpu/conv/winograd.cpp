// Convolution by Winograd's method.

#include <atomic>

#include "backends/cpu/conv/channel_lanes.hpp"
#include "backends/cpu/gemm/look_ahead.hpp"
#include "backends/cpu/simd.hpp"
#include "runtime/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/conv/winograd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using namespace winograd;

/// One task's work.
class Winograd {
 public:
  Winograd(const PlaneConvolution& c, const Tiling& tiling)
      : c_(c),
        tiling_(tiling),
        inputs_(tiling, c.x, c.down, c.across, c.sizes.inputs),
        y_(c.y, 4 * std::min(tiling.most_rows(), tiling.down), c.across.outputs),
        weights_({depth, panel_step}),
        sums_({tiling.most_rows() * tiling.across, panel_step}),
        turned_({depth * 9, lanes}) {}

  /// False where a result is not finite.
  bool run(const Tiling::Job& job) const {
    const int64_t group = job.group, last_output = job.last_output;
    inputs_.take(job, group * c_.sizes.inputs, c_.sizes.inputs);
    bool finite = true;
    for (int64_t output = job.first_output; output < last_output; output += panel) {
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
          tiles::multiply(Product<float>{(job.end - job.begin) * tiling_.across,
                                         whole_vectors(outputs),
                                         count,
                                         {inputs_.at(input) + p * depth, input_step, 1},
                                         {weights_.begin() + p * panel, panel_step, 1},
                                         sums_.begin() + p * panel,
                                         panel_step,
                                         input > 0});
        }
      }
      tiling_.for_each_image(job, [&](int64_t image, int64_t row, int64_t rows, int64_t tile)
                                      HWY_ATTR { finite &= give_outputs(image, channel, outputs, row, rows, tile); });
    }
    return finite;
  }

 private:
  LookAhead weights_at(int64_t output, int64_t outputs, int64_t input) const {
    constexpr int64_t item = sizeof(float), terms = points * depth;
    const Filters& w = c_.weight;
    const float* const start = w.data + output * w.output + input * w.input;
    const int64_t inputs = std::min(depth, c_.sizes.inputs - input);
    if (w.output == 1) return {start, outputs * item, {9, w.tap * item}, {inputs, w.input * item}, terms};
    return {start, inputs * 9 * item, {outputs, w.output * item}, {1, 0}, terms};
  }

  HWY_NOINLINE void take_weights(const float* kernels, int64_t outputs, int64_t inputs) const {
    const auto take = [&](const float* from, int64_t tap, int64_t count, float* to) HWY_ATTR {
      transform<3, 6, evaluate_weights>(
          [=](int i, int j) HWY_ATTR { return load_some(D(), from + (3 * i + j) * tap, count); },
          [=](int i, int j, V x) HWY_ATTR { hn::StoreU(x, D(), to + (6 * i + j) * panel); });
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
               weights_.begin() + input * panel_step + first + output);
        }
      }
    }
  }

  /// Gives zeros if all results are finite.
  HWY_INLINE V give_tile(const float* from, const Band& band, int64_t image, int64_t y, int64_t x, int64_t channel,
                         int64_t count) const {
    V faults = hn::Zero(D()), results[4][4];
    transform<6, 4, interpolate>([=](int i, int j) HWY_ATTR { return hn::LoadU(D(), from + (6 * i + j) * panel); },
                                 [&](int i, int j, V sum) HWY_ATTR {
                                   faults = hn::Or(faults, sum - sum);
                                   results[i][j] = sum;
                                 });
    const auto columns = static_cast<int>(std::min<int64_t>(4, c_.across.outputs - x));
    for (int64_t i = 0; i < std::min<int64_t>(4, c_.down.outputs - y); ++i) {
      Sums<float, 4, 1> sums(count);
      HWY_UNROLL(4)
      for (int j = 0; j < 4; ++j) sums.at[j][0] = results[i][j];
      sums.run_stages(c_.epilogue, c_.pixel(image, y + i, x), channel, columns);
      sums.store(band.at(y + i, x), band.column, columns);
    }
    return faults;
  }

  HWY_NOINLINE bool give_outputs(int64_t image, int64_t channel, int64_t outputs, int64_t row, int64_t rows,
                                 int64_t first_tile) const {
    const int64_t together = y_.channels_at_once(outputs), end = std::min(4 * (row + rows), c_.down.outputs);
    V faults = hn::Zero(D());
    for (int64_t first = 0; first < outputs; first += together) {
      const int64_t channels = std::min(together, outputs - first);
      const Band band = y_.to_write(image, channel + first, 4 * row);
      for (int64_t tile = 0; tile < rows * tiling_.across; ++tile) {
        const int64_t y = 4 * (row + tile / tiling_.across), x = tile % tiling_.across * 4;
        for (int64_t output = 0; output < channels; output += lanes) {
          faults = hn::Or(faults, give_tile(sums_.begin() + (first_tile + tile) * panel_step + first + output,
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
  const Tiling& tiling_;
  EvaluatedInputs inputs_;
  Bands y_;
  Buffer<float> weights_, sums_, turned_;
};

bool by_winograd(const PlaneConvolution& c) {
  const Tiling tiling(c);
  std::atomic<bool> finite = true;
  run_tasks(tiling.tasks(), [&](int task) HWY_ATTR {
    const Winograd work(c, tiling);
    tiling.for_each_job(task, [&](const Tiling::Job& job) HWY_ATTR {
      if (!work.run(job)) finite = false;
    });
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
