// Special functions as series and continued fractions. They are written in ops, in float64, so they have gradients.

#include "ndtape/ops/special.hpp"

#include <limits>

#include "exchange/tensorflow/mappings.hpp"

namespace ndtape::detail::importing::tensorflow {
namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr int most_terms = 20000;

/// Waits for the run, and gives the inputs in float64 and in one shape.
Arrays widened(Node& node, int count) {
  Shape shape;
  for (int i = 0; i < count && shape.rank() >= 0; ++i)
    shape = node[i].rank() < 0 ? Shape::unknown() : broadcast_shapes(shape, node[i].shape());
  wait_for_run(node, {{shape, node[0].dtype()}});
  Arrays inputs;
  for (int i = 0; i < count; ++i) inputs.push_back(broadcast_to(in_dtype(node[i], DType::float64), shape));
  return inputs;
}

/// `first` + a(1) / (b(1) + a(2) / (b(2) + ...)), by Lentz's method. `term` gives a and b.
NDArray continued_fraction(const NDArray& first, FunctionRef<std::pair<NDArray, NDArray>(double)> term) {
  const auto not_zero = [](const NDArray& x) { return where(abs(x) < 1e-150, 1e-150, x); };
  NDArray value = not_zero(first), c = value, d = zeros_like(first);
  // A term of 0 ends the fraction but not its derivative, so a fixed number of terms come first.
  for (int n = 1, quiet = 0; n < 40 || quiet < 2; ++n) {
    if (n > most_terms) refuse("the arguments are too large");
    const auto [a, b] = term(n);
    d = 1 / not_zero(b + a * d);
    c = not_zero(b + a / c);
    value = value * (c * d);
    quiet = any(abs(c * d - 1) > 1e-14).item<bool>() ? 0 : quiet + 1;
  }
  return value;
}

template <bool Upper> Arrays incomplete_gamma(Node& node) {
  const Arrays in = widened(node, 2);
  const NDArray is_regular = (in[0] > 0) & (in[1] > 0) & isfinite(in[0] + in[1]);
  const NDArray a = where(is_regular, in[0], 1), x = where(is_regular, in[1], 1), is_low = x < a + 1;
  // Each method is given harmless arguments where the other one applies.
  const NDArray low = where(is_low, x, 0), high = where(is_low, 2 * a + 10, x);
  NDArray term = 1 / a, series = term;
  for (int n = 1; any(term > 1e-17 * series).item<bool>(); ++n) {
    if (n > most_terms) refuse("the arguments are too large");
    term = term * low / (a + n);
    series = series + term;
  }
  const NDArray fraction =
      continued_fraction(high + 1 - a, [&](double n) { return std::pair(n * (a - n), high + (2 * n + 1) - a); });
  const NDArray tail = exp(a * log(x) - x - lgamma(a)) * where(is_low, series, 1 / fraction);
  const NDArray lower_edge = where((in[0] > 0) & (in[1] >= 0), (in[1] > in[0]).astype(DType::float64), not_a_number);
  const NDArray edge = Upper ? 1 - lower_edge : where(in[1] == 0, 0, lower_edge);
  return {in_dtype(where(is_regular, where(is_low == Upper, 1 - tail, tail), edge), node[0].dtype())};
}

Arrays incomplete_beta(Node& node) {
  const Arrays in = widened(node, 3);
  const NDArray is_valid = (in[0] > 0) & (in[1] > 0) & (in[2] >= 0) & (in[2] <= 1),
                is_regular = is_valid & (in[2] > 0) & (in[2] < 1);
  // The fraction converges fast below the mean, and I(a, b, x) = 1 - I(b, a, 1 - x).
  const NDArray mirrors = in[2] > (in[0] + 1) / (in[0] + in[1] + 2);
  const NDArray a = where(is_regular, where(mirrors, in[1], in[0]), 1),
                b = where(is_regular, where(mirrors, in[0], in[1]), 1);
  const NDArray x = where(is_regular, where(mirrors, 1 - in[2], in[2]), 0.25), one = ones_like(x);
  const NDArray fraction = continued_fraction(one, [&](double n) {
    const double m = std::floor(n / 2);
    return std::pair((n == 2 * m ? m * (b - m) : -(a + m) * (a + b + m)) * x / ((a + (n - 1)) * (a + n)), one);
  });
  const NDArray tail = exp(lgamma(a + b) - lgamma(a) - lgamma(b) + a * log(x) + b * log1p(-x)) / (a * fraction);
  return {
      in_dtype(where(is_regular, where(mirrors, 1 - tail, tail), where(is_valid, stop_gradient(in[2]), not_a_number)),
               node[0].dtype())};
}

/// The sum of (q + k)^-x over k from 0, with Euler and Maclaurin's formula for all but the first terms.
NDArray hurwitz_zeta(const NDArray& x, const NDArray& q) {
  // (2 j)! divided by the Bernoulli number B(2 j).
  static constexpr double divisors[] = {
      12, -720, 30240, -1209600, 47900160, -1.8924375803183791606e9, 7.47242496e10, -2.950130727918164224e12};
  const double lowest = q.size() == 0 ? 0 : min(where(q < 0, q, 0)).item<double>();
  if (lowest < -most_terms) refuse("the arguments are too large");
  const int terms = 16 + static_cast<int>(-lowest);
  NDArray total = zeros_like(q);
  for (int k = 0; k < terms; ++k) total = total + pow(q + k, -x);
  const NDArray w = q + terms, next = pow(w, -x);
  total = total + next * w / (x - 1) + next / 2;
  NDArray factor = x * next / w;
  for (int j = 0; j < std::ssize(divisors); ++j) {
    total = total + factor / divisors[j];
    factor = factor * (x + (2 * j + 1)) * (x + (2 * j + 2)) / (w * w);
  }
  const NDArray has_no_limit = (q <= 0) & (q == floor(q)) & (x % 2 != 0) & (x != 1);
  return where((x < 1) | has_no_limit, not_a_number, total);
}

Arrays zeta(Node& node) {
  const Arrays in = widened(node, 2);
  return {in_dtype(hurwitz_zeta(in[0], in[1]), node[0].dtype())};
}

Arrays polygamma_of(Node& node) {
  const Arrays in = widened(node, 2);
  const NDArray order = stop_gradient(in[0]), n = maximum(order, 1);
  const NDArray higher = (2 * (n % 2) - 1) * exp(lgamma(n + 1)) * hurwitz_zeta(n + 1, in[1]);
  return {
      in_dtype(where((order < 0) | (order != floor(order)), not_a_number, where(order == 0, digamma(in[1]), higher)),
               node[0].dtype())};
}

constexpr Entry special_entries[] = {
    {"Igamma", incomplete_gamma<false>}, {"Igammac", incomplete_gamma<true>},
    {"Betainc", incomplete_beta},        {"Zeta", zeta},
    {"Polygamma", polygamma_of},
};

}  // namespace

Entries special_mappings() { return special_entries; }

}  // namespace ndtape::detail::importing::tensorflow
