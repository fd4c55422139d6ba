#pragma once

// Normalisation with a weight and a bias for each channel, in one kernel each way. The input is [examples, groups,
// channels in a group, cells], and the weight and the bias are [groups, channels in a group].

#include <vector>

#include "ndtape/ops/row_normalization.hpp"

namespace ndtape::detail::ops {

struct ChannelParams {
  double epsilon = 1e-5;
  /// Whether all examples share a group's statistics.
  bool across_examples = false;
  void fields(Fields& field) {
    field("epsilon", epsilon);
    field("across_examples", across_examples);
  }
};

/// The same computation in simpler ops, which the reference backend runs and higher derivatives differentiate.
/// It is in float64, whose range holds any product of a float32 gradient and weight.
class NormalizedChannels {
 public:
  NormalizedChannels(const NDArray& x, const ChannelParams& p) : p_(p), shape_(turned(x).shape()), dtype_(x.dtype()) {
    const Arrays both = apply_all<NormalizeRows>({p.epsilon}, as_rows(in_dtype(x, DType::float64)));
    rows_ = both[0];
    scales_ = both[1];
  }

  NDArray result(const NDArray& weight, const NDArray& bias) const {
    return in_dtype(from_rows(rows_) * expand_dims(weight, -1) + expand_dims(bias, -1), dtype_);
  }
  /// Those of the input, the weight and the bias.
  Arrays gradients(const NDArray& upstream, const NDArray& weight) const {
    const NDArray g = in_dtype(upstream, DType::float64), scaled = as_rows(times(g, expand_dims(weight, -1)));
    Arrays all{from_rows(apply_with<NormalizeRowsGradient>({p_.epsilon}, scaled, rows_, scales_)),
               sum(times(g, from_rows(rows_)), {0, 3}), sum(g, {0, 3})};
    for (NDArray& gradient : all) gradient = in_dtype(gradient, dtype_);
    return all;
  }

 private:
  NDArray turned(const NDArray& x) const { return p_.across_examples ? swapaxes(x, 0, 1) : x; }
  NDArray as_rows(const NDArray& x) const {
    const int first = p_.across_examples ? 1 : 2;
    return reshape(turned(x), {element_count(sub_shape(shape_, 0, first)), element_count(sub_shape(shape_, first, 4))});
  }
  NDArray from_rows(const NDArray& rows) const { return turned(reshape(rows, shape_)); }

  ChannelParams p_;
  Shape shape_;
  DType dtype_;
  NDArray rows_, scales_;
};

/// The shape of `x`, once the weight is seen to fit it.
inline Shape grouped_shape(const NDArray& x, const NDArray& weight, const ChannelParams& p) {
  check_epsilon(p.epsilon);
  const Shape any = Shape::filled(4, unknown_size),
              shape = agreed_shape("an input", x.rank() < 0 ? any : x.shape(), "four axes", any);
  agreed_shape("a weight", weight.shape(), "the channels", sub_shape(shape, 1, 3));
  if (element_count(shape) == 0) refuse("an input of {} has nothing to normalise", shape);
  return shape;
}

/// From the upstream gradient, the input and the weight.
struct NormalizeChannelsGradient : OnFloats {
  static constexpr std::string_view name = "normalize_channels_gradient";
  static constexpr Arity arity{3};
  static constexpr bool any_rank = true;
  using Params = ChannelParams;
  static std::vector<Shape> shapes(Inputs in, const Params& p) {
    const Shape shape = grouped_shape(in[1], in[2], p);
    agreed_shape("a gradient", in[0].shape(), "an input", shape);
    return {shape, sub_shape(shape, 1, 3), sub_shape(shape, 1, 3)};
  }
  static constexpr Saves saves{.inputs = InputSet::all()};
  static void gradients(Backward& backward, const Params& p) {
    backward.add_gradients_of([&](const Arrays& in) { return NormalizedChannels(in[1], p).gradients(in[0], in[2]); });
  }
};

struct NormalizeChannels : OnFloats {
  static constexpr std::string_view name = "normalize_channels";
  static constexpr Arity arity{3};
  using Params = ChannelParams;
  static Shape shape(Inputs in, const Params& p) {
    agreed_shape("a bias", in[2].shape(), "a weight", in[1].shape());
    return grouped_shape(in[0], in[1], p);
  }
  static constexpr Saves saves{.inputs = InputSet::only(0) | InputSet::only(1)};
  static void gradients(Backward& backward, const Params& p) {
    Arrays found = apply_all<NormalizeChannelsGradient>(p, backward.upstream(0), backward.input(0), backward.input(1));
    for (int i = 0; i < 3; ++i) backward.add(i, std::move(nth(found, i)));
  }
};

using ChannelNormalizationOps = OpList<NormalizeChannels, NormalizeChannelsGradient>;

}  // namespace ndtape::detail::ops
