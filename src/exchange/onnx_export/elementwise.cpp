#include <cmath>
#include <limits>
#include <numbers>

#include "exchange/onnx_export/rules.hpp"
#include "ndtape/ops/network_activations.hpp"

namespace ndtape::detail::exporting {
namespace {

using L = const Lowering&;

bool is_boolean(L c) { return c[0].dtype() == DType::boolean; }
NDArray truth(const NDArray& x) { return ops::in_dtype(x, DType::boolean); }
Attribute real_attribute(L c, const char* name, std::string_view from) {
  return {name, static_cast<float>(c.real(from))};
}

/// For an op that ONNX has under this name.
template <std::size_t Size> struct Named {
  constexpr Named(const char (&given)[Size]) { std::copy_n(given, Size, text); }
  char text[Size]{};
};
template <Named Type> Lowered same(L c) { return c.emit(Type.text, c.in); }
template <Named Type, Named OnBooleans> Lowered same_or(L c) {
  return c.emit(is_boolean(c) ? OnBooleans.text : Type.text, c.in);
}
template <Named Type> Lowered rounding(L c) { return is_floating(c[0].dtype()) ? same<Type>(c) : c[0]; }
template <Named Type> Lowered logical(L c) {
  Arrays inputs;
  for (const NDArray& x : c.in) inputs.push_back(truth(x));
  return c.emit(Type.text, inputs);
}
template <Named Type> Lowered float_test(L c) {
  return is_floating(c[0].dtype()) ? same<Type>(c) : zeros_like(c[0], DType::boolean);
}

/// Floats saturate as they become integers, and NaN gives 0. ONNX leaves both undefined.
Lowered convert(L c) {
  const DType dtype = c.attrs.get<DType>("dtype");
  if (!is_floating(c[0].dtype()) || !is_integer(dtype)) return c.model.cast(c[0], dtype);
  const NDArray x = is_half(c[0].dtype()) ? c[0].astype(DType::float32) : c[0];
  const double end = std::ldexp(1, static_cast<int>(8 * item_size(dtype)) - (is_unsigned(dtype) ? 0 : 1));
  const double step = std::max(1.0, end * (x.dtype() == DType::float32 ? 0x1p-24 : 0x1p-53));
  const NDArray y = c.model.cast(clip(where(isnan(x), 0, x), is_unsigned(dtype) ? 0 : -end, end - step), dtype);
  return step == 1 ? y : where(x >= end, scalar(HUGE_VAL).astype(dtype), y);
}

Lowered select(L c) {
  if (is_known(c[0]) && c[0].rank() == 0 && is_concrete(c.results[0].shape)) {
    if (const NDArray& chosen = c[c[0].item<bool>() ? 1 : 2]; chosen.shape() == c.results[0].shape) return chosen;
  }
  return c.emit("Where", {truth(c[0]), c[1], c[2]});
}

Lowered limited(L c) {
  // An integer bound beyond the dtype saturates.
  const auto bound = [&](std::string_view name, double open) {
    const Scalar value = c.has(name) ? c.attrs.get<Scalar>(name) : open;
    const bool is_exact = is_integer(value.dtype()) && is_integer(c[0].dtype()) && fits(value, c[0].dtype());
    return scalar(is_exact ? value : value.to<double>()).astype(c[0].dtype());
  };
  return c.emit("Clip", {c[0], bound("min", -HUGE_VAL), bound("max", HUGE_VAL)});
}

/// Where an integer division would stop the runtime.
NDArray safe_divisor(const NDArray& b) { return where(is_unsigned(b.dtype()) ? b == 0 : (b == 0) | (b == -1), 1, b); }

Lowered floored_remainder(L c) {
  if (is_integer(c[0].dtype())) return c.emit("Mod", {c[0], safe_divisor(c[1])});
  const NDArray rest = c.emit("Mod", c.in, {{"fmod", 1}});
  return where((rest != 0) & ((rest < 0) != (c[1] < 0)), rest + c[1], rest);
}

Lowered floored_quotient(L c) {
  const NDArray &a = c[0], &b = c[1];
  if (is_floating(a.dtype())) {
    const NDArray rest = c.emit("Mod", c.in, {{"fmod", 1}}), whole = round((a - rest) / b);
    return where(b == 0, a / b, where((rest != 0) & ((rest < 0) != (b < 0)), whole - 1, whole));
  }
  const NDArray divisor = safe_divisor(b), whole = c.emit("Div", {a, divisor});
  const NDArray floored = where((whole * divisor != a) & ((a < 0) != (b < 0)), whole - 1, whole);
  return where(divisor == b, floored, a * b);
}

// These two cancel the rounding of 1 + x and of exp(x), as Kahan showed.
Lowered log_of_one_plus(L c) {
  const NDArray u = c[0] + 1;
  return where((u == 1) | (u == HUGE_VAL), c[0], log(u) * (c[0] / (u - 1)));
}
Lowered exp_minus_one(L c) {
  const NDArray u = exp(c[0]);
  return where(u == 1, c[0], where(abs(c[0]) < 1, (u - 1) * (c[0] / log(u)), u - 1));
}

Lowered angle(L c) {
  const NDArray &y = c[0], &x = c[1], a = abs(y), b = abs(x);
  const NDArray acute = atan(where(a == b, sign(a), a / b));
  return copysign(where(signbit(x), std::numbers::pi - acute, acute), y);
}

Lowered hypotenuse(L c) {
  const NDArray high = maximum(abs(c[0]), abs(c[1])), ratio = minimum(abs(c[0]), abs(c[1])) / high;
  return where(isinf(c[0]) | isinf(c[1]), HUGE_VAL, where(high == 0, 0, high * sqrt(ratio * ratio + 1)));
}

NDArray soft_plus(const NDArray& x) { return relu(x) + log1p(exp(-abs(x))); }

}  // namespace

// ONNX Runtime fuses Relu and Sigmoid with their neighbours into kernels that it has only for float32.
Rules elementwise_rules() {
  return {
      {"abs", [](L c) -> Lowered { return is_boolean(c) || is_unsigned(c[0].dtype()) ? c[0] : same<"Abs">(c); }},
      {"acos", same<"Acos">},
      {"acosh", same<"Acosh">},
      {"add", same_or<"Add", "Or">},
      {"asin", same<"Asin">},
      {"asinh", same<"Asinh">},
      {"astype", convert},
      {"atan", same<"Atan">},
      {"atan2", angle},
      {"atanh", same<"Atanh">},
      {"bitwise_and", same_or<"BitwiseAnd", "And">},
      {"bitwise_invert", same_or<"BitwiseNot", "Not">},
      {"bitwise_or", same_or<"BitwiseOr", "Or">},
      {"bitwise_xor", same_or<"BitwiseXor", "Xor">},
      {"ceil", rounding<"Ceil">},
      {"chain_divide", [](L c) -> Lowered { return where(c[0] == 0, 0, c[0] / c[1]); }},
      {"chain_multiply", [](L c) -> Lowered { return where(c[0] == 0, 0, c[0] * c[1]); }},
      {"clip", limited},
      {"conj", [](L c) -> Lowered { return c[0]; }},
      {"copy", [](L c) -> Lowered { return c[0]; }},
      {"copysign", [](L c) -> Lowered { return abs(c[0]) * where(signbit(c[1]), -1, ones({}, c[0].dtype())); }},
      {"cos", same<"Cos">},
      {"cosh", same<"Cosh">},
      {"divide", same<"Div">},
      {"elu", [](L c) -> Lowered { return c.emit("Elu", c.in, {real_attribute(c, "alpha", "alpha")}); }},
      {"equal", same<"Equal">},
      {"erf", same<"Erf">},
      {"exp", same<"Exp">},
      {"expm1", exp_minus_one},
      {"floor", rounding<"Floor">},
      {"floor_divide", floored_quotient},
      {"gelu", same<"Gelu">},
      {"gelu_tanh",
       [](L c) -> Lowered {
         return c.emit("Gelu", c.in, {{"approximate", "tanh"}});
       }},
      {"greater", same<"Greater">},
      {"greater_equal", same<"GreaterOrEqual">},
      {"hard_sigmoid",
       [](L c) -> Lowered {
         return c.emit("HardSigmoid", c.in, {real_attribute(c, "alpha", "slope"), real_attribute(c, "beta", "offset")});
       }},
      {"hard_swish", [](L c) -> Lowered { return c[0] * hard_sigmoid(c[0]); }},
      {"hypot", hypotenuse},
      {"isfinite", [](L c) -> Lowered { return !(isnan(c[0]) | isinf(c[0])); }},
      {"isinf", float_test<"IsInf">},
      {"isnan", float_test<"IsNaN">},
      {"leaky_relu", [](L c) -> Lowered { return c.emit("LeakyRelu", c.in, {real_attribute(c, "alpha", "slope")}); }},
      {"less", same<"Less">},
      {"less_equal", same<"LessOrEqual">},
      {"log", same<"Log">},
      {"log10", [](L c) -> Lowered { return log(c[0]) / std::numbers::ln10; }},
      {"log1p", log_of_one_plus},
      {"log2", [](L c) -> Lowered { return log(c[0]) / std::numbers::ln2; }},
      {"logaddexp",
       [](L c) -> Lowered { return maximum(c[0], c[1]) + log1p(exp(-abs(where(c[0] == c[1], 0, c[0] - c[1])))); }},
      {"logical_and", logical<"And">},
      {"logical_not", logical<"Not">},
      {"logical_or", logical<"Or">},
      {"logical_xor", logical<"Xor">},
      {"logit_loss",
       [](L c) -> Lowered { return ops::times(1 - c[1], soft_plus(c[0])) + ops::times(c[1], soft_plus(-c[0])); }},
      {"maximum", same_or<"Max", "Or">},
      {"minimum", same_or<"Min", "And">},
      {"mish", [](L c) -> Lowered { return c[0] * tanh(softplus(c[0])); }},
      {"multiply", same_or<"Mul", "And">},
      {"negative", same<"Neg">},
      {"not_equal", [](L c) -> Lowered { return !(c[0] == c[1]); }},
      {"positive", [](L c) -> Lowered { return c[0]; }},
      {"pow", same<"Pow">},
      {"real", [](L c) -> Lowered { return c[0]; }},
      {"reciprocal", same<"Reciprocal">},
      {"relu", [](L c) -> Lowered { return c[0].dtype() == DType::float32 ? same<"Relu">(c) : maximum(c[0], 0); }},
      {"relu6", [](L c) -> Lowered { return clip(c[0], 0, 6); }},
      {"remainder", floored_remainder},
      {"round", rounding<"Round">},
      {"sigmoid",
       [](L c) -> Lowered { return c[0].dtype() == DType::float32 ? same<"Sigmoid">(c) : 1 / (exp(-c[0]) + 1); }},
      {"sign", same<"Sign">},
      {"signbit", [](L c) -> Lowered { return is_floating(c[0].dtype()) ? (c[0] < 0) | (1 / c[0] < 0) : c[0] < 0; }},
      {"silu", [](L c) -> Lowered { return c[0] * sigmoid(c[0]); }},
      {"sin", same<"Sin">},
      {"sinh", same<"Sinh">},
      {"softplus",
       [](L c) -> Lowered {
         if (c.real("beta") == 1 && c[0].dtype() == DType::float32) return same<"Softplus">(c);
         return soft_plus(c[0] * c.real("beta")) / c.real("beta");
       }},
      {"softsign", same<"Softsign">},
      {"sqrt", same<"Sqrt">},
      {"square", [](L c) -> Lowered { return c[0] * c[0]; }},
      {"stop_gradient", [](L c) -> Lowered { return c[0]; }},
      {"subtract", same<"Sub">},
      {"tan", same<"Tan">},
      {"tanh", same<"Tanh">},
      {"trunc",
       [](L c) -> Lowered { return is_floating(c[0].dtype()) ? where(c[0] < 0, ceil(c[0]), floor(c[0])) : c[0]; }},
      {"where", select},
  };
}

}  // namespace ndtape::detail::exporting
