#include "backends/reference/arithmetic.hpp"

#include "ndtape/ops/piecewise.hpp"

namespace ndtape::detail::reference {
namespace {

void add_operators(const OpTable& table) {
  add_map(table, "add", computed_types, []<class T>(T a, T b) { return convert<T>(wrapping(a) + wrapping(b)); });
  add_map(table, "subtract", number_types, []<class T>(T a, T b) { return convert<T>(wrapping(a) - wrapping(b)); });
  add_map(table, "multiply", computed_types, []<class T>(T a, T b) { return convert<T>(wrapping(a) * wrapping(b)); });
  add_map(table, "square", number_types, []<class T>(T x) { return convert<T>(wrapping(x) * wrapping(x)); });
  add_map(table, "divide", inexact_types, []<class T>(T a, T b) { return a / b; });
  add_map(table, "reciprocal", inexact_types, []<class T>(T x) { return T(1) / x; });
  add_map(table, "negative", number_types, []<class T>(T x) { return negated(x); });
  add_map(table, "floor_divide", real_types, []<class T>(T a, T b) { return floored_division(a, b).quotient; });
  add_map(table, "remainder", real_types, []<class T>(T a, T b) { return floored_division(a, b).remainder; });
  add_map(table, "pow", number_types, []<class T>(T a, T b) { return power(a, b); });
  add_kernel(table, "pow_step", inexact_types,
             []<class T>(T, const KernelCall& call) { map_elements<T, T, T>(call, power_step<T>); });
}

void add_parts(const OpTable& table) {
  add_map(table, "conj", complex_types, []<class T>(T x) { return std::conj(x); });
  add_map(table, "real", complex_types, []<class T>(T x) { return x.real(); });
  add_map(table, "imag", complex_types, []<class T>(T x) { return x.imag(); });
  add_map(table, "imag", real_types, []<class T>(T) { return T{}; });
  add_map(table, "complex", float_types, []<class T>(T a, T b) { return std::complex<T>(a, b); });
}

void add_piecewise(const OpTable& table) {
  add_map(table, "abs", number_types, []<class T>(T x) { return magnitude(x); });
  add_map(table, "sign", real_types, []<class T>(T x) {
    return x > 0 ? T{1} : is_negative(x) ? negated(T{1}) : x == 0 ? T{} : x;
  });
  add_map(table, "sign", complex_types, []<class T>(T x) { return direction(x); });
  add_map(table, "copysign", float_types, []<class T>(T a, T b) { return std::copysign(a, b); });
  add_map(table, "maximum", ordered_types, []<class T>(T a, T b) { return larger(a, b); });
  add_map(table, "minimum", ordered_types, []<class T>(T a, T b) { return smaller(a, b); });
  add_map(table, "relu", real_types, []<class T>(T x) { return larger(x, T{}); });
  add_map(table, "softsign", float_types,
          []<class T>(T x) { return std::isinf(x) ? std::copysign(T{1}, x) : x / (std::abs(x) + 1); });
  add_map(table, "relu_gradient", float_types, []<class T>(T g, T y) { return y <= 0 ? T{} : g; });
  add_kernel(table, "clip", real_types, []<class T>(T, const KernelCall& call) {
    const auto bounds = clip_bounds<T>(params<ops::Clip::Params>(call));
    map_elements<T>(call, [=](T x) { return smaller(larger(x, bounds[0]), bounds[1]); });
  });
}

}  // namespace

void add_arithmetic(const OpTable& table) {
  add_operators(table);
  add_parts(table);
  add_piecewise(table);
}

}  // namespace ndtape::detail::reference
