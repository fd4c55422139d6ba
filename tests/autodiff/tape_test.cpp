#include <cmath>
#include <memory>
#include <thread>

#include "ndtape/minimal.hpp"
#include "support/gradients.hpp"

namespace ndtape::test {
namespace {

TEST(Tape, GivesGradientsOfSeveralSourcesInOnePass) {
  const NDArray a = array({1.0, 2.0}), b = array({{3.0}, {4.0}}), unused = array({5.0});
  Tape tape;
  tape.watch({a, b, unused});
  const std::vector<NDArray> g = tape.gradient(a * b, {a, b, unused});
  EXPECT_THAT(g[0], Are({2}, {7, 7}));
  EXPECT_THAT(g[1], Are({2, 1}, {3, 3}));
  EXPECT_THAT(g[2], Are({1}, {0}));
}

TEST(Tape, WeighsTargetsByTheirUpstreamGradients) {
  const NDArray x = array({1.0, 2.0});
  Tape tape({.reusable = true});
  tape.watch(x);
  const NDArray y = x * x, z = sum(x);
  EXPECT_THAT(tape.gradient(y, x, array({10, -1})), Are({20, -4}));
  EXPECT_THAT(tape.gradients({y, z, y}, {x}, {array({1.0, 0.0}), scalar(5.0), NDArray()})[0], Are({2 + 5 + 2, 5 + 4}));
  EXPECT_THAT(error_of([&] { tape.gradient(y, x, array({1.0})); }), Says("Tape::gradient", "[1]"));
}

TEST(Tape, ReturnsGradientsInTheSourcesDtype) {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32}) {
    const NDArray g = gradient_of([](const NDArray& x) { return x * array({2.0, 3.0}) + square(x); }, ones({2}, dtype));
    EXPECT_EQ(g.dtype(), dtype);
    EXPECT_THAT(g, Are({4, 5}));
  }
  EXPECT_THAT(gradient_of([](const NDArray& x) { return mean(x); }, ones({1 << 17}, DType::float16))(0),
              Are({0x1p-17}));
}

TEST(Tape, ReturnsGradientsThatShareNoMemory) {
  const NDArray a = array({1.0, 2.0}), b = array({3.0, 4.0}), upstream = array({5.0, 6.0});
  Tape tape;
  tape.watch({a, b});
  const std::vector<NDArray> g = tape.gradient(a + b, {a, b, a}, upstream);
  g[0] += 1;
  EXPECT_THAT(g[1], Are({5, 6}));
  EXPECT_THAT(g[2], Are({5, 6}));
  EXPECT_THAT(upstream, Are({5, 6}));
  EXPECT_NO_THROW(gradient_of([](const NDArray& x) { return sum(x); }, a).assign(0));
}

TEST(Tape, GivesTheGradientOfAnIntermediateResult) {
  const NDArray x = array({1.0, 2.0});
  Tape tape;
  tape.watch(x);
  const NDArray y = x * 3;
  const std::vector<NDArray> g = tape.gradient(y * y, {x, y, y(1)});
  EXPECT_THAT(g[0], Are({18, 36}));
  EXPECT_THAT(g[1], Are({6, 12}));
  EXPECT_THAT(g[2], Are({12}));
}

TEST(Tape, RefusesASourceThatWasNeverWatchedAndStaysUsable) {
  const NDArray x = array({1.0}), other = array({2.0, 3.0});
  Tape tape;
  tape.watch(x);
  const NDArray y = x * other;
  EXPECT_THAT(error_of([&] {
                tape.gradient(y, {x, other});
              }),
              Says("Tape::gradient", "source 1 (float64 [2]) was never watched"));
  EXPECT_THAT(tape.gradient(y, x), Are({5}));
  EXPECT_THAT(error_of([&] { tape.gradient(y, x); }), Says("Tape::gradient", "reusable"));
}

TEST(Tape, RefusesArraysThatHaveNoGradient) {
  Tape tape;
  EXPECT_THAT(error_of([&] { tape.watch(array({1, 2})); }), Says("Tape::watch", "int32"));
  EXPECT_THAT(error_of([&] { tape.watch(NDArray()); }), Says("Tape::watch", "undefined"));
  EXPECT_THAT(error_of([&] { tape.watch(broadcast_to(scalar(1.0), {3})); }), Says("Tape::watch", "broadcast"));
  double memory[3] = {};
  EXPECT_THAT(error_of([&] { tape.watch(borrow(memory, {2, 2}, Strides{1, 1})); }), Says("Tape::watch", "overlap"));
  const NDArray z = array({std::complex<double>(1, 2)});
  tape.watch(z);
  EXPECT_THAT(error_of([&] { tape.gradient(z * z, z); }), Says("Tape::gradient", "complex"));
}

TEST(Tape, FollowsPyTorchsConventionForComplexNumbers) {
  const NDArray g =
      gradient_of([](const NDArray& z) { return square(abs(z)) + imag(z) * 10; }, array({std::complex<double>(3, 4)}));
  EXPECT_THAT(real(g), AreNear({6}));
  EXPECT_THAT(imag(g), AreNear({18}));
  EXPECT_THAT(gradient_of([](const NDArray& x) { return real(x * std::complex<double>(2, 5)); }, array({1.0})),
              Are({2}));
}

TEST(Tape, RecordsNothingWhilePaused) {
  const NDArray x = array({2.0});
  Tape tape;
  tape.watch(x);
  NDArray constant;
  {
    const Tape::Pause pause = tape.pause();
    constant = x * x;
  }
  EXPECT_THAT(tape.gradient(constant * x, x), Are({4}));
}

TEST(Tape, KeepsOldValuesAndPlacesAcrossAPausedWrite) {
  const NDArray w = array({2.0});
  Tape tape({.reusable = true});
  tape.watch(w);
  const NDArray before = w * w;
  {
    const Tape::Pause pause = tape.pause();
    w -= 5;
  }
  EXPECT_THAT(tape.gradient(before, w), Are({4}));
  EXPECT_THAT(tape.gradient(w * w, w), Are({-6}));
}

TEST(Tape, SumsTheGradientsOfViewsIntoTheirArray) {
  const auto f = [](const NDArray& x) {
    return sum(diagonal(x)) * 100 + sum(transpose(x)(0) * array({1.0, 2.0})) +
           sum(broadcast_to(flip(x)(0, 0), {3, 2})) + reshape(x, {4})(1) * 10;
  };
  EXPECT_THAT(gradient_of(f, counting({2, 2})), Are({101, 10, 2, 106}));
}

TEST(Tape, TreatsWatchedViewsOfOneBufferAsSeparateSources) {
  const NDArray buffer = counting({6}), first = buffer(range(0, 2)), second = buffer(range(5, 2, -2));
  Tape tape;
  tape.watch(first);
  second.assign(array({7.0, 8.0}));
  tape.watch(second);
  const std::vector<NDArray> g = tape.gradient(first * second, {first, second});
  EXPECT_THAT(g[0], Are({7, 8}));
  EXPECT_THAT(g[1], Are({0, 1}));
}

TEST(Tape, IsNotChangedByWatchingAgain) {
  const NDArray x = array({3.0});
  Tape tape;
  tape.watch(x);
  const NDArray y = x * x;
  tape.watch(x);
  EXPECT_THAT(tape.gradient(y, x), Are({6}));
}

TEST(Tape, HandlesEmptyArrays) {
  EXPECT_THAT(gradient_of([](const NDArray& x) { return sum(exp(x)); }, zeros({0, 3})), Are({0, 3}, {}));
  EXPECT_THAT(gradient_of(
                  [](const NDArray& x) {
                    return sum(x(range(1, 1))) + sum(x * zeros({0, 1}));
                  },
                  counting({2})),
              Are({0, 0}));
}

TEST(Tape, NestsToTheFourthDerivative) {
  const auto f = [](const NDArray& x) { return sin(x * 2); };
  EXPECT_THAT(grad(grad(grad(grad(f))))(scalar(0.3)), AreNear({16 * std::sin(0.6)}));
}

TEST(Tape, KeepsNestedTapesApart) {
  // d/dx [x · d/dy (x + y)] is 1. Tapes that confuse their sources give 2.
  const auto f = [](const NDArray& x) { return x * grad([&](const NDArray& y) { return x + y; })(x); };
  EXPECT_THAT(grad(f)(scalar(1.0)), Are({1}));
}

TEST(Tape, CanEndInAnyOrder) {
  const NDArray x = array({2.0});
  auto first = std::make_unique<Tape>(), second = std::make_unique<Tape>();
  first->watch(x);
  second->watch(x);
  const NDArray slope = first->gradient(x * x * x, x);
  first.reset();
  EXPECT_THAT(second->gradient(slope, x), Are({12}));
}

TEST(Tape, DoesNotLetADiscardedBranchPoisonAnyOrder) {
  const auto f = [](const NDArray& x) { return where(x > 0, log(x) + sqrt(x), x * x); };
  const NDArray x = array({-1.0, 0.0, 4.0});
  EXPECT_THAT(grad(f)(x), Are({-2, 0, 0.5}));
  EXPECT_THAT(diagonal(hessian(f)(x)), AreNear({2, 2, -1.0 / 16 - 1.0 / 32}));
  EXPECT_THAT(grad([](const NDArray& v) { return square(sqrt(v)); })(scalar(0.0)), Are({0}));
}

TEST(Tape, GivesTrueDerivativesAtZeros) {
  EXPECT_THAT(hessian([](const NDArray& x) { return prod(x); })(array({0.0, 0.0, 3.0})),
              Are({0, 3, 0, 3, 0, 0, 0, 0, 0}));
  const std::vector<NDArray> g = grad([](const NDArray& a, const NDArray& b) { return pow(a, b); })(
      zeros({3}, DType::float64), array({0.0, 1.0, 2.0}));
  EXPECT_THAT(g[0], Are({0, 1, 0}));
  EXPECT_THAT(g[1], Are({0, 0, 0}));
  EXPECT_THAT(diagonal(hessian([](const NDArray& a) {
                return pow(a, array({1.0, 2.0}));
              })(zeros({2}, DType::float64))),
              Are({0, 2}));
  EXPECT_THAT(grad([](const NDArray& x) { return stddev(x); })(full({3}, 0.1)), Are({0, 0, 0}));
  EXPECT_THAT(grad([](const NDArray& x) { return sqrt(abs(x)) + hypot(x, x); })(scalar(0.0)), Are({0}));
}

TEST(Tape, IsLinearInTheNumberOfElementsReadOneByOne) {
  // A gradient of the whole array for each read would take 80 GB of writes.
  constexpr int count = 100'000;
  const auto f = [](const NDArray& x) {
    NDArray total = scalar(0.0);
    for (int i = 0; i < count; ++i) total = total + x(i) * i;
    return total;
  };
  EXPECT_TRUE(array_equal(gradient_of(f, ones({count}, DType::float64)), counting({count})));
}

TEST(Tape, FreesWhatNoRuleNeedsAndTheRestAtTheEnd) {
  const NDArray x = array({1.0, 2.0});
  Tape tape;
  tape.watch(x);
  const NDArray needed = x + 1, unneeded = x + 2, y = log(needed) + unneeded * 3;
  EXPECT_TRUE(detail::owns_alone(unneeded));
  EXPECT_FALSE(detail::owns_alone(needed));
  EXPECT_THAT(tape.gradient(y, x), AreNear({3.5, 3 + 1.0 / 3}));
  EXPECT_TRUE(detail::owns_alone(needed));
}

TEST(Tape, RefusesUseFromAnotherThread) {
  const NDArray x = array({1.0});
  auto tape = std::make_unique<Tape>();
  std::string error;
  std::thread([&] {
    error = error_of([&] { tape->watch(x); });
    tape.reset();
  }).join();
  EXPECT_THAT(error, Says("Tape::watch", "thread"));
  EXPECT_THAT(grad([](const NDArray& v) { return v * v; })(x), Are({2}));
}

}  // namespace
}  // namespace ndtape::test
