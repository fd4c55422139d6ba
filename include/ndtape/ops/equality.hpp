#pragma once

#include "ndtape/ops/extrema.hpp"
#include "ndtape/ops/piecewise.hpp"

namespace ndtape {

/// `a` is close to `b` where |a - b| <= atol + rtol · |b|.
struct CloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  /// Whether NaN is close to NaN.
  bool equal_nan = false;
};

namespace detail::ops {

struct IsClose : Definition {
  static constexpr std::string_view name = "isclose";
  static constexpr Arity arity{2};
  static constexpr bool compares = true;
  struct Params : CloseOptions {
    void fields(Fields& field) {
      field("rtol", rtol);
      field("atol", atol);
      field("equal_nan", equal_nan);
    }
  };
  static DType compute_type(DType dtype, const Params&) { return is_half(dtype) ? DType::float32 : dtype; }
  static DType result_type(DType) { return DType::boolean; }
  static Shape shape(Inputs in, const Params&) { return broadcast_shapes(in[0].shape(), in[1].shape()); }
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray &a = in[0], &b = in[1];
    if (!is_inexact(a.dtype())) {
      // Any distance between two integers fits uint64, and so does the whole part of a tolerance that matters.
      const NDArray distance = maximum(a, b).astype(DType::uint64) - minimum(a, b).astype(DType::uint64);
      return distance <= (abs(b.astype(DType::float64)) * p.rtol + p.atol).astype(DType::uint64);
    }
    const NDArray close = (a == b) | (isfinite(b) & (abs(a - b) <= abs(b) * p.rtol + p.atol));
    return p.equal_nan ? close | (isnan(a) & isnan(b)) : close;
  }
};

using EqualityOps = OpList<IsClose>;

}  // namespace detail::ops

/// Whether each element of `a` is close to that of `b`.
inline NDArray isclose(Operand a, Operand b, const CloseOptions& options = {}) {
  // No dtype holds both uint64 and int64, yet `equal` compares them exactly.
  if (options.rtol == 0 && options.atol < 1 && is_integer(detail::operand_dtype(a)) &&
      is_integer(detail::operand_dtype(b))) {
    return equal(std::move(a), std::move(b));
  }
  return detail::apply_with<detail::ops::IsClose>({options}, std::move(a), std::move(b));
}

/// Whether every element of `a` is close to that of `b`, after broadcasting.
inline bool allclose(Operand a, Operand b, const CloseOptions& options = {}) {
  return all(isclose(std::move(a), std::move(b), options)).item<bool>();
}

/// Whether two arrays have the same shape and equal elements.
inline bool array_equal(const NDArray& a, const NDArray& b) {
  detail::require_defined("array_equal", a, "the first array");
  detail::require_defined("array_equal", b, "the second array");
  return a.shape() == b.shape() && all(a == b).item<bool>();
}

}  // namespace ndtape
