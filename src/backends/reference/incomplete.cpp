// The incomplete gamma and beta functions by their series and continued fractions (DLMF 8.7.1, 8.9.2 and 8.17.22), and
// two inverses. N is long double, or a Jet for derivatives by the parameters.

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numbers>
#include <utility>

#include "backends/reference/jet.hpp"
#include "backends/reference/kernels.hpp"
#include "backends/reference/special_integrals.hpp"

namespace ndtape::detail::reference {
namespace {

using Long = long double;
using std::exp;
using std::log;

constexpr Long settled = 16 * LDBL_EPSILON;
constexpr int most_terms = 4'000'000;

/// log Γ(a) for a > 0, by Stirling's series from 20 on.
template <class N> N log_of_gamma(N a) {
  N skipped = 1;
  while (value_of(a) < 20) skipped = skipped * std::exchange(a, a + 1);
  const N r = 1 / a, s = r * r;
  N series = 0;
  for (const Long c : {1.0L / 156, -691.0L / 360360, 1.0L / 1188, -1.0L / 1680, 1.0L / 1260, -1.0L / 360, 1.0L / 12})
    series = series * s + c;
  return (a - 0.5L) * log(a) - a + log(2 * std::numbers::pi_v<Long>) / 2 + series * r - log(skipped);
}

/// first + a₁ / (b₁ + a₂ / (b₂ + ...)) by Lentz's method. `part(n)` gives aₙ and bₙ.
template <class N, class Part> N continued_fraction(const N& first, const Part& part) {
  N value = first, ahead = first, behind = 0;
  for (int n = 1, quiet = 0; n < most_terms; ++n) {
    const auto [a, b] = part(n);
    behind = 1 / (b + a * behind);
    ahead = b + a / ahead;
    const N before = std::exchange(value, value * ahead * behind);
    // The terms of the beta function's fraction come in unlike pairs.
    quiet = size_of(value - before) > settled * size_of(value) ? 0 : quiet + 1;
    if (quiet == 2) return value;
  }
  return NAN;
}

/// exp(exponent) · rest(). The exponent is a difference of terms of this size, and NaN is the answer where they leave
/// it fewer than 6 digits.
template <class N, class Rest> N with_prefactor(const N& exponent, Long terms, const Rest& rest) {
  const Long doubt = terms * LDBL_EPSILON;
  if (value_of(exponent) + 16 * doubt < -2000) return 0;
  return doubt < 1e-6 ? exp(exponent) * rest() : N(NAN);
}

bool lies_in_lower_tail(Long a, Long x) { return x < a + 1; }

/// P(a, x) in the lower tail, and otherwise 1 - P(a, x), from log Γ(a + 1).
template <class N> N gamma_tail(const N& a, Long x, Long log_x, const N& log_factorial) {
  return with_prefactor(a * log_x - x - log_factorial, std::abs(value_of(a) * log_x) + x, [&]() -> N {
    if (!lies_in_lower_tail(value_of(a), x)) {
      const auto part = [&](int n) { return std::pair<N, N>((a - n) * n, x - a + (2 * n + 1)); };
      return a / continued_fraction<N>(x - a + 1, part);
    }
    N term = 1, total = 1;
    for (int n = 1; size_of(term) > LDBL_EPSILON * size_of(total); ++n) {
      if (n == most_terms) return NAN;
      total = total + (term = term * x / (a + n));
    }
    return total;
  });
}

template <class N> N incomplete_gamma(const N& a, Long x) {
  const N tail = gamma_tail<N>(a, x, log(x), log_of_gamma<N>(a + 1));
  return lies_in_lower_tail(value_of(a), x) ? tail : 1 - tail;
}

double gammainc(const PartialParams& p, double a, double x) {
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || std::isinf(a)))) return NAN;
  if (x == 0 || std::isinf(a) || std::isinf(x)) return std::isinf(x) && p.by_a == 0 ? 1 : 0;
  if (p.by_a == 0) return static_cast<double>(incomplete_gamma<Long>(a, x));
  const Jet result = incomplete_gamma(Jet::variable(a, false, p.by_a, 0), x);
  return static_cast<double>(derivative_of(result, p.by_a, 0));
}

/// Iₓ(a, b) where its fraction converges quickly, from the logarithms of x and 1 - x.
template <class N> N beta_tail(const N& a, const N& b, Long x, Long log_x, Long log_rest) {
  const N of_both = log_of_gamma<N>(a + b);
  const N exponent = a * log_x + b * log_rest + of_both - log_of_gamma<N>(a + 1) - log_of_gamma(b);
  return with_prefactor(exponent, std::abs(value_of(of_both)), [&] {
    return 1 / continued_fraction<N>(1, [&](int n) {
             const int m = n / 2;
             const N above = n % 2 == 0 ? (b - m) * m : (0 - a - m) * (a + b + m);
             return std::pair<N, N>(above * x / ((a + (n - 1)) * (a + n)), 1);
           });
  });
}

template <class N> N incomplete_beta(const N& a, const N& b, Long x) {
  if (x < (value_of(a) + 1) / (value_of(a + b) + 2)) return beta_tail(a, b, x, log(x), std::log1p(-x));
  return 1 - beta_tail(b, a, 1 - x, std::log1p(-x), log(x));
}

double betainc(const PartialParams& p, double a, double b, double x) {
  if (!(a > 0 && b > 0 && x >= 0 && x <= 1) || (std::isinf(a) && std::isinf(b))) return NAN;
  const bool plain = p.by_a + p.by_b == 0;
  if (x == 0 || x == 1 || std::isinf(a) || std::isinf(b)) return plain && (x == 1 || (x > 0 && std::isinf(b))) ? 1 : 0;
  if (plain) return static_cast<double>(incomplete_beta<Long>(a, b, x));
  const Jet result =
      incomplete_beta(Jet::variable(a, false, p.by_a, p.by_b), Jet::variable(b, true, p.by_a, p.by_b), x);
  return static_cast<double>(derivative_of(result, p.by_a, p.by_b));
}

/// Halley's method on the logarithm of the smaller tail as a function of log x, which is concave.
double gammaincinv(double a, double p) {
  if (!(a > 0 && p >= 0 && p <= 1) || std::isinf(a)) return NAN;
  if (p == 0 || p == 1) return p == 0 ? 0 : HUGE_VAL;
  const bool lower = p < 0.5;
  const Long log_factorial = log_of_gamma<Long>(Long{a} + 1), goal = log(lower ? p : 1 - Long{p});
  // It starts from the first term of the series, which is a lower bound, or from Wilson and Hilferty's cube.
  Long t = (log(Long{p}) + log_factorial) / a;
  if (t < -800) return 0;
  const double base = 1 - 1 / (9 * a) + normal_quantile(p) / (3 * std::sqrt(a));
  if (base > 0) t = std::max<Long>(t, std::log(a) + 3 * std::log(base));
  for (int turn = 0; turn < 200; ++turn) {
    const Long x = exp(t), near = gamma_tail<Long>(a, x, t, log_factorial);
    const Long tail = lies_in_lower_tail(a, x) == lower ? near : 1 - near;
    const Long slope = (lower ? a : -a) * exp(a * t - x - log_factorial) / tail, newton = (goal - log(tail)) / slope;
    const Long step = std::clamp(newton / std::clamp(1 + newton * (a - x - slope) / 2, 0.5L, 2.0L), -100.0L, 2.0L);
    t += step;
    if (!(std::abs(step) * (1 + std::sqrt(a)) > 1e-6)) return static_cast<double>(exp(t));
  }
  return NAN;
}

double poisson_quantile(double rate, double p) {
  if (!(rate > 0 && p > 0 && p < 1 && rate < 0x1p62)) return 0;
  double count = 0;
  if (rate < 64) {
    Long mass = exp(Long{-rate}), left = p - mass;
    while (left > 0 && count < 512) left -= mass *= rate / Long{++count};
    return count;
  }
  // An expansion in the normal quantile decides, unless it comes too near a whole number for its error.
  const double z = normal_quantile(p), zz = z * z, root = std::sqrt(rate);
  const double estimate = rate + z * root + (zz + 2) / 6 - z * (zz + 2) / (72 * root);
  count = std::max(std::floor(estimate), 0.0);
  if (rate > 1e8 || std::abs(estimate - std::round(estimate)) > (1 + zz) * (1 + zz) / (8 * rate)) return count;
  const auto reaches = [&](double k) { return incomplete_gamma<Long>(k + 1, rate) <= 1 - Long{p}; };
  while (!reaches(count)) ++count;
  while (count > 0 && count > estimate - 64 && reaches(count - 1)) --count;
  return count;
}

}  // namespace

void add_incomplete_functions(const OpTable& table) {
  add_kernel(table, "gammainc", float_types, []<class T>(T, const KernelCall& call) {
    const auto& p = params<GammaPartialParams>(call);
    map_elements<T, T>(call, [&](T a, T x) { return static_cast<T>(gammainc(p, a, x)); });
  });
  add_kernel(table, "betainc", float_types, []<class T>(T, const KernelCall& call) {
    const auto& p = params<BetaPartialParams>(call);
    map_elements<T, T, T>(call, [&](T a, T b, T x) { return static_cast<T>(betainc(p, a, b, x)); });
  });
  add_map(table, "gammaincinv", float_types, []<class T>(T a, T p) { return static_cast<T>(gammaincinv(a, p)); });
  add_map(table, "poisson_quantile", float_types,
          [](auto rate, auto p) { return convert<std::int64_t>(poisson_quantile(rate, p)); });
}

}  // namespace ndtape::detail::reference
