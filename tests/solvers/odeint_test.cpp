#include <numbers>
#include <stdexcept>

#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using solvers::odeint;
using testing::AllClose;
using X = const NDArray&;

class Odeint : public ::testing::TestWithParam<bool> {
 protected:
  const solvers::OdeOptions options{.stiff = GetParam()};
  const NDArray times = array({0.0, 0.5, 0.5, 3.0});
};

TEST_P(Odeint, FollowsAnOscillatorBothWaysInAnyUnits) {
  for (const double unit : {1.0, 1e-25, -1e25}) {
    const auto slope = [&](X, X y) { return stack({y(1), -y(0) / unit / unit}); };
    const NDArray y = odeint(slope, array({1e-9, 0.0}), times * unit, options);
    EXPECT_THAT(y(all(), 0) * 1e9, AllClose(cos(times), {0, 1e-7}));
  }
  // The fast element is not hidden by the size of the slow one.
  const NDArray rates = array({0.0, 2.0}), start = array({1e20, 1.0});
  EXPECT_THAT(odeint([&](X, X y) { return -rates * y; }, start, array({0, 3}), options)(1),
              AllClose(start * exp(-3 * rates), {1e-6, 0}));
}

TEST_P(Odeint, KeepsShapesAndTakesComplexAndNarrowTypes) {
  const NDArray narrow = odeint([](X t, X y) { return -t * y; }, ones({2, 1}), times, options);
  EXPECT_EQ(narrow.shape(), Shape({4, 2, 1}));
  EXPECT_THAT(narrow(all(), 1, 0), AllClose(exp(square(times) / -2).astype(DType::float32), {2e-4, 0}));
  const std::complex<double> i(0, 1);
  EXPECT_THAT(odeint([&](X, X y) { return y * i; }, scalar(1.0), times, options), AllClose(exp(times * i), {0, 1e-7}));
  EXPECT_THAT(odeint([](X, X y) { return y; }, scalar(2), array({5.0}), options), Are({1}, {2}));
}

TEST_P(Odeint, LeavesZeroCrossesJumpsAndIgnoresNoise) {
  const NDArray zero = scalar(0.0), span = array({0.0, 2.0});
  EXPECT_THAT(odeint([](X t, X) { return 8 * pow(t, 7); }, zero, span, options), AreNear({0, 256}, 1e-4));
  EXPECT_THAT(odeint([](X t, X) { return where(t > 1001, 1.0, 0.0); }, zero, span + 1000, options),
              AreNear({0, 1}, 1e-6));
  // The middle element is 0 by symmetry, and holds only rounding.
  const auto heat = [](X, X y) { return diff(pad(y, {1}, {1}), 2); };
  const NDArray wave = sin(arange(1, 8) * (std::numbers::pi / 4));
  EXPECT_THAT(odeint(heat, wave, span, options)(1), AllClose(wave * std::exp(2 * (std::sqrt(2) - 2)), {0, 1e-7}));
  solvers::OdeOptions careful = options;
  careful.max_step = 0.02;
  EXPECT_THAT(odeint([](X t, X) { return exp(-square((t - 1.3) * 200)); }, scalar(1.0), span, careful),
              AreNear({1, 1 + std::sqrt(std::numbers::pi) / 200}, 1e-6));
}

TEST_P(Odeint, IsDifferentiatedByItsStartItsTimesAndWhatItCaptures) {
  const auto solved = [&](X p) {
    return odeint([&](X, X y) { return -p(0) * y * y; }, p(1), stack({p(2), p(3)}), options)(1);
  };
  const auto exact = [](X p) { return 1 / (1 / p(1) + p(0) * (p(3) - p(2))); };
  const NDArray p = array({0.7, 1.5, 0.2, 1.1});
  EXPECT_EQ(value_and_grad(solved)(p).value.item<double>(), solved(p).item<double>());
  EXPECT_THAT(grad(solved)(p), AllClose(grad(exact)(p), {0, 1e-6}));
  EXPECT_THAT(jvp(solved, p, p).derivative, AllClose(jvp(exact, p, p).derivative, {0, 1e-6}));
  const auto of_rate = [&](const auto& f) { return [&](X a) { return f(stack({a, a * 2, 0, 1})); }; };
  EXPECT_THAT(hessian(of_rate(solved))(p(0)), AllClose(hessian(of_rate(exact))(p(0)), {0, 1e-6}));
}

// The solution itself would allow steps of any length here.
TEST_P(Odeint, HasTheRightDerivativesAtRest) {
  const NDArray span = array({0.0, 4.0});
  for (const double level : {0.0, 1.0}) {
    const auto relaxed = [&](X y0) { return odeint([&](X, X y) { return level - y; }, y0, span, options)(1); };
    EXPECT_THAT(grad(relaxed)(scalar(level)), AreNear({std::exp(-4)}, 1e-5));
    const auto forced = [&](X a) {
      return odeint([&](X t, X) { return a * cos(5 * t); }, scalar(level), span, options)(1);
    };
    EXPECT_THAT(grad(forced)(scalar(0.0)), AreNear({std::sin(20) / 5}, 1e-5));
  }
  // Every solution just above this one blows up.
  const auto poised = [&](X y0) { return odeint([](X, X y) { return y * (y - 1); }, y0, span * 2, options)(1); };
  EXPECT_THAT(grad(poised)(scalar(1.0)), AllClose(exp(scalar(8.0)), {1e-4, 0}));
}

TEST_P(Odeint, BacksAwayFromFailuresAndThrowsAtASingularity) {
  int failures = 0;
  const auto draining = [&](X, X y) {
    if (y.item<double>() < 0 && ++failures > 0) throw std::domain_error("negative");
    return -sqrt(y);
  };
  solvers::OdeOptions loose = options;
  loose.rtol = 1e-2;
  EXPECT_THAT(odeint(draining, scalar(1.0), array({0.0, 1.99}), loose), AreNear({1, 2.5e-5}, 1e-3));
  EXPECT_GT(failures, 0);
  const auto fails = [&](const std::function<NDArray(X, X)>& f) {
    return error_of([&] { odeint(f, scalar(1.0), times, {.stiff = GetParam(), .rtol = 1e-4}); });
  };
  EXPECT_THAT(fails([](X, X y) { return y * y; }), Says("odeint", "singular"));
  EXPECT_THAT(fails([](X t, X) { return sqrt(1 - t); }), Says("odeint", "at t = 1"));
  EXPECT_THAT(fails([](X t, X) { return linalg::cholesky(full({1, 1}, 1 - t))(0, 0); }), Says("odeint", "cholesky"));
}

INSTANTIATE_TEST_SUITE_P(Methods, Odeint, ::testing::Bool(),
                         [](const auto& stiff) { return stiff.param ? "Radau" : "DormandPrince"; });

TEST(StiffOdeint, TakesFewStepsAndIsDifferentiated) {
  // y = cos(t) + (y0 - 1) exp(-1e8 t), for a = 1.
  const auto solved = [](X a, const solvers::OdeOptions& options) {
    const auto slope = [&](X t, X y) { return -1e8 * (y - cos(a * t)) - a * sin(a * t); };
    return odeint(slope, scalar(2.0), array({0.0, 3.0}), options)(1);
  };
  const auto [y, slope] =
      value_and_grad([&](X a) { return solved(a, {.stiff = true, .max_steps = 1000}); })(scalar(1.0));
  EXPECT_THAT(stack({y, slope}), AreNear({std::cos(3), -3 * std::sin(3)}, 1e-7));
  EXPECT_THAT(error_of([&] { solved(scalar(1.0), {.max_steps = 1000}); }), Says("odeint", "stiff = true"));
}

TEST(OdeintInAFit, GivesBackTheRatesOfExactData) {
  const auto path = [](X r) {
    const auto slope = [&](X, X y) { return y * stack({r(0) - y(1), y(0) - r(1)}); };
    return odeint(slope, array({2.0, 1.0}), linspace(0, 2, 5));
  };
  const NDArray data = path(array({1.1, 0.9}));
  const auto fit = solvers::least_squares([&](X r) { return path(r) - data; }, array({0.5, 0.5}));
  EXPECT_TRUE(fit.converged()) << fit;
  EXPECT_THAT(fit.x, AreNear({1.1, 0.9}, 1e-8));
}

TEST(OdeintInput, IsChecked) {
  const auto f = [](X, X y) { return y; };
  const NDArray y = ones({2}), t = array({0, 1});
  EXPECT_THAT(error_of([&] { odeint(f, y, array({0, 2, 1})); }), Says("odeint", "all rise or all fall"));
  EXPECT_THAT(error_of([&] { odeint(f, y, scalar(1)); }), Says("odeint", "vector"));
  EXPECT_THAT(error_of([&] { odeint(f, y, t, {.rtol = 1e-12}); }), Says("odeint", "float32"));
  EXPECT_THAT(error_of([&] { odeint(f, y, t, {.atol = -1}); }), Says("odeint", "atol"));
  EXPECT_THAT(error_of([&] { odeint([](X, X) { return ones({3}); }, y, t); }), Says("odeint", "[3]"));
  EXPECT_THAT(error_of([&] { odeint([](X, X v) { return v / 0; }, y, t); }), Says("odeint", "not finite"));
}

}  // namespace
}  // namespace ndtape::test
