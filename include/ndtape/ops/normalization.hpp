#pragma once

// Variances are those of the population. A weight or a bias may be left undefined.

#include <cstdint>
#include <utility>
#include <vector>

#include "ndtape/dispatch/substitution.hpp"
#include "ndtape/dispatch/symbol.hpp"
#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/channel_normalization.hpp"
#include "ndtape/ops/shape_rules.hpp"
#include "ndtape/ops/sizes.hpp"
#include "ndtape/ops/softmax.hpp"
#include "ndtape/ops/statistics.hpp"

namespace ndtape {

struct LayerNormOptions {
  /// The weight and the bias have these axes' sizes.
  Axes axes = -1;
  double epsilon = 1e-5;
};

struct GroupNormOptions {
  double epsilon = 1e-5;
  bool channels_last = false;
};

struct BatchNormOptions {
  /// Whether to normalise by the batch's own statistics, and move the running ones towards them.
  bool training = false;
  /// The batch's share of the new running statistics. Its variance counts as a sample's there, as in PyTorch.
  double momentum = 0.1;
  double epsilon = 1e-5;
  bool channels_last = false;
};

struct Moments {
  NDArray mean, variance;
};

namespace detail::ops {

struct AffineParams {
  bool has_weight = false, has_bias = false;
  void fields(Fields& field) {
    field("has_weight", has_weight);
    field("has_bias", has_bias);
  }
  void check(Inputs in, int required, const Shape& wanted) const {
    const auto [weight, bias] = flagged_inputs(in, required, {has_weight, has_bias});
    for (const auto& [x, what] : {std::pair{weight, "weight"}, {bias, "bias"}}) {
      if (x != nullptr && !shapes_agree(x->shape(), wanted))
        refuse("the {} has shape {}, and must have {}", what, x->shape(), wanted);
    }
  }
  /// With the weight and the bias in this shape.
  NDArray applied(NDArray y, Inputs in, int required, const Shape& shape) const {
    const auto [weight, bias] = flagged_inputs(in, required, {has_weight, has_bias});
    if (weight != nullptr) y = std::move(y) * reshape(*weight, shape);
    return bias != nullptr ? std::move(y) + reshape(*bias, shape) : y;
  }
  /// Whether input 0, with its channels on this axis, has enough adjacent cells for `normalize_channels` to pay.
  static bool suits_one_kernel(Inputs in, int axis) {
    return axis == 1 && in[0].size() > 0 && in[0].size() >= 16 * in[0].shape()[0] * in[0].shape()[1];
  }
  NDArray in_one_kernel(Inputs in, std::int64_t groups, const ChannelParams& p) const {
    const auto [weight, bias] = flagged_inputs(in, 1, {has_weight, has_bias});
    const Shape& shape = in[0].shape();
    const Shape channels{groups, shape[1] / groups};
    const auto given_or = [&](const NDArray* x, int usual) {
      return x != nullptr ? reshape(*x, channels) : full(channels, usual, in[0].dtype());
    };
    return reshape(apply_with<NormalizeChannels>(p, reshape(in[0], {shape[0], groups, channels[1], -1}),
                                                 given_or(weight, 1), given_or(bias, 0)),
                   shape);
  }
};

template <bool Centered> struct LayerNorm : OnFloats {
  static constexpr std::string_view name = Centered ? "layer_norm" : "rms_norm";
  static constexpr Arity arity{1, 3};
  struct Params : LayerNormOptions, AffineParams {
    void fields(Fields& field) {
      field("axes", axes);
      field("epsilon", epsilon);
      AffineParams::fields(field);
    }
  };
  /// The other axes in their order, and then the normalised ones.
  static Ints order(int rank, const Axes& axes) {
    const AxisSet chosen(axes, rank);
    Ints order;
    for (const bool last : {false, true}) {
      for (int axis = 0; axis < rank; ++axis) {
        if (chosen.contains(axis) == last) order.push_back(axis);
      }
    }
    return order;
  }
  static Shape sizes(const Shape& x, const Axes& axes) {
    const AxisSet chosen(axes, x.rank());
    Shape sizes;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (chosen.contains(axis)) sizes.push_back(x[axis]);
    }
    return sizes;
  }
  static Shape shape(Inputs in, const Params& p) {
    check_epsilon(p.epsilon);
    p.check(in, 1, sizes(in[0].shape(), p.axes));
    return in[0].shape();
  }
  static NDArray compose(Inputs in, const Params& p) {
    const Ints forth = order(in[0].rank(), p.axes), each = sizes(in[0].shape(), p.axes);
    Ints back = forth;
    for (int axis = 0; axis < forth.rank(); ++axis) back.data()[forth[axis]] = axis;
    const NDArray x = permute(in[0], forth);
    const std::int64_t count = element_count(each);
    if (Centered && p.has_weight && p.has_bias && suits_one_pass(in)) {
      const NDArray y = apply_with<NormalizeChannels>({p.epsilon}, reshape(x, {-1, 1, count, 1}),
                                                      reshape(in[1], {1, count}), reshape(in[2], {1, count}));
      return permute(reshape(y, x.shape()), back);
    }
    return permute(p.applied(normalized_rows(x, count, {p.epsilon, Centered}), in, 1, each), back);
  }
  /// On channels of one cell, `normalize_channels` gives the same bits in one pass. A gradient needs the rows without
  /// their weight, and a recorded body may be differentiated or batched later.
  static bool suits_one_pass(Inputs in) {
    bool suits = !interceptors.transforming && interceptors.recording_bodies == 0;
    for (int i = 0; i < in.size(); ++i) suits = suits && has_data(in[i]) && in[i].size() > 0 && !is_recorded(in[i]);
    return suits;
  }
};

inline int channel_axis(const NDArray& x, bool channels_last) {
  if (x.rank() < 2) refuse("the input has shape {}, and needs an axis of examples and one of channels", x.shape());
  return channels_last ? x.rank() - 1 : 1;
}

struct GroupNorm : OnFloats {
  static constexpr std::string_view name = "group_norm";
  static constexpr Arity arity{1, 3};
  struct Params : GroupNormOptions, AffineParams {
    std::int64_t groups = 1;
    void fields(Fields& field) {
      field.required("groups", groups);
      field("epsilon", epsilon);
      field("channels_last", channels_last);
      AffineParams::fields(field);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    const std::int64_t channels = in[0].shape()[channel_axis(in[0], p.channels_last)];
    if (p.groups < 1 || (channels != unknown_size && channels % p.groups != 0))
      refuse("groups is {}, and must divide the channels of {}", p.groups, in[0].shape());
    check_epsilon(p.epsilon);
    p.check(in, 1, {channels});
    return in[0].shape();
  }
  static NDArray compose(Inputs in, const Params& p) {
    const int axis = channel_axis(in[0], p.channels_last);
    if (Params::suits_one_kernel(in, axis)) return p.in_one_kernel(in, p.groups, {p.epsilon});
    const NDArray x = moveaxis(in[0], axis, 1);
    NDArray y = normalized_rows(x, element_count(without_axis(x.shape(), 0)) / p.groups, {p.epsilon});
    return moveaxis(p.applied(std::move(y), in, 1, along_axis(x.rank(), 1, x.shape()[1])), 1, axis);
  }
};

struct BatchNormParams : AffineParams {
  double epsilon = 1e-5;
  bool channels_last = false;
  void fields(Fields& field) {
    field("epsilon", epsilon);
    field("channels_last", channels_last);
    AffineParams::fields(field);
  }
  Shape per_channel(const NDArray& x) const { return {x.shape()[channel_axis(x, channels_last)]}; }
};

/// By given statistics, which are inputs 1 and 2.
struct BatchNorm : OnFloats {
  static constexpr std::string_view name = "batch_norm";
  static constexpr Arity arity{3, 5};
  using Params = BatchNormParams;
  static Shape shape(Inputs in, const Params& p) {
    check_epsilon(p.epsilon);
    agreed_shape("a mean", in[1].shape(), "the channels", p.per_channel(in[0]));
    agreed_shape("a variance", in[2].shape(), "the channels", p.per_channel(in[0]));
    p.check(in, 3, p.per_channel(in[0]));
    return in[0].shape();
  }
  static NDArray compose(Inputs in, const Params& p) {
    const auto [weight, bias] = flagged_inputs(in, 3, {p.has_weight, p.has_bias});
    const Shape along = along_axis(in[0].rank(), channel_axis(in[0], p.channels_last), in[1].size());
    const NDArray scale = (weight != nullptr ? Operand(*weight) : Operand(1)) / sqrt(in[2] + p.epsilon);
    NDArray y = (in[0] - reshape(in[1], along)) * reshape(scale, along);
    return bias != nullptr ? std::move(y) + reshape(*bias, along) : y;
  }
};

/// By the batch's own statistics. It also gives the mean, and the variance as that of a sample.
struct BatchNormTraining : OnFloats {
  static constexpr std::string_view name = "batch_norm_training";
  static constexpr Arity arity{1, 3};
  static constexpr bool any_rank = true;
  struct Params : BatchNormParams {
    /// Whether to give the root of that variance, which fits the dtype where the variance may not.
    bool deviation = false;
    void fields(Fields& field) {
      BatchNormParams::fields(field);
      field("deviation", deviation);
    }
  };
  static std::vector<Shape> shapes(Inputs in, const Params& p) {
    check_epsilon(p.epsilon);
    if (in[0].rank() < 0) return {Shape::unknown(), {unknown_size}, {unknown_size}};
    p.check(in, 1, p.per_channel(in[0]));
    const std::int64_t count = element_count(without_axis(in[0].shape(), channel_axis(in[0], p.channels_last)));
    if (count == 0 || count == 1) refuse("training needs two values or more for each channel, not {}", in[0].shape());
    return {in[0].shape(), p.per_channel(in[0]), p.per_channel(in[0])};
  }
  static Arrays compose(Inputs in, const Params& p) {
    const int axis = channel_axis(in[0], p.channels_last);
    const std::int64_t channels = in[0].shape()[axis];
    const auto spread = p.deviation ? stddev : var;
    if (Params::suits_one_kernel(in, axis)) {
      const NDArray x = reshape(in[0], {in[0].shape()[0], channels, -1});
      return {p.in_one_kernel(in, channels, {p.epsilon, true}), mean(x, {0, 2}), spread(x, {0, 2}, {.correction = 1})};
    }
    const NDArray x = moveaxis(in[0], axis, 0),
                  rows = reshape(x, {channels, element_count(without_axis(x.shape(), 0))});
    const NDArray y = moveaxis(reshape(normalized_rows(rows, rows.shape()[1], {p.epsilon}), x.shape()), 0, axis);
    return {p.applied(y, in, 1, along_axis(y.rank(), axis, channels)).contiguous(), mean(rows, 1),
            spread(rows, 1, {.correction = 1})};
  }
};

struct Standardize : Normalisation {
  static constexpr std::string_view name = "standardize";
  static NDArray compose(Inputs in, const Params& p) {
    return LayerNorm<true>::compose(in, {{p.axes, 0}, {}}).contiguous();
  }
};

using NormalizationOps = OpList<NormalizeRows, NormalizeRowsGradient, LayerNorm<true>, LayerNorm<false>, GroupNorm,
                                BatchNorm, BatchNormTraining, Standardize>;

/// Moves a running statistic towards a batch's, or its square, and returns `result`, which in a graph then needs that
/// write.
inline NDArray with_statistic_updated(const NDArray& result, const NDArray& statistic, const NDArray& batch,
                                      bool squared, double momentum) {
  const NDArray running = substituted(statistic);
  const auto updated = [&] {
    const NDArray x = stop_gradient(batch).astype(DType::float64), share = times(momentum, x);
    const NDArray kept = times(1 - momentum, running.astype(DType::float64));
    return (kept + (squared ? times(share, x) : share)).astype(running.dtype());
  };
  if (const Symbol* symbol = symbol_of(running)) return symbol->assigned_before(updated(), result);
  if (symbol_of(batch) != nullptr) refuse("to train in a graph, the running statistics must be variables of it");
  without_recording([&] { running.assign(updated()); });
  return result;
}

}  // namespace detail::ops

/// The mean and the variance over these axes.
inline Moments moments(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {}) {
  return detail::on_behalf_of("moments", [&] {
    return Moments{mean(x, axes, options), var(x, axes, {.keepdims = options.keepdims})};
  });
}

/// (x - mean) / deviation over these axes. A constant slice gives zeros.
inline NDArray standardize(const NDArray& x, const Axes& axes = -1) {
  return detail::apply_with<detail::ops::Standardize>({axes}, x);
}

/// (x - mean) / sqrt(variance + epsilon) · weight + bias.
inline NDArray layer_norm(const NDArray& x, const NDArray& weight = {}, const NDArray& bias = {},
                          const LayerNormOptions& options = {}) {
  return detail::ops::apply_present<detail::ops::LayerNorm<true>>({options, {weight.defined(), bias.defined()}}, {&x},
                                                                  {&weight, &bias});
}

/// x / sqrt(mean(x²) + epsilon) · weight.
inline NDArray rms_norm(const NDArray& x, const NDArray& weight = {}, const LayerNormOptions& options = {}) {
  return detail::ops::apply_present<detail::ops::LayerNorm<false>>({options, {weight.defined()}}, {&x}, {&weight});
}

/// Normalises each of `groups` groups of channels in each example of `x` [N, C, ...]. Weight and bias are [C].
inline NDArray group_norm(const NDArray& x, std::int64_t groups, const NDArray& weight = {}, const NDArray& bias = {},
                          const GroupNormOptions& options = {}) {
  return detail::ops::apply_present<detail::ops::GroupNorm>({options, {weight.defined(), bias.defined()}, groups}, {&x},
                                                            {&weight, &bias});
}

/// Normalises each channel of `x` [N, C, ...]; the other arrays are [C]. In training the running statistics, unless
/// they are undefined, are written in place, or in a graph assigned by each run that needs the result.
inline NDArray batch_norm(const NDArray& x, const NDArray& running_mean, const NDArray& running_variance,
                          const NDArray& weight = {}, const NDArray& bias = {}, const BatchNormOptions& options = {}) {
  const detail::ops::BatchNormParams p{{weight.defined(), bias.defined()}, options.epsilon, options.channels_last};
  return detail::on_behalf_of("batch_norm", [&] {
    if (running_mean.defined() != running_variance.defined() || !(options.training || running_mean.defined()))
      detail::refuse("it needs both running statistics, or in training neither");
    if (!options.training)
      return detail::ops::apply_present<detail::ops::BatchNorm>(p, {&x, &running_mean, &running_variance},
                                                                {&weight, &bias});
    if (!(options.momentum >= 0 && options.momentum <= 1))
      detail::refuse("momentum is {}, and must be from 0 to 1", options.momentum);
    // The statistics of half types stay in float32, and only the result is rounded.
    DType dtype = x.dtype();
    for (const NDArray* other : {&weight, &bias})
      dtype = other->defined() ? promote_types(dtype, other->dtype()) : dtype;
    const NDArray input = detail::is_half(dtype) ? x.astype(DType::float32) : x;
    const detail::ops::BatchNormTraining::Params training{p, true};
    std::vector<NDArray> y = detail::dispatch_all(detail::op_of<detail::ops::BatchNormTraining>(),
                                                  detail::ops::present_operands({&input}, {&weight, &bias}), &training);
    if (detail::is_half(dtype)) y[0] = y[0].astype(dtype);
    if (!running_mean.defined()) return y[0];
    for (const NDArray& running : {running_mean, running_variance}) {
      detail::ops::agreed_shape("a running statistic", running.shape(), "the channels", y[1].shape());
      if (!is_floating(running.dtype()))
        detail::refuse("a running statistic is {}, and must be floating", running.dtype());
    }
    const NDArray result = detail::ops::with_statistic_updated(y[0], running_mean, y[1], false, options.momentum);
    return detail::ops::with_statistic_updated(result, running_variance, y[2], true, options.momentum);
  });
}

}  // namespace ndtape
