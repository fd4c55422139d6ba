// A transposed convolution as plain ones. The outputs that lie a stride apart are a phase: they meet the same taps, in
// reverse, and adjacent inputs.

#include "backends/cpu/conv/channel_lanes.hpp"
#include "backends/cpu/gemm/packed_gemm.hpp"
#include "backends/cpu/layer_kernels.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;
using Method = PlaneConvolution::Method;

bool is_depthwise(const Shape& weight, int64_t groups) { return weight[0] == groups && weight[1] == 1; }

/// The phase whose first output along each axis is `first`. One without taps is left as it is.
void convolve_phase(const ConvolveParams& p, const Ints& first, const Shape& shape, const Images& x,
                    const RawArray& weight, RawArray y) {
  const int axes = p.stride.rank();
  const bool is_strided = element_count(p.stride) > 1;
  ConvolveParams plain{{Ints::filled(axes, 1), Ints::filled(axes, 1), p.before, p.size}, p.groups};
  RawArray taps = weight;
  for (int axis = -axes; axis < 0; ++axis) {
    const int64_t stride = p.stride[axis], padded = first[axis] + p.before[axis],
                  tap = (padded % stride + stride) % stride;
    if (tap >= weight.shape[axis]) return;
    taps.offset += tap * taps.strides[axis];
    taps.shape[axis] = (weight.shape[axis] - tap - 1) / stride + 1;
    taps.strides[axis] *= stride;
    y.offset += first[axis] * y.strides[axis];
    y.shape[axis] = plain.size[axis] = (p.size[axis] - first[axis] - 1) / stride + 1;
    y.strides[axis] *= stride;
    plain.before[axis] = taps.shape[axis] - 1 - (padded - tap) / stride;
  }
  const Shape window = sub_shape(taps.shape, 2, axes + 2);
  const int64_t inputs = weight.shape[0] / p.groups, channels = y.shape[1], tap = inputs * channels;
  taps.shape = joined(window, {inputs, p.groups, weight.shape[1]});
  taps.strides =
      joined(sub_shape(taps.strides, 2, axes + 2), {weight.strides[0], inputs * weight.strides[0], weight.strides[1]});
  describe_view(taps);
  NDArray packed;
  const ConvolutionSizes sizes(plain, shape, joined({channels, inputs}, window), y.shape);
  PlaneConvolution c(sizes, plain);
  c.x = x;
  c.y =
      is_strided ? Images::of(y) : Images::dense(y.data<float>(), y.shape, !y.contiguous || sizes.windows.count() == 1);
  c.weight = {contiguous(taps, packed).data<float>() + (taps.size - tap), 1, channels, -tap};
  c.run(is_depthwise(weight.shape, p.groups) ? Method::depthwise
        : c.method() == Method::winograd     ? Method::winograd
                                             : Method::direct);
}

}  // namespace

bool transposes_by_phases(const ConvolveParams& p, const Shape& x, const Shape& weight) {
  constexpr int64_t fewest_pixels = 64, fewest_channels = 16;
  const int axes = p.stride.rank();
  for (int axis = -axes; axis < 0; ++axis) {
    if (p.dilation[axis] != 1 || std::abs(p.before[axis]) > WindowAxis::farthest ||
        p.stride[axis] > std::min(2 * weight[axis], p.size[axis]))
      return false;
  }
  const int64_t taps = element_count(sub_shape(weight, 2, axes + 2));
  if (axes > 2 || element_count(x) == 0 || taps > PackedProduct<float>::most_taps) return false;
  if (is_depthwise(weight, p.groups)) return p.groups >= fewest_channels;
  if (element_count(p.stride) == 1)
    return prefers_outputs_last(joined({weight[1], weight[0] / p.groups}, sub_shape(weight, 2, axes + 2)), 1, p.stride);
  // With few pixels, rearranging the weight would outweigh what it saves.
  return std::min(weight[0] / p.groups, weight[1]) >= fewest_channels &&
         (taps == 1 || element_count(x) >= fewest_pixels * x[1]);
}

void convolve_by_phases(const ConvolveParams& p, const RawArray& x, const RawArray& weight, const RawArray& y) {
  const int64_t phases = element_count(p.stride), across = p.stride[-1];
  NDArray kept_x, kept_y;
  const Images images = Images::readable(x, kept_x);
  // A phase's outputs would be scattered through planes, so those are made afterwards.
  RawArray sums = y;
  if (phases > 1 && y.strides[1] != 1) {
    const Shape shape = joined(joined({y.shape[0]}, p.size), {y.shape[1]});
    sums = raw(kept_y = allocate(shape, y.dtype));
    ops::MoveAxis::view(sums, {-1, 1});
    describe_view(sums);
  }
  const Shape window = sub_shape(weight.shape, 2, weight.shape.rank());
  const bool every_phase_has_taps = std::ranges::equal(p.stride, window, std::less_equal());
  if (!every_phase_has_taps) std::fill_n(sums.data<float>(), sums.size, 0.F);
  for (int64_t phase = 0; phase < phases; ++phase)
    convolve_phase(p, {phase / across, phase % across}, x.shape, images, weight, sums);
  if (kept_y.defined()) copy_elements(y, sums);
}

}  // namespace ndtape::detail::cpu
