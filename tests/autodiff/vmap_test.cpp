#include <thread>

#include "ndtape/ndtape.hpp"
#include "ndtape/testing.hpp"
#include "support/arrays.hpp"
#include "support/random_program.hpp"
#include "support/seeds.hpp"

namespace ndtape::test {
namespace {

using X = const NDArray&;
using testing::AllClose;

/// What vmap has to give.
template <class F> NDArray stacked(const F& f, X xs) {
  std::vector<NDArray> each;
  for (std::int64_t i = 0; i < xs.shape()[0]; ++i) each.push_back(f(xs(i).copy()));
  return stack(each);
}

TEST(Vmap, MapsAnyAxisAndSharesTheRest) {
  const auto dot = [](X a, X b) { return sum(a * b); };
  EXPECT_THAT(vmap(dot)(counting({2, 3}), counting({2, 3})), Are({2}, {5, 50}));
  EXPECT_THAT(vmap(dot, {.axes = {none, -1}})(array({1.0, -2.0}), counting({2, 3})), Are({3}, {-6, -7, -8}));
  EXPECT_THAT(vmap(vmap(dot, {.axes = {none, 0}}), {.axes = {0, none}})(counting({3, 2}), counting({2, 2})),
              Are({3, 2}, {1, 3, 3, 13, 5, 23}));
  EXPECT_THAT(vmap([](X) { return scalar(7.0); })(counting({2})), Are({2}, {7, 7}));
  EXPECT_THAT(vmap([](X x) { return max(x); })(zeros({0, 3})), Are({0}, {}));
  const auto [twice, total] = vmap([](X x) { return std::pair{x * 2, sum(x)}; })(counting({2, 2}));
  EXPECT_THAT(twice, Are({2, 2}, {0, 2, 4, 6}));
  EXPECT_THAT(total, Are({2}, {1, 5}));
  const NDArray given = counting({2, 2});
  EXPECT_FALSE(shares_storage(vmap([](X x) { return x; })(given), given));
}

TEST(Vmap, RefusesBadArguments) {
  const auto f = [](X a, X b) { return a + b; };
  EXPECT_THAT(error_of([&] { vmap(f)(counting({2}), counting({3})); }), Says("vmap", "3 examples"));
  EXPECT_THAT(error_of([&] { vmap(f)(counting({2}), scalar(1)); }), Says("vmap", "no axis 0"));
  EXPECT_THAT(error_of([&] { vmap(f, {.axes = {0}})(counting({2}), counting({2})); }), Says("vmap", "1 axes"));
  EXPECT_THAT(error_of([&] { vmap(f, {.axes = {none, none}})(scalar(1), scalar(1)); }), Says("vmap", "no argument"));
}

TEST(Vmap, LetsNoExampleBeReadOrGetAway) {
  const NDArray outside = scalar(0.0), xs = counting({2});
  const auto says_vmap = ::testing::HasSubstr("vmap");
  EXPECT_THAT(error_of([&] { vmap([](X x) { return x * x.item<double>(); })(xs); }), says_vmap);
  EXPECT_THAT(error_of([&] { vmap([&](X x) { return outside += x; })(xs); }), says_vmap);
  EXPECT_THAT(error_of([&] { vmap([](X x) { return x += 1; })(xs); }), says_vmap);
  EXPECT_THAT(error_of([&] { vmap([](X x) { return argwhere(expand_dims(x, 0)); })(xs); }), says_vmap);
  EXPECT_THAT(outside, Are({0}));
  EXPECT_THAT(xs, Are({0, 1}));

  NDArray kept;
  std::string elsewhere;
  vmap([&](X x) {
    std::thread([&] { elsewhere = error_of([&] { exp(x); }); }).join();
    return kept = x + 1;
  })(xs);
  EXPECT_THAT(elsewhere, says_vmap);
  EXPECT_THAT(error_of([&] { exp(kept); }), says_vmap);
  const auto smuggles = [](X x) { return custom_op("smuggles", [&](X y) { return y + x; })(x * 2); };
  EXPECT_THAT(error_of([&] { vmap(smuggles)(xs); }), says_vmap);
}

TEST(Vmap, AgreesWithALoopOnProgramsOfViewsAndWrites) {
  for (std::uint64_t seed = 0; seed < 60 * seed_count(); ++seed) {
    SCOPED_TRACE(seed);
    const NDArray xs = random::Generator(seed).normal({3, 3, 4}, DType::float64), shared = cos(counting({3, 4}));
    const auto f = [&](X x) { return RandomProgram(seed, {x.copy(), shared.copy()}).run(); };
    const auto loss = [&](X x) { return sum(sin(f(x))); };
    ASSERT_THAT(vmap(f)(xs), AllClose(stacked(f, xs)));
    const NDArray slopes = stacked(grad(loss), xs);
    ASSERT_THAT(vmap(grad(loss))(xs), AllClose(slopes));
    ASSERT_THAT(grad(vmap(loss))(xs), AllClose(slopes));
    ASSERT_THAT(jvp(vmap(loss), xs, xs).derivative, AllClose(sum(slopes * xs, {1, 2})));
    ASSERT_THAT(vmap([&](X x) { return jvp(loss, x, x).derivative; })(xs), AllClose(sum(slopes * xs, {1, 2})));
    ASSERT_THAT(vmap(vmap(f))(stack({xs, -xs}))(0), AllClose(stacked(f, xs)));
    const auto compiled = compile(vmap(grad(loss)));
    compiled(-xs);
    ASSERT_THAT(compiled(xs), AllClose(slopes));
  }
}

TEST(Vmap, GivesEachExampleItsOwnDrawsButNotFromAGeneratorOfItsOwn) {
  const auto draws = compile(vmap([](X x) { return x + random::uniform({}, DType::float64); }));
  const NDArray xs = zeros({50}, DType::float64);
  EXPECT_EQ(unique(concat({draws(xs), draws(xs), draws(xs)})).values.size(), 150);
  EXPECT_LT(draws.explain(xs).steps, 10);
  const auto seeded = [](X x) { return x + random::Generator(3).uniform({}, DType::float64); };
  EXPECT_THAT(vmap(seeded)(xs), AllClose(stacked(seeded, xs)));
}

TEST(Vmap, LoopsOverACustomOpAndItsRawBackward) {
  const auto cube = custom_op(
      "cube",
      [](OpContext& context, X x) {
        context.save(x * x);
        return scalar(std::pow(x.item<double>(), 3));
      },
      [](OpContext& context, X g, X, X) { return scalar(3 * g.item<double>() * context.saved(0).item<double>()); });
  const auto f = [&](X x) { return cube(x); };
  const NDArray xs = array({1.0, 2.0, 3.0});
  EXPECT_THAT(vmap(f)(xs), Are({1, 8, 27}));
  EXPECT_THAT(vmap(grad(f))(xs), Are({3, 12, 27}));
  EXPECT_THAT(grad(vmap(f))(xs), Are({3, 12, 27}));
  EXPECT_THAT(error_of([&] { grad(vmap(grad(f)))(xs); }), ::testing::HasSubstr("cube"));
}

TEST(Vmap, RunsABranchOnlyOnWhatCanTakeIt) {
  const NDArray table = array({10.0, 20.0});
  const auto lookup = [&](X i) {
    return cond(
        i < 2, [&] { return take(table, i, 0); }, [] { return scalar(-1.0); });
  };
  EXPECT_THAT(vmap(lookup)(array({5, 1, 0, 9})), Are({-1, 20, 10, -1}));
  EXPECT_THAT(vmap(lookup)(array({5, 9})), Are({-1, -1}));
  EXPECT_THAT(vmap(vmap(lookup))(array({{5, 9}, {7, 1}})), Are({-1, -1, -1, 20}));
  const auto root = [](X x) {
    return cond(
        x > 0, [&] { return sqrt(x); }, [&] { return -x; });
  };
  EXPECT_THAT(vmap(grad(root))(array({4.0, -1.0})), Are({0.25, -1}));
  EXPECT_THAT(grad(vmap(root))(array({4.0, -1.0})), Are({0.25, -1}));
  const auto writes = [](X x) {
    const NDArray count = scalar(0.0);
    cond(
        x > 0, [&] { return count += 1; }, [&] { return x; });
    return count;
  };
  EXPECT_THAT(error_of([&] { vmap(writes)(array({4.0, -1.0})); }), ::testing::HasSubstr("only some examples"));
}

TEST(Vmap, LoopsForAsLongAsEachExampleDoes) {
  const auto doubled = [](X x) { return while_loop([](X v) { return v < 100; }, [](X v) { return v * 2; }, {x})[0]; };
  const NDArray xs = array({1.0, 30.0, 500.0});
  EXPECT_THAT(vmap(grad(doubled))(xs), Are({128, 4, 1}));
  EXPECT_THAT(grad(vmap(doubled))(xs), Are({128, 4, 1}));
  const auto compiled = compile(vmap(doubled));
  EXPECT_THAT(compiled(xs), Are({128, 120, 500}));
  EXPECT_THAT(compiled(xs / 1024), Are({128, 120, 125}));
  EXPECT_LT(compiled.explain(xs).steps, 20) << compiled.explain(xs);
}

TEST(Vmap, GivesANetworksGradientForEachExample) {
  const NDArray w = sin(counting({2, 1, 3, 3})), images = cos(counting({3, 1, 1, 6, 6}));
  const auto slope = [&](X image) {
    return grad(checkpoint([&](X v) {
      const NDArray features = layer_norm(reshape(max_pool2d(relu(conv2d(image, v)), {.kernel = 2}), {1, -1}));
      return loss::cross_entropy(features, array({3}));
    }))(w);
  };
  EXPECT_THAT(vmap(slope)(images), AllClose(stacked(slope, images)));
}

TEST(Vmap, IsRecordedInAGraph) {
  Recorder recorder;
  const NDArray xs = counting({2, 3});
  recorder.input("x", xs);
  recorder.output("y", vmap([](X x) { return jvp([](X v) { return v(0) * sum(v); }, x, x).derivative; })(xs));
  EXPECT_THAT(recorder.finish()["y"].eval({{"x", xs + 1}}), Are({12, 120}));
}

}  // namespace
}  // namespace ndtape::test
