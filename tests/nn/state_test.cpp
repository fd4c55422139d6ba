#include <cmath>

#include "ndtape/ndtape.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

using Make = std::unique_ptr<optim::Optimizer> (*)(std::vector<NDArray>);

template <class Optimizer, class Options> std::unique_ptr<optim::Optimizer> made(std::vector<NDArray> w, Options o) {
  return std::make_unique<Optimizer>(std::move(w), o);
}

const Make adaptive[] = {
    [](std::vector<NDArray> w) { return made<optim::Adam>(std::move(w), optim::AdamOptions{.epsilon = 0}); },
    [](std::vector<NDArray> w) { return made<optim::AdamW>(std::move(w), optim::AdamWOptions{}); },
    [](std::vector<NDArray> w) { return made<optim::Adagrad>(std::move(w), optim::AdagradOptions{}); },
    [](std::vector<NDArray> w) { return made<optim::RMSprop>(std::move(w), optim::RMSpropOptions{.epsilon = 0}); },
    [](std::vector<NDArray> w) {
      return made<optim::RMSprop>(std::move(w), optim::RMSpropOptions{.momentum = 0.5, .centered = true});
    }};

TEST(Optimizer, TreatsAnUnusedParameterAsIfThoseStepsHadNotBeen) {
  for (const Make make : adaptive) {
    const NDArray a = scalar(1.0), b = scalar(1.0), alone = scalar(1.0);
    const auto both = make({a, b}), single = make({alone});
    for (int step = 0; step < 6; ++step) both->minimize([&] { return step % 3 == 2 ? square(b) : square(a); });
    for (int step = 0; step < 2; ++step) single->minimize([&] { return square(alone); });
    EXPECT_TRUE(array_equal(b, alone));
    EXPECT_THAT(both->state().at("parameter_steps"), Are({4, 2}));
    EXPECT_THAT(error_of([&] { both->accumulate([&] { return square(alone); }); }),
                ::testing::HasSubstr("none of the parameters"));
  }
}

TEST(Optimizer, AccumulatesOnlyForTheParametersThatWereUsedEvenWhenCompiled) {
  const auto expect_right = [](auto prepare) {
    const NDArray a = scalar(0.0), b = scalar(0.0), slope = scalar(2.0);
    optim::SGD sgd({a, b}, {.learning_rate = 1, .momentum = 0.5});
    const auto use_a = prepare([&] { sgd.accumulate([&] { return a * slope; }); });
    const auto use_b = prepare([&] { sgd.accumulate([&] { return b * slope * 2; }); });
    const auto step = prepare([&] { sgd.step_accumulated(); });
    use_a(), use_b(), step();
    for (int i = 0; i < 3; ++i) use_a(), step(), step();
    EXPECT_THAT(a, Are({-(1 + 2.5 + 3.25 + 3.625)}));
    EXPECT_THAT(b, Are({-2}));
    EXPECT_THAT(sgd.state().at("step"), Are({4}));
  };
  expect_right([](auto f) { return f; });
  expect_right([](auto f) { return compile(f); });
}

TEST(Optimizer, AddsUpSmallStepsOfAHalfParameterAndNoticesWritesToIt) {
  const auto expect_right = [](auto prepare) {
    const NDArray w = ones({2}, DType::bfloat16);
    optim::SGD sgd({w}, {.learning_rate = 0x1p-10});
    const auto step = prepare([&] { sgd.minimize([&] { return sum(w); }); });
    for (int i = 0; i < 16; ++i) step();
    w(1) = 2;
    for (int i = 0; i < 16; ++i) step();
    EXPECT_THAT(w, Are({1 - 0x1p-5, 2 - 0x1p-6}));
  };
  expect_right([](auto f) { return f; });
  expect_right([](auto f) { return compile(f); });
}

TEST(Optimizer, FollowsFloat64WhereSquaredGradientsLeaveFloat32) {
  for (const Backend backend : {Backend::cpu, Backend::reference}) {
    const BackendScope scope(backend);
    for (const Make make : adaptive) {
      const NDArray w = zeros({5}), exact = zeros({5}, DType::float64);
      const auto narrow = make({w}), wide = make({exact});
      for (const NDArray& g : {array({1e21F, 2e38F, 1e-25F, 0.F, 1.F}), array({1.F, -2e38F, 3e-25F, 0.F, 1e30F}),
                               array({1e20F, 1.F, 1.F, 0.F, 1.F})}) {
        narrow->step({g});
        wide->step({g});
      }
      EXPECT_THAT(w, AreNear(exact.to_vector<double>(), 1e-6));
      EXPECT_TRUE(all(isfinite(w)));
    }
  }
}

TEST(ClipGradients, ScalesThoseWhoseNormIsBeyondTheirDtype) {
  for (const NDArray& g : {array({2.4e38F, 3.2e38F}), array({1.2e308, 1.6e308})})
    EXPECT_THAT(optim::clip_gradients({g}, {.norm = 1})[0], AreNear({0.6, 0.8}, 1e-6));
  EXPECT_THAT(optim::clip_gradients({array({3e4, 4e4}, DType::float16)}, {.norm = 1e-3})[0],
              AreNear({6e-4, 8e-4}, 1e-6));
}

TEST(Checkpoint, OfVersion1GivesEachParameterTheOptimisersCount) {
  const TemporaryFolder folder;
  save_safetensors(folder / "run",
                   {{"random", random::default_generator().state()},
                    {"0/w", array({0.5}, DType::float16)},
                    {"1/learning_rate", scalar(0.25)},
                    {"1/step", scalar(3.0)},
                    {"1/mean.0", full({1}, 1 - std::pow(0.9, 3), DType::float32)},
                    {"1/square.0", full({1}, 1 - std::pow(0.999, 3), DType::float32)}},
                   {{"ndtape.checkpoint", "1"}});
  const NDArray w = zeros({1}, DType::float16);
  optim::Adam adam({w});
  load_checkpoint(folder / "run", NamedArrays{{"w", w}}, adam);
  adam.minimize([&] { return sum(w); });
  EXPECT_THAT(w, Are({0.25}));
}

TEST(Batches, GiveTheWholeSetAfterABreakAndTheRestOfAnEpochAfterACheckpoint) {
  const TemporaryFolder folder;
  nn::Batches batches({arange(10)}, {.size = 2});
  const auto one_loop = [&] {
    std::vector<NDArray> seen;
    for (const auto& batch : batches) seen.push_back(batch[0]);
    return concat(seen);
  };
  const auto peek = [&] { return (*batches.begin())[0]; };
  peek();
  EXPECT_TRUE(array_equal(sort(one_loop()), arange(10)));
  const NDArray first = peek();
  save_checkpoint(folder / "run", batches);
  load_checkpoint(folder / "run", batches);
  EXPECT_TRUE(array_equal(sort(concat({first, one_loop()})), arange(10)));
  batches.next();
  EXPECT_EQ(one_loop().size(), 8);
}

}  // namespace
}  // namespace ndtape::test
