#include "backends/softmax_loss.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/reference/kernels.hpp"

namespace ndtape::detail::reference {
namespace {

/// One row's logits, less the largest, and the sum of their exponentials.
template <class T> class ShiftedLogits {
 public:
  ShiftedLogits(const SoftmaxRows<T>& rows, std::int64_t row) : logits_(rows.logits(row)), stride_(rows.class_stride) {
    for (std::int64_t c = 0; c < rows.classes; ++c) largest_ = std::max(largest_, logits_[c * stride_]);
    for (std::int64_t c = 0; c < rows.classes; ++c) total += std::exp((*this)[c]);
    // Nothing but minus infinity gives probabilities of 0.
    if (total == 0) total = 1;
  }
  Wide<T> operator[](std::int64_t c) const { return static_cast<Wide<T>>(logits_[c * stride_]) - largest_; }

  Wide<T> total = 0;

 private:
  const T* logits_;
  std::int64_t stride_;
  T largest_ = std::numeric_limits<T>::lowest();
};

}  // namespace

void add_softmax_loss(const OpTable& table) {
  add_kernel(table, "softmax_loss", float_types, []<class T>(T, const KernelCall& call) {
    const SoftmaxRows<T> rows(call);
    Wide<T> total = 0;
    for (std::int64_t row = 0; row < rows.count; ++row) {
      const ShiftedLogits<T> x(rows, row);
      const Wide<T> loss = std::log(x.total) - x[rows.label(row)];
      total += loss;
      if (!rows.mean) rows.output[row] = static_cast<T>(loss);
    }
    if (rows.mean) *rows.output = rows.count == 0 ? 0 : static_cast<T>(total / static_cast<Wide<T>>(rows.count));
  });
  add_kernel(table, "softmax_loss_gradient", float_types, []<class T>(T, const KernelCall& call) {
    const SoftmaxRows<T> rows(call);
    for (std::int64_t row = 0; row < rows.count; ++row) {
      const ShiftedLogits<T> x(rows, row);
      const T scale = rows.scale(row);
      for (std::int64_t c = 0; c < rows.classes; ++c) {
        const Wide<T> slope = std::exp(x[c]) / x.total - (c == rows.label(row) ? 1 : 0);
        rows.output[row * rows.classes + c] = scale == 0 ? 0 : static_cast<T>(scale * slope);
      }
    }
  });
}

}  // namespace ndtape::detail::reference
