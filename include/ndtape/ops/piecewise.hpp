#pragma once

#include <optional>
#include <utility>

#include "ndtape/core/index.hpp"
#include "ndtape/ops/arithmetic.hpp"
#include "ndtape/ops/comparisons.hpp"
#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/logic.hpp"

namespace ndtape {

inline NDArray abs(Operand x);
inline NDArray sign(Operand x);

namespace detail::ops {

struct Sign : Elementwise<1, numbers> {
  static constexpr std::string_view name = "sign";
  static NDArray gradient(const NDArray& g, Input<0> x, Output y) {
    if (!is_complex(x->dtype())) return {};
    // Only the part of g across the direction y counts.
    return apply<ChainRatio>(complex(0, unless_zero(x, imag(times(g, y)))), y, abs(x));
  }
};

struct Abs : Elementwise<1, all_kinds> {
  static constexpr std::string_view name = "abs";
  static DType result_type(DType dtype) { return real_dtype(dtype); }
  static NDArray gradient(const NDArray& g, Input<0> x) { return apply<ChainMultiply>(unless_zero(x, g), sign(x)); }
};

struct CopySign : FloatFunction<2, floats> {
  static constexpr std::string_view name = "copysign";
  static NDArray gradient(const NDArray& g, Input<0> a, Output y) {
    return times(unless_zero(a, g), sign(a) * sign(y));
  }
  static NDArray gradient1(const NDArray&) { return {}; }
};

/// The share of `g` for one side of a maximum or minimum: none where it lost, half where it tied.
inline NDArray share(const NDArray& g, const NDArray& lost, const NDArray& tied) {
  return where(lost, 0, where(tied, g * 0.5, g));
}

struct Maximum : Elementwise<2, ordered_kinds> {
  static constexpr std::string_view name = "maximum";
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b) { return share(g, a < b, a == b); }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<1> b) { return share(g, b < a, a == b); }
};

struct Minimum : Elementwise<2, ordered_kinds> {
  static constexpr std::string_view name = "minimum";
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b) { return share(g, a > b, a == b); }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<1> b) { return share(g, b > a, a == b); }
};

struct Clip : Elementwise<1, real_numbers> {
  static constexpr std::string_view name = "clip";
  struct Params {
    std::optional<Scalar> min;
    std::optional<Scalar> max;
    void fields(Fields& field) {
      field("min", min);
      field("max", max);
    }
  };
  static DType compute_type(DType dtype, const Params& p) {
    const bool fractional = (p.min && is_inexact(p.min->dtype())) || (p.max && is_inexact(p.max->dtype()));
    return fractional && !is_inexact(dtype) ? DType::float64 : dtype;
  }
  /// A long double holds every 64-bit integer.
  static long double exact(const Scalar& x) {
    if (is_inexact(x.dtype())) return x.to<double>();
    return is_unsigned(x.dtype()) ? static_cast<long double>(x.to<std::uint64_t>()) : x.to<std::int64_t>();
  }
  static void validate(Inputs, const Params& p) {
    if ((p.min && is_complex(p.min->dtype())) || (p.max && is_complex(p.max->dtype()))) refuse("a bound is complex");
    if (p.min && p.max && exact(*p.min) > exact(*p.max)) refuse("min {} is above max {}", *p.min, *p.max);
  }
  static NDArray gradient(const NDArray& g, Input<0> x, Output y) { return where(x == y, g, 0); }
};

using PiecewiseOps = OpList<Sign, Abs, CopySign, Maximum, Minimum, Clip>;

}  // namespace detail::ops

/// -1, 0 or 1 for each element, and NaN for NaN. For a complex number, its direction.
inline NDArray sign(Operand x) { return detail::apply<detail::ops::Sign>(std::move(x)); }

/// The magnitude of each element.
inline NDArray abs(Operand x) { return detail::apply<detail::ops::Abs>(std::move(x)); }

/// The magnitude of `a` with the sign of `b`.
inline NDArray copysign(Operand a, Operand b) {
  return detail::apply<detail::ops::CopySign>(std::move(a), std::move(b));
}

/// The larger of each pair of elements, or NaN if either is.
inline NDArray maximum(Operand a, Operand b) { return detail::apply<detail::ops::Maximum>(std::move(a), std::move(b)); }

/// The smaller of each pair of elements, or NaN if either is.
inline NDArray minimum(Operand a, Operand b) { return detail::apply<detail::ops::Minimum>(std::move(a), std::move(b)); }

/// Each element limited to [min, max]. A bound is a number, an array or `none`. On a bound, `x` gets the gradient.
inline NDArray clip(Operand x, const std::optional<Operand>& min, const std::optional<Operand>& max) {
  using detail::Internals;
  const auto is_array = [](const std::optional<Operand>& bound) { return bound && bound->array() != nullptr; };
  if (!is_array(min) && !is_array(max)) {
    const auto number = [](const std::optional<Operand>& bound) {
      return bound ? std::optional(Internals::scalar(*bound)) : none;
    };
    return detail::apply_with<detail::ops::Clip>({number(min), number(max)}, std::move(x));
  }
  return detail::on_behalf_of("clip", [&] {
    NDArray y = min ? where((x < *min) | isnan(*min), *min, x) : positive(x);
    if (max) y = where((y > *max) | isnan(*max), *max, y);
    if (!Internals::is_destination(x)) return y;
    const Operand result[] = {y};
    detail::dispatch_into(detail::op_of<detail::ops::Copy>(), {x.array(), 1}, result, &detail::OwnedParams::nothing);
    return *x.array();
  });
}

}  // namespace ndtape
