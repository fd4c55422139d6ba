// Attention for a block of queries at a time, so that only that block's scores exist. The gradient computes them again.
// A result that is not finite may come from a masked key or value, or from a score that overflows. The reference
// kernel, which minds both, then computes it again.

#include "ndtape/ops/attention.hpp"

#include <atomic>
#include <limits>

#include "backends/cpu/gemm/gemm.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/dense.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/attention_panel-inl.hpp"
#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

template <class T> class Attention {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr T lowest = -std::numeric_limits<T>::infinity();

 public:
  /// The query is input `first`.
  Attention(const KernelCall& call, int first)
      : call_(call),
        first_(first),
        causal_(params<AttendParams>(call).causal),
        scale_(static_cast<T>(params<AttendParams>(call).scale)),
        queries_(call.input(first).shape[-2]),
        keys_(call.input(first + 1).shape[-2]),
        features_(call.input(first).shape[-1]),
        values_(call.input(first + 2).shape[-1]),
        heads_(element_count(sub_shape(call.input(first).shape, 0, call.input(first).shape.rank() - 2))),
        block_(std::clamp<int64_t>((1 << 15) / std::max<int64_t>(keys_, 1) / 6 * 6, 48, 384)) {}

  bool finite() const { return finite_.load(std::memory_order_relaxed); }

  void forward() const {
    // With few keys, empty lanes cost less than setting up two products.
    const bool suits_panels = queries_ >= lane_count<D> || (queries_ > 2 && keys_ <= panel::max_chunk);
    (suits_panels && std::min({keys_, features_, values_}) > 0) ? forward_by_panels() : forward_by_rows();
  }

  void forward_by_panels() const {
    constexpr int64_t most = panel::max_queries<T>;
    const int64_t panels = (queries_ + most - 1) / most;
    share_work(heads_ * panels, work(std::min(most, queries_)), [&](int64_t begin, int64_t end) {
      const Buffer<T> scratch({panel::scratch_size<T>(features_, values_)});
      T totals[most];
      for (int64_t item = begin; item < end; ++item) {
        const int64_t head = item / panels, row = item % panels * most, rows = std::min(most, queries_ - row);
        const Matrix<T> bias = bias_from(head, row);
        bool finite =
            panel::attend<T>({starting_at(matrix(first_, head), row, 0), matrix(first_ + 1, head),
                              matrix(first_ + 2, head), bias, rows, keys_, features_, values_, scale_,
                              causal_ ? row : keys_, scratch.begin(), output(0, head) + row * values_, totals});
        for (int64_t i = 0; i < rows && finite; ++i)
          finite =
              totals[i] != 0 || !sees_any(bias_from(head, row + i), causal_ ? std::min(keys_, row + i + 1) : keys_);
        if (!finite) finite_.store(false, std::memory_order_relaxed);
      }
    });
  }

  /// For the few queries of a decoding step.
  void forward_by_rows() const {
    const int64_t blocks = (queries_ + block_ - 1) / block_;
    share_work(heads_ * blocks, work(std::min(block_, queries_)), [&](int64_t begin, int64_t end) {
      const Buffer<T> weights({std::min(block_, queries_), keys_});
      for (int64_t item = begin; item < end; ++item) {
        const int64_t head = item / blocks, row = item % blocks * block_, rows = std::min(block_, queries_ - row);
        const int64_t seen = weigh(head, row, rows, weights.begin());
        gemm_serial<T>(rows, values_, seen, {weights.begin(), seen, 1}, matrix(first_ + 2, head),
                       output(0, head) + row * values_, values_, false);
        check(output(0, head) + row * values_, rows * values_);
      }
    });
  }

  void backward() const {
    share_work(heads_, 3 * work(queries_), [&](int64_t begin, int64_t end) {
      const Buffer<T> weights({std::min(block_, queries_), keys_}), slopes({std::min(block_, queries_), keys_});
      for (int64_t head = begin; head < end; ++head) {
        std::fill_n(output(1, head), keys_ * features_, T{0});
        std::fill_n(output(2, head), keys_ * values_, T{0});
        for (int64_t row = 0; row < queries_; row += block_)
          backward_block(head, row, std::min(block_, queries_ - row), weights.begin(), slopes.begin());
        check(output(0, head), queries_ * features_);
        check(output(1, head), keys_ * features_);
        check(output(2, head), keys_ * values_);
      }
    });
  }

 private:
  void check(const T* results, int64_t count) const {
    // Zero times anything that is not finite is NaN.
    const auto zeroed = [](V x) HWY_ATTR { return x * hn::Zero(D()); };
    if (sum_row<T>(count, zeroed, results) != 0) finite_.store(false, std::memory_order_relaxed);
  }

  int64_t work(int64_t rows) const { return rows * keys_ * (2 + (features_ + values_) / 16); }

  Matrix<T> matrix(int input, int64_t head) const {
    const RawArray& x = call_.input(input);
    const T* data = x.data<T>();
    for (int axis = x.shape.rank() - 3; axis >= 0; head /= x.shape[axis--])
      data += head % x.shape[axis] * x.strides[axis];
    return {data, x.strides[-2], x.strides[-1]};
  }
  Matrix<T> bias_from(int64_t head, int64_t row) const {
    return call_.num_inputs() > first_ + 3 ? starting_at(matrix(first_ + 3, head), row, 0) : Matrix<T>{};
  }
  T* output(int index, int64_t head) const {
    const RawArray& y = call_.output(index);
    return y.data<T>() + head * y.shape[-2] * y.shape[-1];
  }

  /// Writes the weights of some queries, as adjacent rows, and returns the length of those: the keys that any sees.
  int64_t weigh(int64_t head, int64_t row, int64_t rows, T* weights) const {
    const int64_t seen = causal_ ? std::min(keys_, row + rows) : keys_;
    gemm_serial<T>(rows, seen, features_, starting_at(matrix(first_, head), row, 0),
                   transposed(matrix(first_ + 1, head)), weights, seen, false);
    const Matrix<T> bias = bias_from(head, 0);
    for (int64_t i = 0; i < rows; ++i) {
      T* const scores = weights + i * seen;
      const int64_t count = causal_ ? std::min(seen, row + i + 1) : seen;
      const Matrix<T> biases = bias.data != nullptr ? starting_at(bias, row + i, 0) : bias;
      scale_and_add(scores, count, biases);
      if (!softmax(scores, count) && sees_any(biases, count)) finite_.store(false, std::memory_order_relaxed);
      std::fill(scores + count, scores + seen, T{0});
    }
    return seen;
  }

  /// A bias of minus infinity hides even a score that is not finite.
  void scale_and_add(T* scores, int64_t count, const Matrix<T>& bias) const {
    const V scale = hn::Set(D(), scale_), hidden = hn::Set(D(), lowest);
    if (bias.data == nullptr)
      return map_row(
          count, scores, [&](V s) HWY_ATTR { return s * scale; }, scores);
    const auto biased = [&](V s, V b) HWY_ATTR { return hn::IfThenElse(b == hidden, b, hn::MulAdd(s, scale, b)); };
    if (bias.column_stride == 1) return map_row(count, scores, biased, scores, bias.data);
    for (int64_t j = 0; j < count; ++j) {
      const T b = bias.data[j * bias.column_stride];
      scores[j] = b == lowest ? b : scores[j] * scale_ + b;
    }
  }

  static bool sees_any(const Matrix<T>& bias, int64_t count) {
    for (int64_t j = 0; j < count; ++j) {
      if (bias.data == nullptr || bias.data[j * bias.column_stride] != lowest) return true;
    }
    return false;
  }

  /// Returns false if every score is minus infinity.
  static bool softmax(T* scores, int64_t count) {
    const D d;
    V most = hn::Set(d, lowest);
    int64_t j = 0;
    for (; j + lane_count<D> <= count; j += lane_count<D>) most = hn::Max(most, hn::LoadU(d, scores + j));
    T largest = hn::GetLane(hn::MaxOfLanes(d, most));
    for (; j < count; ++j) largest = std::max(largest, scores[j]);
    // A NaN may be missed there. It shows in the total.
    const V shift = hn::Set(d, largest == lowest ? T{0} : largest);
    map_row(
        count, scores, [&](V s) HWY_ATTR { return exp(d, s - shift); }, scores);
    const double total = sum_row<T>(
        count, [](V e) HWY_ATTR { return e; }, scores);
    const V factor = hn::Set(d, total == 0 ? T{0} : static_cast<T>(1 / total));
    map_row(
        count, scores, [&](V e) HWY_ATTR { return e * factor; }, scores);
    return total != 0;
  }

  void backward_block(int64_t head, int64_t row, int64_t rows, T* weights, T* slopes) const {
    const int64_t seen = weigh(head, row, rows, weights);
    const Matrix<T> g = starting_at(matrix(0, head), row, 0);
    gemm_serial<T>(seen, values_, rows, {weights, 1, seen}, g, output(2, head), values_, true);
    gemm_serial<T>(rows, seen, values_, g, transposed(matrix(first_ + 2, head)), slopes, seen, false);
    for (int64_t i = 0; i < rows; ++i) {
      T* const s = slopes + i * seen;
      const T* const w = weights + i * seen;
      const V mean = hn::Set(D(), static_cast<T>(sum_row<T>(
                                      seen, [](V a, V b) HWY_ATTR { return a * b; }, s, w)));
      const V scale = hn::Set(D(), scale_);
      map_row(
          seen, s, [&](V a, V b) HWY_ATTR { return (a - mean) * b * scale; }, s, w);
    }
    gemm_serial<T>(rows, features_, seen, {slopes, seen, 1}, matrix(first_ + 1, head),
                   output(0, head) + row * features_, features_, false);
    gemm_serial<T>(seen, features_, rows, {slopes, 1, seen}, starting_at(matrix(first_, head), row, 0), output(1, head),
                   features_, true);
  }

  const KernelCall& call_;
  int first_;
  bool causal_;
  T scale_;
  int64_t queries_, keys_, features_, values_, heads_, block_;
  mutable std::atomic<bool> finite_{true};
};

template <class T> void attend_in(const KernelCall& call) {
  const Attention<T> attention(call, call.num_outputs() == 1 ? 0 : 1);
  call.num_outputs() == 1 ? attention.forward() : attention.backward();
  if (!attention.finite()) call_of(call).op.kernel(Backend::reference, dtype_of<T>)(call);
}

void attend(const KernelCall& call) {
  call.output().dtype == DType::float32 ? attend_in<float>(call) : attend_in<double>(call);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(attend);

void add_attention(const OpTable& table) {
  for (const std::string_view op : {"attend", "attend_gradient"}) {
    for (const DType dtype : {DType::float32, DType::float64})
      table.add_kernel(op, Backend::cpu, dtype, [](const KernelCall& call) { HWY_DYNAMIC_DISPATCH(attend)(call); });
  }
}

}  // namespace ndtape::detail::cpu
#endif
