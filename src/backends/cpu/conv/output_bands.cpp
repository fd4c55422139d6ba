#include "backends/cpu/conv/output_bands.hpp"

#include "runtime/parallel.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;

/// The output channels of a share are whole vectors.
constexpr int64_t channel_unit = 16;

int64_t parts_of(int64_t size, int64_t most) { return (size - 1) / std::max<int64_t>(most, 1) + 1; }
int64_t start_of(int64_t size, int64_t parts, int64_t part) {
  return size / parts * part + std::min(part, size % parts);
}

}  // namespace

Images starting_at(Images x, const Box& start, int64_t channel) {
  x.data = x.at(start.examples, channel, start.rows, start.columns);
  return x;
}

Images pixel_rows(float* data, const Box& box, int64_t row_stride) {
  return {data, box.rows * box.columns * row_stride, 1, box.columns * row_stride, row_stride};
}

Images pixel_columns(float* data, const Box& box) { return {data, box.rows * box.columns, box.size(), box.columns, 1}; }

bool has_pixel_rows(const Images& x, const Box& box) {
  return x.has_channels_last() && (box.rows == 1 || x.row == box.columns * x.column) &&
         (box.examples == 1 || x.example == box.rows * box.columns * x.column);
}

void copy_images(const Box& box, int64_t channels, const Images& to, const Images& from) {
  const auto view = [&](const Images& x) {
    const Layout layout{{box.examples, box.rows, box.columns, channels}, {x.example, x.row, x.column, x.channel}};
    return RawArray{layout, x.data, box.size() * channels, DType::float32, false};
  };
  copy_elements(view(to), view(from));
}

OutputBands::OutputBands(const PlaneConvolution& given) : c_(given) {
  for (const auto& [axis, stride] : {std::pair{&c_.down, &c_.x.row}, {&c_.across, &c_.x.column}}) {
    if (axis->taps > 1 || axis->before != 0 || !axis->is_inside(axis->cell(axis->outputs - 1))) continue;
    *stride *= std::exchange(axis->stride, 1);
    axis->size = axis->outputs;
  }
  const ConvolutionSizes& s = c_.sizes;
  const int64_t pixels = s.batch * s.windows.count(), columns = c_.across.outputs, rows = c_.down.outputs;
  const double work = static_cast<double>(pixels + 16) * static_cast<double>(s.groups * s.outputs * s.terms);
  const int tasks = task_count(static_cast<int64_t>(std::min(work, 1e18)), 1 << 19);
  // The tasks should not all read the larger of the two operands.
  if (s.outputs * s.windows.taps() > pixels)
    members_ = static_cast<int>(std::clamp<int64_t>(std::max(s.groups, s.outputs / (2 * channel_unit)), 1, tasks));
  // A band fits the second-level cache, unless it would then use each weight too seldom.
  const int64_t floats = std::max(s.inputs * c_.down.stride * c_.across.stride, s.outputs / members_);
  const int64_t wanted = std::clamp<int64_t>((1 << 16) / floats, 256, 2048), teams = tasks / members_;
  const int64_t most = parts_of(pixels, parts_of(parts_of(pixels, wanted), teams) * teams);
  parts_ = {parts_of(s.batch, most / (rows * columns)), std::min(parts_of(rows * columns, most), rows),
            parts_of(columns, most)};
  if (parts_.columns > 1) parts_.rows = rows;
  teams_ = static_cast<int>(std::min(teams, parts_.size()));
}

void OutputBands::for_each_job(FunctionRef<void(const Job&, int, bool)> f) const {
  const ConvolutionSizes& s = c_.sizes;
  const auto corner = [&](int64_t band, int64_t past) {
    return Box{start_of(s.batch, parts_.examples, band / parts_.columns / parts_.rows + past),
               start_of(c_.down.outputs, parts_.rows, band / parts_.columns % parts_.rows + past),
               start_of(c_.across.outputs, parts_.columns, band % parts_.columns + past)};
  };
  const int64_t in_group = parts_of(s.outputs, channel_unit);
  run_tasks(teams_ * members_, [&](int task) {
    const int team = task / members_, member = task % members_;
    const int64_t first = part_begin(s.groups * in_group, members_, member),
                  last = part_begin(s.groups * in_group, members_, member + 1);
    const int64_t first_band = part_begin(parts_.size(), teams_, team);
    for (int64_t band = first_band; band < part_begin(parts_.size(), teams_, team + 1); ++band) {
      const Box start = corner(band, 0), end = corner(band, 1);
      const Box size{end.examples - start.examples, end.rows - start.rows, end.columns - start.columns};
      for (int64_t unit = first; unit < last; unit += in_group - unit % in_group) {
        const int64_t group = unit / in_group, output = unit % in_group * channel_unit;
        f({start, size, group, group * s.outputs + output, std::min((last - unit) * channel_unit, s.outputs - output)},
          team, band == first_band);
      }
    }
  });
}

Images OutputBands::cells_of(const Job& job, NDArray& kept) const {
  const int64_t channels = c_.sizes.inputs;
  const Box span{job.size.examples, c_.down.span(job.size.rows), c_.across.span(job.size.columns)};
  const auto [top, bottom] = c_.down.seen(job.start.rows, job.size.rows);
  const auto [left, right] = c_.across.seen(job.start.columns, job.size.columns);
  const Box inside{span.examples, bottom - top, right - left}, corner{job.start.examples, top, left};
  if (c_.x.has_channels_last() && inside.size() == span.size()) return starting_at(c_.x, corner, job.group * channels);

  kept = allocate({span.size(), channels}, DType::float32);
  const Images band = pixel_rows(raw(kept).data<float>(), span, channels);
  const int64_t above = top - c_.down.cell(job.start.rows), before = left - c_.across.cell(job.start.columns);
  for (int64_t line = 0; line < span.examples * span.rows; ++line) {
    float* const row = band.data + line * band.row;
    if (inside.size() == 0 || line % span.rows < above || line % span.rows >= above + inside.rows) {
      std::fill_n(row, band.row, 0.F);
    } else {
      std::fill_n(row, before * channels, 0.F);
      std::fill(row + (before + inside.columns) * channels, row + band.row, 0.F);
    }
  }
  if (inside.size() > 0)
    copy_images(inside, channels, starting_at(band, {0, above, before}, 0),
                starting_at(c_.x, corner, job.group * channels));
  return band;
}

}  // namespace ndtape::detail::cpu
