// Ops that work on each element by itself.

#include "exchange/tensorflow/mappings.hpp"
#include "ndtape/ops/network_activations.hpp"
#include "ndtape/ops/special.hpp"

namespace ndtape::detail::importing::tensorflow {
namespace {

template <NDArray (*F)(Operand)> Arrays unary(Node& node) { return {in_dtype(F(node[0]), node[0].dtype())}; }
template <NDArray (*F)(Operand, Operand)> Arrays binary(Node& node) {
  return {in_dtype(F(node[0], node[1]), node[0].dtype())};
}
template <NDArray (*F)(Operand)> Arrays test(Node& node) { return {F(node[0])}; }
template <NDArray (*F)(Operand, Operand)> Arrays compare(Node& node) { return {F(node[0], node[1])}; }

Arrays unchanged(Node& node) { return {node[0]}; }

template <NDArray (*F)(Operand)> Arrays rounded(Node& node) {
  return {is_integer(node[0].dtype()) ? node[0] : F(node[0])};
}

template <bool Equal> Arrays equality(Node& node) {
  expect(node, {{Shape::unknown(), DType::boolean}});
  if (!node.attrs.flag("incompatible_shape_error", true)) {
    const Shape &a = Node::shape(node[0]), &b = Node::shape(node[1]);
    for (int axis = -1; axis >= -std::min(a.rank(), b.rank()); --axis) {
      if (a[axis] != b[axis] && a[axis] != 1 && b[axis] != 1) return {scalar(!Equal)};
    }
  }
  return {Equal ? node[0] == node[1] : node[0] != node[1]};
}

/// Where rounding a quotient towards zero and rounding it down differ.
NDArray rounds_up(const NDArray& a, const NDArray& b) { return logical_and(a % b != 0, (a < 0) != (b < 0)); }

Arrays truncated_quotient(Node& node) {
  const NDArray &a = node[0], &b = node[1];
  if (is_integer(a.dtype())) return {floor_divide(a, b) + rounds_up(a, b).astype(a.dtype())};
  return {node.op_type == "TruncateDiv" ? trunc(a / b) : a / b};
}

Arrays truncated_remainder(Node& node) {
  const NDArray &a = node[0], &b = node[1];
  if (is_integer(a.dtype())) return {where(rounds_up(a, b), a % b - b, a % b)};
  const NDArray direction = copysign(1, stop_gradient(a));
  return {direction * (direction * a % abs(b))};
}

NDArray shift_count(const NDArray& count) { return clip(count, 0, 8 * item_size(count.dtype()) - 1); }

Arrays cast(Node& node) {
  const DType from = node[0].dtype(), to = dtype_attribute(node.attrs, "DstT");
  if (node.attrs.flag("Truncate", false) && is_inexact(from) && is_inexact(to) && from != to &&
      item_size(to) <= item_size(from))
    unsupported("Truncate");
  if (to == DType::boolean && from != to) return {node[0] != 0};
  return {in_dtype(is_complex(from) && !is_complex(to) ? real(node[0]) : node[0], to)};
}

Arrays select(Node& node) {
  expect(node, {{node[1].shape(), node[1].dtype()}});
  if (Node::rank(node[0]) != 1) return {where(node[0], node[1], node[2])};
  // A vector chooses among rows.
  const int rank = require_rank(node[1], 1);
  return {where(reshape(node[0], ops::along_axis(rank, 0, -1)), node[1], node[2])};
}

Arrays add_all(Node& node) {
  node.attrs.ignore({"shape"});
  NDArray total = node[0];
  for (int i = 1; i < std::ssize(node.inputs); ++i) total = total + node[i];
  return {total};
}

template <NDArray (*F)(Operand)> Arrays real_valued(Node& node) {
  return {in_dtype(F(node[0]), dtype_attribute(node.attrs, "Tout", DType::float32))};
}

NDArray angle(Operand x) { return atan2(imag(x), real(x)); }

Arrays check_numerics(Node& node) {
  const std::string_view message = node.attrs.text("message", "").substr(0, 200);
  return {ops::provided(isfinite(node[0]), fmt::format("{:?}: the array holds NaN or an infinity", message), node[0])};
}

Arrays assertion(Node& node) {
  node.attrs.ignore({"summarize"});
  return {ops::provided(node[0], "an assertion of the model does not hold", scalar(true))};
}

Arrays inverse_root(Node& node) { return {1 / sqrt(node[0])}; }

Arrays squared_difference(Node& node) {
  const NDArray difference = node[0] - node[1];
  return {ops::conjugated(difference) * difference};
}

Arrays quotient_or_zero(Node& node) {
  return {where(logical_and(node[0] == 0, !isfinite(1 / node[1])), 0, node[0] / node[1])};
}

/// x F(y), which is 0 where x is.
template <NDArray (*F)(Operand)> Arrays times_logarithm(Node& node) {
  const NDArray logarithm = F(node[1]);
  return {where(logical_and(node[0] == 0, !isfinite(logarithm)), 0, node[0] * logarithm)};
}

constexpr Entry elementwise_entries[] = {
    {"Abs", unary<abs>},
    {"Acos", unary<acos>},
    {"Acosh", unary<acosh>},
    {"Asin", unary<asin>},
    {"Asinh", unary<asinh>},
    {"Atan", unary<atan>},
    {"Atanh", unary<atanh>},
    {"Cos", unary<cos>},
    {"Cosh", unary<cosh>},
    {"Sin", unary<sin>},
    {"Sinh", unary<sinh>},
    {"Tan", unary<tan>},
    {"Tanh", unary<tanh>},
    {"Exp", unary<exp>},
    {"Expm1", unary<expm1>},
    {"Log", unary<log>},
    {"Log1p", unary<log1p>},
    {"Sqrt", unary<sqrt>},
    {"Rsqrt", rounded_once<inverse_root>},
    {"Square", unary<square>},
    {"Reciprocal", unary<reciprocal>},
    {"Inv", unary<reciprocal>},
    {"Neg", unary<negative>},
    {"Sign", unary<sign>},
    {"Erf", unary<erf>},
    {"Erfc", unary<erfc>},
    {"Lgamma", unary<lgamma>},
    {"Digamma", unary<digamma>},
    {"Ceil", rounded<ceil>},
    {"Floor", rounded<floor>},
    {"Rint", rounded<round>},
    {"Round", rounded<round>},
    {"Relu", unary<relu>},
    {"Relu6", unary<relu6>},
    {"Selu", unary<selu>},
    {"Sigmoid", unary<sigmoid>},
    {"Softsign", unary<softsign>},
    {"Softplus", [](Node& n) -> Arrays { return {softplus(n[0])}; }},
    {"Elu", [](Node& n) -> Arrays { return {elu(n[0])}; }},
    {"LeakyRelu", [](Node& n) -> Arrays { return {leaky_relu(n[0], n.attrs.real("alpha", 0.2))}; }},
    {"Conj", unary<conj>},
    {"Real", real_valued<real>},
    {"Imag", real_valued<imag>},
    {"Angle", real_valued<angle>},
    {"ComplexAbs", real_valued<abs>},
    {"Complex",
     [](Node& n) -> Arrays {
       return {in_dtype(complex(n[0], n[1]), dtype_attribute(n.attrs, "Tout", DType::complex64))};
     }},

    {"Add", binary<add>},
    {"AddV2", binary<add>},
    {"AddN", rounded_once<add_all>},
    {"AccumulateNV2", rounded_once<add_all>},
    {"Sub", binary<subtract>},
    {"Mul", binary<multiply>},
    {"Div", truncated_quotient},
    {"RealDiv", truncated_quotient},
    {"TruncateDiv", rounded_once<truncated_quotient>},
    {"FloorDiv", binary<floor_divide>},
    {"FloorMod", binary<remainder>},
    {"Mod", truncated_remainder},
    {"TruncateMod", truncated_remainder},
    {"Pow", binary<pow>},
    {"Atan2", binary<atan2>},
    {"Maximum", binary<maximum>},
    {"Minimum", binary<minimum>},
    {"NextAfter", binary<nextafter>},
    {"SquaredDifference", rounded_once<squared_difference>},
    {"DivNoNan", [](Node& n) -> Arrays { return {where(n[1] == 0, 0, n[0] / n[1])}; }},
    {"MulNoNan", [](Node& n) -> Arrays { return {where(logical_and(n[1] == 0, !isfinite(n[0])), 0, n[0] * n[1])}; }},
    {"Xdivy", quotient_or_zero},
    {"Xlogy", rounded_once<times_logarithm<log>>},
    {"Xlog1py", rounded_once<times_logarithm<log1p>>},
    {"ClipByValue", [](Node& n) -> Arrays { return {maximum(minimum(n[0], n[2]), n[1])}; }},

    {"Equal", equality<true>},
    {"NotEqual", equality<false>},
    {"Less", compare<less>},
    {"LessEqual", compare<less_equal>},
    {"Greater", compare<greater>},
    {"GreaterEqual", compare<greater_equal>},
    {"ApproximateEqual",
     [](Node& n) -> Arrays { return {abs(widened_half(n[0]) - n[1]) < n.attrs.real("tolerance", 1e-5)}; }},
    {"IsFinite", test<isfinite>},
    {"IsInf", test<isinf>},
    {"IsNan", test<isnan>},
    {"LogicalNot", test<logical_not>},
    {"LogicalAnd", compare<logical_and>},
    {"LogicalOr", compare<logical_or>},
    {"Invert", unary<bitwise_invert>},
    {"BitwiseAnd", binary<bitwise_and>},
    {"BitwiseOr", binary<bitwise_or>},
    {"BitwiseXor", binary<bitwise_xor>},
    {"LeftShift", [](Node& n) -> Arrays { return {n[0] << shift_count(n[1])}; }},
    {"RightShift", [](Node& n) -> Arrays { return {n[0] >> shift_count(n[1])}; }},
    {"Select", select},
    {"SelectV2", [](Node& n) -> Arrays { return {where(n[0], n[1], n[2])}; }},

    {"Cast", cast},
    {"ZerosLike", [](Node& n) -> Arrays { return {zeros_like(n[0])}; }},
    {"OnesLike", [](Node& n) -> Arrays { return {ones_like(n[0])}; }},
    {"Identity", unchanged},
    {"IdentityN", [](Node& n) { return n.inputs; }},
    {"Snapshot", unchanged},
    {"DeepCopy", unchanged},
    {"StopGradient", [](Node& n) -> Arrays { return {stop_gradient(n[0])}; }},
    {"PreventGradient",
     [](Node& n) -> Arrays {
       n.attrs.ignore({"message"});
       return {stop_gradient(n[0])};
     }},
    {"CheckNumerics", check_numerics},
    {"Assert", assertion},
};

}  // namespace

Entries elementwise_mappings() { return elementwise_entries; }

}  // namespace ndtape::detail::importing::tensorflow
