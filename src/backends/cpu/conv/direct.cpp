// Convolution as a matrix product with a row for each window, which is read where it lies in a padded band.

#include "backends/cpu/conv/output_bands.hpp"
#include "backends/cpu/gemm/packed_gemm.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;
using Job = OutputBands::Job;

/// With planes on both sides a 1 by 1 kernel needs no transposition: exchanging the operands gives the same sums.
void multiply_planes(const PlaneConvolution& c, const Job& job) {
  Epilogue bias = c.epilogue.starting_at(0, job.output);
  bias.room[0].operand = transposed(bias.room[0].operand);
  const Images x = starting_at(c.x, job.start, job.group * c.sizes.inputs), y = starting_at(c.y, job.start, job.output);
  for (int64_t n = 0; n < job.size.examples; ++n) {
    PackedProduct<float> p{{job.outputs,
                            job.size.rows * job.size.columns,
                            c.sizes.inputs,
                            {c.weight.data + job.output * c.weight.output, c.weight.output, c.weight.input},
                            {x.at(n, 0), x.channel, 1},
                            y.at(n, 0),
                            y.channel,
                            false}};
    p.epilogue = &bias;
    packed_gemm(p);
  }
}

void multiply_windows(const PlaneConvolution& c, const Job& job, const Images& x) {
  const Box& size = job.size;
  PoolVector<int64_t> taps;
  for (int64_t i = 0; i < c.down.taps; ++i) {
    for (int64_t j = 0; j < c.across.taps; ++j)
      taps.push_back(i * c.down.dilation * x.row + j * c.across.dilation * x.column);
  }
  const Buffer<int64_t> windows({size.size()});
  for (int64_t line = 0, step = c.across.stride * x.column; line < size.examples * size.rows; ++line) {
    const int64_t first = line / size.rows * x.example + line % size.rows * c.down.stride * x.row;
    int64_t* const to = windows.begin() + line * size.columns;
    for (int64_t j = 0, count = size.columns; j < count; ++j) to[j] = first + j * step;
  }
  const Images y = starting_at(c.y, job.start, job.output);
  const bool in_place = has_pixel_rows(y, size);
  const Buffer<float> buffer({in_place ? 0 : size.size(), job.outputs});
  const Images sums = in_place ? y : pixel_rows(buffer.begin(), size, job.outputs);
  const Epilogue epilogue =
      c.epilogue.starting_at(c.pixel(job.start.examples, job.start.rows, job.start.columns), job.output);
  const Matrix<float> weight{c.weight.data + job.output * c.weight.output, c.weight.input, c.weight.output};
  packed_gemm({{size.size(), job.outputs, c.sizes.inputs, {x.data, 0, 1}, weight, sums.data, sums.column, false},
               taps,
               c.weight.tap,
               windows.begin(),
               &epilogue});
  if (!in_place) copy_images(size, job.outputs, y, sums);
}

/// Adds a band's slopes times its windows to `totals`, which has a row of all taps' channels for each output channel.
void add_weight_gradient(const PlaneConvolution& c, const Job& job, const Images& x, float* totals, bool is_first) {
  const int64_t inputs = c.sizes.inputs, terms = c.sizes.terms, pixels = job.size.size();
  const Buffer<float> slopes({job.outputs, pixels});
  copy_images(job.size, job.outputs, pixel_columns(slopes.begin(), job.size), starting_at(c.y, job.start, job.output));
  const auto multiply = [&](int64_t term, int64_t count, const Images& cells) {
    packed_gemm(PackedProduct<float>{{job.outputs,
                                      count,
                                      pixels,
                                      {slopes.begin(), pixels, 1},
                                      {cells.data, cells.column, 1},
                                      totals + (job.output * terms + term),
                                      terms,
                                      !is_first}});
  };
  Images windows = x;
  windows.row *= c.down.stride;
  windows.column *= c.across.stride;
  if (terms == inputs && has_pixel_rows(windows, job.size)) return multiply(0, terms, windows);
  // The windows are unfolded a few taps at a time, and adjacent taps in one copy.
  constexpr int64_t widest = 256;
  const int64_t run = c.across.dilation == 1 && x.column == inputs && inputs < 64 ? c.across.taps * inputs : inputs;
  const int64_t width = std::min(std::max<int64_t>(widest / run, 1) * run, terms);
  const Buffer<float> buffer({pixels, width});
  const Images unfolded = pixel_rows(buffer.begin(), job.size, width);
  for (int64_t first = 0; first < terms; first += width) {
    for (int64_t term = first; term < std::min(first + width, terms); term += run) {
      const int64_t tap = term / inputs;
      windows.data = x.at(0, 0, tap / c.across.taps * c.down.dilation, tap % c.across.taps * c.across.dilation);
      copy_images(job.size, run, starting_at(unfolded, {}, term - first), windows);
    }
    multiply(first, std::min(width, terms - first), unfolded);
  }
}

}  // namespace

void convolve_directly(const PlaneConvolution& c) {
  const OutputBands bands(c);
  const bool on_planes = c.sizes.windows.are_cells() && !c.x.has_channels_last() && !c.y.has_channels_last() &&
                         c.sizes.windows.count() >= 128;
  bands.for_each_job([&](const Job& job, int, bool) {
    NDArray kept;
    on_planes ? multiply_planes(c, job) : multiply_windows(bands.convolution(), job, bands.cells_of(job, kept));
  });
}

void convolve_weights_directly(const PlaneConvolution& c, float* weight) {
  const ConvolutionSizes& s = c.sizes;
  const OutputBands bands(c);
  const int64_t channels = s.groups * s.outputs, size = channels * s.terms, taps = s.windows.taps();
  const bool in_place = taps == 1 && bands.teams() == 1;
  const Buffer<float> buffer({in_place ? 0 : bands.teams(), size});
  float* const totals = in_place ? weight : buffer.begin();
  bands.for_each_job([&](const Job& job, int team, bool is_first) {
    NDArray kept;
    add_weight_gradient(bands.convolution(), job, bands.cells_of(job, kept), totals + team * size, is_first);
  });
  for (int team = 1; team < bands.teams(); ++team)
    std::transform(totals, totals + size, totals + team * size, totals, std::plus());
  if (!in_place)
    copy_images({channels, 1, taps}, s.inputs, {weight, s.terms, taps, 0, 1}, {totals, s.terms, 1, 0, s.inputs});
}

}  // namespace ndtape::detail::cpu
