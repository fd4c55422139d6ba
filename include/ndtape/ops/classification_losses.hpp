#pragma once

// Losses of scores for two classes or for many.

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <optional>

#include "ndtape/ops/activations.hpp"
#include "ndtape/ops/loss_weighting.hpp"
#include "ndtape/ops/softmax_loss.hpp"

namespace ndtape {

namespace loss {

struct BinaryOptions {
  NDArray weights = {};
  NDArray mask = {};
  Reduction reduction = Reduction::mean;
  Axes axes = all();
  /// Whether the predictions are probabilities, which are clipped to [epsilon, 1 - epsilon].
  bool from_probabilities = false;
  double epsilon = 1e-5;
};

/// The options of the losses over classes, whose unreduced loss has one entry for each example.
struct ClassOptions {
  NDArray weights = {};
  NDArray mask = {};
  Reduction reduction = Reduction::mean;
  Axes axes = all();
  /// One factor for each class. The weighted means take an example's weight to include that of its label.
  NDArray class_weights = {};
  /// Broadcasts to the predictions. Where it is 0 the class is left out of that example, and out of its softmax.
  NDArray output_mask = {};
  /// The share of each label that is spread evenly over the classes.
  double label_smoothing = 0;
  /// Examples with this class index are left out.
  std::optional<std::int64_t> ignore_index = {};
  /// By default 1, or 0 for a single example.
  std::optional<int> class_axis = {};
  /// Whether the predictions are probabilities, which are clipped to [epsilon, 1 - epsilon].
  bool from_probabilities = false;
  double epsilon = 1e-10;
};

}  // namespace loss

namespace detail::ops {

struct HingeLoss : Loss {
  static constexpr std::string_view name = "hinge_loss";
  static NDArray compose(Inputs in, const Params& p) {
    return loss_of_each(in, p, [](const NDArray& x, const NDArray& y) { return relu(1 - where(y == 0, -1, y) * x); });
  }
};

struct BinaryCrossEntropy : Loss {
  static constexpr std::string_view name = "binary_cross_entropy";
  struct Params : LossParams {
    bool from_probabilities = false;
    double epsilon = 1e-5;
    void fields(Fields& field) {
      LossParams::fields(field);
      field("from_probabilities", from_probabilities);
      field("epsilon", epsilon);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    require_clipping_epsilon(p.epsilon);
    return Loss::shape(in, p);
  }
  static NDArray compose(Inputs in, const Params& p) {
    return loss_of_each(in, p, [&](const NDArray& x, const NDArray& y) {
      if (!p.from_probabilities) return apply<LogitLoss>(x, y);
      // Both logarithms come from the smaller of the two chances, because the larger may round to 1.
      const NDArray low = x < 0.5, smaller = clip(where(low, x, 1 - x), p.epsilon, none);
      const NDArray rare = -log(smaller), usual = -log1p(-smaller);
      return times(y, where(low, rare, usual)) + times(1 - y, where(low, usual, rare));
    });
  }
};

struct ClassLossParams : LossParams {
  bool has_class_weights = false;
  bool has_output_mask = false;
  double label_smoothing = 0;
  std::optional<std::int64_t> ignore_index = {};
  std::optional<int> class_axis = {};
  bool from_probabilities = false;
  double epsilon = 1e-10;
  void fields(Fields& field) {
    LossParams::fields(field);
    field("has_class_weights", has_class_weights);
    field("has_output_mask", has_output_mask);
    field("label_smoothing", label_smoothing);
    field("ignore_index", ignore_index);
    field("class_axis", class_axis);
    field("from_probabilities", from_probabilities);
    field("epsilon", epsilon);
  }
};

inline int class_axis_of(const NDArray& predictions, const ClassLossParams& p) {
  if (predictions.rank() == 0) refuse("the predictions have rank 0, and need an axis of classes");
  return normalize_axis(p.class_axis.value_or(predictions.rank() == 1 ? 0 : 1), predictions.rank());
}

inline auto class_inputs(Inputs in, const ClassLossParams& p) {
  return flagged_inputs(in, 2, {p.has_weights, p.has_mask, p.has_class_weights, p.has_output_mask});
}

struct ClassLoss : Loss {
  static constexpr Arity arity{2, 6};
  static constexpr InputSet promoted = InputSet::only(0);
  using Params = ClassLossParams;
  static Shape shape(Inputs in, const Params& p) {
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
    require_clipping_epsilon(p.epsilon);
    return reduced_loss_shape(examples, weights, mask, p);
  }
};

enum class ClassForm : std::uint8_t { logits, log_probabilities, divergence };

/// One call of a loss over classes, with the classes on the last axis.
class ClassProblem {
 public:
  ClassProblem(Inputs in, const ClassLossParams& p) : ClassProblem(in, p, class_inputs(in, p)) {}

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
  ClassProblem(Inputs in, const ClassLossParams& p, const std::array<const NDArray*, 4>& optional)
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

  const ClassLossParams& p_;
  Weighting weighting_;
  NDArray predictions_, labels_, class_weights_, outputs_;
};

struct CrossEntropy : ClassLoss {
  static constexpr std::string_view name = "cross_entropy";
  static NDArray compose(Inputs in, const Params& p) {
    const bool usual = in.size() == 2 && in[0].rank() == 2 && in[0].is_contiguous() && in[1].rank() == 1 &&
                       is_integer(in[1].dtype()) && class_axis_of(in[0], p) == 1 &&
                       p.reduction == ndtape::Reduction::mean && p.axes.is_all() && !p.ignore_index &&
                       p.label_smoothing == 0 && !p.from_probabilities;
    return usual ? apply_with<SoftmaxLoss>({.mean = true}, in[0], in[1]) : ClassProblem(in, p).solve(ClassForm::logits);
  }
};

struct NllLoss : ClassLoss {
  static constexpr std::string_view name = "nll_loss";
  static NDArray compose(Inputs in, const Params& p) { return ClassProblem(in, p).solve(ClassForm::log_probabilities); }
};

struct KlDivergence : ClassLoss {
  static constexpr std::string_view name = "kl_divergence";
  static Shape shape(Inputs in, const Params& p) {
    if (!is_floating(in[1].dtype())) refuse("the labels are {}, and must be floating probabilities", in[1].dtype());
    paired_shape(in);
    return ClassLoss::shape(in, p);
  }
  static NDArray compose(Inputs in, const Params& p) { return ClassProblem(in, p).solve(ClassForm::divergence); }
};

using ClassificationLossOps = OpList<HingeLoss, BinaryCrossEntropy, CrossEntropy, NllLoss, KlDivergence>;

template <class Def>
NDArray run_class_loss(const NDArray& predictions, const NDArray& labels, const loss::ClassOptions& o) {
  const ClassLossParams params{loss_params(o),          o.class_weights.defined(),
                               o.output_mask.defined(), o.label_smoothing,
                               o.ignore_index,          o.class_axis,
                               o.from_probabilities,    o.epsilon};
  return dispatch(op_of<Def>(),
                  present_operands({&predictions, &labels}, {&o.weights, &o.mask, &o.class_weights, &o.output_mask}),
                  &params);
}

}  // namespace detail::ops

namespace loss {

/// max(0, 1 - y p) for labels of 1 and -1. A label of 0 stands for -1.
inline NDArray hinge(const NDArray& predictions, const NDArray& labels, const Options& options = {}) {
  return detail::ops::run_loss<detail::ops::HingeLoss>(predictions, labels, options);
}

/// The cross entropy of each sigmoid(logit) against a label from 0 to 1.
inline NDArray binary_cross_entropy(const NDArray& logits, const NDArray& labels, const BinaryOptions& options = {}) {
  return detail::ops::run_loss<detail::ops::BinaryCrossEntropy>(logits, labels, options, options.from_probabilities,
                                                                options.epsilon);
}

/// The cross entropy of logits [N, C, ...] or [C] against class indices [N, ...], or against probabilities in the
/// logits' shape.
inline NDArray cross_entropy(const NDArray& logits, const NDArray& labels, const ClassOptions& options = {}) {
  return detail::ops::run_class_loss<detail::ops::CrossEntropy>(logits, labels, options);
}

/// The negative log-likelihood: `cross_entropy` without its softmax.
inline NDArray nll(const NDArray& log_probabilities, const NDArray& labels, const ClassOptions& options = {}) {
  return detail::ops::run_class_loss<detail::ops::NllLoss>(log_probabilities, labels, options);
}

/// The sum over the classes of y (log(y) - log(p)), for labels that are probabilities.
inline NDArray kl_divergence(const NDArray& log_probabilities, const NDArray& labels,
                             const ClassOptions& options = {}) {
  return detail::ops::run_class_loss<detail::ops::KlDivergence>(log_probabilities, labels, options);
}

}  // namespace loss
}  // namespace ndtape
