#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <random>
#include <vector>

#include <fmt/format.h>

#include "ndtape/ops/ops.hpp"
#include "support/simd_targets.hpp"

#ifndef NDTAPE_MATH_TEST_FUNCTIONS
#define NDTAPE_MATH_TEST_FUNCTIONS
namespace {
enum class Function { exp, expm1, log, log1p, tanh, sigmoid, erf, sin, cos, maximum, minimum };
}
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/math_test.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

template <class D, class V> V evaluate(Function function, D d, V x, V other) {
  if (function == Function::exp) return exp(d, x);
  if (function == Function::expm1) return expm1(d, x);
  if (function == Function::log) return log(d, x);
  if (function == Function::log1p) return log1p(d, x);
  if (function == Function::tanh) return tanh(d, x);
  if (function == Function::sigmoid) return sigmoid(d, x);
  if (function == Function::erf) return erf(d, x);
  if (function == Function::sin) return sin(d, x);
  if (function == Function::cos) return cos(d, x);
  return function == Function::maximum ? maximum(d, x, other) : minimum(d, x, other);
}

/// `y` holds the second operand, if there is one, and receives the result.
template <class T> void evaluate_all(Function function, const T* x, T* y, std::int64_t size) {
  using D = hn::ScalableTag<T>;
  for (std::int64_t i = 0; i < size; i += lane_count<D>) {
    const std::int64_t count = std::min<std::int64_t>(lane_count<D>, size - i);
    const auto result = evaluate(function, D(), load_partial(D(), x + i, count), load_partial(D(), y + i, count));
    store_partial(result, D(), y + i, count);
  }
}

void evaluate_floats(Function f, const float* x, float* y, std::int64_t size) { evaluate_all(f, x, y, size); }
void evaluate_doubles(Function f, const double* x, double* y, std::int64_t size) { evaluate_all(f, x, y, size); }

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {
namespace {

HWY_EXPORT(evaluate_floats);
HWY_EXPORT(evaluate_doubles);

std::vector<float> evaluate(Function function, const std::vector<float>& x, std::vector<float> y) {
  HWY_DYNAMIC_DISPATCH(evaluate_floats)(function, x.data(), y.data(), std::ssize(x));
  return y;
}

std::vector<double> evaluate(Function function, const std::vector<double>& x, std::vector<double> y) {
  HWY_DYNAMIC_DISPATCH(evaluate_doubles)(function, x.data(), y.data(), std::ssize(x));
  return y;
}

/// Special values, the edges of domains and of the pieces of approximations, and their neighbours, with both signs.
template <class T> std::vector<T> edge_values() {
  using Limits = std::numeric_limits<T>;
  constexpr T ln2 = std::numbers::ln2_v<T>;
  constexpr T root2 = std::numbers::sqrt2_v<T>;
  std::vector<T> centres{0, 0.5, 0.625, 1, 2, 4, 6, 20, 0x1p12, 0x1p17, 0x1p20, 0x1p30, ln2 / 2, root2 / 2, root2};
  centres.insert(centres.end(), {Limits::min(), Limits::max(), Limits::epsilon(), Limits::epsilon() / 4});
  centres.insert(centres.end(), {std::log(Limits::max()), std::log(Limits::min()), std::log(Limits::denorm_min()),
                                 std::log(Limits::denorm_min()) - ln2, Limits::infinity(), Limits::quiet_NaN()});
  std::vector<T> values;
  for (const T centre : centres) {
    for (const T x : {std::nextafter(centre, T{0}), centre, std::nextafter(centre, Limits::infinity())}) {
      values.insert(values.end(), {x, -x});
    }
  }
  return values;
}

template <class T> std::vector<T> sweep() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values = edge_values<T>();
  std::mt19937_64 engine(1);
  std::uniform_real_distribution<T> unit(-1, 1);
  std::uniform_int_distribution<int> any_exponent(Limits::min_exponent - Limits::digits, Limits::max_exponent);
  for (int i = 0; i < 2000; ++i) {
    values.push_back(std::ldexp(unit(engine), any_exponent(engine)));
    values.push_back(std::ldexp(unit(engine), i % 64 - 30));
    values.push_back(unit(engine) * std::log(Limits::denorm_min()));
    values.push_back(unit(engine) * 7);
    values.push_back(unit(engine) * 2);
    // Reducing the argument of a sine cancels most near multiples of pi/2.
    values.push_back(
        static_cast<T>(std::round(std::ldexp(unit(engine), i % 32)) * std::numbers::pi_v<long double> / 2));
  }
  return values;
}

/// The error in units of the last place. It is infinite for a wrong sign, a wrong NaN or a wrong overflow.
template <class T> long double ulp_error(T actual, long double exact) {
  using Limits = std::numeric_limits<T>;
  constexpr long double wrong = std::numeric_limits<long double>::infinity();
  if (std::isnan(exact) || std::isnan(actual)) return std::isnan(exact) && std::isnan(actual) ? 0 : wrong;
  if (std::signbit(actual) != std::signbit(exact)) return wrong;
  if (std::abs(exact) > Limits::max()) return std::isinf(actual) ? 0 : wrong;
  if (exact == 0) return actual == 0 ? 0 : wrong;
  const int exponent = std::max(std::ilogb(exact) + 1, Limits::min_exponent);
  return std::ldexp(std::abs(actual - exact), Limits::digits - exponent);
}

using Exact = long double (*)(long double);

template <class T> void expect_within(Function function, Exact exact, double bound) {
  // Where long double is no wider than T, libm's own error counts too.
  if (std::numeric_limits<long double>::digits == std::numeric_limits<T>::digits) bound += 2;
  static const std::vector<T> x = sweep<T>();
  std::vector<long double> expected(x.size());
  std::transform(x.begin(), x.end(), expected.begin(), exact);
  test::for_each_simd_target([&] {
    const std::vector<T> y = evaluate(function, x, x);
    for (std::size_t i = 0; i < x.size(); ++i) {
      ASSERT_LE(ulp_error(y[i], expected[i]), bound) << fmt::format("f({}) is {}, not {}", x[i], y[i], expected[i]);
      // At zero and infinity each function is 0, 1/2, 1, infinite or NaN, which must be exact.
      if ((x[i] == 0 || std::isinf(x[i])) && !std::isnan(y[i])) {
        ASSERT_EQ(y[i], expected[i]) << "at " << x[i];
      }
    }
  });
}

void expect_within(Function function, Exact exact, double bound) {
  expect_within<float>(function, exact, bound);
  expect_within<double>(function, exact, bound);
}

long double exact_sigmoid(long double x) { return x < 0 ? expl(x) / (1 + expl(x)) : 1 / (1 + expl(-x)); }

TEST(VectorMath, ExpMatchesLibm) { expect_within(Function::exp, expl, 1.5); }
TEST(VectorMath, Expm1MatchesLibm) { expect_within(Function::expm1, expm1l, 2); }
TEST(VectorMath, LogMatchesLibm) { expect_within(Function::log, logl, 2); }
TEST(VectorMath, Log1pMatchesLibm) { expect_within(Function::log1p, log1pl, 2); }
TEST(VectorMath, TanhMatchesLibm) { expect_within(Function::tanh, tanhl, 2); }
TEST(VectorMath, SigmoidMatchesLibm) { expect_within(Function::sigmoid, exact_sigmoid, 2.5); }
TEST(VectorMath, ErfMatchesLibm) { expect_within(Function::erf, erfl, 2); }
TEST(VectorMath, SinMatchesLibm) { expect_within(Function::sin, sinl, 2); }
TEST(VectorMath, CosMatchesLibm) { expect_within(Function::cos, cosl, 2); }

/// Holds an op to libm's long double function, at the sweep and, for a second input, at the sweep in another order.
template <class T, class F> void expect_op_within(std::string_view op, const F& exact, double bound) {
  if (std::numeric_limits<long double>::digits == std::numeric_limits<T>::digits) bound += 2;
  static const std::vector<T> x = sweep<T>();
  std::vector<T> other = x;
  std::shuffle(other.begin(), other.end(), std::mt19937_64(2));
  constexpr bool unary = std::is_invocable_v<F, long double>;
  const std::vector<NDArray> inputs = unary ? std::vector{array(x)} : std::vector{array(x), array(other)};
  std::vector<long double> expected(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    if constexpr (unary) {
      expected[i] = exact(x[i]);
    } else {
      expected[i] = exact(x[i], other[i]);
    }
  }
  test::for_each_simd_target([&] {
    const std::vector<T> y = find_op(op).run(inputs)[0].template to_vector<T>();
    for (std::size_t i = 0; i < x.size(); ++i) {
      if (y[i] == static_cast<T>(expected[i]) && std::signbit(y[i]) == std::signbit(expected[i])) continue;
      ASSERT_LE(ulp_error(y[i], expected[i]), bound)
          << fmt::format("{}({}, {}) is {}, not {}", op, x[i], other[i], y[i], expected[i]);
    }
  });
}

TEST(VectorMath, TheLessCommonFunctionsAreWithinFourUlpOfLibm) {
  const std::pair<std::string_view, Exact> functions[] = {
      {"tan", tanl},     {"asin", asinl},   {"acos", acosl},   {"atan", atanl}, {"sinh", sinhl},  {"cosh", coshl},
      {"asinh", asinhl}, {"acosh", acoshl}, {"atanh", atanhl}, {"log2", log2l}, {"log10", log10l}};
  for (const auto& [op, exact] : functions) {
    expect_op_within<float>(op, exact, 4);
    expect_op_within<double>(op, exact, 4);
  }
  for (const auto& [op, exact] : {std::pair{"atan2", &atan2l}, {"hypot", &hypotl}, {"pow", &powl}}) {
    expect_op_within<float>(op, exact, 4);
    expect_op_within<double>(op, exact, 4);
  }
  expect_op_within<float>("erfc", erfcl, 1);
  expect_op_within<float>("lgamma", lgammal, 1);
}

template <class T> void expect_extrema_of_all_pairs() {
  constexpr T infinity = std::numeric_limits<T>::infinity();
  const std::vector<T> values{-infinity, -2, -T{0}, 0, std::numeric_limits<T>::denorm_min(), 3, infinity, NAN};
  test::for_each_simd_target([&] {
    for (const T b : values) {
      const std::vector<T> larger = evaluate(Function::maximum, values, std::vector<T>(values.size(), b));
      const std::vector<T> smaller = evaluate(Function::minimum, values, std::vector<T>(values.size(), b));
      for (std::size_t i = 0; i < values.size(); ++i) {
        const T a = values[i];
        EXPECT_EQ(ulp_error(larger[i], std::isunordered(a, b) ? NAN : std::max(b, a)), 0) << a << ", " << b;
        EXPECT_EQ(ulp_error(smaller[i], std::isunordered(a, b) ? NAN : std::min(b, a)), 0) << a << ", " << b;
      }
    }
  });
}

TEST(VectorMath, MaximumAndMinimumPropagateNan) {
  expect_extrema_of_all_pairs<float>();
  expect_extrema_of_all_pairs<double>();
}

}  // namespace
}  // namespace ndtape::detail::cpu
#endif
