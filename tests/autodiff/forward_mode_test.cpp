#include <thread>

#include "ndtape/ndtape.hpp"
#include "ndtape/testing.hpp"
#include "support/arrays.hpp"
#include "support/random_program.hpp"
#include "support/sanitizers.hpp"
#include "support/seeds.hpp"

namespace ndtape::test {
namespace {

using X = const NDArray&;
using List = const std::vector<NDArray>&;
using testing::AllClose;

TEST(ForwardMode, AgreesWithReverseModeOnProgramsOfViewsAndWrites) {
  for (std::uint64_t seed = 0; seed < 60 * seed_count(); ++seed) {
    SCOPED_TRACE(seed);
    const NDArray x = random::Generator(seed).normal({3, 4}, DType::float64), v = cos(counting({3, 4}));
    const auto f = [&](X at) { return RandomProgram(seed, {at.copy(), v.copy()}).run(); };
    const auto loss = [&](X at) { return sum(sin(f(at))); };
    ASSERT_THAT(jacobian(f, {.mode = Mode::forward, .chunk = 5})(x), AllClose(jacobian(f, {.mode = Mode::reverse})(x)));
    const NDArray product = grad([&](X at) { return sum(grad(loss)(at) * v); })(x);
    ASSERT_THAT(hvp(loss, x, v).derivative, AllClose(product));
    ASSERT_THAT(grad([&](X at) { return jvp(loss, at, v).derivative; })(x), AllClose(product));
    ASSERT_THAT(jvp([&](X at) { return jvp(loss, at, v).derivative; }, x, v).derivative, AllClose(sum(product * v)));
  }
}

TEST(ForwardMode, KeepsNestedDirectionsApart) {
  const NDArray one = scalar(1.0);
  const auto outer = [&](X x) { return x * jvp([&](X y) { return x + y; }, one, one).derivative; };
  EXPECT_THAT(jvp(outer, one, one).derivative, Are({1}));
}

TEST(ForwardMode, FreesATangentWithItsArray) {
#ifdef NDTAPE_SANITIZED
  GTEST_SKIP() << "A sanitizer's build has no buffer cache to measure";
#endif
  const auto f = [](NDArray x) {
    for (int i = 0; i < 200; ++i) x = sin(x) * x;
    return x;
  };
  const NDArray x = ones({20000}, DType::float64);
  release_cached_memory();
  jvp(f, x, x);
  // The cache now holds all that was in use at once.
  EXPECT_GT(cached_memory(), 0U);
  EXPECT_LT(cached_memory(), 20 * sizeof(double) * 20000);
}

TEST(ForwardMode, FailsOnlyWhereATangentIsUsed) {
  const auto opaque = custom_op("opaque", [](X x) { return x * 2; });
  const NDArray x = scalar(3.0), one = scalar(1.0);
  EXPECT_THAT(jvp([&](X v) { return v * stop_gradient(opaque(v)); }, x, one).derivative, Are({6}));
  EXPECT_THAT(error_of([&] { jvp([&](X v) { return v * opaque(v); }, x, one); }), Says("opaque", "no gradient rule"));
  const auto tampers = [](X v) {
    NDArray y = v * 2;
    *y.data<double>() = 5;
    return y;
  };
  EXPECT_THAT(error_of([&] { jvp(tampers, x, one); }), Says("jvp", "pointer"));
  const auto strays = [](X v) {
    NDArray y;
    std::thread([&] { y = v * 2; }).join();
    return y + v;
  };
  EXPECT_THAT(error_of([&] { jvp(strays, x, one); }), Says("jvp", "another thread"));
}

TEST(ForwardMode, UsesACustomOpsRuleOrElseItsBackward) {
  const auto forward = [](X x) { return array({x.at<double>(0) * x.at<double>(1), x.at<double>(1)}); };
  const auto raw = custom_op("raw", forward, [](X g, X, X x) {
    return array({g.at<double>(0) * x.at<double>(1), g.at<double>(0) * x.at<double>(0) + g.at<double>(1)});
  });
  const auto rule = [](List t, List, List x, const Attrs&) {
    const double first = t[0].at<double>(0), second = t[0].at<double>(1);
    return std::vector{array({first * x[0].at<double>(1) + second * x[0].at<double>(0), second})};
  };
  const auto ruled = custom_op("ruled", forward, CustomOpOptions{.forward_rule = rule});
  for (const CustomOp& op : {raw, ruled}) {
    const auto f = [&](X x) { return op(x); };
    const auto columns = compile(jacobian(f, {.mode = Mode::forward}));
    EXPECT_THAT(columns(array({2.0, 3.0})), Are({3, 2, 0, 1}));
    EXPECT_THAT(columns(array({5.0, 7.0})), Are({7, 5, 0, 1}));
    const auto slope = [&](X x) { return jvp(f, x, array({1.0, 0.0})).derivative; };
    EXPECT_THAT(error_of([&] { grad(slope)(array({2.0, 3.0})); }), ::testing::HasSubstr(std::string(op.name())));
  }
}

TEST(Jacobian, GivesEveryChunkTheSameDrawsAndWritesOnce) {
  const NDArray calls = scalar(0);
  const auto f = [&](X x) {
    calls += 1;
    return tile(x * random::uniform({5}, DType::float64), {2});
  };
  const NDArray x = counting({5}) + 1;
  for (const JacobianOptions options : {JacobianOptions{}, {Mode::forward, 2}, {Mode::reverse, 3}}) {
    calls.assign(0);
    const auto [y, j] = value_and_jacobian(f, options)(x);
    EXPECT_THAT(matmul(j, x), AllClose(y));
    EXPECT_THAT(calls, Are({1}));
  }
}

TEST(Jacobian, TakesFewerDirectionsAtOnceWhereTheyWouldFillMemory) {
  const NDArray wide = ones({300'000, 1}, DType::float64);
  int calls = 0;
  const auto f = [&](X x) { return ++calls, sum(wide * x, 0); };
  EXPECT_THAT(jacobian(f, {.mode = Mode::forward})(counting({8})), AllClose(eye(8, DType::float64) * 300'000));
  EXPECT_GT(calls, 2);
}

}  // namespace
}  // namespace ndtape::test
