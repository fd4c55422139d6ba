// Convolution as a matrix product with a row for each window, which is read where it lies in a padded band.

#include "backends/cpu/conv/channel_lanes.hpp"
#include "backends/cpu/gemm/packed_gemm.hpp"
#include "runtime/parallel.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;

/// Examples, rows and columns: how many, or where some start.
struct Box {
  int64_t examples, rows, columns;

  int64_t size() const { return examples * rows * columns; }
};

int64_t parts_of(int64_t size, int64_t most) { return (size - 1) / std::max<int64_t>(most, 1) + 1; }

void copy_images(const Box& box, int64_t channels, const Images& to, const Images& from) {
  const auto view = [&](const Images& x) {
    return RawArray{{{box.examples, box.rows, box.columns, channels}, {x.example, x.row, x.column, x.channel}},
                    x.data,
                    box.size() * channels,
                    DType::float32,
                    false};
  };
  if (box.size() > 0) copy_elements(view(to), view(from));
}

Images starting_at(Images x, const Box& start, int64_t channel) {
  x.data = x.at(start.examples, channel, start.rows, start.columns);
  return x;
}

Images channels_last(float* data, const Box& box, int64_t channels) {
  return {data, box.rows * box.columns * channels, 1, box.columns * channels, channels};
}

/// Each job is a band of adjacent outputs, and a share of one group's output channels.
class Direct {
 public:
  explicit Direct(const PlaneConvolution& given) : c_(given), s_(given.sizes) {
    // A stride that skips cells need not copy them.
    for (const auto& [axis, stride] : {std::pair{&c_.down, &c_.x.row}, {&c_.across, &c_.x.column}}) {
      if (axis->taps > 1 || axis->before != 0 || !axis->is_inside(axis->cell(axis->outputs - 1))) continue;
      *stride *= std::exchange(axis->stride, 1);
      axis->size = axis->outputs;
    }
    const int64_t pixels = s_.batch * s_.windows.count();
    const double work = static_cast<double>(pixels + 16) * static_cast<double>(s_.groups * s_.outputs * s_.terms);
    tasks_ = task_count(static_cast<int64_t>(std::min(work, 1e18)), 1 << 19);
    // The tasks should not all read the larger of the two operands.
    const bool shares_outputs = s_.groups == 1 && s_.outputs * s_.windows.taps() > pixels;
    shares_ = shares_outputs ? std::clamp<int64_t>(s_.outputs / 32, 1, tasks_) : 1;
    const int64_t floats = std::max(s_.inputs * c_.down.stride * c_.across.stride, s_.outputs / shares_);
    const int64_t fewest_bands = parts_of(tasks_, shares_ * s_.groups);
    const int64_t wanted = std::clamp<int64_t>((1 << 16) / floats, 256, 2048);
    const int64_t most = parts_of(pixels, parts_of(parts_of(pixels, wanted), fewest_bands) * fewest_bands);
    const int64_t columns = c_.across.outputs, rows = c_.down.outputs;
    parts_ = {parts_of(s_.batch, most / (rows * columns)), std::min(parts_of(rows * columns, most), rows),
              parts_of(columns, most)};
    if (parts_.columns > 1) parts_.rows = rows;
  }

  void run() const {
    const int64_t jobs = s_.groups * parts_.size() * shares_;
    parallel_for(jobs, std::max<int64_t>(jobs / tasks_, 1), [&](int64_t begin, int64_t end) {
      for (int64_t job = begin; job < end; ++job)
        run_job(job / shares_ % s_.groups, job / shares_ / s_.groups, job % shares_);
    });
  }

 private:
  /// The cells that a band sees, padded, with their channels last.
  Images cells_of(const Box& start, const Box& size, int64_t group, NDArray& kept) const {
    const Box span{size.examples, c_.down.span(size.rows), c_.across.span(size.columns)};
    const auto [top, bottom] = c_.down.seen(start.rows, size.rows);
    const auto [left, right] = c_.across.seen(start.columns, size.columns);
    const Box inside{size.examples, bottom - top, right - left};
    const auto source = [&, corner = Box{start.examples, top, left}] {
      return starting_at(c_.x, corner, group * s_.inputs);
    };
    if (c_.x.has_channels_last() && inside.size() == span.size()) return source();
    kept = allocate({span.size(), s_.inputs}, DType::float32);
    const Images band = channels_last(raw(kept).data<float>(), span, s_.inputs);
    const int64_t above = top - c_.down.cell(start.rows), before = left - c_.across.cell(start.columns);
    for (int64_t line = 0; line < span.examples * span.rows; ++line) {
      float* const row = band.data + line * band.row;
      if (inside.size() == 0 || line % span.rows < above || line % span.rows >= above + inside.rows) {
        std::fill_n(row, band.row, 0.F);
      } else {
        std::fill_n(row, before * s_.inputs, 0.F);
        std::fill(row + (before + inside.columns) * s_.inputs, row + band.row, 0.F);
      }
    }
    if (inside.size() > 0) copy_images(inside, s_.inputs, starting_at(band, {0, above, before}, 0), source());
    return band;
  }

  /// With planes on both sides a 1 by 1 kernel is a plain product, which has the same sums with its operands exchanged.
  bool multiplies_planes() const {
    return s_.windows.are_cells() && !c_.x.has_channels_last() && !c_.y.has_channels_last() && c_.weight.output != 1 &&
           s_.windows.count() >= 128;
  }

  void multiply_planes(const Box& start, const Box& size, int64_t group, int64_t output, int64_t outputs) const {
    Epilogue bias = c_.epilogue.starting_at(0, output);
    bias.room[0].operand = transposed(bias.room[0].operand);
    for (int64_t n = start.examples; n < start.examples + size.examples; ++n) {
      PackedProduct<float> p{{outputs,
                              size.rows * size.columns,
                              s_.inputs,
                              {c_.weight.data + output * c_.weight.output, c_.weight.output, 1},
                              {c_.x.at(n, group * s_.inputs, start.rows, start.columns), c_.x.channel, 1},
                              c_.y.at(n, output, start.rows, start.columns),
                              c_.y.channel,
                              false}};
      p.epilogue = &bias;
      packed_gemm(p);
    }
  }

  void run_job(int64_t group, int64_t band, int64_t share) const {
    const auto cut = [](int64_t size, int64_t parts, int64_t part) {
      return size / parts * part + std::min(part, size % parts);
    };
    const auto corner = [&](int64_t past) {
      return Box{cut(s_.batch, parts_.examples, band / parts_.columns / parts_.rows + past),
                 cut(c_.down.outputs, parts_.rows, band / parts_.columns % parts_.rows + past),
                 cut(c_.across.outputs, parts_.columns, band % parts_.columns + past)};
    };
    const Box start = corner(0), end = corner(1);
    const Box size{end.examples - start.examples, end.rows - start.rows, end.columns - start.columns};
    const auto first_of = [&](int64_t i) {
      return std::min(cut(parts_of(s_.outputs, 16), shares_, i) * 16, s_.outputs);
    };
    const int64_t output = group * s_.outputs + first_of(share), outputs = first_of(share + 1) - first_of(share);
    if (multiplies_planes()) return multiply_planes(start, size, group, output, outputs);

    NDArray kept;
    const Images x = cells_of(start, size, group, kept), y = starting_at(c_.y, start, output);
    PoolVector<int64_t> taps;
    for (int64_t i = 0; i < c_.down.taps; ++i) {
      for (int64_t j = 0; j < c_.across.taps; ++j)
        taps.push_back(i * c_.down.dilation * x.row + j * c_.across.dilation * x.column);
    }
    const Buffer<int64_t> windows({size.size()});
    for (int64_t line = 0, step = c_.across.stride * x.column; line < size.examples * size.rows; ++line) {
      const int64_t first = line / size.rows * x.example + line % size.rows * c_.down.stride * x.row;
      int64_t* const to = windows.begin() + line * size.columns;
      for (int64_t j = 0, count = size.columns; j < count; ++j) to[j] = first + j * step;
    }
    const bool is_matrix = y.has_channels_last() && (size.rows == 1 || y.row == size.columns * y.column) &&
                           (size.examples == 1 || y.example == size.rows * size.columns * y.column);
    const Buffer<float> sums({is_matrix ? 0 : size.size(), outputs});
    const Images c = is_matrix ? y : channels_last(sums.begin(), size, outputs);
    const Epilogue epilogue = c_.epilogue.starting_at(c_.pixel(start.examples, start.rows, start.columns), output);
    const Matrix<float> weight{c_.weight.data + output * c_.weight.output, c_.weight.input, c_.weight.output};
    packed_gemm({{size.size(), outputs, s_.inputs, {x.data, 0, 1}, weight, c.data, c.column, false},
                 taps,
                 c_.weight.tap,
                 windows.begin(),
                 &epilogue});
    if (!is_matrix) copy_images(size, outputs, y, c);
  }

  PlaneConvolution c_;
  const ConvolutionSizes& s_;
  int tasks_ = 1;
  int64_t shares_ = 1;
  Box parts_ = {};
};

}  // namespace

void convolve_directly(const PlaneConvolution& c) { Direct(c).run(); }

}  // namespace ndtape::detail::cpu
