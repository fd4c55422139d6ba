#include "backends/normalize.hpp"

#include <cmath>
#include <limits>
#include <utility>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/dense.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/normalize.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

template <class T> struct Normalizer {
  using V = hn::Vec<hn::ScalableTag<T>>;
  static constexpr double largest = std::numeric_limits<T>::max();
  /// Below this, squares that matter may have underflowed.
  static constexpr double least_spread = std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon();

  static HWY_INLINE V splat(double x) { return hn::Set(hn::ScalableTag<T>(), static_cast<T>(x)); }

  /// The sums of a row's deviations from `origin` and of their squares, in blocks that are short enough to be accurate.
  static HWY_INLINE std::pair<double, double> deviations(const T* x, int64_t count, V origin) {
    const hn::ScalableTag<T> d;
    constexpr int64_t lanes = lane_count<hn::ScalableTag<T>>;
    std::pair<double, double> totals;
    for (int64_t i = 0; i < count;) {
      const int64_t end = std::min(count, i + 128 * lanes);
      V sum = hn::Zero(d), even = sum, odd = sum;
      for (; i + 2 * lanes <= end; i += 2 * lanes) {
        const V a = hn::LoadU(d, x + i) - origin, b = hn::LoadU(d, x + i + lanes) - origin;
        sum += a + b;
        even = hn::MulAdd(a, a, even);
        odd = hn::MulAdd(b, b, odd);
      }
      for (; i < end; i += lanes) {
        const int64_t width = std::min(lanes, end - i);
        const V a =
            hn::IfThenElseZero(hn::FirstN(d, static_cast<std::size_t>(width)), load_partial(d, x + i, width) - origin);
        sum += a;
        even = hn::MulAdd(a, a, even);
      }
      totals.first += hn::GetLane(hn::SumOfLanes(d, sum));
      totals.second += hn::GetLane(hn::SumOfLanes(d, even + odd));
    }
    return totals;
  }

  /// Returns the scale. `affine` is nothing, or a weight and a bias for each element.
  template <class... Affine>
  static T forward(const T* x, T* y, int64_t count, const NormalizeParams& p, Affine... affine) {
    const auto n = static_cast<double>(count);
    const auto itself = [](V v) HWY_ATTR { return v; };
    // The second pass takes out what rounding the mean left in, which matters if it is large.
    const V rough = splat(p.centered ? sum_row<T>(count, itself, x) / n : 0);
    const auto [sum, squares] = deviations(x, count, rough);
    const double left = p.centered ? sum / n : 0;
    const V rest = splat(left);
    double variance = squares / n - left * left;
    if (HWY_UNLIKELY(!(variance >= 4 * left * left))) {
      const auto square = [&](V v) HWY_ATTR { return (v - rough - rest) * (v - rough - rest); };
      variance = sum_row<T>(count, square, x) / n;
    }
    const double spread = variance + p.epsilon;
    if (HWY_UNLIKELY(!(spread >= least_spread && spread <= largest))) {
      const T scale = reference::normalize_row(x, y, count, p);
      map_row(
          count, y, [](V v, auto... others) HWY_ATTR { return weighted(v, others...); }, y, affine...);
      return scale;
    }
    const auto scale = static_cast<T>(1 / std::sqrt(spread));
    const V factor = splat(scale);
    map_row(
        count, y, [&](V v, auto... others) HWY_ATTR { return weighted((v - rough - rest) * factor, others...); }, x,
        affine...);
    return scale;
  }

  static HWY_INLINE V weighted(V y) { return y; }
  /// It rounds twice, as separate ops do.
  static HWY_INLINE V weighted(V y, V weight, V bias) { return y * weight + bias; }

  static void run_weighted(const KernelCall& call) {
    const NormalizeParams p{params<ops::ChannelParams>(call).epsilon};
    const int64_t count = call.output().shape[2];
    const Dense<T> x(call, 0), weight(call, 1), bias(call, 2);
    share_work(call.output().shape[0], count, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        forward(x.begin() + row * count, call.output().data<T>() + row * count, count, p, weight.begin(), bias.begin());
    });
  }

  static void backward(const T* g, const T* y, T scale, T* out, int64_t count, bool centered) {
    const auto n = static_cast<double>(count);
    const auto itself = [](V v) HWY_ATTR { return v; };
    const auto product = [](V a, V b) HWY_ATTR { return a * b; };
    const double total = centered ? sum_row<T>(count, itself, g) : 0, projection = sum_row<T>(count, product, g, y);
    if (HWY_UNLIKELY(!(std::abs(total) + std::abs(projection) <= largest)))
      return reference::normalize_row_gradient(g, y, scale, out, count, centered);
    const V mean = splat(total / n), along = splat(projection / n), factor = splat(scale);
    map_row(
        count, out, [&](V a, V b) HWY_ATTR { return hn::NegMulAdd(b, along, a - mean) * factor; }, g, y);
  }

  static void run(const KernelCall& call) {
    const auto& p = params<NormalizeParams>(call);
    const int64_t rows = call.output().shape[0], count = call.output().shape[1];
    T* const out = call.output().data<T>();
    const Dense<T> x(call, 0);
    if (call.num_inputs() == 1) {
      return share_work(rows, count, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row)
          call.output(1).data<T>()[row] = forward(x.begin() + row * count, out + row * count, count, p);
      });
    }
    const Dense<T> y(call, 1), scales(call, 2);
    share_work(rows, count, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        backward(x.begin() + row * count, y.begin() + row * count, scales[row], out + row * count, count, p.centered);
    });
  }
};

void normalize_rows(const KernelCall& call) {
  call.output().dtype == DType::float32 ? Normalizer<float>::run(call) : Normalizer<double>::run(call);
}

void normalize_weighted_rows(const KernelCall& call) {
  call.output().dtype == DType::float32 ? Normalizer<float>::run_weighted(call)
                                        : Normalizer<double>::run_weighted(call);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(normalize_rows);
HWY_EXPORT(normalize_weighted_rows);

void normalize_layer(const KernelCall& call) { HWY_DYNAMIC_DISPATCH(normalize_weighted_rows)(call); }

void add_normalize(const OpTable& table) {
  for (const std::string_view op : {"normalize_rows", "normalize_rows_gradient"}) {
    for (const DType dtype : {DType::float32, DType::float64})
      table.add_kernel(op, Backend::cpu, dtype, [](const KernelCall& call) {
        HWY_DYNAMIC_DISPATCH(normalize_rows)(call);
      });
  }
}

}  // namespace ndtape::detail::cpu
#endif
