// A transposed convolution with a stride, as plain ones. The outputs that lie a stride apart are a phase: they meet the
// same taps, in reverse, and adjacent inputs.

#include "backends/cpu/conv/channel_lanes.hpp"
#include "backends/cpu/layer_kernels.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;

/// The phase whose first output along each axis is `first`.
void convolve_phase(const ConvolveParams& p, const Ints& first, const RawArray& x, const RawArray& weight, RawArray y) {
  const int axes = p.stride.rank();
  ConvolveParams plain{{Ints::filled(axes, 1), Ints::filled(axes, 1), p.before, p.size}, p.groups};
  RawArray taps = weight;
  for (int axis = -axes; axis < 0; ++axis) {
    const int64_t stride = p.stride[axis], padded = first[axis] + p.before[axis];
    const int64_t tap = (padded % stride + stride) % stride, count = (weight.shape[axis] - tap - 1) / stride + 1;
    plain.before[axis] = count - 1 - (padded - tap) / stride;
    y.offset += first[axis] * y.strides[axis];
    y.shape[axis] = plain.size[axis] = (p.size[axis] - first[axis] - 1) / stride + 1;
    y.strides[axis] *= stride;
    taps.offset += (tap + (count - 1) * stride) * taps.strides[axis];
    taps.shape[axis] = count;
    taps.strides[axis] *= -stride;
  }
  const Shape window = sub_shape(taps.shape, 2, axes + 2);
  const int64_t inputs = weight.shape[0] / p.groups, outputs = weight.shape[1];
  taps.shape = joined(window, {inputs, p.groups, outputs});
  taps.strides =
      joined(sub_shape(taps.strides, 2, axes + 2), {weight.strides[0], inputs * weight.strides[0], weight.strides[1]});
  describe_view(taps);
  NDArray packed;
  const ConvolutionSizes sizes(plain, x.shape, joined({y.shape[1], inputs}, window), y.shape);
  PlaneConvolution c(sizes, plain);
  c.x = Images::of(x);
  c.y = Images::of(y);
  c.weight = {contiguous(taps, packed).data<float>(), 1, y.shape[1], inputs * y.shape[1]};
  convolve_directly(c);
}

}  // namespace

bool transposes_by_phases(const ConvolveParams& p, const Shape& x, const Shape& weight) {
  // With fewer, rearranging the weight would outweigh the products.
  constexpr int64_t fewest_pixels = 64, fewest_channels = 16, most_taps = 1024;
  const int axes = p.stride.rank();
  for (int axis = -axes; axis < 0; ++axis) {
    if (p.dilation[axis] != 1 || weight[axis] < p.stride[axis] || p.size[axis] < p.stride[axis]) return false;
  }
  return axes <= 2 && element_count(p.stride) > 1 && std::min(weight[0] / p.groups, weight[1]) >= fewest_channels &&
         element_count(x) >= fewest_pixels * x[1] && element_count(sub_shape(weight, 2, axes + 2)) <= most_taps;
}

void convolve_by_phases(const ConvolveParams& p, const RawArray& x, const RawArray& weight, const RawArray& y) {
  const int64_t across = p.stride[-1];
  for (int64_t phase = 0; phase < element_count(p.stride); ++phase)
    convolve_phase(p, {phase / across, phase % across}, x, weight, y);
}

}  // namespace ndtape::detail::cpu
