#pragma once

// The fused kernel behind `loss::cross_entropy`.

#include "ndtape/ops/batch.hpp"
#include "ndtape/ops/extrema.hpp"
#include "ndtape/ops/softmax.hpp"

namespace ndtape::detail::ops {

/// The cross entropy of each row of logits [N, C] against class indices [N], or the mean of those, in one kernel.
struct SoftmaxLoss : Definition {
  static constexpr std::string_view name = "softmax_loss";
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(0);
  static constexpr Kinds accepts = floats;
  static constexpr bool needs_float = true;
  struct Params {
    bool mean = false;
    void fields(Fields& field) { field("mean", mean); }
  };
  static Shape shape(Inputs in, const Params& p) {
    const Shape &logits = in[0].shape(), &labels = in[1].shape();
    if (logits.rank() != 2 || labels.rank() != 1 || !sizes_agree(logits[0], labels[0]) || !is_integer(in[1].dtype())) {
      refuse("it takes logits [N, C] and integer labels [N], not {} and {} labels of {}", logits, in[1].dtype(),
             labels);
    }
    return p.mean ? Shape() : labels;
  }
  static NDArray gradient(const NDArray& g, Input<0> logits, Input<1> labels, const Params& p);
  /// For the gradient op too, whose third input is the upstream gradient.
  static Arrays batch(const Batch& b, const Params& p) {
    const NDArray logits = b.all(0);
    const std::int64_t rows = logits.shape()[1], all_rows = b.count * rows;
    Arrays inputs{reshape(logits, {all_rows, logits.shape()[2]}), reshape(b.all(1), {all_rows})};
    if (b.size() == 3) {
      const NDArray each = p.mean ? broadcast_to(expand_dims(b.all(2) / rows, 1), {b.count, rows}) : b.all(2);
      inputs.push_back(reshape(each, {all_rows}));
    }
    const Params unreduced;
    const NDArray y = reshape(b.run(inputs, &unreduced)[0], b.size() == 3 ? logits.shape() : Shape{b.count, rows});
    if (b.size() == 3 || !p.mean) return {y};
    return {rows > 0 ? mean(y, 1) : sum(y, 1)};
  }
};

/// From logits, class indices and the loss's upstream gradient a: a (softmax(logits) - one_hot(labels)), divided by N
/// for a mean. Rows in which a is 0 are 0, whatever their logits.
struct SoftmaxLossGradient : SoftmaxLoss {
  static constexpr std::string_view name = "softmax_loss_gradient";
  static constexpr Arity arity{3};
  static constexpr InputSet promoted = InputSet::only(0) | InputSet::only(2);
  static Shape shape(Inputs in, const Params& p) {
    if (const Shape loss = SoftmaxLoss::shape(in, p); !shapes_agree(in[2].shape(), loss)) {
      refuse("an upstream gradient of {} does not fit a loss of {}", in[2].shape(), loss);
    }
    return in[0].shape();
  }
  static NDArray gradient(const NDArray& g, Input<0> logits, Input<2> a, const Params& p) {
    const NDArray scale = p.mean ? a / logits->shape()[0] : expand_dims(a, 1), y = softmax(logits);
    return guarded_times(times(g - sum(times(g, y), -1, {.keepdims = true}), y), scale, scale);
  }
  static NDArray gradient2(const NDArray& g, Input<0> logits, Input<1> labels, const Params& p) {
    const NDArray unit = ones(p.mean ? Shape() : labels->shape(), g.dtype());
    return sum(times(g, apply_with<SoftmaxLossGradient>(p, logits, labels, unit)), p.mean ? Axes(all()) : Axes(1));
  }
};

inline NDArray SoftmaxLoss::gradient(const NDArray& g, Input<0> logits, Input<1> labels, const Params& p) {
  return apply_with<SoftmaxLossGradient>(p, logits, labels, g);
}

using SoftmaxLossOps = OpList<SoftmaxLoss, SoftmaxLossGradient>;

}  // namespace ndtape::detail::ops
