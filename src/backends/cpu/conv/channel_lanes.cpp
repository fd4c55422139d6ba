#include "backends/cpu/conv/channel_lanes.hpp"

#include <optional>

#include "backends/cpu/gemm/packed_gemm.hpp"
#include "backends/cpu/layer_kernels.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;
using Method = PlaneConvolution::Method;

/// What the weight allows. With few outputs the lanes would be mostly empty, and with few terms the transposition would
/// outweigh them. Unfolding is at its cheapest without a stride.
Method method_for(const Shape& weight, int64_t groups, const Ints& stride) {
  const int64_t outputs = weight[0] / groups, taps = element_count(sub_shape(weight, 2, weight.rank()));
  if (weight.rank() > 4 || weight[1] == 0 || taps > PackedProduct<float>::most_taps) return Method::none;
  if (outputs == 1 && weight[1] == 1) return groups >= 8 ? Method::depthwise : Method::none;
  const bool unfolds_cheaply = taps > 1 && std::ranges::count(stride, 1) == stride.rank();
  const bool suits = unfolds_cheaply ? outputs >= 32 && weight[1] * taps >= 96
                                     : outputs >= 16 && weight[1] * taps >= (taps == 1 ? 4 : 24);
  return suits ? Method::direct : Method::none;
}

}  // namespace

PlaneConvolution::PlaneConvolution(const ConvolutionSizes& s, const WindowParams& p)
    : sizes(s),
      down(WindowAxis::of(-2, p, s.plane, s.kernel, s.grid)),
      across(WindowAxis::of(-1, p, s.plane, s.kernel, s.grid)) {}

Method PlaneConvolution::method() const {
  const Method method = method_for(sizes.kernel, sizes.groups, {down.stride, across.stride});
  // Bands hold the cells between the taps too, and offsets are computed for the padding.
  const auto is_sparse = [](const WindowAxis& x) {
    const int64_t count = std::min<int64_t>(x.outputs, 256);
    return std::max(x.dilation, std::abs(x.before)) > WindowAxis::farthest || x.stride > 2 * x.taps ||
           x.span(count) > 2 * count * x.taps;
  };
  if (sizes.windows.cells() == 0 || is_sparse(down) || is_sparse(across)) return Method::none;
  const auto suits_winograd = [](const WindowAxis& x) {
    return x.taps == 3 && x.stride == 1 && x.dilation == 1 && x.outputs >= 7 && std::max(x.size, x.outputs) <= 4096;
  };
  // With few channels or few tiles, the transforms would outweigh the products.
  const bool is_large = std::min(sizes.inputs, sizes.outputs) >= 32 && sizes.batch * sizes.windows.count() > 96;
  return method == Method::direct && is_large && suits_winograd(down) && suits_winograd(across) ? Method::winograd
                                                                                                : method;
}

void PlaneConvolution::run(Method method) const {
  if (method == Method::depthwise) return convolve_depthwise(*this);
  if (method == Method::direct || !convolve_by_winograd(*this)) convolve_directly(*this);
}

bool convolve_with_channels_in_lanes(const ConvolutionSizes& s, const WindowParams& p, const RawArray& x,
                                     const RawArray& weight, const float* bias, const RawArray& y,
                                     const Epilogue& epilogue) {
  PlaneConvolution c(s, p);
  const Method method = c.method();
  if (method == Method::none) return false;
  NDArray kept_x, kept_weight;
  c.x = Images::readable(x, kept_x);
  c.y = Images::dense(y.data<float>(), y.shape, !y.contiguous || s.windows.count() == 1);

  const int64_t tap = weight.strides[c.across.taps == 1 ? 2 : -1];
  const bool has_even_taps = c.down.taps == 1 || weight.strides[2] == c.across.taps * tap;
  const RawArray& filters = weight.strides[0] == 1 && has_even_taps ? weight : contiguous(weight, kept_weight);
  c.weight = filters.contiguous ? Filters{filters.data<float>(), s.terms, s.windows.taps(), 1}
                                : Filters{filters.data<float>(), 1, weight.strides[1], tap};

  if (bias != nullptr) c.epilogue.add(Epilogue::Stage::Kind::add, {bias, 0, 1});
  for (const auto& [kind, operand] : epilogue.stages()) c.epilogue.add(kind, operand);
  c.epilogue.activation = epilogue.activation;
  c.epilogue.attributes = epilogue.attributes;
  c.run(method);
  return true;
}

bool prefers_outputs_last(const Shape& weight, int64_t groups, const Ints& stride) {
  return method_for(weight, groups, stride) != Method::none;
}

bool prefers_channels_last(const ConvolveParams& p, const Shape& x, const Shape& weight, const Shape& y) {
  const ConvolutionSizes s(p, x, weight, y);
  return PlaneConvolution(s, p).method() != Method::none;
}

void convolve_and_finish(const KernelCall& call, int inputs, const Epilogue& epilogue) {
  const auto& p = params<ConvolveParams>(call);
  const ConvolutionSizes s(p, call.input(0).shape, call.input(1).shape, call.output().shape);
  const std::optional<Dense<float>> bias = inputs == 3 ? std::optional(Dense<float>(call, 2)) : std::nullopt;
  convolve_with_channels_in_lanes(s, p, call.input(0), call.input(1), bias ? bias->begin() : nullptr, call.output(),
                                  epilogue);
}

}  // namespace ndtape::detail::cpu
