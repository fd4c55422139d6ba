#include <numbers>

#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using solvers::root;
using testing::AllClose;
using X = const NDArray&;

TEST(Root, SolvesSystemsInAnyUnits) {
  for (const double unit : {1.0, 1e-30, 1e30}) {
    const NDArray units = array({unit, 1 / unit});
    const auto circle_and_line = [&](X p) {
      const NDArray x = p * units;
      return stack({sum(square(x)) - 25, x(0) - x(1) + 1}) * square(units);
    };
    EXPECT_THAT(root(circle_and_line, array({1.0, 9.0}) / units).x * units, AreNear({3, 4}, 1e-14));
  }
}

// Problems of Moré, Garbow and Hillstrom, and ones on which Newton's method diverges or crawls.
TEST(Root, SolvesHardProblems) {
  const auto badly_scaled = [](X x) { return stack({1e4 * x(0) * x(1) - 1, sum(exp(-x)) - 1.0001}); };
  EXPECT_THAT(badly_scaled(root(badly_scaled, array({0.0, 1.0})).x), AreNear({0, 0}, 1e-14));
  const auto singular = [](X x) {
    return stack({x(0) + 10 * x(1), x(2) - x(3), square(x(1) - 2 * x(2)), square(x(0) - x(3))});
  };
  EXPECT_THAT(root(singular, array({3.0, -1.0, 0.0, 1.0})).x, AreNear({0, 0, 0, 0}));
  EXPECT_THAT(root(
                  [](X x) {
                    return stack({10 * (x(1) - square(x(0))), 1 - x(0)});
                  },
                  array({-120.0, 100.0}))
                  .x,
              AreNear({1, 1}));
  EXPECT_THAT(root([](X x) { return atan(x); }, scalar(30.0)).x, AreNear({0}));
  EXPECT_THAT(root([](X x) { return log(x); }, scalar(100.0)).x, AreNear({1}));
  EXPECT_THAT(root([](X x) { return x * x - 2 * x + 1; }, scalar(5.0)).x, AreNear({1}, 1e-7));
  EXPECT_THAT(root([](X x) { return sin(x + std::numbers::pi); }, scalar(0.0)).x, AreNear({0}));
  EXPECT_THAT(root([](X x) { return x - 1e12; }, scalar(1e-12)).x, Are({1e12}));
  EXPECT_THAT(root([](X x) { return x * x - 2; }, ones({})).x, AllClose(sqrt(scalar(2.F))));
  EXPECT_THAT(root([](X z) { return z * z + 1; }, complex(scalar(1.0), 1)).x, AllClose(complex(scalar(0.0), 1)));
}

TEST(Root, ThrowsWhereThereIsNone) {
  const std::function<NDArray(X)> functions[] = {
      [](X x) { return x * x + 1; }, [](X x) { return (x * x + 1e-6) * 1e-200; }, [](X x) { return 1 / x; },
      [](X x) { return exp(-x); },   [](X x) { return x + where(x < 0, -1, 1); }, [](X x) { return x * 0 + 1; }};
  for (const auto& f : functions) {
    for (const NDArray& start : {scalar(1.0), scalar(3e9), scalar(0.7F)}) {
      // Far out, that function is 0 in any dtype.
      if (&f == &functions[3] && start.item<double>() > 1) continue;
      if (&f == &functions[1] && start.dtype() == DType::float32) continue;
      EXPECT_THAT(error_of([&] { root(f, start); }), Says("root", "no root")) << &f - functions << " from " << start;
    }
  }
  EXPECT_THAT(error_of([] { root([](X x) { return sum(x); }, ones({2})); }), Says("root", "each of the 2 unknowns"));
}

TEST(Root, HasDerivativesOfEveryOrderInEveryMode) {
  const auto logarithm = [](X a) { return root([&](X x) { return exp(x) - a; }, a * 0.1).x; };
  const NDArray a = scalar(2.0);
  EXPECT_EQ(value_and_grad(logarithm)(a).value.item<double>(), logarithm(a).item<double>());
  EXPECT_THAT(jvp(logarithm, a, scalar(3.0)).derivative, AreNear({1.5}));
  EXPECT_THAT(hvp(logarithm, a, scalar(1.0)).derivative, AreNear({-0.25}));
  EXPECT_THAT(grad(grad(grad(logarithm)))(a), AreNear({2.0 / 8}));
  EXPECT_THAT(grad(grad(grad(grad(grad(logarithm)))))(a), AreNear({24.0 / 32}));
  EXPECT_THAT(hessian(checkpoint(logarithm))(a), AreNear({-0.25}));
  const auto inverse = [&](X y) { return root([&](X b) { return logarithm(b) - y; }, scalar(1.0)).x; };
  EXPECT_THAT(hessian(inverse)(scalar(1.0)), AreNear({std::numbers::e}, 1e-10));
}

TEST(Root, PassesTheCheckerOnASystem) {
  const auto fixed_point = [](X w, X b) { return root([&](X x) { return tanh(matmul(w, x) + b) - x; }, b * 0).x; };
  EXPECT_THAT(check_gradients(fixed_point, {array({{0.2, -0.5}, {0.4, 0.1}}), array({0.3, -0.8})}, {.order = 2}),
              testing::Passes());
}

TEST(Root, RefusesADerivativeThatDoesNotExistAndToBeCompiled) {
  const auto square_root = [](X a) { return root([&](X x) { return x * x - a; }, scalar(0.0)).x; };
  EXPECT_THAT(error_of([&] { grad(square_root)(scalar(0.0)); }), Says("root", "no derivative"));
  const auto half = [](X a) { return root([&](X x) { return 2 * x - a; }, scalar(0.0)).x; };
  EXPECT_NE(error_of([&] { compile(half)(scalar(1.0)); }), "no error");
}

}  // namespace
}  // namespace ndtape::test
