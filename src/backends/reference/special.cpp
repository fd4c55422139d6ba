#include "ndtape/ops/special.hpp"

#include <cmath>
#include <limits>
#include <numbers>

#include <unsupported/Eigen/SpecialFunctions>

#include "backends/reference/arithmetic.hpp"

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

template <double (*Function)(int, double)> void add_with_orders(const OpTable& table, std::string_view op) {
  add_kernel(table, op, float_types, []<class T>(T, const KernelCall& call) {
    map_elements<T>(call,
                    [order = params<OrderParams>(call).order](T x) { return static_cast<T>(Function(order, x)); });
  });
}

}  // namespace

double log_gamma(double x) { return Eigen::numext::lgamma(x); }

void add_special_functions(const OpTable& table) {
  add_map(table, "erfc", float_types, [](auto x) { return std::erfc(x); });
  add_map(table, "lgamma", float_types, []<class T>(T x) { return static_cast<T>(log_gamma(x)); });
  add_with_orders<polygamma>(table, "polygamma");
  add_with_orders<sinc_derivative>(table, "sinc");
}

}  // namespace ndtape::detail::reference
