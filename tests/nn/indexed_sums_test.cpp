#include "ndtape/ndtape.hpp"
#include "support/gradients.hpp"

namespace ndtape::test {
namespace {

TEST(IndexedSums, OfHalfTypesCountEveryTerm) {
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    const NDArray terms = ones({4096}, dtype), first = zeros({4096}, DType::int64), one = zeros({1}, dtype);
    const NDArray cell = zeros({1, 1, 1}, dtype);
    EXPECT_THAT(segment_sum(terms, first, 1), Are({4096}));
    EXPECT_THAT(scatter(one, first, terms, Scatter::sub), Are({-4096}));
    EXPECT_THAT(scatter_nd(one, expand_dims(first, 1), terms, Scatter::add), Are({4096}));
    EXPECT_THAT(gradient_of([&](const NDArray& x) { return x(first); }, one), Are({4096}));
    EXPECT_THAT(gradient_of([](const NDArray& x) { return pad(x, {0}, {4095}, {.mode = PadMode::edge}); }, one),
                Are({4096}));
    EXPECT_THAT(gradient_of([](const NDArray& x) { return repeat(tile(x, {64}), 64, 0); }, one), Are({4096}));
    for (const Interpolation mode : {Interpolation::nearest, Interpolation::linear}) {
      EXPECT_THAT(gradient_of([&](const NDArray& x) { return resize(x, {.size = 4096, .mode = mode}); }, cell),
                  Are({4096}));
    }
  }
}

TEST(IndexedSums, AreExactForAnyLayoutAndSpreadOfIndices) {
  random::Generator generator(5);
  for (const std::int64_t step : {1, 997}) {
    const NDArray indices = generator.integers(0, 40, {60}) * step + generator.integers(0, 2, {60});
    const NDArray updates = generator.integers(-9, 9, {2, 60, 3, 2}), target = ones({2, 2, 3, 41 * step}, DType::int64);
    const auto added = [&](DType dtype) {
      return scatter(swapaxes(target.astype(dtype), 1, 3), indices, flip(updates.astype(dtype), 2), Scatter::add, 1);
    };
    EXPECT_TRUE(array_equal(added(DType::float32), added(DType::int64)));
  }
}

TEST(IndexedSums, DoNotOverflowOnTheWay) {
  const NDArray first = zeros({3}, DType::int64);
  EXPECT_THAT(segment_sum(array({0x1p127F, 0x1p127F, -0x1p127F}), first, 1), Are({0x1p127}));
  EXPECT_THAT(segment_mean(full({3}, 0x1p127F), first, 1), Are({0x1p127}));
  EXPECT_THAT(segment_prod(array({0x1p-100F, 0x1p100F, 0x1p100F}), first, 1), Are({0x1p100}));
  EXPECT_THAT(segment_prod(array({0x1p-10, 0x1p10, 0x1p10}, DType::float16), first, 1), Are({0x1p10}));
  EXPECT_THAT(avg_pool1d(full({1, 1, 3}, 0x1p127F), {.kernel = 3}), Are({0x1p127}));
}

TEST(Pooling, SumsLongWindowsAccurately) {
  EXPECT_THAT(avg_pool1d(full({1, 1, 50000}, 0.1F), {.kernel = 50000}), AreNear({0.1}, 2e-8));
  const NDArray peak = zeros({1, 1, 1999});
  peak(0, 0, 999) = 1;
  const auto pooled = [](const NDArray& x) { return max_pool1d(x, {.kernel = 1000, .stride = 1}) * 0.1; };
  EXPECT_THAT(gradient_of(pooled, peak)(0, 0, 999), AreNear({100}, 2e-5));
}

}  // namespace
}  // namespace ndtape::test
