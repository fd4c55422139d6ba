#include <algorithm>
#include <cmath>
#include <set>
#include <thread>

#include "ndtape/ops/ops.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using enum DType;
using random::Generator;

constexpr std::int64_t many = 40'000;

/// The mean and the variance lie within five standard errors, for a kurtosis of up to 5.
void expect_moments(const NDArray& draws, double expected_mean, double variance) {
  const NDArray x = draws.astype(float64);
  EXPECT_NEAR(mean(x).item<double>(), expected_mean, 5 * std::sqrt(variance / many)) << draws.dtype();
  EXPECT_NEAR(var(x).item<double>(), variance, 10 * variance / std::sqrt(many)) << draws.dtype();
}

TEST(Random, ASeedRepeatsAndEachDrawDiffers) {
  Generator generator(3);
  random::seed(3);
  const NDArray first = generator.uniform({8});
  EXPECT_TRUE(array_equal(random::uniform({8}), first));
  EXPECT_TRUE(array_equal(random::normal({8}, float64), generator.normal({8}, float64)));
  EXPECT_TRUE(array_equal(random::integers(0, 99, {8}), generator.integers(0, 99, {8})));
  EXPECT_TRUE(array_equal(random::bernoulli(0.5, {32}), generator.bernoulli(0.5, {32})));
  EXPECT_TRUE(array_equal(random::permutation(8), generator.permutation(8)));
  EXPECT_FALSE(any(generator.uniform({8}) == first));
  EXPECT_FALSE(any(Generator(4).uniform({8}) == first));
  EXPECT_TRUE(array_equal(Generator(3).uniform({100})(range(0, 8)), first));
}

TEST(Random, ACopyOrASavedStateGoesOnFromTheSamePoint) {
  Generator original(7), assigned;
  original.normal({3});
  Generator copy = original;
  assigned = original;
  const NDArray state = original.state(), next = original.normal({3});
  EXPECT_THAT(state, Are({7, 1}));
  original.set_state(state);
  for (Generator* generator : {&original, &copy, &assigned}) EXPECT_TRUE(array_equal(generator->normal({3}), next));
  EXPECT_THAT(error_of([&] { original.set_state(zeros({2})); }), Says("set_state", "two uint64"));
}

TEST(Random, ThreadsThatShareAGeneratorNeverShareADraw) {
  Generator shared(1), alone(1);
  std::vector<double> found(800), expected(800);
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (std::size_t first = 0; first < 4; ++first) {
      threads.emplace_back([&, first] {
        for (std::size_t i = first; i < found.size(); i += 4) found[i] = shared.uniform({}, float64).item<double>();
      });
    }
  }
  for (double& value : expected) value = alone.uniform({}, float64).item<double>();
  EXPECT_EQ(std::set(found.begin(), found.end()), std::set(expected.begin(), expected.end()));
}

TEST(Random, DrawsHaveTheirDistributionsMomentsAndRange) {
  Generator generator(2);
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    const NDArray x = generator.uniform({many}, {.low = -1, .high = 3, .dtype = dtype});
    EXPECT_TRUE(all((x >= -1) & (x < 3)));
    expect_moments(x, 1, 16.0 / 12);
    expect_moments(generator.normal({many}, {.mean = 2, .stddev = 3, .dtype = dtype}), 2, 9);
  }
  expect_moments(imag(generator.normal({many}, complex64)), 0, 0.5);
  expect_moments(generator.bernoulli(0.25, {many}), 0.25, 0.1875);
  const NDArray dice = generator.integers(1, 7, {many}, uint8);
  expect_moments(dice, 3.5, 35.0 / 12);
  EXPECT_THAT(stack({min(dice), max(dice)}), Are({1, 6}));
}

TEST(Random, RoundingNeverReachesTheOpenEnd) {
  EXPECT_TRUE(all(Generator().uniform({many}, {.low = 1e6, .high = 1e6 + 1}) < 1e6 + 1));
}

TEST(Random, APermutationShufflesWholeRows) {
  const NDArray x = counting({50, 2}), shuffled = Generator().permutation(x);
  std::vector<double> firsts = values(shuffled(all(), 0));
  EXPECT_FALSE(std::ranges::is_sorted(firsts));
  std::ranges::sort(firsts);
  EXPECT_THAT(x(all(), 0), Are(firsts));
  EXPECT_TRUE(array_equal(shuffled(all(), 1), shuffled(all(), 0) + 1));
}

TEST(Random, BadParametersAreRefused) {
  Generator g;
  EXPECT_THAT(error_of([&] { g.uniform({1}, {.low = 2}); }), Says("random_uniform", "[2, 1)"));
  EXPECT_THAT(error_of([&] { g.uniform({1}, {.high = 1e6, .dtype = float16}); }), Says("random_uniform", "float16"));
  EXPECT_THAT(error_of([&] { g.uniform({1}, {.low = -1e39}); }), Says("random_uniform", "float32"));
  EXPECT_THAT(error_of([&] { g.uniform({1}, int32); }), Says("random_uniform", "int32"));
  EXPECT_THAT(error_of([&] { g.normal({1}, {.stddev = -1}); }), Says("random_normal", "stddev"));
  EXPECT_THAT(error_of([&] { g.integers(1, 1, {1}); }), Says("random_integers", "no integer"));
  EXPECT_THAT(error_of([&] { g.integers(0, 257, {1}, uint8); }), Says("random_integers", "uint8"));
  EXPECT_THAT(error_of([&] { g.bernoulli(std::nan(""), {1}); }), Says("random_bernoulli", "probability"));
  EXPECT_THAT(error_of([&] { g.permutation(-1); }), Says("random_permutation", "negative"));
  EXPECT_THAT(error_of([&] { g.permutation(scalar(1)); }), Says("permutation", "out of range"));
}

}  // namespace
}  // namespace ndtape::test
