#pragma once

// What all losses share: weights, masks and the reduction to a result.

#include <cstdint>

#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/extrema.hpp"
#include "ndtape/ops/shape_rules.hpp"
#include "ndtape/ops/sizes.hpp"

namespace ndtape {

/// What becomes of the weighted losses. The means divide their sum by how many there are, by the sum of their weights
/// or by how many weights are not 0. Whatever is masked or ignored does not count, and a divisor of 0 gives 0.
enum class Reduction : std::uint8_t { none, sum, mean, mean_by_weight, mean_by_nonzero_weights };

namespace loss {

/// The options of every loss. The other structs of this namespace start with the same four.
struct Options {
  /// Factors that broadcast to the unreduced loss.
  NDArray weights = {};
  /// Broadcasts to the unreduced loss. Where it is 0, predictions and labels may hold anything, NaN included.
  NDArray mask = {};
  Reduction reduction = Reduction::mean;
  /// The axes of the unreduced loss to reduce over.
  Axes axes = all();
};

}  // namespace loss

namespace detail::ops {

/// The inputs of a loss are predictions, labels, and then those of the optional arrays that its attributes announce.
struct LossParams {
  bool has_weights = false;
  bool has_mask = false;
  ndtape::Reduction reduction = ndtape::Reduction::mean;
  Axes axes = all();
  void fields(Fields& field) {
    static constexpr std::string_view names[] = {"none", "sum", "mean", "mean_by_weight", "mean_by_nonzero_weights"};
    field("has_weights", has_weights);
    field("has_mask", has_mask);
    field.choice("reduction", reduction, names);
    field("axes", axes);
  }
};

/// Stands in for what is masked out. Every loss is smooth there.
inline constexpr double harmless_value = 0.5;

/// factor · x. Where the factor is 0 that is 0, and an `x` that is not finite stays out of the factor's gradient too.
inline NDArray weighed_by(const NDArray& factor, const NDArray& x) {
  return times(factor, is_followed(factor) ? where((factor != 0) | isfinite(x), x, 0) : x);
}

inline void require_broadcast(std::string_view what, const NDArray* x, std::string_view target, const Shape& shape) {
  if (x != nullptr && !broadcasts_to(x->shape(), shape)) {
    refuse("cannot broadcast {} of {} to {} of {}", what, x->shape(), target, shape);
  }
}

inline void require_clipping_epsilon(double epsilon) {
  if (!(epsilon >= 0 && epsilon < 0.5)) refuse("epsilon is {}, and must be at least 0 and below 0.5", epsilon);
}

inline Shape reduced_loss_shape(const Shape& unreduced, const NDArray* weights, const NDArray* mask,
                                const LossParams& p) {
  require_broadcast("weights", weights, "the unreduced loss", unreduced);
  require_broadcast("a mask", mask, "the unreduced loss", unreduced);
  const AxisSet reduced(p.axes, unreduced.rank());
  Shape shape;
  for (int axis = 0; axis < unreduced.rank(); ++axis) {
    if (p.reduction == ndtape::Reduction::none || !reduced.contains(axis)) shape.push_back(unreduced[axis]);
  }
  return shape;
}

/// The shape of predictions and labels, which must be the same.
inline Shape paired_shape(Inputs in) { return agreed_shape("predictions", in[0].shape(), "labels", in[1].shape()); }

struct Loss : Definition {
  using Params = LossParams;
  static constexpr Arity arity{2, 4};
  static constexpr InputSet promoted = InputSet::only(0) | InputSet::only(1);
  static constexpr Kinds accepts = floats;
  static constexpr bool needs_float = true;
  static Shape shape(Inputs in, const Params& p) {
    const auto [weights, mask] = flagged_inputs(in, 2, {p.has_weights, p.has_mask});
    return reduced_loss_shape(paired_shape(in), weights, mask, p);
  }
};

/// What turns unreduced losses into the result. Each array broadcasts to them, or is undefined.
struct Weighting {
  Weighting(const NDArray* given_weights, const NDArray* mask, DType dtype) {
    if (given_weights != nullptr) weights = in_dtype(*given_weights, dtype);
    if (mask != nullptr) kept = in_dtype(*mask, DType::boolean);
  }

  void keep_only(const NDArray& these) { kept = kept.defined() ? logical_and(kept, these) : these; }
  NDArray kept_or(const NDArray& x, Operand other) const { return kept.defined() ? where(kept, x, other) : x; }

  /// Each loss's part of a mean's divisor, or undefined where all parts are 1.
  NDArray shares(ndtape::Reduction reduction, DType dtype) const {
    NDArray factors = weights;
    if (label_weights.defined()) factors = weights.defined() ? times(weights, label_weights) : label_weights;
    if (reduction == ndtape::Reduction::mean || !factors.defined())
      return kept.defined() ? kept.astype(dtype) : NDArray();
    factors = kept_or(factors, 0);
    return reduction == ndtape::Reduction::mean_by_weight ? factors : (factors != 0).astype(dtype);
  }

  NDArray reduce(NDArray losses, const LossParams& p) const {
    losses = kept_or(losses, 0);
    if (weights.defined()) losses = weighed_by(kept_or(weights, 0), losses);
    if (p.reduction == ndtape::Reduction::none) return losses;
    if (p.reduction == ndtape::Reduction::sum || losses.size() == 0) return sum(losses, p.axes);
    const NDArray parts = shares(p.reduction, losses.dtype());
    if (!parts.defined()) return mean(losses, p.axes);
    // The sums may overflow where the means do not.
    const NDArray divisor = mean(broadcast_to(parts, losses.shape()), p.axes), nothing = divisor == 0;
    return where(nothing, 0, mean(losses, p.axes) / where(nothing, 1, divisor));
  }

  /// Each loss's weight over its mean's divisor, for losses of this shape, which is not empty.
  NDArray factors(const Shape& shape, DType dtype, const LossParams& p) const {
    using How = ndtape::Reduction;
    NDArray each = kept_or(weights.defined() ? weights : ones({}, dtype), 0);
    if (p.reduction == How::none || p.reduction == How::sum) return each;
    const auto count = static_cast<double>(reduced_count(shape, p.axes));
    const NDArray parts = shares(p.reduction, dtype);
    if (!parts.defined()) return each / count;
    const NDArray share = mean(broadcast_to(parts, shape), p.axes, {.keepdims = true}), nothing = share == 0;
    const NDArray divisor = where(nothing, 1, share);
    // A sum of weights may overflow, and a number of losses cannot.
    return where(nothing, 0, p.reduction == How::mean_by_weight ? each / divisor / count : each / (divisor * count));
  }

  NDArray weights;
  /// True for the losses that are neither masked nor ignored.
  NDArray kept;
  /// The class weight of each example's label, which its loss already includes.
  NDArray label_weights;
};

inline Weighting weighting_of(Inputs in, const LossParams& p) {
  const auto [weights, mask] = flagged_inputs(in, 2, {p.has_weights, p.has_mask});
  return {weights, mask, in[0].dtype()};
}

/// Masked inputs are replaced before `loss` sees them, so that no derivative of any order meets their values.
template <class F> NDArray loss_of_each(Inputs in, const LossParams& p, const F& loss) {
  const Weighting weighting = weighting_of(in, p);
  return weighting.reduce(loss(weighting.kept_or(in[0], harmless_value), weighting.kept_or(in[1], harmless_value)), p);
}

/// The same replacement in an array that has one more axis than the unreduced loss, as its last.
inline NDArray vectors_kept(const Weighting& weighting, const NDArray& x) {
  return weighting.kept.defined() ? where(expand_dims(weighting.kept, -1), x, harmless_value) : x;
}

template <class Options> LossParams loss_params(const Options& options) {
  return {options.weights.defined(), options.mask.defined(), options.reduction, options.axes};
}

template <class Def, class Options, class... More>
NDArray run_loss(const NDArray& predictions, const NDArray& labels, const Options& options, More... more) {
  const typename Def::Params params{loss_params(options), more...};
  return dispatch(op_of<Def>(), present_operands({&predictions, &labels}, {&options.weights, &options.mask}), &params);
}

}  // namespace detail::ops
}  // namespace ndtape
