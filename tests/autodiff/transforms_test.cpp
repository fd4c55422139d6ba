#include <cmath>

#include "ndtape/ndtape.hpp"
#include "support/gradients.hpp"

namespace ndtape::test {
namespace {

NDArray product(const NDArray& a, const NDArray& b) { return a * b; }

TEST(Grad, TakesOneOrSeveralArgumentsInAnyForm) {
  const NDArray a = array({2.0}), b = array({5.0});
  EXPECT_THAT(grad(square)(a), Are({4}));
  EXPECT_THAT(grad([](auto x) { return x * 3; })(a), Are({3}));
  EXPECT_THAT(grad(product)(a, b), ::testing::ElementsAre(Are({5}), Are({2})));
  EXPECT_THAT(grad([](const std::vector<NDArray>& x) { return x[0] * x[1]; })({a, b}),
              ::testing::ElementsAre(Are({5}), Are({2})));
  EXPECT_THAT(grad(product)(a, a), ::testing::ElementsAre(Are({2}), Are({2})));
  const auto [value, slope] = value_and_grad(square)(b);
  EXPECT_THAT(value, Are({25}));
  EXPECT_THAT(slope, Are({10}));
}

TEST(Grad, PassesIntegersThroughAndLeavesItsArgumentsAlone) {
  const NDArray x = broadcast_to(scalar(2.0), {2});
  const std::vector<NDArray> g = grad([](const NDArray& a, const NDArray& n) { return a *= n; })(x, array({3, 4}));
  EXPECT_THAT(g[0], Are({3, 4}));
  EXPECT_FALSE(g[1].defined());
  EXPECT_THAT(x, Are({2, 2}));
}

TEST(Grad, NamesWhatIsWrongWithACall) {
  EXPECT_THAT(error_of([] { grad(product)(scalar(1.0)); }), Says("grad", "takes 2 arrays"));
  EXPECT_THAT(error_of([] { grad(square)(scalar(1)); }), Says("grad", "no argument is floating"));
  EXPECT_THAT(error_of([] { grad([](const NDArray& x) { return std::pair(x, x); })(scalar(1.0)); }),
              Says("grad", "2 arrays"));
  EXPECT_THAT(error_of([] { grad([](const NDArray&) { return NDArray(); })(scalar(1.0)); }), Says("grad", "undefined"));
}

NDArray polar(const NDArray& p) { return stack({p(0) * cos(p(1)), p(0) * sin(p(1)), p(0) * p(0)}); }

TEST(Products, AgreeWithTheJacobian) {
  const NDArray p = array({2.0, 0.5});
  const double c = std::cos(0.5), s = std::sin(0.5);
  EXPECT_THAT(jacobian(polar)(p), AreNear({c, -2 * s, s, 2 * c, 4, 0}));
  EXPECT_THAT(vjp(polar, p, array({1.0, 10.0, 100.0})).derivative, AreNear({c + 10 * s + 400, -2 * s + 20 * c}));
  const auto [value, change] = jvp(polar, p, array({1.0, 10.0}));
  EXPECT_THAT(value, AreNear({2 * c, 2 * s, 4}));
  EXPECT_THAT(change, AreNear({c - 20 * s, s + 20 * c, 4}));
  EXPECT_THAT(jvp(product, {array({2.0}), array({5.0})}, {array({1.0}), array({10.0})}).derivative, Are({25}));
  EXPECT_THAT(error_of([&] { jvp(polar, p, array({1.0})); }), Says("jvp", "[1]"));
}

TEST(Products, FollowAHolomorphicFunctionForwards) {
  const NDArray change = jvp(square, scalar(std::complex<double>(1, 2)), scalar(std::complex<double>(3, 4))).derivative;
  EXPECT_EQ(change.item<std::complex<double>>(), std::complex<double>(-10, 20));
}

TEST(Products, MultiplyByTheHessian) {
  const auto f = [](const NDArray& x) { return x(0) * x(0) * x(1); };
  const auto [value, curved] = hvp(f, array({2.0, 3.0}), array({1.0, 10.0}));
  EXPECT_THAT(value, Are({12}));
  EXPECT_THAT(curved, Are({6 + 40, 4}));
  EXPECT_THAT(hvp(product, {scalar(2.0), scalar(3.0)}, {scalar(1.0), scalar(10.0)}).derivative,
              ::testing::ElementsAre(Are({10}), Are({1})));
}

TEST(Jacobian, HasTheOutputsShapeAndThenEachArguments) {
  const auto [value, j] = value_and_jacobian(matmul)(counting({2, 3}), array({1.0, 2.0, 3.0}));
  EXPECT_THAT(value, Are({8, 26}));
  EXPECT_THAT(j[0], Are({2, 2, 3}, {1, 2, 3, 0, 0, 0, 0, 0, 0, 1, 2, 3}));
  EXPECT_THAT(j[1], Are({2, 3}, {0, 1, 2, 3, 4, 5}));
  const std::vector<NDArray> tall = jacobian(product)(array({{1.0}, {2.0}}), array({3.0, 4.0, 5.0}));
  EXPECT_THAT(tall[0], Are({2, 3, 2, 1}, {3, 0, 4, 0, 5, 0, 0, 3, 0, 4, 0, 5}));
  EXPECT_EQ(jacobian(exp)(zeros({0, 2})).shape(), (Shape{0, 2, 0, 2}));
  EXPECT_THAT(error_of([] { jacobian(exp)(scalar(std::complex<double>(1, 1))); }), Says("jacobian", "complex"));
}

TEST(Jacobian, TakesTheSmallerSideInOnePass) {
  int passes = 0;
  const auto counted =
      custom_op("counted", positive, [&](const NDArray& g, const NDArray&, const NDArray&) { return ++passes, g; });
  const auto probe =
      custom_op("probe", positive, [&](const NDArray& g, const NDArray&, const NDArray&) { return counted(g); });
  const NDArray design = random::Generator(1).normal({20'000, 15}, DType::float64);
  EXPECT_TRUE(allclose(jacobian([&](const NDArray& p) { return probe(matmul(design, p)); })(ones({15}, DType::float64)),
                       design));
  EXPECT_EQ(passes, 1);
  passes = 0;
  EXPECT_TRUE(
      allclose(jacobian([&](const NDArray& r) { return counted(matmul(r, design)); })(ones({20'000}, DType::float64)),
               transpose(design)));
  EXPECT_EQ(passes, 1);
}

TEST(Jacobian, GoesRowByRowThroughABackwardOfRawLoops) {
  const auto twice = custom_op(
      "twice", [](const NDArray& x) { return x * 2; },
      [](const NDArray& g, const NDArray&, const NDArray&) { return array(g.to_vector<double>()) * 2; });
  EXPECT_THAT(jacobian([&](const NDArray& x) {
                return twice(x * array({1.0, 2.0, 3.0}));
              })(scalar(1.0)),
              Are({2, 4, 6}));
}

TEST(Jacobian, NestsInEitherMode) {
  // Of (x², x³, x⁴) at 2.
  const auto powers = [](const NDArray& x) { return pow(x, array({2.0, 3.0, 4.0})); };
  EXPECT_THAT(jacobian(jacobian(powers))(scalar(2.0)), AreNear({2, 12, 48}));
  EXPECT_THAT(grad(jacobian(powers))(scalar(2.0)), AreNear({62}));
  EXPECT_THAT(grad(hessian(powers))(scalar(2.0)), AreNear({6 + 48}));
}

TEST(OpBackward, RunsAloneForKernelsViewsAndComposites) {
  const std::vector<NDArray> g = find_op("take").backward({counting({3}), array({2, 2})}, {array({1.0, 10.0})});
  EXPECT_THAT(g[0], Are({0, 0, 11}));
  EXPECT_FALSE(g[1].defined());
  EXPECT_THAT(find_op("flip").backward({counting({2})}, {array({1.0, 10.0})})[0], Are({10, 1}));
  EXPECT_THAT(find_op("split").backward({counting({2})}, {NDArray(), array({7.0})}, {{"count", 2}})[0], Are({0, 7}));
  EXPECT_THAT(error_of([] { find_op("exp").backward({counting({2})}, {}); }), Says("exp", "0 upstream"));
  EXPECT_THAT(error_of([] { find_op("exp").backward({counting({2})}, {counting({3})}); }), Says("exp", "[3]"));
}

}  // namespace
}  // namespace ndtape::test
