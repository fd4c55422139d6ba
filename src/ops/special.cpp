#include "ndtape/ops/special.hpp"

#include <numbers>

#include "backends/special.hpp"
#include "ops/composing.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

struct Erfc : FloatFunction<1, floats> {
  static constexpr std::string_view name = "erfc";
  static NDArray gradient(const NDArray& g, Input<0> x) {
    return times(g, exp(-(x * x)) * (-2 * std::numbers::inv_sqrtpi));
  }
};

struct Lgamma : FloatFunction<1, floats> {
  static constexpr std::string_view name = "lgamma";
  static NDArray gradient(const NDArray& g, Input<0> x) { return times(g, digamma(x)); }
};

template <class Self> struct WithOrders : FloatFunction<1, floats> {
  using Params = OrderParams;
  static void validate(Inputs, const Params& p) {
    if (p.order < 0 || p.order > 32) refuse("order is {}, and must be from 0 to 32", p.order);
  }
  static NDArray gradient(const NDArray& g, Input<0> x, const Params& p) {
    // Near a pole the slope leaves float32 before the gradient does. The kernel computes in float64 either way.
    return times(g, apply_with<Self>({p.order + 1}, in_dtype(x, DType::float64)));
  }
};

struct Polygamma : WithOrders<Polygamma> {
  static constexpr std::string_view name = "polygamma";
};

struct Sinc : WithOrders<Sinc> {
  static constexpr std::string_view name = "sinc";
};

}  // namespace
}  // namespace detail::ops

using namespace detail;
using namespace detail::ops;

void detail::add_special_ops(OpTable& table) {
  add_family(table, OpList<Erfc, Lgamma, Polygamma, Sinc>{});
  reference::add_special_functions(table);
}

NDArray erfc(Operand x) { return detail::apply<Erfc>(std::move(x)); }
NDArray lgamma(Operand x) { return detail::apply<Lgamma>(std::move(x)); }
NDArray digamma(Operand x) { return polygamma(0, std::move(x)); }
NDArray polygamma(int order, Operand x) { return apply_with<Polygamma>({order}, std::move(x)); }
NDArray sinc(Operand x) { return apply_with<Sinc>({}, std::move(x)); }

}  // namespace ndtape
