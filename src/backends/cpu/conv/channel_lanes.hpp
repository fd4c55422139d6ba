#pragma once

// Convolutions that put channels in the lanes, which keeps vectors full however small a plane is. Arrays that have
// their channels last in memory are used where they lie, and others are transposed band by band in the cache. The
// sizes alone choose the method, so every layout gives the same bits.

#include <algorithm>

#include "backends/convolution.hpp"
#include "backends/cpu/gemm/epilogue.hpp"

namespace ndtape::detail::cpu {

/// Along the rows of a plane, or its columns.
struct WindowAxis {
  /// The most padding and dilation that the methods here take.
  static constexpr std::int64_t farthest = 1 << 16;

  /// The last axis or the one before it, of shapes that end in the spatial sizes. One that is missing has one cell.
  static WindowAxis of(int axis, const WindowParams& p, const Shape& x, const Shape& kernel, const Shape& y) {
    if (-axis > p.stride.rank()) return {};
    return {x[axis], y[axis], kernel[axis], p.stride[axis], p.dilation[axis], p.before[axis]};
  }

  /// The cells, padding included, that so many adjacent outputs see.
  std::int64_t span(std::int64_t count) const { return (count - 1) * stride + (taps - 1) * dilation + 1; }
  std::int64_t cell(std::int64_t output, std::int64_t tap = 0) const {
    return output * stride + tap * dilation - before;
  }
  bool is_inside(std::int64_t cell) const { return cell >= 0 && cell < size; }
  /// The range of the cells within the plane that so many outputs see.
  std::pair<std::int64_t, std::int64_t> seen(std::int64_t output, std::int64_t count) const {
    const std::int64_t begin = std::clamp<std::int64_t>(cell(output), 0, size);
    return {begin, std::clamp(cell(output) + span(count), begin, size)};
  }

  std::int64_t size = 1, outputs = 1, taps = 1, stride = 1, dilation = 1, before = 0;
};

/// An array of one or two spatial axes, by the strides of its axes.
struct Images {
  static Images of(const RawArray& x) {
    return {x.data<float>(), x.strides[0], x.strides[1], x.shape.rank() == 4 ? x.strides[2] : 0, x.strides[-1]};
  }
  /// Dense, with channels first or last.
  static Images dense(const float* data, const Shape& shape, bool channels_last) {
    const std::int64_t width = shape[-1], cells = width * (shape.rank() == 4 ? shape[2] : 1), channels = shape[1];
    auto* const start = const_cast<float*>(data);
    return channels_last ? Images{start, cells * channels, 1, width * channels, channels}
                         : Images{start, cells * channels, cells, width, 1};
  }

  /// `x` itself if it is C-contiguous or has its channels last, and otherwise a copy that `kept` holds.
  static Images readable(const RawArray& x, NDArray& kept) {
    const RawArray& y = x.strides[1] == 1 ? x : contiguous(x, kept);
    return y.contiguous ? dense(y.data<float>(), y.shape, y.size == y.shape[0] * y.shape[1]) : of(y);
  }

  bool has_channels_last() const { return channel == 1; }
  float* at(std::int64_t n, std::int64_t c, std::int64_t y = 0, std::int64_t x = 0) const {
    return data + (n * example + c * channel + y * row + x * column);
  }

  float* data;
  std::int64_t example, channel, row, column;
};

/// A weight: C-contiguous, or with its output channels adjacent.
struct Filters {
  const float* data;
  std::int64_t output, input, tap;
};

/// A convolution over one or two axes, in float32.
struct PlaneConvolution {
  enum class Method : std::uint8_t {
    none,
    /// A matrix product whose rows are the windows.
    direct,
    /// For one input and one output channel in each group.
    depthwise,
    /// For 3 by 3 kernels without stride, by tiles of 4 by 4 outputs: a quarter of the products.
    winograd,
  };

  PlaneConvolution(const ConvolutionSizes& s, const WindowParams& p);

  Method method() const;
  /// Runs it by this method, which must not be `none`.
  void run(Method method) const;
  /// The rows of outputs whose inputs, for one vector of channels, stay in the first-level cache; more where most would
  /// then be shared with the next band.
  std::int64_t rows_in_band() const {
    return std::min(std::max(384 / across.size / down.stride, 2 * down.span(1)), down.outputs);
  }
  /// The row of the epilogue for an output.
  std::int64_t pixel(std::int64_t example, std::int64_t row, std::int64_t column = 0) const {
    return (example * down.outputs + row) * across.outputs + column;
  }

  const ConvolutionSizes& sizes;
  WindowAxis down, across;
  /// Each is C-contiguous or has its channels last.
  Images x = {}, y = {};
  Filters weight = {};
  /// It starts with the bias, if there is one. Unless `y` is dense with its channels last, it has nothing else.
  Epilogue epilogue = {};
};

void convolve_directly(const PlaneConvolution& c);
/// Takes the output's gradient as `y`, and writes that of a C-contiguous weight.
void convolve_weights_directly(const PlaneConvolution& c, float* weight);
void convolve_depthwise(const PlaneConvolution& c);
/// False where a result is not finite, and may have spread to its tile.
bool convolve_by_winograd(const PlaneConvolution& c);

/// For `convolve_transposed`, where `transposes_by_phases`.
void convolve_by_phases(const ConvolveParams& p, const RawArray& x, const RawArray& weight, const RawArray& y);

/// For `convolve_weights`. False where there is no method for these sizes.
bool convolve_weights_in_lanes(const ConvolutionSizes& s, const WindowParams& p, const RawArray& x, const RawArray& y,
                               float* weight);

/// False where there is no method for these sizes. The bias may be null.
bool convolve_with_channels_in_lanes(const ConvolutionSizes& s, const WindowParams& p, const RawArray& x,
                                     const RawArray& weight, const float* bias, const RawArray& y,
                                     const Epilogue& epilogue = {});

}  // namespace ndtape::detail::cpu
