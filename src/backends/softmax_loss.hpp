#pragma once

// What the two backends of softmax_loss and its gradient share.

#include <cstdint>

#include "ndtape/ops/softmax_loss.hpp"
#include "runtime/visit_dtype.hpp"

namespace ndtape::detail {

/// The operands of either op. Making one checks every label.
template <class T> class SoftmaxRows {
 public:
  explicit SoftmaxRows(const KernelCall& call)
      : count(call.input(0).shape[0]),
        classes(call.input(0).shape[1]),
        row_stride(call.input(0).strides[0]),
        class_stride(call.input(0).strides[1]),
        mean(params<ops::SoftmaxLoss::Params>(call).mean),
        output(call.output().data<T>()),
        logits_(call.input(0).data<const T>()),
        labels_(call.input(1)),
        label_stride_(labels_.strides[0]) {
    visit_dtype(integer_types, labels_.dtype, [&]<class Label>(Label) {
      read_label_ = [](const RawArray& labels, std::int64_t at) { return clamped(labels.data<const Label>()[at]); };
    });
    for (std::int64_t row = 0; row < count; ++row) {
      if (const std::int64_t index = label(row); index < 0 || index >= classes) {
        refuse("index {} is out of range for {} classes", index, classes);
      }
    }
    if (call.num_inputs() == 3) {
      upstream_ = call.input(2).data<const T>();
      upstream_stride_ = mean ? 0 : call.input(2).strides[0];
      divisor_ = mean ? static_cast<T>(count) : 1;
    }
  }

  const T* logits(std::int64_t row) const { return logits_ + row * row_stride; }
  std::int64_t label(std::int64_t row) const {
    const std::int64_t at = row * label_stride_;
    return labels_.dtype == DType::int64 ? labels_.data<const std::int64_t>()[at] : read_label_(labels_, at);
  }
  /// The factor of a row of the gradient.
  T scale(std::int64_t row) const { return upstream_[row * upstream_stride_] / divisor_; }

  std::int64_t count, classes, row_stride, class_stride;
  bool mean;
  T* output;

 private:
  const T* logits_;
  const RawArray& labels_;
  std::int64_t label_stride_;
  std::int64_t (*read_label_)(const RawArray&, std::int64_t) = nullptr;
  const T* upstream_ = nullptr;
  std::int64_t upstream_stride_ = 0;
  T divisor_ = 1;
};

}  // namespace ndtape::detail
