// quantized_matmul and quantized_conv, as products of bytes that threads share.

#include "backends/cpu/gemm/quantized.hpp"

#include <algorithm>
#include <cstring>

#include "backends/convolution.hpp"
#include "backends/cpu/gemm/byte_gemm.hpp"
#include "backends/matmul_loop.hpp"
#include "ndtape/ops/quantized.hpp"
#include "runtime/parallel.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int32_t, std::int64_t, std::uint8_t;

/// The multiply-adds of bytes that take as long as an addition of floats, for `share_work`.
constexpr int64_t products_per_addition = 16;

/// Input 0 or 1 in C order, and its zero points.
class ByteOperand {
 public:
  ByteOperand(const KernelCall& call, int index)
      : array_(dense_input(call, index, call.input(index).dtype)), zero_(call.input(index + 2)) {}

  const RawArray& elements() const { return raw(array_); }
  ByteMatrix matrix(int64_t offset, int64_t row_stride) const {
    return {elements().data<const uint8_t>() + offset, row_stride, array_.dtype() == DType::int8,
            zero_.data<const uint8_t>(), zero_.shape.empty() ? 0 : zero_.strides[0]};
  }

 private:
  NDArray array_;
  const RawArray& zero_;
};

int64_t count_of(int64_t size, int64_t unit) { return (size - 1) / unit + 1; }

/// Each thread packs the columns that it multiplies, so sharing the rows pays only where they are many.
void share_product(const ByteProduct& p) {
  const bool by_rows = p.m >= 256 || p.n <= byte_tile_columns;
  const int64_t size = by_rows ? p.m : p.n, unit = by_rows ? byte_tile_rows : byte_tile_columns;
  const int64_t cost = unit * p.k * (by_rows ? p.n : p.m + byte_tile_rows) / products_per_addition;
  share_work(count_of(size, unit), cost, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * unit, count = std::min(end * unit, size) - first;
    byte_gemm(by_rows ? p.block(first, count, 0, p.n) : p.block(0, p.m, first, count));
  });
}

void quantized_matmul(const KernelCall& call) {
  if (call.input(0).size == 0) return run_on_reference(call);
  const ByteOperand a(call, 0), b(call, 1);
  const MatmulLoop p(a.elements(), b.elements());
  auto* const c = call.output().data<int32_t>();
  if (b.elements().size == p.k * p.n)
    return share_product({call.output().size / p.n, p.n, p.k, a.matrix(0, p.k), b.matrix(0, p.n), c, p.n});
  // The loop's offsets count the operands' bytes, and so the output's elements.
  p.batch.for_each([&](const auto& at) {
    share_product({p.m, p.n, p.k, a.matrix(at[1], p.k), b.matrix(at[2], p.n), c + at[0], p.n});
  });
}

/// Short copies of a fixed size are single moves. The last one overlaps the one before.
template <int64_t Size = 32> void copy_bytes(const uint8_t* from, int64_t count, uint8_t* to) {
  if constexpr (Size > 1) {
    if (count < Size) return copy_bytes<Size / 2>(from, count, to);
  }
  for (int64_t i = 0; i + Size < count; i += Size) std::memcpy(to + i, from + i, Size);
  if (count > 0) std::memcpy(to + (count - Size), from + (count - Size), Size);
}

/// im2col: a row for each tap of each channel, with a column for each window of the tile.
void gather_windows(const WindowTile& tile, const uint8_t* planes, int64_t channels, uint8_t padding, uint8_t* rows) {
  const int64_t step = tile.step;
  std::fill_n(rows, channels * tile.taps * tile.count, padding);
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    for (const Segment segment : tile.segments(tap)) {
      const uint8_t* from = planes + segment.cell;
      uint8_t* to = rows + (tap * tile.count + segment.window);
      const int64_t from_stride = tile.cells, to_stride = tile.taps * tile.count;
      for (int64_t channel = 0; channel < channels; ++channel) {
        const uint8_t* const cells = from + channel * from_stride;
        uint8_t* const row = to + channel * to_stride;
        if (step == 1) {
          copy_bytes(cells, segment.count, row);
        } else if (step == 2) {
          // With a constant step, the compiler vectorises the loop.
          for (int64_t i = 0; i < segment.count; ++i) row[i] = cells[2 * i];
        } else {
          for (int64_t i = 0; i < segment.count; ++i) row[i] = cells[i * step];
        }
      }
    }
  }
}

/// The weights are the left operand, so that the output's pixels are adjacent.
void quantized_conv(const KernelCall& call) {
  const RawArray &input = call.input(0), &output = call.output();
  const Shape& kernel = call.input(1).shape;
  if (input.size == 0) return run_on_reference(call);
  const ConvolutionSizes s(ops::Conv::windows({input.shape, false}, kernel, params<ops::Conv::Params>(call)),
                           input.shape, kernel, output.shape);
  const ByteOperand x(call, 0), weight(call, 1);
  constexpr int64_t tile_bytes = 128 << 10, widest_tile = 16 * byte_tile_columns;
  const int64_t pixels = s.windows.count();
  const int64_t width =
      std::clamp(tile_bytes / s.terms / byte_tile_columns * byte_tile_columns, byte_tile_columns, widest_tile);
  const int64_t tiles = count_of(pixels, width), row_tiles = count_of(s.outputs, byte_tile_rows);
  // Where tiles are few the tasks share each, and each task gathers its windows.
  const int64_t threads = num_threads(), shares = s.parts() * tiles >= 4 * threads ? 1 : std::min(threads, row_tiles);
  const int64_t cost = s.terms * std::min(width, pixels) * s.outputs / shares / products_per_addition;
  share_work(shares * s.parts() * tiles, cost, [&](int64_t begin, int64_t end) {
    const Buffer<uint8_t> rows({s.windows.are_cells() ? 0 : s.terms, width});
    for (int64_t job = begin; job < end; ++job) {
      const int64_t first = job % tiles * width, count = std::min(width, pixels - first);
      const int64_t part = job / tiles % s.parts(), share = job / tiles / s.parts();
      ByteMatrix a = weight.matrix(s.weights_of(part), s.terms), b = x.matrix(s.input_of(part), pixels);
      a.zero_points += part % s.groups * s.outputs * a.zero_stride;
      if (s.windows.are_cells()) {
        b.data += first;
      } else {
        gather_windows({s.windows, first, count}, b.data, s.inputs, *b.zero_points, rows.begin());
        b.data = rows.begin();
        b.row_stride = count;
      }
      const ByteProduct p{s.outputs, count, s.terms, a, b, output.data<int32_t>() + (s.output_of(part) + first),
                          pixels};
      const auto start = [&](int64_t i) { return std::min(i * row_tiles / shares * byte_tile_rows, s.outputs); };
      byte_gemm(p.block(start(share), start(share + 1) - start(share), 0, count));
    }
  });
}

}  // namespace

void add_quantized_products(const OpTable& table) {
  for (const DType dtype : {DType::int8, DType::uint8}) {
    table.add_kernel(ops::QuantizedMatMul::name, Backend::cpu, dtype, quantized_matmul);
    table.add_kernel(ops::QuantizedConv::name, Backend::cpu, dtype, quantized_conv);
  }
}

}  // namespace ndtape::detail::cpu
