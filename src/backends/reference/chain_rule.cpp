// The steps of gradient rules that are more than a slope in one pass. Each gives 0 for an upstream gradient of 0.

#include <cmath>
#include <limits>

#include "backends/dense.hpp"
#include "backends/reference/extended.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/op_def.hpp"
#include "ndtape/ops/statistics.hpp"

namespace ndtape::detail::reference {
namespace {

template <class T> bool is_finite(T x) { return std::isfinite(std::real(x)) && std::isfinite(std::imag(x)); }

template <class T> T guarded_product(T g, T slope, T first) {
  return g == T{} || (first == T{} && !(is_finite(g) && is_finite(slope))) ? T{} : g * slope;
}

template <class T> T chain_ratio(T g, T numerator, T divisor) {
  if (g == T{}) return {};
  if constexpr (ComplexNumber<T>) {
    return static_cast<T>(Wide<T>(g) * Wide<T>(numerator) / Wide<T>(divisor));
  } else {
    // If the result is in range, so is one of the three pairs.
    if (const T ratio = numerator / divisor; std::isnormal(ratio) || numerator == 0) return g * ratio;
    return std::isnormal(g * numerator) ? g * numerator / divisor : g / divisor * numerator;
  }
}

template <class T> T hypot_slope(T a, T b) {
  if (a == 0 && !is_nan(b)) return 0;
  if (std::isinf(a) && std::isfinite(b)) return std::copysign(T{1}, a);
  const Wide<T> x = a, y = b;
  return static_cast<T>(x / std::sqrt(x * x + y * y));
}

template <class T> void norm2_gradient(const KernelCall& call) {
  const Dense<T> lengths(call, 2);
  const auto in_range = [](T x) { return std::real(x) == 0 || is_nan(x) || std::isnormal(std::real(x)); };
  if (std::all_of(lengths.begin(), lengths.end(), in_range)) {
    return op_of<ops::ChainRatio>().kernel(current_backend, dtype_of<T>)(call);
  }
  const Unobserved unobserved;
  const Inputs in = call_of(call).inputs;
  const NDArray length = real(in[2]), ones = ones_like(length);
  const NDArray scale =
      where(isinf(length), 0x1p-32, where(length < std::numeric_limits<Real<T>>::min(), 0x1p64, ones));
  const NDArray x = in[1] * scale,
                measured = norm2(x, params<ops::Norm2Gradient::Params>(call).axes, {.keepdims = true});
  copy_elements(call.output(), raw(apply<ops::ChainRatio>(in[0], x, where(scale == 1, length, measured))));
}

/// Element i gets the product before it, times g[i] + g[i + 1] x[i + 1] + g[i + 2] x[i + 1] x[i + 2] + ...
template <class T> void cumprod_gradient(const KernelCall& call) {
  const Dense<T> g(call, 0), x(call, 1);
  const std::int64_t length = call.output().shape[-1];
  share_work(call.output().size / length, 16 * length, [&](std::int64_t begin, std::int64_t end) {
    PoolVector<Extended<T>> before(static_cast<std::size_t>(length), Extended<T>(1));
    for (std::int64_t first = begin * length; first < end * length; first += length) {
      for (std::int64_t i = 1; i < length; ++i) before[i] = before[i - 1] * Extended<T>(x[first + i - 1]);
      Extended<T> after(0);
      for (std::int64_t i = length - 1; i >= 0; --i) {
        after = after + Extended<T>(g[first + i]);
        call.output().data<T>()[first + i] = after.is_zero() ? T{} : static_cast<T>((before[i] * after).wide());
        if (!after.is_zero()) after = after * Extended<T>(x[first + i]);
      }
    }
  });
}

}  // namespace

void add_chain_rule(const OpTable& table) {
  add_map(table, "chain_multiply", inexact_types, []<class T>(T g, T slope) { return g == T{} ? T{} : g * slope; });
  add_map(table, "chain_divide", inexact_types, []<class T>(T g, T divisor) { return g == T{} ? T{} : g / divisor; });
  add_kernel(table, "guarded_multiply", inexact_types,
             []<class T>(T, const KernelCall& call) { map_elements<T, T, T>(call, guarded_product<T>); });
  add_kernel(table, "chain_ratio", inexact_types,
             []<class T>(T, const KernelCall& call) { map_elements<T, T, T>(call, chain_ratio<T>); });
  add_map(table, "hypot_slope", float_types, [](auto a, auto b) { return hypot_slope(a, b); });
  add_kernel(table, "norm2_gradient", inexact_types,
             []<class T>(T, const KernelCall& call) { norm2_gradient<T>(call); });
  add_kernel(table, "cumprod_gradient", inexact_types,
             []<class T>(T, const KernelCall& call) { cumprod_gradient<T>(call); });
}

}  // namespace ndtape::detail::reference
