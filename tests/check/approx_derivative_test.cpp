#include <cmath>

#include "ndtape/ndtape.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using Arg = const NDArray&;
constexpr Differences methods[] = {Differences::two_point, Differences::three_point, Differences::extrapolated};

TEST(ApproxDerivative, GainsDigitsWithEachMethod) {
  const auto f = [](Arg x) { return stack({sin(x(0)) * x(1), exp(x(1)), x(0) * 0}); };
  const std::vector<double> exact{std::cos(1.0) * -2, std::sin(1.0), 0, std::exp(-2.0), 0, 0};
  const double tolerances[] = {1e-7, 1e-10, 1e-12};
  for (int i = 0; i < 3; ++i) {
    const NDArray j = approx_derivative(f, array({1.0, -2.0}), {.method = methods[i]});
    EXPECT_EQ(j.shape(), (Shape{3, 2}));
    EXPECT_THAT(j, AreNear(exact, tolerances[i]));
  }
}

TEST(ApproxDerivative, ExtrapolatesAtTheFunctionsOwnScale) {
  const auto slope = [](auto f, double x) {
    return approx_derivative(f, scalar(x), {.method = Differences::extrapolated}).template item<double>();
  };
  EXPECT_NEAR(slope([](Arg x) { return sin(x * 1e5); }, 1) / (1e5 * std::cos(1e5)), 1, 1e-7);
  EXPECT_NEAR(slope(log, 1e-9) * 1e-9, 1, 1e-9);
  EXPECT_NEAR(slope([](Arg x) { return exp(-square(x * 1e6)); }, 1e-6) / (-2e6 * std::exp(-1.0)), 1, 1e-9);
  EXPECT_NEAR(slope([](Arg x) { return (x + 1e9) - 1e9; }, 0.3), 1, 1e-4);
  EXPECT_NEAR(slope(relu, -1e-6), 0, 1e-12);
}

TEST(ApproxDerivative, NeverLeavesItsBounds) {
  for (const DType dtype : {DType::float64, DType::float32}) {
    const NDArray lower = array({0.0, -1.0, 0.299, 0.1}), upper = array({1.0, 2.0, 0.3001, 0.7});
    const auto f = [&](Arg x) {
      EXPECT_TRUE(all((x >= lower) & (x <= upper))) << x;
      return sum(x * x);
    };
    for (const Differences method : methods) {
      const NDArray j = approx_derivative(f, array({0.0, 2.0, 0.3, 0.6999999}, dtype),
                                          {.method = method, .lower = lower, .upper = upper});
      EXPECT_EQ(j.dtype(), dtype);
      EXPECT_THAT(j, AreNear({0, 4, 0.6, 1.4}, dtype == DType::float64 ? 1e-6 : 2e-2));
    }
  }
}

TEST(ApproxDerivative, UsesGivenStepsAndAKnownValue) {
  int calls = 0;
  const auto f = [&](Arg x) { return ++calls, sum(x * x); };
  const NDArray x = array({1.0, 2.0});
  EXPECT_THAT(
      approx_derivative(f, x, {.method = Differences::two_point, .step = array({0.5, -0.25}), .value = scalar(5.0)}),
      Are({2.5, 3.75}));
  EXPECT_EQ(calls, 2);
  EXPECT_THAT(x, Are({1, 2}));
}

TEST(ApproxDerivative, TakesIntegerPointsAndComplexValues) {
  const NDArray j = approx_derivative([](Arg x) { return x * x * std::complex<double>(1, 2); }, array({{3}}));
  EXPECT_EQ(j.shape(), (Shape{1, 1, 1, 1}));
  EXPECT_THAT(concat({real(j), imag(j)}), AreNear({6, 12}, 1e-8));
}

TEST(ApproxDerivative, RefusesWhatItCannotDifference) {
  const auto error_with = [](const DerivativeOptions& options) {
    return error_of([&] { approx_derivative(square, array({1.0, 2.0}), options); });
  };
  EXPECT_THAT(error_with({.upper = 1.5}), Says("approx_derivative", "entry 1 of x is 2, outside"));
  EXPECT_THAT(error_with({.lower = array({1.0, 0.0}), .upper = array({1.0, 3.0})}),
              Says("approx_derivative", "cannot move"));
  EXPECT_THAT(error_with({.step = 0.0}), Says("approx_derivative", "step"));
  EXPECT_THAT(error_with({.step = ones({3})}), Says("approx_derivative", "[3]"));
  EXPECT_THAT(error_with({.value = scalar(1.0)}), Says("approx_derivative", "at a nearby point"));
}

}  // namespace
}  // namespace ndtape::test
