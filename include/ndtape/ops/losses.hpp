#pragma once

#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/gather.hpp"
#include "ndtape/ops/softmax.hpp"

namespace ndtape {
namespace detail::ops {

struct CrossEntropy : Definition {
  static constexpr std::string_view name = "cross_entropy";
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(0);
  static constexpr Kinds accepts = floats;
  static constexpr bool needs_float = true;

  static int class_axis(const NDArray& logits) { return logits.rank() == 1 ? 0 : 1; }

  static Shape shape(Inputs in, const Params&) {
    const Shape &logits = in[0].shape(), &labels = in[1].shape();
    if (logits.empty()) refuse("the logits have rank 0, and need an axis of classes");
    const int axis = class_axis(in[0]);
    const Shape examples = joined(sub_shape(logits, 0, axis), sub_shape(logits, axis + 1, logits.rank()));
    const DType dtype = in[1].dtype();
    if (!(is_integer(dtype) && shapes_agree(labels, examples)) &&
        !(is_floating(dtype) && shapes_agree(labels, logits))) {
      refuse("logits of {} need integer labels of {} or floating probabilities of {}, not {} labels of {}", logits,
             examples, logits, dtype, labels);
    }
    return {};
  }

  static NDArray compose(Inputs in, const Params&) {
    const NDArray &logits = in[0], &labels = in[1];
    const int axis = class_axis(logits);
    const std::int64_t classes = logits.shape()[axis];
    const NDArray scores = log_softmax(logits, axis);
    if (is_floating(labels.dtype())) {
      // A class of probability 0 adds nothing, even with a logit of minus infinity.
      const NDArray losses = sum(times(in_dtype(labels, logits.dtype()), scores), axis);
      return sum(losses) / -static_cast<double>(losses.size() == 0 ? 1 : losses.size());
    }
    const std::int64_t count = labels.size();
    const NDArray rows =
        reshape(logits.rank() > 2 ? squeeze(swapaxes(expand_dims(scores, -1), 1, -1), 1) : scores, {count, classes});
    const NDArray indices[] = {arange(count), flatten(labels)};
    return sum(take_at(rows, indices, {.wrap = false})) / -static_cast<double>(count == 0 ? 1 : count);
  }
};

using LossOps = OpList<CrossEntropy>;

}  // namespace detail::ops

namespace loss {

/// The mean cross entropy of logits [N, C, ...] or [C] against class indices [N, ...], or against probabilities in
/// the logits' shape. No examples give 0.
inline NDArray cross_entropy(const NDArray& logits, const NDArray& labels) {
  return detail::apply<detail::ops::CrossEntropy>(logits, labels);
}

}  // namespace loss
}  // namespace ndtape
