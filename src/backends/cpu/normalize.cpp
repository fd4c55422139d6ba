#include "backends/normalize.hpp"

#include <cmath>
#include <limits>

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

  /// Returns the scale.
  static T forward(const T* x, T* y, int64_t count, const NormalizeParams& p) {
    const auto n = static_cast<double>(count);
    // The second pass takes out what rounding the mean left in, which matters if it is large.
    const V rough = splat(p.centered ? sum_row<T>(
                                           count, [](V v) HWY_ATTR { return v; }, x) /
                                           n
                                     : 0);
    const V rest = splat(p.centered ? sum_row<T>(
                                          count, [&](V v) HWY_ATTR { return v - rough; }, x) /
                                          n
                                    : 0);
    const auto square = [&](V v) HWY_ATTR { return (v - rough - rest) * (v - rough - rest); };
    const double spread = sum_row<T>(count, square, x) / n + p.epsilon;
    if (HWY_UNLIKELY(!(spread >= least_spread && spread <= largest))) return reference::normalize_row(x, y, count, p);
    const auto scale = static_cast<T>(1 / std::sqrt(spread));
    const V factor = splat(scale);
    map_row(
        count, y, [&](V v) HWY_ATTR { return (v - rough - rest) * factor; }, x);
    return scale;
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

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(normalize_rows);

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
