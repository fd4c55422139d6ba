// "Converged" must mean a minimum, in any units.

#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using optim::LBFGS;
using testing::AllClose;
using X = const NDArray&;

// NIST's Misra1a, with its certified solution.
TEST(LBFGS, ReachesTheSameMinimumInAnyUnits) {
  const NDArray x =
      array({77.6, 114.9, 141.1, 190.8, 239.9, 289.0, 332.8, 378.4, 434.8, 477.3, 536.8, 593.1, 689.1, 760.0});
  const NDArray y =
      array({10.07, 14.73, 17.94, 23.93, 29.61, 35.18, 40.02, 44.82, 50.76, 55.05, 61.01, 66.40, 75.47, 81.78});
  for (const auto& [loss_unit, first, second] : {std::tuple{1.0, 1.0, 1.0}, {1e-30, 1e-12, 1e9}, {1e30, 1e20, 1e20}}) {
    const NDArray units = array({first, second}), p = array({250.0, 5e-4}) / units;
    const auto result = LBFGS({p}).minimize([&, scale = loss_unit] {
      const NDArray b = p * units;
      return sum(square(y - b(0) * (1 - exp(-b(1) * x)))) * scale;
    });
    EXPECT_TRUE(result.converged()) << result;
    EXPECT_THAT(p * units, AllClose(array({238.94212918, 5.5015643181e-4}), {1e-7, 0}));
  }
}

TEST(LBFGS, ReachesTheMinimumOfManyParametersInMixedUnits) {
  const NDArray units = pow(10.0, arange(200) % 3 * 8.0 - 8), p = 3 / units;
  const auto result = LBFGS({p}).minimize([&] {
    const NDArray x = p * units - 1;
    return sum(cosh(x)) + square(sum(x)) / 200;
  });
  EXPECT_TRUE(result.converged()) << result;
  EXPECT_THAT(p * units, AllClose(ones_like(p), {1e-6, 0}));
}

TEST(LBFGS, ConvergesWhereTheLossOrTheCurvatureVanishes) {
  const std::function<NDArray(X)> losses[] = {[](X x) {
                                                return square(x) * array({1, 7});
                                              },
                                              [](X x) { return pow(x, 4); },
                                              [](X x) { return pow(x, 4) + 1; },
                                              [](X x) { return square(x(0) * x(1) - 2); },
                                              [](X x) { return square(x(0) - 0.1); },
                                              [](X x) { return square(relu(x - 0.25)); }};
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (const auto& loss : losses) {
      const NDArray x = array({1.3, 0.7}, dtype);
      const auto result = LBFGS({x}).minimize([&] { return loss(x); });
      EXPECT_TRUE(result.converged()) << result << " for loss " << &loss - losses << " in " << dtype;
      EXPECT_NEAR(result.loss, std::round(result.loss / 2) * 2, 1e-6);
    }
  }
}

TEST(LBFGS, LeavesASaddleAndDoesNotTakeAPlateauForAMinimum) {
  for (const int count : {2, 150}) {
    const NDArray x = zeros({count}, DType::float64);
    const auto result =
        LBFGS({x}).minimize([&] { return (square(square(x(0)) - 1) + sum(square(x(range(1, none))))) * 1e-20; });
    EXPECT_TRUE(result.converged()) << result;
    EXPECT_THAT(abs(x(0)), AreNear({1}, 1e-7));
  }
  const NDArray x = array({1.0});
  EXPECT_FALSE(LBFGS({x}, {.max_iterations = 100}).minimize([&] { return 1 + 1 / x; }).converged());
  x.assign(1);
  EXPECT_FALSE(LBFGS({x}, {.max_iterations = 5}).minimize([&] { return 1 + x * 1e-30; }).converged());
}

// NIST's MGH17 from its first start, where two of the exponentials nearly cancel along a bent valley.
TEST(LBFGS, DoesNotClaimAMinimumThatRoundOffHides) {
  const NDArray x = arange(33).astype(DType::float32) * 10;
  const NDArray y = array({0.844, 0.908, 0.932, 0.936, 0.925, 0.908, 0.881, 0.85,  0.818, 0.784, 0.751,
                           0.718, 0.685, 0.658, 0.628, 0.603, 0.58,  0.558, 0.538, 0.522, 0.506, 0.49,
                           0.478, 0.467, 0.457, 0.448, 0.438, 0.431, 0.424, 0.42,  0.414, 0.411, 0.406},
                          DType::float32);
  const NDArray b = array({50.0, 150.0, -100.0, 1.0, 2.0}, DType::float32);
  const auto result =
      LBFGS({b}).minimize([&] { return sum(square(b(0) + b(1) * exp(-x * b(3)) + b(2) * exp(-x * b(4)) - y)); });
  EXPECT_TRUE(!result.converged() || result.loss < 5.4648946975e-5 * 1.001) << result;
}

TEST(LBFGS, ConvergesInALevelValleyOfRedundantParameters) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    const NDArray y = array({1, 2, 6}, dtype);
    for (const bool product : {false, true}) {
      const NDArray b = array({1.3, 0.7}, dtype);
      const auto result = LBFGS({b}).minimize([&] { return sum(square((product ? prod(b) : sum(b)) - y)); });
      EXPECT_TRUE(result.converged()) << result;
      EXPECT_NEAR(result.loss, 14, 1e-5);
    }
  }
}

TEST(LBFGS, PassesPointsThatOnlyHigherDerivativesTellFromAMinimum) {
  const NDArray factors = zeros({3}, DType::float64), x = array({1.0});
  EXPECT_LT(LBFGS({factors}).minimize([&] { return square(prod(factors) - 1); }).loss, 1e-20);
  EXPECT_TRUE(LBFGS({x}).minimize([&] { return pow(x, 3) * 4 + pow(x, 4); }).converged());
  EXPECT_THAT(x, AreNear({-3}, 1e-7));
}

TEST(LBFGS, ConvergesOnALossWithoutSecondDerivatives) {
  // The vectors of these repeated eigenvalues have no derivative, so the tape refuses the Hessian.
  const NDArray x = array({3.0});
  const auto result = LBFGS({x}).minimize([&] { return cosh(linalg::eigh(eye(2, DType::float64) * x).values - 1); });
  EXPECT_TRUE(result.converged()) << result;
  EXPECT_THAT(x, AreNear({1}, 1e-7));
}

// The likelihood of a Gaussian with a free correlation, whose first trial is no covariance matrix.
TEST(LBFGS, BacksAwayFromALossThatThrows) {
  const NDArray sample = array({{1.0, 0.99}, {0.99, 1.0}}), r = scalar(0.8);
  int failures = 0;
  const auto result = LBFGS({r}).minimize([&] {
    failures += std::abs(r.item<double>()) >= 1 ? 1 : 0;
    const NDArray lower = linalg::cholesky(array({{1, r}, {r, 1}}));
    return 2 * sum(log(diagonal(lower))) + linalg::trace(linalg::cho_solve(lower, sample)) + 10;
  });
  EXPECT_TRUE(result.converged()) << result;
  EXPECT_THAT(r, AreNear({0.99}, 1e-8));
  EXPECT_GT(failures, 0);
}

TEST(LBFGS, PassesOnTheErrorOfALossThatFailsEverywhere) {
  const NDArray x = array({3.0});
  int calls = 0;
  const auto loss = [&] { return ++calls > 1 ? matmul(x, ones({2})) : square(x); };
  EXPECT_THAT(error_of([&] { LBFGS({x}).minimize(loss); }), Says("matmul"));
  EXPECT_THAT(x, Are({3}));
}

}  // namespace
}  // namespace ndtape::test
