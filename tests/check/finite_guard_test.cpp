#include "ndtape/check/finite_guard.hpp"

#include <limits>
#include <thread>

#include "ndtape/ndtape.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

template <class F> std::string gradient_error(const F& f, const NDArray& x) {
  return error_of([&] { grad([&](const NDArray& a) { return sum(f(a)); })(x); });
}

TEST(FiniteGuard, NamesTheOpThePlaceAndTheInputs) {
  const FiniteGuard guard;
  EXPECT_EQ(
      error_of([] {
        sum(log(array({{1.0, 2.0}, {-3.0, -4.0}})));
      }),
      "log: FiniteGuard: log made NaN in 2 of 4 elements, first at [1, 0]; input 0 is float64 [2, 2] with -3 there");
  EXPECT_EQ(error_of([] {
              transpose(counting({3, 2}) + 1) / array({1.0, 2.0, 0.0});
            }),
            "divide: FiniteGuard: divide made an infinity in 2 of 6 elements, first at [0, 2]; "
            "input 0 is float64 [2, 3] with 5 there; input 1 is float64 [3] with 0 there");
  EXPECT_THAT(error_of([] { sum(full({4}, 1e308)); }), Says("sum", "made an infinity"));
  EXPECT_THAT(sqrt(array({4.0})), Are({2}));
}

TEST(FiniteGuard, WatchesEveryInexactDType) {
  const FiniteGuard guard;
  for (const DType dtype :
       {DType::float16, DType::bfloat16, DType::float32, DType::float64, DType::complex64, DType::complex128}) {
    const NDArray x = ones({37}, dtype);
    x(35) = 1000;
    EXPECT_THAT(error_of([&] { exp(x); }), Says("exp", "1 of 37 elements, first at [35]")) << dtype;
  }
  EXPECT_THAT(error_of([] { exp(full({1}, 12, DType::float16)); }), Says("exp", "astype made an infinity"));
  EXPECT_THAT(error_of([] { full({1}, 1e300, DType::float32); }), Says("full", "made an infinity"));
}

TEST(FiniteGuard, SaysWhenAnOpWasFedANan) {
  const NDArray x = array({1.0, nan});
  const FiniteGuard guard;
  EXPECT_THAT(error_of([&] { x + 1; }), AllOf(Says("add", "passed on NaN"), HasSubstr("from outside")));
  EXPECT_THAT(error_of([&] { sum(x); }), Says("sum", "input 0 is float64 [2] and holds NaN"));
  EXPECT_THAT(error_of([&] { log(-ones({2}) * where(isnan(x), 0, x) + array({0.0, 1.0})); }), Says("log", "made NaN"));
  EXPECT_THAT(where(isnan(x), 0, x), Are({1, 0}));
}

TEST(FiniteGuard, LetsAProgramPrintAndMendANan) {
  const NDArray x = array({1.0F, static_cast<float>(nan)});
  const FiniteGuard guard;
  EXPECT_THAT(to_string(x), HasSubstr("nan"));
  EXPECT_THAT(to_string(full({40, 40}, nan)), HasSubstr("nan"));
  x(isnan(x)) = 0;
  EXPECT_THAT(x + 1, Are({2, 1}));
}

TEST(FiniteGuard, LetsADeliberateInfinityFlow) {
  const FiniteGuard guard;
  const NDArray x = zeros({2}, DType::float64), keep = array({true, false});
  const NDArray mask = where(keep, x, full({2}, -inf));
  EXPECT_THAT(softmax(x + mask), Are({1, 0}));
  EXPECT_THAT(log_softmax(where(keep, x, -inf)), Are({0, -inf}));
  EXPECT_THAT(grad([&](const NDArray& a) { return loss::cross_entropy(a + mask, array({1.0, 0.0})); })(x), Are({0, 0}));
  EXPECT_THAT(error_of([&] { mask * 0; }), AllOf(Says("multiply", "made NaN"), HasSubstr("with -inf there")));
  EXPECT_THAT(error_of([&] { array({-inf, 1e308}) * 10; }), Says("multiply", "1 of 2 elements, first at [1]"));
}

TEST(FiniteGuard, CanAllowInfinities) {
  const FiniteGuard guard({.allow_infinities = true});
  EXPECT_THAT(log(array({0.0})), Are({-inf}));
  EXPECT_THAT(grad([](const NDArray& a) { return sqrt(a); })(scalar(0.0)), Are({inf}));
  EXPECT_THAT(error_of([] { log(array({0.0, -1.0})); }), Says("log", "1 of 2 elements, first at [1]"));
}

TEST(FiniteGuard, RefusesAWriteBeforeItChangesAnything) {
  const NDArray x = array({4.0, -9.0});
  const FiniteGuard guard;
  EXPECT_THAT(error_of([&] { sqrt(in_place(x)); }), Says("sqrt", "with -9 there"));
  EXPECT_THAT(error_of([&] { x(range(1, 2)) /= 0; }), Says("divide", "with -9 there"));
  EXPECT_THAT(error_of([&] { sqrt(x.copy()); }), Says("sqrt", "with -9 there"));
  EXPECT_THAT(x += 1, Are({5, -8}));
}

TEST(FiniteGuard, IgnoresWhatIsNotYetInitialised) {
  const FiniteGuard guard;
  NDArray x = empty({4}, DType::float64);
  std::fill_n(x.data<double>(), 4, nan);
  EXPECT_THAT(zeros_like(reshape(x, {2, 2})), Are({0, 0, 0, 0}));
  x(array({0, 2})) = 1.0;
  x(range(1, 4, 2)) = 2.0;
  EXPECT_THAT(x * 2, Are({2, 4, 2, 4}));
}

TEST(FiniteGuard, JudgesCompositeAndCustomOpsByTheirResults) {
  const FiniteGuard guard;
  EXPECT_TRUE(allclose(array({inf}), array({inf})));
  EXPECT_THAT(error_of([] {
                linear(full({1, 1}, 1e200), full({1, 1}, 1e200), ones({1}));
              }),
              Says("linear", "matmul made an infinity"));
  const CustomOp safe = custom_op("safe", [](const NDArray& x) { return where(x > 0, log(x), 0); });
  const CustomOp rash = custom_op("rash", [](const NDArray& x) { return log(x); });
  EXPECT_THAT(safe(array({1.0, -1.0})), Are({0, 0}));
  EXPECT_THAT(error_of([&] { rash(array({1.0, -1.0})); }), Says("rash", "rash made NaN"));
}

TEST(FiniteGuard, NamesTheForwardOpOfABadGradient) {
  const FiniteGuard guard;
  EXPECT_EQ(gradient_error([](const NDArray& a) { return sqrt(a) * 3; }, array({1.0, 0.0})),
            "sqrt: FiniteGuard: the gradient of sqrt for input 0 made an infinity in 1 of 2 elements, first at [1]; "
            "the upstream gradient is float64 [2] with 3 there; the output is float64 [2] with 0 there");
  const CustomOp wrong = custom_op(
      "wrong", [](const NDArray& x) { return x + 0; },
      [](const NDArray& g, const NDArray&, const NDArray&) { return log(-g); });
  EXPECT_THAT(gradient_error(wrong, ones({2})), Says("wrong", "the gradient of wrong for input 0 made NaN"));
  EXPECT_THAT(gradient_error([](const NDArray& a) { return a * 1e308 + a * 1e308; }, array({0.0})),
              Says("multiply", "adding up the gradients after multiply made an infinity"));
  EXPECT_THAT(grad([](const NDArray& a) { return sqrt(a); })(scalar(4.0)), Are({0.25}));
}

TEST(FiniteGuard, SaysWhenTheUpstreamGradientHeldTheNan) {
  const NDArray x = counting({2});
  const FiniteGuard guard;
  Tape tape;
  tape.watch(x);
  EXPECT_THAT(error_of([&] { tape.gradient(sin(x), x, array({1.0, nan})); }), Says("sin", "passed on NaN"));
}

TEST(FiniteGuard, AcceptsAnInfiniteSlopeTimesAZeroGradient) {
  const FiniteGuard guard;
  // The rule computes 0.5 * 0^-0.5 on its way.
  const auto f = [](const NDArray& a) { return sum(where(a > 0, pow(a, 0.5), 0)); };
  EXPECT_THAT(grad(f)(array({0.0, 4.0})), AreNear({0, 0.25}));
}

TEST(FiniteGuard, GuardsOnlyItsThreadAndItsLifetime) {
  const auto bad = [] { EXPECT_THAT(log(array({-1.0})), Are({nan})); };
  {
    const FiniteGuard guard;
    std::thread(bad).join();
  }
  bad();
}

}  // namespace
}  // namespace ndtape::test
