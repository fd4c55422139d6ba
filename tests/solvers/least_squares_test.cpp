#include <stdexcept>

#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using solvers::least_squares;
using solvers::Loss;
using testing::AllClose;
using Stop = solvers::LeastSquaresResult::Stop;
using X = const NDArray&;

// NIST's BoxBOD from its first start, from which an undamped step is thrown onto a plateau.
TEST(LeastSquares, FindsCertifiedValuesAndDeviationsInAnyUnits) {
  const NDArray x = array({1, 2, 3, 5, 7, 10}), y = array({109, 149, 149, 191, 213, 224});
  for (const auto& [size, first, second] : {std::tuple{1.0, 1.0, 1.0}, {1e-100, 1e-12, 1e9}, {1e100, 1e20, 1e20}}) {
    const NDArray units = array({first, second});
    const auto residuals = [&, scale = size](X p) {
      const NDArray b = p * units;
      return (b(0) * (1 - exp(-b(1) * x)) - y) * scale;
    };
    const auto fit = least_squares(residuals, 1 / units);
    EXPECT_TRUE(fit.converged()) << fit;
    EXPECT_THAT(fit.x * units, AllClose(array({213.80940889, 0.54723748542}), {1e-9, 0}));
    EXPECT_THAT(sqrt(diagonal(fit.covariance())) * units, AllClose(array({12.354515176, 0.10455993237}), {1e-9, 0}));
    EXPECT_THAT(fit.cost / size / size, AreNear({1168.0088766 / 2}, 1e-6));
  }
}

TEST(LeastSquares, KeepsTheShapeAndTheStartAndTakesComplexAndNarrowTypes) {
  const NDArray start = zeros({2, 2}), goal = array({{1.F, 2.F}, {3.F, 4.F}});
  const auto narrow = least_squares([&](X b) { return exp(b) - goal; }, start);
  EXPECT_TRUE(narrow.converged()) << narrow;
  EXPECT_THAT(narrow.x, AllClose(log(goal)));
  EXPECT_THAT(start, Are({0, 0, 0, 0}));
  EXPECT_EQ(narrow.jacobian.shape(), Shape({4, 4}));
  EXPECT_EQ(least_squares([&](X b) { return b - scalar(0.1); }, start).x.dtype(), DType::float64);

  const NDArray z = complex(array({1.0, 3.0}), array({2.0, 6.0}));
  EXPECT_THAT(least_squares([&](X b) { return b - z; }, complex(scalar(0.0), 0)).x, AllClose(mean(z)));
  EXPECT_THAT(least_squares([&](X b) { return b - z; }, scalar(0)).x, AreNear({2}));
}

TEST(LeastSquares, NeverLeavesItsBoundsAndEndsExactlyOnThem) {
  const auto rosenbrock = [](X b) {
    EXPECT_GE(b.at<double>(1), 1.5);
    return stack({10 * (b(1) - square(b(0))), 1 - b(0)});
  };
  const auto fit = least_squares(rosenbrock, array({2.0, 2.0}), {.lower = array({-HUGE_VAL, 1.5})});
  EXPECT_TRUE(fit.converged()) << fit;
  // The root of 400 x³ - 598 x - 2.
  EXPECT_THAT(fit.x, AreNear({1.2243707487363525, 1.5}, 1e-10));
  const auto shifted = [](X b) { return b - array({-1.0, 0.5, 2.0}); };
  EXPECT_THAT(least_squares(shifted, array({1.0, 0.0, 0.0}), {.lower = 0, .upper = 1}).x, AreNear({0, 0.5, 1}));
  EXPECT_THAT(least_squares(shifted, ones({3}), {.lower = 1, .upper = 1}).x, Are({1, 1, 1}));
}

TEST(LeastSquares, MeetsTheConditionsOfAMinimumOnRandomBoundedProblems) {
  random::Generator generator(1);
  for (int trial = 0; trial < 20; ++trial) {
    const NDArray a = generator.normal({8, 6}, DType::float64) + 3, y = generator.normal({8}, DType::float64) * 5;
    const auto fit = least_squares([&](X b) { return matmul(a, b) - y; }, zeros({6}), {.lower = -1, .upper = 1});
    const NDArray slopes = matmul(matmul(a, fit.x) - y, a);
    EXPECT_TRUE(fit.converged()) << fit;
    EXPECT_TRUE(all(where(abs(fit.x) == 1, slopes * fit.x <= 0, abs(slopes) < 1e-8))) << fit.x << slopes;
  }
}

TEST(LeastSquares, ResistsOutliersWithARobustLoss) {
  const NDArray y = array({-0.5, 0.0, 0.25, 0.5, 100.0});
  const std::pair<Loss, std::function<NDArray(X)>> slopes[] = {{Loss::huber, [](X u) { return clip(u, -1, 1); }},
                                                               {Loss::soft_l1, [](X u) { return u / hypot(u, 1); }},
                                                               {Loss::cauchy, [](X u) { return u / (1 + u * u); }}};
  for (const auto& [loss, slope] : slopes) {
    const auto fit = least_squares([&](X b) { return b - y; }, scalar(0.0), {.loss = loss, .loss_scale = 2});
    EXPECT_TRUE(fit.converged()) << fit;
    EXPECT_THAT(sum(slope((fit.x - y) / 2)), AreNear({0}, 1e-9));
    EXPECT_LT(fit.covariance().item<double>(), 1);
  }
  // The four inliers balance the outlier's pull of 2, and its loss is 2 |r| - 2.
  const auto fit = least_squares([&](X b) { return b - y; }, scalar(0.0), {.loss = Loss::huber, .loss_scale = 2});
  EXPECT_THAT(fit.cost, AllClose(sum(square(0.5625 - y(range(0, 4)))) / 2 + 2 * (100 - 0.5625) - 2));
}

TEST(LeastSquares, IsDifferentiatedByWhatItCapturesAndByItsBounds) {
  const NDArray t = array({0.0, 1.0, 2.0, 3.0}), data = array({2.1, 1.1, 0.9, 0.2});
  const auto fitted = [&](X y) {
    const auto fit = least_squares([&](X b) { return b(0) * exp(-b(1) * t) - y; }, ones({2}), {.tolerance = 0});
    return concat({fit.x, flatten(fit.cost), flatten(fit.covariance())});
  };
  EXPECT_THAT(check_gradients(fitted, {data}), testing::Passes());
  // Σ (eᵇ - y)² is least at b = log(mean(y)), where the residuals are not 0.
  const auto level = [&](X s) { return least_squares([&](X b) { return exp(b) - data * s; }, scalar(0.0)).x; };
  EXPECT_THAT(hessian(level)(scalar(2.0)), AreNear({-0.25}, 1e-10));
  const auto held = [](X bound) {
    return least_squares([](X b) { return stack({b(0), b(1) - 3 * b(0)}); }, array({5.0, 5.0}), {.lower = bound}).x;
  };
  EXPECT_THAT(jacobian(held)(scalar(1.0)), AreNear({1, 3}));

  const auto unfinished = [&](X y) {
    return least_squares([&](X b) { return exp(b) - y; }, scalar(9.0), {.max_iterations = 1}).x;
  };
  const auto redundant = [&](X y) { return least_squares([&](X b) { return sum(b) - y; }, ones({2})).x; };
  EXPECT_THAT(error_of([&] { grad(unfinished)(data); }), Says("least_squares", "has not converged"));
  EXPECT_THAT(error_of([&] { grad(redundant)(data); }), Says("least_squares", "no derivative"));
}

TEST(LeastSquares, BacksAwayFromFailuresButPassesOnABrokenFunction) {
  int failures = 0;
  const auto throwing = [&](X b) {
    if (b.item<double>() <= 0 && ++failures > 0) throw std::domain_error("not positive");
    return log(b) + 5;
  };
  EXPECT_THAT(least_squares(throwing, scalar(3.0)).x, AreNear({std::exp(-5)}));
  EXPECT_GT(failures, 0);
  EXPECT_THAT(least_squares([](X b) { return log(b - 2) + 5; }, scalar(9.0)).x, AreNear({2 + std::exp(-5)}, 1e-10));
  int calls = 0;
  const auto cancelled = [&](X b) { return ++calls > 3 ? throw std::runtime_error("stop") : exp(b) - 9; };
  EXPECT_THROW(least_squares(cancelled, scalar(0.0)), std::runtime_error);
}

TEST(LeastSquares, SaysConvergedOnlyAtAMinimum) {
  const NDArray y = array({1.0, 2.0, 6.0});
  const auto stop = [](const std::function<NDArray(X)>& f, X start) { return least_squares(f, start).stop; };
  EXPECT_EQ(stop([&](X b) { return prod(b) - y; }, array({1.3, 0.7})), Stop::converged);
  EXPECT_EQ(stop([](X b) { return square(b) + 1; }, scalar(3.0)), Stop::converged);
  EXPECT_EQ(stop([](X b) { return square(b); }, scalar(3.0)), Stop::converged);
  EXPECT_NE(stop([&](X b) { return prod(b) - y; }, array({0.0, 0.0})), Stop::converged);
  EXPECT_EQ(stop([](X b) { return stack({b, square(b) - 2}); }, scalar(0.0)), Stop::no_descent);
  EXPECT_EQ(stop([&](X b) { return exp(-square(b - 100)) - y; }, scalar(0.0)), Stop::no_effect);
  EXPECT_EQ(stop([](X b) { return sqrt(b) + 1; }, scalar(1.0)), Stop::no_descent);
  EXPECT_NE(stop([](X b) { return 1 + 1 / b; }, scalar(1.0)), Stop::converged);
}

TEST(LeastSquares, RefusesBadInput) {
  const auto f = [](X b) { return b - 1; };
  const NDArray start = zeros({2});
  EXPECT_THAT(error_of([&] { least_squares(f, {}); }), Says("least_squares", "undefined"));
  EXPECT_THAT(error_of([&] { least_squares(f, start / 0); }), Says("least_squares", "NaN"));
  EXPECT_THAT(error_of([&] { least_squares(f, start, {.lower = 1}); }), Says("least_squares", "outside its bounds"));
  EXPECT_THAT(error_of([&] { least_squares(f, start, {.upper = ones({3})}); }), Says("least_squares", "[3]"));
  EXPECT_THAT(error_of([&] { least_squares(f, start, {.loss_scale = 0}); }), Says("least_squares", "loss_scale"));
  EXPECT_THAT(error_of([&] { least_squares([](X b) { return log(b); }, start); }), Says("least_squares", "finite"));
  EXPECT_THAT(error_of([&] { least_squares(f, start).covariance(); }), Says("covariance", "too few"));
  EXPECT_THAT(least_squares(f, start).covariance(4), AreNear({4, 0, 0, 4}));
  EXPECT_THAT(error_of([&] { least_squares([](X b) { return sum(b) - arange(3); }, start).covariance(); }),
              Says("covariance", "dependent"));
}

}  // namespace
}  // namespace ndtape::test
