#include "ndtape/ops/losses.hpp"

#include <cmath>
#include <limits>

#include "backends/cpu/kernels.hpp"
#include "backends/reference/kernels.hpp"
#include "backends/softmax_loss.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ops/composing.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

using How = ndtape::Reduction;

/// Stands in for what is masked out. Every loss is smooth there.
constexpr double harmless_value = 0.5;

/// The mean of the squares, which may be beyond the dtype themselves.
struct MeanSquare : Reduction {
  static constexpr std::string_view name = "mean_square";
  static constexpr Kinds accepts = floats;
  static constexpr bool needs_float = true;
  static NDArray gradient(const NDArray& g, Input<0> x, const Params& p) {
    return times(with_kept_axes(g, p) / (static_cast<double>(reduced_count(x->shape(), p.axes)) / 2), x);
  }
};

/// factor · x. Where the factor is 0 that is 0, and an `x` that is not finite stays out of the factor's gradient too.
NDArray weighed_by(const NDArray& factor, const NDArray& x) {
  return times(factor, is_followed(factor) ? where((factor != 0) | isfinite(x), x, 0) : x);
}

void require_broadcast(std::string_view what, const NDArray* x, std::string_view target, const Shape& shape) {
  if (x != nullptr && !broadcasts_to(x->shape(), shape)) {
    refuse("cannot broadcast {} of {} to {} of {}", what, x->shape(), target, shape);
  }
}

void require_epsilon(double epsilon) {
  if (!(epsilon >= 0 && epsilon < 0.5)) refuse("epsilon is {}, and must be at least 0 and below 0.5", epsilon);
}

Shape reduced_loss_shape(const Shape& unreduced, const NDArray* weights, const NDArray* mask, const LossParams& p) {
  require_broadcast("weights", weights, "the unreduced loss", unreduced);
  require_broadcast("a mask", mask, "the unreduced loss", unreduced);
  const AxisSet reduced(p.axes, unreduced.rank());
  Shape shape;
  for (int axis = 0; axis < unreduced.rank(); ++axis) {
    if (p.reduction == How::none || !reduced.contains(axis)) shape.push_back(unreduced[axis]);
  }
  return shape;
}

/// The shape of predictions and labels, which must be the same.
Shape paired_shape(Inputs in) { return agreed_shape("predictions", in[0].shape(), "labels", in[1].shape()); }

/// What turns unreduced losses into the result. Each array broadcasts to them, or is undefined.
struct Weighting {
  Weighting(const NDArray* given_weights, const NDArray* mask, DType dtype) {
    if (given_weights != nullptr) weights = in_dtype(*given_weights, dtype);
    if (mask != nullptr) kept = in_dtype(*mask, DType::boolean);
  }

  void keep_only(const NDArray& these) { kept = kept.defined() ? logical_and(kept, these) : these; }
  NDArray kept_or(const NDArray& x, Operand other) const { return kept.defined() ? where(kept, x, other) : x; }

  /// Each loss's part of a mean's divisor, or undefined where all parts are 1.
  NDArray shares(How reduction, DType dtype) const {
    NDArray factors = weights;
    if (label_weights.defined()) factors = weights.defined() ? times(weights, label_weights) : label_weights;
    if (reduction == How::mean || !factors.defined()) return kept.defined() ? kept.astype(dtype) : NDArray();
    factors = kept_or(factors, 0);
    return reduction == How::mean_by_weight ? factors : (factors != 0).astype(dtype);
  }

  NDArray reduce(NDArray losses, const LossParams& p) const {
    losses = kept_or(losses, 0);
    if (weights.defined()) losses = weighed_by(kept_or(weights, 0), losses);
    if (p.reduction == How::none) return losses;
    if (p.reduction == How::sum || losses.size() == 0) return sum(losses, p.axes);
    const NDArray parts = shares(p.reduction, losses.dtype());
    if (!parts.defined()) return mean(losses, p.axes);
    // The sums may overflow where the means do not.
    const NDArray divisor = mean(broadcast_to(parts, losses.shape()), p.axes), nothing = divisor == 0;
    return where(nothing, 0, mean(losses, p.axes) / where(nothing, 1, divisor));
  }

  NDArray weights;
  /// True for the losses that are neither masked nor ignored.
  NDArray kept;
  /// The class weight of each example's label, which its loss already includes.
  NDArray label_weights;
};

Weighting weighting_of(Inputs in, const LossParams& p) {
  const auto [weights, mask] = flagged_inputs(in, 2, {p.has_weights, p.has_mask});
  return {weights, mask, in[0].dtype()};
}

/// Masked inputs are replaced before `loss` sees them, so that no derivative of any order meets their values.
template <class F> NDArray loss_of_each(Inputs in, const LossParams& p, const F& loss) {
  const Weighting weighting = weighting_of(in, p);
  return weighting.reduce(loss(weighting.kept_or(in[0], harmless_value), weighting.kept_or(in[1], harmless_value)), p);
}

/// The same replacement in an array that has one more axis than the unreduced loss, as its last.
NDArray vectors_kept(const Weighting& weighting, const NDArray& x) {
  return weighting.kept.defined() ? where(expand_dims(weighting.kept, -1), x, harmless_value) : x;
}

int class_axis_of(const NDArray& predictions, const ClassLoss::Params& p) {
  if (predictions.rank() == 0) refuse("the predictions have rank 0, and need an axis of classes");
  return normalize_axis(p.class_axis.value_or(predictions.rank() == 1 ? 0 : 1), predictions.rank());
}

auto class_inputs(Inputs in, const ClassLoss::Params& p) {
  return flagged_inputs(in, 2, {p.has_weights, p.has_mask, p.has_class_weights, p.has_output_mask});
}

enum class ClassForm : std::uint8_t { logits, log_probabilities, divergence };

/// One call of a loss over classes, with the classes on the last axis.
class ClassProblem {
 public:
  ClassProblem(Inputs in, const ClassLoss::Params& p) : ClassProblem(in, p, class_inputs(in, p)) {}

  NDArray solve(ClassForm form) {
    const bool plain = !p_.from_probabilities && p_.label_smoothing == 0 && !outputs_.defined();
    if (class_weights_.defined()) weighting_.label_weights = weights_of_labels();
    if (form == ClassForm::logits && plain && indexed()) {
      return weighting_.reduce(weighted(fused_losses(), weighting_.label_weights), p_);
    }
    const NDArray scores = log_probabilities(form);
    return weighting_.reduce(indexed() ? against_indices(scores) : against_probabilities(scores, form), p_);
  }

 private:
  ClassProblem(Inputs in, const ClassLoss::Params& p, const std::array<const NDArray*, 4>& optional)
      : p_(p), weighting_(optional[0], optional[1], in[0].dtype()), labels_(in[1]) {
    const int axis = class_axis_of(in[0], p), last = in[0].rank() - 1;
    predictions_ = moveaxis(in[0], axis, last);
    if (optional[2] != nullptr) class_weights_ = in_dtype(*optional[2], in[0].dtype());
    if (optional[3] != nullptr) {
      outputs_ = moveaxis(broadcast_to(in_dtype(*optional[3], DType::boolean), in[0].shape()), axis, last);
      weighting_.keep_only(any(outputs_, -1));
    }
    if (indexed()) {
      if (p.ignore_index) weighting_.keep_only(labels_ != *p.ignore_index);
      labels_ = weighting_.kept_or(labels_, 0);
    } else {
      labels_ = outputs_or(vectors_kept(weighting_, moveaxis(in_dtype(labels_, in[0].dtype()), axis, last)), 0);
    }
  }

  bool indexed() const { return is_integer(labels_.dtype()); }
  std::int64_t classes() const { return predictions_.shape()[-1]; }
  NDArray outputs_or(const NDArray& x, Operand other) const {
    return outputs_.defined() ? where(outputs_, x, other) : x;
  }
  static NDArray weighted(const NDArray& x, const NDArray& factors) {
    return factors.defined() ? weighed_by(factors, x) : x;
  }

  NDArray weights_of_labels() const {
    return indexed() ? take_at(class_weights_, {&labels_, 1}, {.wrap = false})
                     : sum(weighted(labels_, class_weights_), -1);
  }

  NDArray fused_losses() const {
    const NDArray rows = reshape(predictions_, {labels_.size(), classes()}).contiguous();
    return reshape(apply_with<SoftmaxLoss>({}, rows, flatten(labels_)), labels_.shape());
  }

  /// They are 0 for the classes that are left out.
  NDArray log_probabilities(ClassForm form) const {
    const NDArray x = outputs_or(vectors_kept(weighting_, predictions_), harmless_value);
    if (p_.from_probabilities) return outputs_or(log(clip(x, p_.epsilon, 1 - p_.epsilon)), 0);
    if (form != ClassForm::logits) return outputs_or(x, 0);
    if (!outputs_.defined()) return log_softmax(x);
    return outputs_or(log_softmax(outputs_or(x, -std::numeric_limits<double>::infinity())), 0);
  }

  /// The probability that smoothing gives to each class of an example.
  NDArray even_share() const {
    const DType dtype = predictions_.dtype();
    if (!outputs_.defined()) return full({}, p_.label_smoothing / std::max(static_cast<double>(classes()), 1.0), dtype);
    return outputs_or(p_.label_smoothing / maximum(sum(outputs_.astype(dtype), -1, {.keepdims = true}), 1), 0);
  }

  NDArray against_indices(const NDArray& scores) const {
    const NDArray indices[] = {arange(labels_.size()), flatten(labels_)};
    const NDArray chosen = take_at(reshape(scores, {labels_.size(), classes()}), indices, {.wrap = false});
    const NDArray sharp = weighted(reshape(chosen, labels_.shape()), weighting_.label_weights);
    if (p_.label_smoothing == 0) return -sharp;
    return -(times(1 - p_.label_smoothing, sharp) + sum(times(weighted(even_share(), class_weights_), scores), -1));
  }

  NDArray against_probabilities(const NDArray& scores, ClassForm form) const {
    const NDArray y = p_.label_smoothing == 0 ? labels_ : labels_ * (1 - p_.label_smoothing) + even_share();
    // A class of probability 0 adds nothing, even with a logit of minus infinity. Nor does the logarithm's slope there.
    const NDArray surprise = form == ClassForm::divergence ? log(where(y == 0, 1, y)) - scores : -scores;
    return sum(weighed_by(weighted(y, class_weights_), surprise), -1);
  }

  const ClassLoss::Params& p_;
  Weighting weighting_;
  NDArray predictions_, labels_, class_weights_, outputs_;
};

template <class Options> LossParams loss_params(const Options& options) {
  return {options.weights.defined(), options.mask.defined(), options.reduction, options.axes};
}

template <class Def, class Options, class... More>
NDArray run_loss(const NDArray& predictions, const NDArray& labels, const Options& options, More... more) {
  const typename Def::Params params{loss_params(options), more...};
  return dispatch(op_of<Def>(), present_operands({&predictions, &labels}, {&options.weights, &options.mask}), &params);
}

template <class Def>
NDArray run_class_loss(const NDArray& predictions, const NDArray& labels, const loss::ClassOptions& o) {
  const ClassLoss::Params params{loss_params(o),          o.class_weights.defined(),
                                 o.output_mask.defined(), o.label_smoothing,
                                 o.ignore_index,          o.class_axis,
                                 o.from_probabilities,    o.epsilon};
  return dispatch(op_of<Def>(),
                  present_operands({&predictions, &labels}, {&o.weights, &o.mask, &o.class_weights, &o.output_mask}),
                  &params);
}

}  // namespace

void LossParams::fields(Fields& field) {
  static constexpr std::string_view names[] = {"none", "sum", "mean", "mean_by_weight", "mean_by_nonzero_weights"};
  field("has_weights", has_weights);
  field("has_mask", has_mask);
  field.choice("reduction", reduction, names);
  field("axes", axes);
}

void ClassLoss::Params::fields(Fields& field) {
  LossParams::fields(field);
  field("has_class_weights", has_class_weights);
  field("has_output_mask", has_output_mask);
  field("label_smoothing", label_smoothing);
  field("ignore_index", ignore_index);
  field("class_axis", class_axis);
  field("from_probabilities", from_probabilities);
  field("epsilon", epsilon);
}

Shape Loss::shape(Inputs in, const Params& p) {
  const auto [weights, mask] = flagged_inputs(in, 2, {p.has_weights, p.has_mask});
  return reduced_loss_shape(paired_shape(in), weights, mask, p);
}

NDArray L1Loss::compose(Inputs in, const Params& p) {
  return loss_of_each(in, p, [](const NDArray& x, const NDArray& y) { return abs(x - y); });
}

NDArray MseLoss::compose(Inputs in, const Params& p) {
  if (in.size() == 2 && p.reduction == How::mean && in[0].size() > 0)
    return apply_with<MeanSquare>({p.axes}, in[0] - in[1]);
  return loss_of_each(in, p, [](const NDArray& x, const NDArray& y) { return square(x - y); });
}

NDArray MsleLoss::compose(Inputs in, const Params& p) {
  return loss_of_each(in, p, [](const NDArray& x, const NDArray& y) { return square(log1p(x) - log1p(y)); });
}

NDArray HingeLoss::compose(Inputs in, const Params& p) {
  return loss_of_each(in, p, [](const NDArray& x, const NDArray& y) { return relu(1 - where(y == 0, -1, y) * x); });
}

Shape HuberLoss::shape(Inputs in, const Params& p) {
  if (!(p.delta > 0 && std::isfinite(p.delta))) refuse("delta is {}, and must be positive and finite", p.delta);
  return Loss::shape(in, p);
}

NDArray HuberLoss::compose(Inputs in, const Params& p) {
  return loss_of_each(in, p, [&](const NDArray& x, const NDArray& y) {
    const NDArray error = x - y, size = abs(error);
    return where(size <= p.delta, square(error) * 0.5, (size - p.delta / 2) * p.delta);
  });
}

Shape CosineLoss::shape(Inputs in, const Params& p) {
  const auto [weights, mask] = flagged_inputs(in, 2, {p.has_weights, p.has_mask});
  const Shape shape = paired_shape(in);
  return reduced_loss_shape(without_axis(shape, normalize_axis(p.vector_axis, shape.rank())), weights, mask, p);
}

NDArray CosineLoss::compose(Inputs in, const Params& p) {
  const Weighting weighting = weighting_of(in, p);
  const auto direction = [&](const NDArray& x) {
    const int axis = normalize_axis(p.vector_axis, x.rank());
    const NDArray vectors = vectors_kept(weighting, moveaxis(x, axis, x.rank() - 1));
    const NDArray length = norm2(vectors, -1, {.keepdims = true});
    return apply_with<Norm2Gradient>({-1}, 1, vectors, where(length == 0, 1, length));
  };
  return weighting.reduce(1 - sum(direction(in[0]) * direction(in[1]), -1), p);
}

NDArray PoissonLoss::compose(Inputs in, const Params& p) {
  return loss_of_each(in, p, [&](const NDArray& x, const NDArray& y) {
    return p.from_rates ? x - weighed_by(y, log(x)) : exp(x) - weighed_by(y, x);
  });
}

Shape BinaryCrossEntropy::shape(Inputs in, const Params& p) {
  require_epsilon(p.epsilon);
  return Loss::shape(in, p);
}

NDArray BinaryCrossEntropy::compose(Inputs in, const Params& p) {
  return loss_of_each(in, p, [&](const NDArray& x, const NDArray& y) {
    if (!p.from_probabilities) return weighed_by(y, logaddexp(0, -x)) + weighed_by(1 - y, logaddexp(0, x));
    // Both logarithms come from the smaller of the two chances, because the larger may round to 1.
    const NDArray low = x < 0.5, smaller = clip(where(low, x, 1 - x), p.epsilon, none);
    const NDArray rare = -log(smaller), usual = -log1p(-smaller);
    return times(y, where(low, rare, usual)) + times(1 - y, where(low, usual, rare));
  });
}

Shape ClassLoss::shape(Inputs in, const Params& p) {
  const auto [weights, mask, class_weights, output_mask] = class_inputs(in, p);
  const Shape &predictions = in[0].shape(), &labels = in[1].shape();
  const int axis = class_axis_of(in[0], p);
  const Shape examples = without_axis(predictions, axis);
  const DType dtype = in[1].dtype();
  if (!(is_integer(dtype) && shapes_agree(labels, examples)) &&
      !(is_floating(dtype) && shapes_agree(labels, predictions))) {
    refuse("predictions of {} need integer labels of {} or floating probabilities of {}, not {} labels of {}",
           predictions, examples, predictions, dtype, labels);
  }
  if (class_weights != nullptr && !shapes_agree(class_weights->shape(), {predictions[axis]})) {
    refuse("class_weights of {} do not give one weight to each of {} classes", class_weights->shape(),
           predictions[axis]);
  }
  require_broadcast("an output_mask", output_mask, "predictions", predictions);
  if (!(p.label_smoothing >= 0 && p.label_smoothing <= 1)) {
    refuse("label_smoothing is {}, and must be from 0 to 1", p.label_smoothing);
  }
  if (p.ignore_index && !is_integer(dtype)) refuse("ignore_index needs labels that are class indices");
  require_epsilon(p.epsilon);
  return reduced_loss_shape(examples, weights, mask, p);
}

NDArray CrossEntropy::compose(Inputs in, const Params& p) {
  const bool usual = in.size() == 2 && in[0].rank() == 2 && in[0].is_contiguous() && in[1].rank() == 1 &&
                     is_integer(in[1].dtype()) && class_axis_of(in[0], p) == 1 && p.reduction == How::mean &&
                     p.axes.is_all() && !p.ignore_index && p.label_smoothing == 0 && !p.from_probabilities;
  return usual ? apply_with<SoftmaxLoss>({.mean = true}, in[0], in[1]) : ClassProblem(in, p).solve(ClassForm::logits);
}

NDArray NllLoss::compose(Inputs in, const Params& p) { return ClassProblem(in, p).solve(ClassForm::log_probabilities); }

Shape KlDivergence::shape(Inputs in, const Params& p) {
  if (!is_floating(in[1].dtype())) refuse("the labels are {}, and must be floating probabilities", in[1].dtype());
  paired_shape(in);
  return ClassLoss::shape(in, p);
}

NDArray KlDivergence::compose(Inputs in, const Params& p) { return ClassProblem(in, p).solve(ClassForm::divergence); }

Shape SoftmaxLoss::shape(Inputs in, const Params& p) {
  const Shape &logits = in[0].shape(), &labels = in[1].shape();
  if (logits.rank() != 2 || labels.rank() != 1 || !sizes_agree(logits[0], labels[0]) || !is_integer(in[1].dtype())) {
    refuse("it takes logits [N, C] and integer labels [N], not {} and {} labels of {}", logits, in[1].dtype(), labels);
  }
  return p.mean ? Shape() : labels;
}

NDArray SoftmaxLoss::gradient(const NDArray& g, Input<0> logits, Input<1> labels, const Params& p) {
  return apply_with<SoftmaxLossGradient>(p, logits, labels, g);
}

Shape SoftmaxLossGradient::shape(Inputs in, const Params& p) {
  if (const Shape loss = SoftmaxLoss::shape(in, p); !shapes_agree(in[2].shape(), loss)) {
    refuse("an upstream gradient of {} does not fit a loss of {}", in[2].shape(), loss);
  }
  return in[0].shape();
}

NDArray SoftmaxLossGradient::gradient(const NDArray& g, Input<0> logits, Input<2> a, const Params& p) {
  const NDArray scale = p.mean ? a / logits->shape()[0] : expand_dims(a, 1), y = softmax(logits);
  return guarded_times(times(g - sum(times(g, y), -1, {.keepdims = true}), y), scale, scale);
}

NDArray SoftmaxLossGradient::gradient2(const NDArray& g, Input<0> logits, Input<1> labels, const Params& p) {
  const NDArray unit = ones(p.mean ? Shape() : labels->shape(), g.dtype());
  return sum(times(g, apply_with<SoftmaxLossGradient>(p, logits, labels, unit)), p.mean ? Axes(all()) : Axes(1));
}

}  // namespace detail::ops

void detail::add_loss_ops(OpTable& table) {
  add_ops<ops::LossOps, OpList<ops::MeanSquare>>(table);
  reference::add_mean_square(table);
  cpu::add_mean_square(table);
  reference::add_softmax_loss(table);
  cpu::add_softmax_loss(table);
}

namespace loss {

using namespace detail::ops;

NDArray l1(const NDArray& predictions, const NDArray& labels, const Options& options) {
  return run_loss<L1Loss>(predictions, labels, options);
}

NDArray mse(const NDArray& predictions, const NDArray& labels, const Options& options) {
  return run_loss<MseLoss>(predictions, labels, options);
}

NDArray msle(const NDArray& predictions, const NDArray& labels, const Options& options) {
  return run_loss<MsleLoss>(predictions, labels, options);
}

NDArray huber(const NDArray& predictions, const NDArray& labels, const HuberOptions& options) {
  return run_loss<HuberLoss>(predictions, labels, options, options.delta);
}

NDArray hinge(const NDArray& predictions, const NDArray& labels, const Options& options) {
  return run_loss<HingeLoss>(predictions, labels, options);
}

NDArray cosine(const NDArray& predictions, const NDArray& labels, const CosineOptions& options) {
  return run_loss<CosineLoss>(predictions, labels, options, options.vector_axis);
}

NDArray poisson(const NDArray& log_rates, const NDArray& counts, const PoissonOptions& options) {
  return run_loss<PoissonLoss>(log_rates, counts, options, options.from_rates);
}

NDArray binary_cross_entropy(const NDArray& logits, const NDArray& labels, const BinaryOptions& options) {
  return run_loss<BinaryCrossEntropy>(logits, labels, options, options.from_probabilities, options.epsilon);
}

NDArray cross_entropy(const NDArray& logits, const NDArray& labels, const ClassOptions& options) {
  return run_class_loss<CrossEntropy>(logits, labels, options);
}

NDArray nll(const NDArray& log_probabilities, const NDArray& labels, const ClassOptions& options) {
  return run_class_loss<NllLoss>(log_probabilities, labels, options);
}

NDArray kl_divergence(const NDArray& log_probabilities, const NDArray& labels, const ClassOptions& options) {
  return run_class_loss<KlDivergence>(log_probabilities, labels, options);
}

}  // namespace loss
}  // namespace ndtape
