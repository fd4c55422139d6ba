#include "ndtape/ops/special.hpp"

#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include <unsupported/Eigen/SpecialFunctions>

#include "backends/reference/arithmetic.hpp"
#include "backends/reference/special_integrals.hpp"

namespace ndtape::detail::reference {
namespace {

constexpr double pi = std::numbers::pi, infinity = std::numeric_limits<double>::infinity();

double polygamma(int order, double x) {
  if (x == 0 && order == 0) return std::copysign(infinity, -x);
  if (std::isinf(x)) return x < 0 ? std::numeric_limits<double>::quiet_NaN() : order == 0 ? x : 0;
  if (order == 0 || !(x < -8) || x == std::floor(x)) return Eigen::numext::polygamma(static_cast<double>(order), x);
  // Eigen would add one term for each integer up to 0. The function is a periodic part and its own reflection.
  const double near = x - std::floor(x), sign = order % 2 == 0 ? 1 : -1;
  return polygamma(order, near) + sign * (polygamma(order, 1 - x) - polygamma(order, 1 - near));
}

double sinc_derivative(int order, double x) {
  if (std::isinf(x)) return 0;
  const double t = pi * x;
  double y = 0;
  if (std::abs(t) < 1 + order / 2.0) {
    // The series of sin(t) / t, differentiated. Near 0 the recurrence below would cancel.
    double power = order % 2 == 0 ? 1 : t;
    for (int j = order % 2; j < 40 + 2 * order; j += 2) {
      y += ((order + j) / 2 % 2 == 0 ? power : -power) / (order + j + 1);
      power *= t * t / ((j + 1) * (j + 2));
    }
  } else {
    // From t y = sin(t). Reducing x first makes the zeros exact.
    const double whole = std::nearbyint(x), flip = std::fmod(whole, 2) == 0 ? 1 : -1;
    const double sine = flip * std::sin(pi * (x - whole)), cosine = flip * std::cos(pi * (x - whole));
    const double derivatives[] = {sine, cosine, -sine, -cosine};
    for (int n = 0; n <= order; ++n) y = (derivatives[n % 4] - n * y) / t;
  }
  return y * std::pow(pi, order);
}

/// The derivatives of y = exp(x²) erfc(x) obey y⁽ⁿ⁺¹⁾ = 2x y⁽ⁿ⁾ + 2n y⁽ⁿ⁻¹⁾.
double erfcx_derivative(int order, double given) {
  constexpr long double first = 2 * std::numbers::inv_sqrtpi_v<long double>;
  const long double x = given;
  if (given < -27 || std::isnan(given)) return given * (order % 2 == 0 ? -infinity : infinity);
  if (given < 2) {
    long double y = std::exp(x * x) * std::erfc(x), before = -first;
    for (int n = 0; n < order; ++n) y = 2 * x * y + std::exchange(before, 2 * (n + 1) * y);
    return static_cast<double>(y);
  }
  // Upwards the recurrence would cancel here. Downwards it is a continued fraction for the ratios of the derivatives.
  long double ratio = 0, product = 1;
  for (int n = static_cast<int>(std::pow(std::sqrt(order) + 18 / given, 2)) + 12; n > 0; --n) {
    ratio = 2 * n / (ratio - 2 * x);
    if (n <= order) product *= ratio;
  }
  return static_cast<double>(first / (2 * x - ratio) * product);
}

double i0_derivative(int order, double x) {
  if (!(std::abs(x) < 720)) return (order % 2 == 0 ? std::abs(x) : x) * infinity;
  // The series of Σ (x / 2)²ᵏ / k!², differentiated. All its terms have one sign.
  int k = (order + 1) / 2;
  long double term = order % 2 == 0 ? 1 : x;
  for (int i = 1; i <= k; ++i) term *= (2 * i - 1) / (2.0L * i);
  long double total = term;
  for (; std::abs(term) > 1e-19L * std::abs(total); ++k) {
    total += term *= (2 * k + 1) / ((2.0L * k + 2) * (2 * k + 2 - order) * (2 * k + 1 - order)) * x * x;
  }
  return static_cast<double>(total);
}

double ndtr(double x) { return static_cast<double>(std::erfc(-x / std::numbers::sqrt2_v<long double>) / 2); }

double log_ndtr(double x) {
  if (!(x < -3)) return x > 0 ? std::log1p(-ndtr(-x)) : std::log(ndtr(x));
  return std::log(erfcx_derivative(0, -x / std::numbers::sqrt2) / 2) - x / 2 * x;
}

double erfinv(double x) {
  double y = std::copysign(normal_quantile((1 - std::abs(x)) / 2) / std::numbers::sqrt2, x);
  // Near 0, the subtraction has lost digits that a step of Newton's method restores.
  if (std::abs(x) < 1e-8) y = x / (2 * std::numbers::inv_sqrtpi);
  if (std::abs(x) < 0.5) y -= (std::erf(y) - x) * std::exp(y * y) / (2 * std::numbers::inv_sqrtpi);
  return x == 0 ? x : y;
}

template <double (*Function)(double)> void add_in_double(const OpTable& table, std::string_view op) {
  add_map(table, op, float_types, []<class T>(T x) { return static_cast<T>(Function(x)); });
}

template <double (*Function)(int, double)> void add_with_orders(const OpTable& table, std::string_view op) {
  add_kernel(table, op, float_types, []<class T>(T, const KernelCall& call) {
    map_elements<T>(call,
                    [order = params<OrderParams>(call).order](T x) { return static_cast<T>(Function(order, x)); });
  });
}

}  // namespace

double log_gamma(double x) { return Eigen::numext::lgamma(x); }

double normal_quantile(double p) { return p >= 0 && p <= 1 ? Eigen::numext::ndtri(p) : NAN; }

void add_special_functions(const OpTable& table) {
  add_map(table, "erfc", float_types, [](auto x) { return std::erfc(x); });
  add_map(table, "lgamma", float_types, []<class T>(T x) { return static_cast<T>(log_gamma(x)); });
  add_with_orders<polygamma>(table, "polygamma");
  add_with_orders<sinc_derivative>(table, "sinc");
  add_with_orders<erfcx_derivative>(table, "erfcx");
  add_with_orders<i0_derivative>(table, "i0");
  add_in_double<erfinv>(table, "erfinv");
  add_in_double<ndtr>(table, "ndtr");
  add_in_double<log_ndtr>(table, "log_ndtr");
  add_in_double<normal_quantile>(table, "ndtri");
  add_map(table, "cbrt", float_types, [](auto x) { return std::cbrt(x); });
  add_map(table, "xlogy", float_types, []<class T>(T x, T y) { return x == 0 && !is_nan(y) ? 0 : x * std::log(y); });
  add_incomplete_functions(table);
}

}  // namespace ndtape::detail::reference
