#include <bit>
#include <cmath>
#include <numbers>

#include "backends/reference/kernels.hpp"
#include "ndtape/ops/network_activations.hpp"

namespace ndtape::detail::reference {
namespace {

template <class T> std::complex<T> complex_expm1(std::complex<T> z) {
  if (!(std::abs(z) < 1)) return std::exp(z) - T(1);
  const T half_sine = std::sin(z.imag() / 2);
  return {std::expm1(z.real()) * std::cos(z.imag()) - 2 * half_sine * half_sine,
          std::exp(z.real()) * std::sin(z.imag())};
}

template <class T> std::complex<T> complex_log1p(std::complex<T> z) {
  if (!(std::abs(z) < T(0.5))) return std::log(z + T(1));
  return {std::log1p(z.real() * (z.real() + 2) + z.imag() * z.imag()) / 2, std::atan2(z.imag(), z.real() + 1)};
}

template <class T> T sigmoid(T x) {
  const T small = std::exp(-std::abs(x));
  return (x < 0 ? small : T(1)) / (1 + small);
}

template <class T> T sigmoid_slope(T x) {
  const T small = std::exp(-std::abs(x));
  return small / ((1 + small) * (1 + small));
}

template <class T> T logaddexp(T a, T b) {
  // Equal infinities have no difference.
  if (a == b) return a + std::numbers::ln2_v<T>;
  return (a > b ? a : b) + std::log1p(std::exp(-std::abs(a - b)));
}

template <class Half> Half next_half(Half from, Half towards) {
  const float a = from, b = towards;
  if (is_nan(a) || is_nan(b) || a == b) return is_nan(a) ? from : towards;
  const int bits = a == 0 ? (b < 0 ? 0x8001 : 1) : std::bit_cast<std::uint16_t>(from) + ((a < b) == (a > 0) ? 1 : -1);
  return std::bit_cast<Half>(static_cast<std::uint16_t>(bits));
}

void add_powers(const OpTable& table) {
  add_map(table, "exp", inexact_types, [](auto x) { return std::exp(x); });
  add_map(table, "expm1", float_types, [](auto x) { return std::expm1(x); });
  add_map(table, "expm1", complex_types, [](auto x) { return complex_expm1(x); });
  add_map(table, "log", inexact_types, [](auto x) { return std::log(x); });
  add_map(table, "log1p", float_types, [](auto x) { return std::log1p(x); });
  add_map(table, "log1p", complex_types, [](auto x) { return complex_log1p(x); });
  add_map(table, "log2", float_types, [](auto x) { return std::log2(x); });
  add_map(table, "log2", complex_types, []<class T>(T x) { return std::log(x) * std::numbers::log2e_v<Real<T>>; });
  add_map(table, "log10", inexact_types, [](auto x) { return std::log10(x); });
  add_map(table, "sqrt", inexact_types, [](auto x) { return std::sqrt(x); });
  add_map(table, "hypot", float_types, [](auto a, auto b) { return std::hypot(a, b); });
  add_map(table, "erf", float_types, [](auto x) { return std::erf(x); });
  add_map(table, "logaddexp", float_types, [](auto a, auto b) { return logaddexp(a, b); });
  add_map(table, "sigmoid", float_types, [](auto x) { return sigmoid(x); });
  add_map(table, "sigmoid_step", float_types, []<class T>(T g, T x) { return g == 0 ? T{} : g * sigmoid_slope(x); });
  add_map(table, "sigmoid_gradient", float_types, []<class T>(T g, T y) { return g == 0 ? T{} : g * (y * (1 - y)); });
}

/// A product that is 0 if its first factor is.
double gated(double gate, double x) { return gate == 0 ? 0 : gate * x; }

/// Registers x · gate(x), and its gradient from the gate's derivative. `Gate` gives both.
template <class Gate> void add_gated(const OpTable& table, std::string_view op, std::string_view gradient, Gate) {
  add_map(table, op, float_types, []<class T>(T x) { return static_cast<T>(gated(Gate{}(x).first, x)); });
  add_map(table, gradient, float_types, []<class T>(T g, T x) {
    const auto [gate, slope] = Gate{}(x);
    return static_cast<T>(gated(g, static_cast<T>(gate + gated(slope, x))));
  });
}

void add_gates(const OpTable& table) {
  add_gated(table, "gelu", "gelu_gradient", [](double x) {
    return std::pair(std::erfc(-x * gates::root_half) / 2, std::exp(-x * x / 2) * gates::normal_peak);
  });
  add_gated(table, "gelu_tanh", "gelu_tanh_gradient", [](double x) {
    const double u = x * (gates::linear + gates::cubic * x * x);
    return std::pair(sigmoid(u), gated(sigmoid(u) * sigmoid(-u), gates::linear + 3 * gates::cubic * x * x));
  });
  add_gated(table, "silu", "silu_gradient", [](double x) { return std::pair(sigmoid(x), sigmoid(x) * sigmoid(-x)); });
}

/// Registers `f(x, attributes)` as the kernel of an activation.
template <class Def, class F> void add_activation(const OpTable& table, F) {
  add_kernel(table, Def::name, float_types, []<class T>(T, const KernelCall& call) {
    map_elements<T>(call, [p = params<typename Def::Params>(call)](T x) { return static_cast<T>(F{}(x, p)); });
  });
}

template <class T> T hard_sigmoid(T x, const ops::HardSigmoid::Params& p) {
  const T line = x * static_cast<T>(p.slope) + static_cast<T>(p.offset);
  return line < 0 ? 0 : line > 1 ? 1 : line;
}

void add_activations(const OpTable& table) {
  add_activation<ops::Softplus>(table, []<class T>(T x, const auto& p) {
    const T beta = static_cast<T>(p.beta);
    return x * beta > ops::softplus_linear_from ? x : logaddexp<T>(0, x * beta) / beta;
  });
  add_activation<ops::Elu>(table, [](double x, const auto& p) { return x > 0 ? x : std::expm1(x) * p.alpha; });
  add_activation<ops::LeakyRelu>(table,
                                 []<class T>(T x, const auto& p) { return x > 0 ? x : x * static_cast<T>(p.slope); });
  add_activation<ops::HardSigmoid>(table, [](auto x, const auto& p) { return hard_sigmoid(x, p); });
  add_map(table, "hard_swish", float_types, []<class T>(T x) { return static_cast<T>(gated(hard_sigmoid(x, {}), x)); });
  add_map(table, "mish", float_types,
          []<class T>(T x) { return static_cast<T>(gated(std::tanh(logaddexp<double>(0, x)), x)); });
  add_map(table, "logit_loss", float_types, []<class T>(T x, T y) {
    return static_cast<T>(std::log1p(std::exp(-std::abs(double{x}))) + gated(y, x < 0 ? -x : 0) +
                          gated(1.0 - y, x > 0 ? x : 0));
  });
}

void add_trigonometry(const OpTable& table) {
  add_map(table, "sin", inexact_types, [](auto x) { return std::sin(x); });
  add_map(table, "cos", inexact_types, [](auto x) { return std::cos(x); });
  add_map(table, "tan", inexact_types, [](auto x) { return std::tan(x); });
  add_map(table, "asin", inexact_types, [](auto x) { return std::asin(x); });
  add_map(table, "acos", inexact_types, [](auto x) { return std::acos(x); });
  add_map(table, "atan", inexact_types, [](auto x) { return std::atan(x); });
  add_map(table, "atan2", float_types, [](auto y, auto x) { return std::atan2(y, x); });
  add_map(table, "sinh", inexact_types, [](auto x) { return std::sinh(x); });
  add_map(table, "cosh", inexact_types, [](auto x) { return std::cosh(x); });
  add_map(table, "tanh", inexact_types, [](auto x) { return std::tanh(x); });
  add_map(table, "tanh_step", float_types,
          []<class T>(T g, T x) { return g == 0 ? T{} : g * (4 * sigmoid_slope(2 * x)); });
  add_map(table, "tanh_gradient", float_types,
          []<class T>(T g, T y) { return g == 0 ? T{} : g * ((1 - y) * (1 + y)); });
  add_map(table, "asinh", inexact_types, [](auto x) { return std::asinh(x); });
  add_map(table, "acosh", inexact_types, [](auto x) { return std::acosh(x); });
  add_map(table, "atanh", inexact_types, [](auto x) { return std::atanh(x); });
}

void add_rounding(const OpTable& table) {
  add_map(table, "floor", float_types, [](auto x) { return std::floor(x); });
  add_map(table, "ceil", float_types, [](auto x) { return std::ceil(x); });
  add_map(table, "trunc", float_types, [](auto x) { return std::trunc(x); });
  add_map(table, "round", float_types, [](auto x) { return std::nearbyint(x); });
  add_map(table, "round", complex_types,
          []<class T>(T x) { return T(std::nearbyint(x.real()), std::nearbyint(x.imag())); });
  add_map(table, "nextafter", float_types, [](auto a, auto b) { return std::nextafter(a, b); });
  add_map(table, "nextafter", half_types, [](auto a, auto b) { return next_half(a, b); });
}

}  // namespace

void add_functions(const OpTable& table) {
  add_powers(table);
  add_gates(table);
  add_activations(table);
  add_trigonometry(table);
  add_rounding(table);
}

}  // namespace ndtape::detail::reference
