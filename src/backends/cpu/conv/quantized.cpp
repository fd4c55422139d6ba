// quantized_conv and requantized_conv. The second rounds each tile of sums to bytes while it is in the cache.

#include "backends/cpu/gemm/quantized.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <utility>

#include "backends/convolution.hpp"
#include "backends/cpu/gemm/byte_rows.hpp"
#include "ndtape/ops/quantized.hpp"
#include "runtime/parallel.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int32_t, std::int64_t, std::uint8_t;

int64_t count_of(int64_t size, int64_t unit) { return (size - 1) / unit + 1; }

/// For each point along the first axes of a grid, in C order, the sum of `position(axis, index)`.
template <class Position> PoolVector<int64_t> positions_of(const Ints& grid, int axes, const Position& position) {
  PoolVector<int64_t> all{0};
  for (int axis = 0; axis < axes; ++axis) {
    PoolVector<int64_t> next;
    for (const int64_t outer : all) {
      for (int64_t i = 0; i < grid[axis]; ++i) next.push_back(outer + position(axis, i));
    }
    all = std::move(next);
  }
  return all;
}

class ByteConvolution {
 public:
  explicit ByteConvolution(const KernelCall& call)
      : p_(ops::Conv::windows({call.input(0).shape, false}, call.input(1).shape, params<ops::Conv::Params>(call))),
        s_(p_, call.input(0).shape, call.input(1).shape, call.output().shape),
        x_(call, 0),
        weight_(call, 1),
        y_(call.output()) {
    if (call.num_inputs() == 4) return;
    bias_ = dense_input(call, 4, DType::int32);
    scale_ = dense_input(call, 5, DType::float32);
    y_zero_ = *call.input(6).data<const uint8_t>();
  }

  bool has_finite_scales() const {
    const auto is_finite = [](float x) { return std::isfinite(x); };
    return !rounds() || std::ranges::all_of(std::span(raw(scale_).data<const float>(), scale_.size()), is_finite);
  }

  void run() const {
    const std::optional<Ints> grid = s_.inputs == 1 && s_.outputs < byte_tile_rows ? phase_grid() : std::nullopt;
    grid ? run_depthwise(*grid) : run_products();
  }

 private:
  bool rounds() const { return scale_.defined(); }
  Requantization rounding_from(int64_t channel) const {
    return {raw(bias_).data<const int32_t>() + channel, raw(scale_).data<const float>() + channel, y_zero_,
            y_.dtype == DType::int8};
  }

  /// The weights are the left operand, so that the output's pixels are adjacent.
  void run_products() const {
    constexpr int64_t tile_bytes = 160 << 10, most_panels = 16;
    const int64_t pixels = s_.windows.count(), panels = tile_bytes / (s_.terms + 4 * s_.outputs) / byte_tile_columns;
    const int64_t width = std::clamp<int64_t>(panels, 1, most_panels) * byte_tile_columns;
    const int64_t tiles = count_of(pixels, width), row_tiles = count_of(s_.outputs, byte_tile_rows);
    // Where tiles are few the tasks share each, and each task gathers its windows.
    const int64_t threads = num_threads(),
                  shares = s_.parts() * tiles >= 4 * threads ? 1 : std::min(threads, row_tiles);
    const int64_t cost = s_.terms * std::min(width, pixels) * s_.outputs / shares / byte_products_per_addition;
    const auto first_row = [&](int64_t share) {
      return std::min(share * row_tiles / shares * byte_tile_rows, s_.outputs);
    };
    share_work(shares * s_.parts() * tiles, cost, [&](int64_t begin, int64_t end) {
      const Buffer<uint8_t> windows({s_.windows.are_cells() ? 0 : s_.terms, width});
      const Buffer<int32_t> sums({rounds() ? s_.outputs : 0, width});
      for (int64_t job = begin; job < end; ++job) {
        const int64_t first = job % tiles * width, count = std::min(width, pixels - first);
        const int64_t part = job / tiles % s_.parts(), share = job / tiles / s_.parts();
        const int64_t row = first_row(share), rows = first_row(share + 1) - row;
        const int64_t channel = part % s_.groups * s_.outputs + row, corner = s_.output_of(part) + row * pixels + first;
        ByteMatrix a = weight_.matrix(channel * s_.terms, s_.terms), b = x_.matrix(s_.input_of(part), pixels);
        a.zero_points += channel * a.zero_stride;
        if (s_.windows.are_cells()) {
          b.data += first;
        } else {
          gather_byte_windows({s_.windows, first, count}, b.data, s_.inputs, *b.zero_points, windows.begin());
          b.data = windows.begin();
          b.row_stride = count;
        }
        byte_gemm({rows, count, s_.terms, a, b, rounds() ? sums.begin() : y_.data<int32_t>() + corner,
                   rounds() ? count : pixels});
        if (rounds())
          requantize(rounding_from(channel), sums.begin(), rows, count, y_.data<uint8_t>() + corner, pixels);
      }
    });
  }

  /// A padded plane splits into one for each phase of the stride, in which every tap is a fixed offset from its
  /// output. Gives their sizes, unless they would be mostly padding or pixels that no tap reads.
  std::optional<Ints> phase_grid() const {
    Ints grid;
    double size = 1;
    for (int axis = 0; axis < p_.size.rank(); ++axis) {
      grid.push_back(p_.size[axis] + (s_.kernel[axis + 2] - 1) * p_.dilation[axis] / p_.stride[axis]);
      size *= static_cast<double>(grid[axis]) * static_cast<double>(p_.stride[axis]);
    }
    const bool pays = size <= 2 * static_cast<double>(s_.windows.count()) * static_cast<double>(s_.terms);
    return pays ? std::optional(grid) : std::nullopt;
  }

  /// Each output channel reads one input channel, which gives too few terms for a matrix product.
  void run_depthwise(const Ints& grid) const {
    const int axes = grid.rank();
    const Windows phases({p_.stride, Ints::filled(axes, 1), p_.before, grid}, s_.plane, grid, p_.stride);
    const WindowTile tile(phases, 0, phases.count());
    const Strides pitch = contiguous_strides(grid), phase_pitch = contiguous_strides(p_.stride);
    const PoolVector<int64_t> offsets = positions_of(ops::spatial_sizes(s_.kernel), axes, [&](int axis, int64_t tap) {
      const int64_t cell = tap * p_.dilation[axis];
      return cell % p_.stride[axis] * phase_pitch[axis] * tile.count + cell / p_.stride[axis] * pitch[axis];
    });
    const PoolVector<int64_t> lines =
        positions_of(p_.size, axes - 1, [&](int axis, int64_t i) { return i * pitch[axis]; });
    // The sums cover the whole lines of the grid, whose ends are then left out.
    const int64_t count = lines.back() + p_.size[-1], plane = tile.taps * tile.count;
    const int64_t item = item_size(y_.dtype), line_bytes = p_.size[-1] * item;
    const int64_t together = std::clamp<int64_t>((16 << 10) / plane, 1, s_.parts());
    share_work(s_.parts(), s_.outputs * count * s_.terms / 4, [&](int64_t begin, int64_t end) {
      const Buffer<uint8_t> planes({together * plane + byte_taps_overrun}), bytes({count});
      const Buffer<int32_t> sums({count + byte_taps_overrun});
      std::fill(planes.begin(), planes.end(), 0);
      const uint8_t* const results = rounds() ? bytes.begin() : reinterpret_cast<const uint8_t*>(sums.begin());
      PoolVector<ByteTap> taps(offsets.size());
      for (int64_t first = begin; first < end; first += together) {
        const ByteMatrix x = x_.matrix(s_.input_of(first), 0);
        const int64_t parts = std::min(together, end - first);
        gather_byte_windows(tile, x.data, parts, *x.zero_points, planes.begin());
        int64_t channel = first % s_.groups * s_.outputs;
        auto* to = reinterpret_cast<uint8_t*>(y_.bytes()) + s_.output_of(first) * item;
        for (int64_t part = 0; part < parts; ++part) {
          for (int64_t i = 0; i < s_.outputs; ++i) {
            read_taps(channel, offsets, taps);
            sum_byte_taps(taps, &planes[part * plane], *x.zero_points, x.is_signed, count, sums.begin());
            if (rounds()) requantize(rounding_from(channel), sums.begin(), 1, count, bytes.begin(), 0);
            for (const int64_t line : lines)
              copy_bytes(results + line * item, line_bytes, std::exchange(to, to + line_bytes));
            if (++channel == s_.kernel[0]) channel = 0;
          }
        }
      }
    });
  }

  void read_taps(int64_t channel, std::span<const int64_t> offsets, std::span<ByteTap> taps) const {
    const ByteMatrix w = weight_.matrix(channel * s_.terms, 0);
    const int flip = w.is_signed ? 128 : 0, zero = w.zero_points[channel * w.zero_stride] ^ flip;
    for (std::size_t t = 0; t < taps.size(); ++t) taps[t] = {offsets[t], (w.data[t] ^ flip) - zero};
  }

  ConvolveParams p_;
  ConvolutionSizes s_;
  ByteOperand x_, weight_;
  const RawArray& y_;
  /// Undefined where the sums are the output.
  NDArray bias_, scale_;
  uint8_t y_zero_ = 0;
};

void quantized_conv(const KernelCall& call) {
  if (call.input(0).size == 0) return run_on_reference(call);
  const ByteConvolution convolution(call);
  convolution.has_finite_scales() ? convolution.run() : run_on_reference(call);
}

}  // namespace

void add_quantized_conv(const OpTable& table) {
  for (const DType dtype : {DType::int8, DType::uint8}) {
    table.add_kernel(ops::QuantizedConv::name, Backend::cpu, dtype, quantized_conv);
    table.add_kernel(ops::RequantizedConv::name, Backend::cpu, dtype, quantized_conv);
  }
}

}  // namespace ndtape::detail::cpu
