// Cross entropy against class indices. Short rows go one to a lane, and long ones are read along their length.
// A row of nothing but minus infinity has probabilities of 0: its maximum is taken to be finite, and its total to be 1.

#include "backends/softmax_loss.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/simd.hpp"
#include "runtime/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/softmax_loss.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

constexpr int64_t most_classes_in_lanes = 32;

/// Up to a vector's worth of short rows, transposed so that each class is a vector.
template <class T> struct RowsInLanes {
  using D = hn::ScalableTag<T>;
  static constexpr int64_t lanes = lane_count<D>;

  HWY_INLINE RowsInLanes(const SoftmaxRows<T>& rows, int64_t first, int64_t count) {
    const D d;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      const T* logits = rows.logits(first + std::min(lane, count - 1));
      for (int64_t c = 0; c < rows.classes; ++c) exponentials[c][lane] = logits[c * rows.class_stride];
    }
    largest = hn::Set(d, std::numeric_limits<T>::lowest());
    for (int64_t c = 0; c < rows.classes; ++c) largest = hn::Max(largest, hn::LoadU(d, exponentials[c]));
    total = hn::Zero(d);
    for (int64_t c = 0; c < rows.classes; ++c) {
      const auto e = math::capped_exp(d, hn::LoadU(d, exponentials[c]) - largest);
      hn::StoreU(e, d, exponentials[c]);
      total = total + e;
    }
    total = hn::IfThenElse(total == hn::Zero(d), hn::Set(d, T{1}), total);
  }

  hn::Vec<D> largest, total;
  T exponentials[most_classes_in_lanes][lanes];
};

/// One long row of any stride.
template <class T> class LongRow {
  using D = hn::ScalableTag<T>;
  static constexpr int64_t lanes = lane_count<D>;
  static constexpr T lowest = -std::numeric_limits<T>::infinity();

 public:
  HWY_INLINE LongRow(const SoftmaxRows<T>& rows, int64_t row)
      : logits_(rows.logits(row)), classes_(rows.classes), stride_(rows.class_stride) {}

  /// A NaN may be missed here. It shows in the exponentials.
  HWY_INLINE T largest() const {
    auto even = hn::Set(D(), std::numeric_limits<T>::lowest()), odd = even;
    for (int64_t c = 0; c < classes_; c += 2 * lanes) {
      even = hn::Max(even, load(c));
      odd = hn::Max(odd, load(c + lanes));
    }
    return hn::GetLane(hn::MaxOfLanes(D(), hn::Max(even, odd)));
  }

  /// The sum of exp(x - shift), whose terms also go to `kept` unless that is null.
  HWY_INLINE double exponentials(T shift, T* kept) const {
    constexpr int64_t block = 64 * lanes;
    const D d;
    double total = 0;
    for (int64_t begin = 0; begin < classes_; begin += block) {
      auto part = hn::Zero(d);
      for (int64_t c = begin; c < std::min(begin + block, classes_); c += lanes) {
        const auto e = math::capped_exp(d, load(c) - hn::Set(d, shift));
        if (kept != nullptr)
          c + lanes <= classes_ ? hn::StoreU(e, d, kept + c) : store_partial(e, d, kept + c, classes_ - c);
        part = part + e;
      }
      total += hn::GetLane(hn::SumOfLanes(d, part));
    }
    return total == 0 ? 1 : total;
  }

 private:
  /// The logits from class `c` on, with minus infinity past the end.
  HWY_INLINE hn::Vec<D> load(int64_t c) const {
    const D d;
    const int64_t count = classes_ - c;
    if (HWY_LIKELY(stride_ == 1 && count >= lanes)) return hn::LoadU(d, logits_ + c);
    if (count <= 0) return hn::Set(d, lowest);
    if (stride_ == 1) {
      return hn::IfThenElse(hn::FirstN(d, static_cast<std::size_t>(count)), load_partial(d, logits_ + c, count),
                            hn::Set(d, lowest));
    }
    T gathered[lanes];
    for (int64_t i = 0; i < lanes; ++i) gathered[i] = i < count ? logits_[(c + i) * stride_] : lowest;
    return hn::LoadU(d, gathered);
  }

  const T* logits_;
  int64_t classes_, stride_;
};

/// Returns the sum of these rows' losses, and writes each unless only the mean is wanted.
template <class T> double row_losses(const SoftmaxRows<T>& rows, int64_t begin, int64_t end) {
  constexpr int64_t lanes = RowsInLanes<T>::lanes;
  const hn::ScalableTag<T> d;
  double sum = 0;
  const auto finish = [&](int64_t row, T largest, T log_total) {
    const T loss = log_total + (largest - rows.logits(row)[rows.label(row) * rows.class_stride]);
    if (!rows.mean) rows.output[row] = loss;
    sum += loss;
  };
  if (rows.classes > most_classes_in_lanes) {
    for (int64_t row = begin; row < end; ++row) {
      const LongRow<T> x(rows, row);
      const T largest = x.largest();
      finish(row, largest, static_cast<T>(std::log(x.exponentials(largest, nullptr))));
    }
    return sum;
  }
  for (int64_t first = begin; first < end; first += lanes) {
    const int64_t count = std::min(lanes, end - first);
    const RowsInLanes<T> x(rows, first, count);
    T largest[lanes], log_total[lanes];
    hn::StoreU(x.largest, d, largest);
    hn::StoreU(log(d, x.total), d, log_total);
    for (int64_t lane = 0; lane < count; ++lane) finish(first + lane, largest[lane], log_total[lane]);
  }
  return sum;
}

template <class T> void row_gradients(const SoftmaxRows<T>& rows, int64_t begin, int64_t end) {
  constexpr int64_t lanes = RowsInLanes<T>::lanes;
  const hn::ScalableTag<T> d;
  const int64_t classes = rows.classes;
  if (classes > most_classes_in_lanes) {
    for (int64_t row = begin; row < end; ++row) {
      T* const out = rows.output + row * classes;
      const T scale = rows.scale(row);
      if (scale == 0) {
        std::fill_n(out, classes, T{0});
        continue;
      }
      const LongRow<T> x(rows, row);
      const double total = x.exponentials(x.largest(), out);
      const T at_label = scale * static_cast<T>(out[rows.label(row)] / total - 1),
              factor = static_cast<T>(scale / total);
      int64_t c = 0;
      for (; c + lanes <= classes; c += lanes) hn::StoreU(hn::LoadU(d, out + c) * hn::Set(d, factor), d, out + c);
      for (; c < classes; ++c) out[c] *= factor;
      out[rows.label(row)] = at_label;
    }
    return;
  }
  for (int64_t first = begin; first < end; first += lanes) {
    const int64_t count = std::min(lanes, end - first);
    const RowsInLanes<T> x(rows, first, count);
    T inverse[lanes];
    hn::StoreU(hn::Set(d, T{1}) / x.total, d, inverse);
    for (int64_t lane = 0; lane < count; ++lane) {
      T* const out = rows.output + (first + lane) * classes;
      const T scale = rows.scale(first + lane), factor = scale * inverse[lane];
      if (scale == 0) {
        std::fill_n(out, classes, T{0});
        continue;
      }
      const int64_t label = rows.label(first + lane);
      for (int64_t c = 0; c < classes; ++c) out[c] = x.exponentials[c][lane] * factor;
      out[label] = scale * (x.exponentials[label][lane] * inverse[lane] - 1);
    }
  }
}

/// The fewest rows that are worth a thread.
int64_t rows_for_a_thread(int64_t classes) { return std::max<int64_t>((1 << 14) / std::max<int64_t>(classes, 1), 1); }

template <class T> void softmax_loss_in(const KernelCall& call) {
  constexpr int most_tasks = 64;
  const SoftmaxRows<T> rows(call);
  const int tasks = std::min(task_count(rows.count, rows_for_a_thread(rows.classes)), most_tasks);
  double sums[most_tasks];
  const auto work = [&](int task) {
    sums[task] = row_losses(rows, part_begin(rows.count, tasks, task), part_begin(rows.count, tasks, task + 1));
  };
  tasks == 1 ? work(0) : run_tasks(tasks, work);
  if (!rows.mean) return;
  double total = 0;
  for (int task = 0; task < tasks; ++task) total += sums[task];
  *rows.output = rows.count == 0 ? 0 : static_cast<T>(total / static_cast<double>(rows.count));
}

template <class T> void softmax_loss_gradient_in(const KernelCall& call) {
  const SoftmaxRows<T> rows(call);
  parallel_for(rows.count, rows_for_a_thread(rows.classes),
               [&](int64_t begin, int64_t end) { row_gradients(rows, begin, end); });
}

void softmax_loss(const KernelCall& call) {
  call.output().dtype == DType::float32 ? softmax_loss_in<float>(call) : softmax_loss_in<double>(call);
}

void softmax_loss_gradient(const KernelCall& call) {
  call.output().dtype == DType::float32 ? softmax_loss_gradient_in<float>(call)
                                        : softmax_loss_gradient_in<double>(call);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(softmax_loss);
HWY_EXPORT(softmax_loss_gradient);

void add_softmax_loss(const OpTable& table) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    table.add_kernel("softmax_loss", Backend::cpu, dtype, [](const KernelCall& call) {
      HWY_DYNAMIC_DISPATCH(softmax_loss)(call);
    });
    table.add_kernel("softmax_loss_gradient", Backend::cpu, dtype, [](const KernelCall& call) {
      HWY_DYNAMIC_DISPATCH(softmax_loss_gradient)(call);
    });
  }
}

}  // namespace ndtape::detail::cpu
#endif
