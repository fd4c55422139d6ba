// F(4×4, 3×3): a tile of 6 by 6 inputs and a kernel are each evaluated at 36 points, where convolving is multiplying,
// and the products are interpolated. Summing over channels makes a matrix product for each point. Along an axis the
// points are 0, ±a, ±b and infinity; with these values the error is a few times that of the plain sum.
// Compiled once per target: include it after hwy/foreach_target.h.
#if defined(NDTAPE_KERNELS_CPU_WINOGRAD_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef NDTAPE_KERNELS_CPU_WINOGRAD_INL_HPP
#undef NDTAPE_KERNELS_CPU_WINOGRAD_INL_HPP
#else
#define NDTAPE_KERNELS_CPU_WINOGRAD_INL_HPP
#endif

#include "backends/cpu/conv/bands-inl.hpp"
#include "backends/cpu/gemm/gemm_tiles-inl.hpp"
#include "runtime/parallel.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE::winograd {

using namespace bands;

inline constexpr double a = 0.625, b = 1.5, aa = a * a, bb = b * b;
/// The products take so many output and input channels at a time.
inline constexpr int64_t points = 36, panel = tiles::max_columns<float>, depth = 32;
/// The points of a tile or a kernel lie together, so that a transform goes through memory in order. The extra vector
/// keeps a product's rows out of each other's cache sets.
inline constexpr int64_t input_step = points * depth + lanes, panel_step = points * panel + lanes;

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

constexpr double scale_at(double point) { return 1 / (2 * point * point * (2 * point * point - aa - bb)); }

HWY_INLINE void evaluate_weights(const V (&x)[3], V (&y)[6]) {
  y[0] = x[0] * number(1 / (aa * bb));
  y[5] = x[2];
  HWY_UNROLL(2)
  for (int i = 0; i < 2; ++i) {
    const double point = i == 0 ? a : b, scale = scale_at(point);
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

/// Cuts the work into jobs. Rows of tiles are numbered through the whole batch.
class Tiling {
 public:
  /// A block of rows, for some of one group's output channels.
  struct Job {
    int64_t group, begin, end, first_output, last_output;
  };

  explicit Tiling(const PlaneConvolution& c)
      : across((c.across.outputs + 3) / 4),
        down((c.down.outputs + 3) / 4),
        sizes_(c.sizes),
        rows_(sizes_.batch * down),
        blocks_((rows_ - 1) / std::max<int64_t>(usual_tiles / across, 1) + 1),
        panels_((sizes_.outputs - 1) / panel + 1),
        tasks_(task_count(sizes_.groups * blocks_ * panels_, 1)) {
    // Where blocks are few the tasks share each, and each task evaluates its inputs.
    const int64_t all = sizes_.groups * blocks_;
    if (all % tasks_ != 0 && all < int64_t{4} * tasks_) shares_ = std::min<int64_t>(tasks_, panels_);
  }

  int tasks() const { return tasks_; }
  int64_t most_rows() const { return (rows_ - 1) / blocks_ + 1; }

  template <class F> void for_each_job(int task, const F& f) const {
    const int64_t jobs = sizes_.groups * blocks_ * shares_;
    for (int64_t job = part_begin(jobs, tasks_, task); job < part_begin(jobs, tasks_, task + 1); ++job) {
      const int64_t share = job % shares_, block = job / shares_ % blocks_;
      f(Job{job / shares_ / blocks_, block * rows_ / blocks_, (block + 1) * rows_ / blocks_,
            share * panels_ / shares_ * panel, std::min((share + 1) * panels_ / shares_ * panel, sizes_.outputs)});
    }
  }

  /// Calls `f(image, row, rows, tile)` for the job's rows in each image, and its count of the tiles before those.
  template <class F> HWY_INLINE void for_each_image(const Job& job, const F& f) const {
    for (int64_t row = job.begin, rows = 0; row < job.end; row += rows) {
      rows = std::min(down - row % down, job.end - row);
      f(row / down, row % down, rows, (row - job.begin) * across);
    }
  }

  int64_t across, down;

 private:
  static constexpr int64_t usual_tiles = 56;

  const ConvolutionSizes& sizes_;
  int64_t rows_, blocks_, panels_;
  int tasks_;
  int64_t shares_ = 1;
};

/// A job's squares of `Size` cells, 4 apart, at the points. They lie by `Width` channels, then by tile, then by point.
template <int Size, void (*Line)(const V (&)[Size], V (&)[6]), int64_t Width> class Evaluated {
 public:
  /// The axes say where the squares lie, as windows of 4 outputs.
  Evaluated(const Tiling& tiling, const Images& images, const WindowAxis& down, const WindowAxis& across,
            int64_t most_channels)
      : tiling_(tiling),
        down_(down),
        across_(across),
        bands_(images, 4 * std::min(tiling.most_rows(), tiling.down) + 2, across.size),
        chunk_(tiling.most_rows() * tiling.across * step),
        values_({(most_channels - 1) / Width + 1, chunk_}) {}

  float* at(int64_t channel) const { return values_.begin() + channel / Width * chunk_ + channel % Width; }

  void take(const Tiling::Job& job, int64_t first_channel, int64_t channels) const {
    const int64_t together = bands_.channels_at_once(channels);
    tiling_.for_each_image(job, [&](int64_t image, int64_t row, int64_t rows, int64_t tile) HWY_ATTR {
      for (int64_t first = 0; first < channels; first += together) {
        const int64_t count = std::min(together, channels - first);
        take_band(bands_.load(image, first_channel + first, count, down_.seen(4 * row, 4 * rows)), row, rows, tile,
                  first, count);
      }
    });
  }

 private:
  static constexpr int64_t step = points * Width + lanes;

  HWY_NOINLINE void take_band(const Band band, int64_t row, int64_t rows, int64_t first_tile, int64_t first,
                              int64_t channels) const {
    for (int64_t tile = 0; tile < rows * tiling_.across; ++tile) {
      const int64_t top = down_.cell(4 * (row + tile / tiling_.across)), left = across_.cell(tile % tiling_.across * 4);
      const unsigned down = cells_inside(down_, top, 1, Size), across = cells_inside(across_, left, 1, Size);
      for (int64_t channel = 0; channel < channels; channel += lanes) {
        const int64_t count = std::min(lanes, channels - channel);
        float* const to = at(first + channel) + (first_tile + tile) * step;
        transform<Size, 6, Line>(
            [=](int i, int j) HWY_ATTR {
              const bool is_inside = (down >> i & across >> j & 1U) != 0;
              return HWY_LIKELY(is_inside) ? load_some(D(), band.at(top + i, left + j) + channel, count)
                                           : hn::Zero(D());
            },
            [=](int i, int j, V x) HWY_ATTR { hn::StoreU(x, D(), to + (6 * i + j) * Width); });
      }
    }
  }

  const Tiling& tiling_;
  WindowAxis down_, across_;
  Bands bands_;
  int64_t chunk_;
  Buffer<float> values_;
};

using EvaluatedInputs = Evaluated<6, evaluate_inputs, depth>;

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

#endif
