// Results and gradients that fit their dtype, where a plain formula would leave its range or cancel.

#include <cmath>
#include <limits>

#include "ndtape/testing.hpp"
#include "support/gradients.hpp"

namespace ndtape::test {
namespace {

using X = const NDArray&;

constexpr double infinity = std::numeric_limits<double>::infinity();

NDArray floats(const std::vector<double>& numbers) { return array(numbers).astype(DType::float32); }
auto AreAbout(const std::vector<double>& numbers) { return testing::AllClose(array(numbers), {1e-5, 0}); }

TEST(Range, SlopesThatOverflowMeetUpstreamGradientsThatMakeUpForIt) {
  const NDArray x = floats({1e-25, 1e25});
  EXPECT_THAT(gradient_of([](X a) { return log(1 / a); }, x), AreAbout({-1e25, -1e-25}));
  EXPECT_THAT(gradient_of([](X a) { return log(reciprocal(a)); }, x), AreAbout({-1e25, -1e-25}));
  EXPECT_THAT(gradient_of([](X a) { return log(pow(a, -1)); }, x), AreAbout({-1e25, -1e-25}));
  EXPECT_THAT(gradient_of([](X a) { return atan(a) * 1e30; }, x), AreAbout({1e30, 1e-20}));
}

TEST(Range, SaturatingFunctionsKeepTheSlopesOfTheirTails) {
  for (const Backend backend : {Backend::cpu, Backend::reference}) {
    const BackendScope scope(backend);
    const double e20 = std::exp(-20.0), e40 = std::exp(-40.0);
    EXPECT_THAT(gradient_of([](X a) { return tanh(a); }, floats({20, -10})), AreAbout({4 * e40, 4 * e20}));
    EXPECT_THAT(gradient_of([](X a) { return sigmoid(a); }, floats({40, -20})), AreAbout({e40, e20}));
    EXPECT_THAT(gradient_of([](X a) { return softsign(a); }, floats({1e8, -1e15})), AreAbout({1e-16, 1e-30}));
    EXPECT_THAT(gradient_of([](X a) { return mish(a) * 1e20; }, floats({1e20, infinity})), AreAbout({1e20, 1e20}));
    EXPECT_THAT(softplus(floats({1e38}), 10), AreAbout({1e38}));
    const NDArray x = linspace(-37.0, 0.0, 149), exact = x * erfc(-x / std::sqrt(2.0)) / 2;
    EXPECT_THAT(gelu(x), testing::AllClose(exact, {1e-12, 0}));
    EXPECT_THAT(gelu(x.astype(DType::float32)), testing::AllClose(exact, {1e-5, 1e-37}));
  }
}

TEST(Range, LogAddExpSharesTheGradientBetweenEqualInfinities) {
  EXPECT_THAT(gradient_of([](X a) { return logaddexp(a(0), a(1)); }, floats({-infinity, -infinity})), Are({0.5, 0.5}));
}

TEST(Range, DirectionsSurviveALengthThatIsOutOfRange) {
  for (const double unit : {8e37, 0x1p-149}) {
    const NDArray x = floats({3 * unit, -4 * unit, unit * 0});
    EXPECT_THAT(gradient_of([](X a) { return norm2(a); }, x), AreAbout({0.6, -0.8, 0}));
    EXPECT_THAT(gradient_of([](X a) { return hypot(a(0), a(1)); }, x), AreAbout({0.6, -0.8, 0}));
    EXPECT_THAT(real(sign(complex(x(range(0, 1)), x(1)))), AreAbout({0.6}));
  }
  EXPECT_THAT(clip_by_norm(floats({2.4e38, -3.2e38}), 5), AreAbout({3, -4}));
  EXPECT_THAT(clip_by_norm(floats({3e30, -4e30}), 5e-20), AreAbout({3e-20, -4e-20}));
  EXPECT_THAT(clip_by_norm(array({1.2e308, -1.6e308}), 5), AreAbout({3, -4}));
  const double root = std::sqrt(2.0);
  EXPECT_THAT(gradient_of([](X a) { return stddev(a); }, floats({3e38, -3e38, -3e38})),
              AreAbout({root / 3, -root / 6, -root / 6}));
}

TEST(Range, ProductsSurvivePartialProductsThatAreOutOfRange) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    const NDArray x = concat({full({20000}, 2, dtype), full({20000}, 0.5, dtype)}, 0);
    EXPECT_THAT(prod(x), Are({1}));
    EXPECT_THAT(cumprod(x, 0)(-2), Are({2}));
    EXPECT_THAT(gradient_of([](X a) { return prod(a); }, x), testing::ArrayEq(1 / x));
  }
  EXPECT_THAT(gradient_of([](X a) { return cumprod(a, 0); }, floats({1e-20, 1e-20, 1e20, 1e20})),
              AreAbout({1e20, 1e20, 1e-20, 1e-20}));
}

TEST(Range, RangesSpanMoreThanTheLargestNumber) {
  EXPECT_THAT(linspace(-1.5e308, 1.5e308, 4), AreAbout({-1.5e308, -0.5e308, 0.5e308, 1.5e308}));
  EXPECT_THAT(arange(-1.5e308, 1.6e308, 1e308), AreAbout({-1.5e308, -0.5e308, 0.5e308, 1.5e308}));
}

TEST(HalfTypes, ComposedOpsRoundOnce) {
  EXPECT_THAT(merge_add(std::vector(512, ones({1}, DType::bfloat16))), Are({512}));
  const NDArray x = array({300.0}, DType::float16);
  EXPECT_THAT(linear(x, reshape(x, {1, 1}), array({-60000.0}, DType::float16)), Are({30000}));
}

NDArray derivative(const std::function<NDArray(X)>& f, X x, int order) {
  return order == 0 ? f(x) : gradient_of([&](X a) { return derivative(f, a, order - 1); }, x);
}

TEST(DiscardedBranch, LeavesTheDerivativesOfTheChosenOne) {
  const NDArray x = array({0.0, -1.0, 0.25});
  const auto entropy = [](X p) { return where(p > 0, p * log(p), p * p * p); };
  EXPECT_THAT(derivative(entropy, x, 2), AreNear({0, -6, 4}));
  EXPECT_THAT(derivative(entropy, x, 3), AreNear({6, 6, -16}));
  EXPECT_THAT(derivative(entropy, x, 4), AreNear({0, 0, 128}));
  EXPECT_THAT(derivative([](X a) { return where(a > 0, pow(a, 1.5) / sqrt(a) / a, 0); }, x, 3),
              AreNear({0, 0, 0}, 1e-9));
}

TEST(DiscardedBranch, DoesNotHideTrueDerivativesBehindAZeroUpstreamGradient) {
  EXPECT_THAT(hessian([](X a) { return square(exp(a) - 1); })(array({0.0})), Are({2}));
  EXPECT_THAT(derivative([](X a) { return square(exp(a) - 1); }, array({0.0}), 4), Are({14}));
  EXPECT_THAT(derivative([](X a) { return sqrt(a); }, array({0.0}), 2), Are({-infinity}));
}

TEST(Tips, OfConesHaveNoDerivativeOfAnyOrder) {
  const std::vector<std::function<NDArray(X)>> cones{[](X a) { return abs(a); },
                                                     [](X a) { return relu(a); },
                                                     [](X a) { return norm2(a); },
                                                     [](X a) { return stddev(a); },
                                                     [](X a) { return hypot(a(0), a(1)); },
                                                     [](X a) { return atan2(a(0), a(1)); },
                                                     [](X a) { return abs(complex(a(0), a(1))); }};
  for (std::size_t i = 0; i < cones.size(); ++i) {
    for (int order = 1; order <= 4; ++order) {
      EXPECT_THAT(derivative(cones[i], zeros({2}), order), Are({0, 0})) << "cone " << i << ", order " << order;
    }
  }
}

}  // namespace
}  // namespace ndtape::test
