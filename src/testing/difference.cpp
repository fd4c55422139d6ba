#include <algorithm>
#include <cmath>
#include <complex>

#include "ndtape/check/validation.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/ops/comparisons.hpp"
#include "ndtape/ops/views.hpp"
#include "runtime/visit_dtype.hpp"

namespace ndtape::detail {
namespace {

using Complex = std::complex<double>;

struct Limits {
  double rtol, atol;
};

/// PyTorch's defaults for comparing tensors in tests.
Limits limits_of(DType dtype) {
  if (!is_inexact(dtype)) return {0, 0};
  if (is_half(dtype)) return {dtype == DType::float16 ? 1e-3 : 1.6e-2, 1e-5};
  return real_dtype(dtype) == DType::float32 ? Limits{1.3e-6, 1e-5} : Limits{1e-7, 1e-7};
}

double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isnan(a - b) ? HUGE_VAL : std::abs(a - b);
}

Scalar element(const NDArray& x, const Ints& index) {
  Scalar value;
  visit_dtype(x.dtype(), [&]<class T>(T) { value = x.at<T>(index); });
  return value;
}

struct Miss {
  std::int64_t position;
  double distance;
};

}  // namespace

std::string describe_difference(const NDArray& actual, const NDArray& expected, const testing::Tolerance& tolerance) {
  if (actual.shape() != expected.shape())
    return fmt::format("which has shape {}, not {}", actual.shape(), expected.shape());
  const Unobserved unobserved;
  const Limits first = limits_of(actual.dtype()), second = limits_of(expected.dtype());
  const double rtol = tolerance.rtol.value_or(std::max(first.rtol, second.rtol));
  const double atol = tolerance.atol.value_or(std::max(first.atol, second.atol));

  const std::vector<Complex> a = actual.to_vector<Complex>(), b = expected.to_vector<Complex>();
  // A double cannot tell large integers apart.
  const bool whole = !is_inexact(actual.dtype()) && !is_inexact(expected.dtype());
  const std::vector<bool> unequal = whole ? (actual != expected).to_vector<bool>() : std::vector<bool>(a.size());
  std::vector<Miss> misses;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double apart = std::max(std::hypot(distance(a[i].real(), b[i].real()), distance(a[i].imag(), b[i].imag())),
                                  unequal[i] ? 1.0 : 0.0);
    if (apart > 0 && (std::isinf(apart) || !(apart <= atol + rtol * std::abs(b[i]))))
      misses.push_back({static_cast<std::int64_t>(i), apart});
  }
  if (misses.empty()) return "";

  std::string text = fmt::format("where {} of {} entries differ", misses.size(), a.size());
  if (rtol > 0 || atol > 0) text += fmt::format(" by more than {:g} + {:g} · |expected|", atol, rtol);
  const auto shown = misses.begin() + std::min<std::ptrdiff_t>(std::ssize(misses), 5);
  std::partial_sort(misses.begin(), shown, misses.end(), [](const Miss& x, const Miss& y) {
    return x.distance != y.distance ? x.distance > y.distance : x.position < y.position;
  });
  for (auto miss = misses.begin(); miss != shown; ++miss) {
    const Ints index = unravel(miss->position, actual.shape());
    text += fmt::format("\n  {}  is {}  expected {}  off by {:.3g}", index, element(actual, index),
                        element(expected, index), miss->distance);
  }
  return text;
}

}  // namespace ndtape::detail
