// The tuned kernels of networks against the reference, at sizes that cross their vectors, tiles and threads.

#include <limits>

#include "kernels/backends.hpp"
#include "ndtape/ndtape.hpp"
#include "support/simd_targets.hpp"

namespace ndtape::test {
namespace {

using Function = std::function<NDArray(const std::vector<NDArray>&)>;

/// Holds the result and every gradient against the reference's, relative to the largest of each.
void expect_agreement(const std::vector<Shape>& shapes, const Function& f) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    std::vector<NDArray> inputs;
    for (const Shape& shape : shapes) inputs.push_back(noise(shape, dtype, static_cast<int>(inputs.size())) / 4);
    const auto results = [&] {
      Tape tape;
      tape.watch(inputs);
      const NDArray y = f(inputs);
      std::vector<NDArray> all = tape.gradient(y, inputs, noise(y.shape(), dtype, 9));
      all.push_back(y);
      return all;
    };
    std::vector<NDArray> expected;
    on_reference([&] { return (expected = results())[0]; });
    const auto compare = [&] {
      const std::vector<NDArray> found = results();
      for (std::size_t i = 0; i < found.size(); ++i) {
        EXPECT_TRUE(agree(found[i], expected[i], {64, normmax(expected[i]).item<double>(), false}))
            << "result " << i << " for " << dtype << shapes[0];
      }
    };
    for_each_simd_target([&] { with_threads(1, compare); });
    with_threads(3, compare);
  }
}

TEST(CpuConvolution, MatchesTheReference) {
  struct Case {
    Shape x, weight;
    ConvOptions options;
  };
  const Case cases[] = {
      {{3, 5, 19, 21}, {7, 5, 3, 3}, {.padding = 1}},
      {{1, 40, 20, 18}, {9, 40, 3, 3}, {.padding = Padding::same, .dilation = {2, 1}}},
      {{13, 3, 37, 70}, {4, 3, 5, 2}, {.stride = 2, .padding = 2}},
      {{2, 12, 9, 33}, {12, 1, 3, 3}, {.stride = {1, 3}, .padding = 1, .groups = 12}},
      {{6, 20, 40, 41}, {6, 10, 1, 1}, {.groups = 2}},
      {{2, 9, 8, 6}, {5, 6, 1, 1}, {.stride = 2, .channels_last = true}},
      {{1, 300, 7, 7}, {101, 300, 3, 3}, {.padding = 4}},
      {{2, 6, 30, 17}, {12, 1, 3, 3}, {.padding = 1, .groups = 6}},
      {{2, 2, 31, 9}, {3, 2, 3, 2}, {.stride = 2, .dilation = 2}},
      {{3, 33, 13, 30}, {70, 33, 3, 3}, {.padding = 1}},
      {{1, 64, 41, 11}, {64, 32, 3, 3}, {.padding = Padding::sides({0, 2}, {3, 0}), .groups = 2}},
      {{2, 37, 50, 23}, {37, 1, 5, 3}, {.stride = 2, .padding = 2, .dilation = {1, 2}, .groups = 37}},
      {{3, 20, 300}, {20, 1, 4}, {.padding = Padding::causal, .groups = 20}},
      {{2, 3, 45, 38}, {40, 3, 7, 7}, {.stride = 2, .padding = 3}},
      {{2, 70, 11, 9}, {36, 35, 3, 3}, {.stride = 2, .padding = 1, .groups = 2}},
      {{2, 600, 12, 11}, {17, 600, 1, 1}, {}},
      {{3, 13, 10, 18}, {130, 18, 1, 1}, {.stride = 2, .padding = Padding::sides({0, 1}, {2, 0}), .channels_last = true}},
      {{1, 17, 4500}, {16, 17, 5}, {.padding = 20, .dilation = 3}},
      {{2, 16, 400}, {24, 16, 9}, {.stride = 4, .padding = 7}},
      {{1, 15, 17, 52}, {52, 1, 7, 7}, {.padding = 3, .groups = 52, .channels_last = true}},
      {{2, 2, 7001}, {3, 2, 4}, {.padding = Padding::causal}},
      {{2, 3, 5, 6, 7}, {4, 3, 2, 3, 2}, {.stride = {2, 1, 1}, .padding = Padding::sides({0, 3, 1}, 2)}},
  };
  for (const Case& c : cases) {
    expect_agreement({c.x, c.weight, {c.weight[0]}},
                     [&](const auto& x) { return detail::ops::conv(x[0], x[1], x[2], c.options); });
  }
}

TEST(CpuConvolution, KeepsAnInfinityWithinItsWindows) {
  const NDArray x = ones({1, 32, 12, 12});
  x(0, 5, 6, 6) = std::numeric_limits<float>::infinity();
  const NDArray y = conv2d(x, ones({32, 32, 3, 3}));
  EXPECT_EQ(sum(isinf(y)).item<int>(), 32 * 9);
  EXPECT_EQ(sum(y == 32 * 9).item<int>(), 32 * (100 - 9));
}

TEST(CpuConvolution, MatchesTheReferenceAtEveryWidthOfALastTile) {
  for (std::int64_t width = 1; width <= 70; ++width) {
    expect_agreement({{1, 23, width}, {7, 23, 3}, {7}},
                     [](const auto& x) { return conv1d(x[0], x[1], x[2], {.padding = 1}); });
  }
}

TEST(CpuPooling, MatchesTheReference) {
  for (const PoolOptions& options : {PoolOptions{.kernel = 2},
                                     {.kernel = 3, .stride = {1, 2}, .padding = 1, .ceil_mode = true},
                                     {.kernel = {2, 5}, .stride = 1, .dilation = {3, 1}}}) {
    expect_agreement({{3, 11, 67, 71}},
                     [&](const auto& x) { return max_pool2d(x[0] + stop_gradient(round(x[0]) - x[0]), options); });
  }
}

TEST(CpuNormalize, MatchesTheReference) {
  for (const Shape& shape : {Shape{3, 5}, Shape{700, 257}, Shape{2, 5000}}) {
    expect_agreement({shape}, [](const auto& x) { return layer_norm(x[0]); });
    expect_agreement({shape}, [](const auto& x) { return rms_norm(flip(x[0])); });
  }
}

TEST(CpuNormalize, GivesTheSameBitsWithTheWeightInTheSamePass) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    const NDArray x = noise({4, 37}, dtype, 1), w = noise({37}, dtype, 2), b = noise({37}, dtype, 3);
    x(1) += 1e6;
    x(2) *= 1e30;
    x(3) = 0.1;
    for_each_simd_target([&] {
      EXPECT_TRUE(agree(layer_norm(x, w, b), layer_norm(x) * w + b));
      EXPECT_TRUE(agree(layer_norm(x), on_reference([&] { return layer_norm(x); }), {8, 1, false}));
    });
  }
}

TEST(CpuNormalize, MatchesTheReferenceOverChannels) {
  expect_agreement({{3, 6, 5, 7}, {6}, {6}}, [](const auto& x) { return group_norm(x[0], 2, x[1], x[2]); });
  expect_agreement({{5, 3, 9000}, {3}, {3}},
                   [](const auto& x) { return batch_norm(x[0], {}, {}, x[1], x[2], {.training = true}); });
}

TEST(CpuNormalize, GivesTheSameWithChannelsFirstAndLast) {
  const NDArray x = noise({3, 4, 20}, DType::float64, 1) + 1e6, w = noise({4}, DType::float64, 2),
                last = swapaxes(x, 1, 2);
  const Tolerance close{64, 16, false};
  EXPECT_TRUE(agree(group_norm(x, 2, w), swapaxes(group_norm(last, 2, w, {}, {.channels_last = true}), 1, 2), close));
  const NDArray running = zeros({4, 4}, DType::float64);
  EXPECT_TRUE(
      agree(batch_norm(x, running(0), running(1), {}, w, {.training = true}),
            swapaxes(batch_norm(last, running(2), running(3), {}, w, {.training = true, .channels_last = true}), 1, 2),
            close));
  EXPECT_TRUE(agree(running(range(0, 2)), running(range(2, 4)), close));
}

TEST(CpuResampling, MatchesTheReference) {
  for (const Interpolation mode : {Interpolation::nearest, Interpolation::linear, Interpolation::cubic})
    expect_agreement({{2, 5, 9, 35}}, [&](const auto& x) { return resize(x[0], {.size = {20, 71}, .mode = mode}); });
  expect_agreement({{3, 7, 13, 3}}, [](const auto& x) { return resize(x[0], {.scale = 1.5, .channels_last = true}); });
  expect_agreement({{2, 3, 300, 19}}, [](const auto& x) { return adaptive_avg_pool(x[0], {2, 7}); });
  expect_agreement({{1, 5, 2}},
                   [](const auto& x) { return resize(x[0], {.size = 500, .mode = Interpolation::linear}); });
}

TEST(CpuAttention, MatchesTheReference) {
  const NDArray mask = noise({130, 700}, DType::boolean, 5) & expand_dims(arange(130) % 9 != 0, 1);
  for (const AttentionOptions& options :
       {AttentionOptions{.heads = 3}, {.causal = true}, {.mask = mask}, {.mask = mask(all(), range(0, 1))}}) {
    expect_agreement({{2, 130, 9}, {2, 700, 9}, {700, 6}},
                     [&](const auto& x) { return attention(x[0], x[1], x[2], options); });
  }
}

TEST(CpuAttention, MatchesTheReferenceAtEveryWidthOfAPanel) {
  for (std::int64_t queries = 1; queries <= 70; queries += 3) {
    const std::int64_t keys = 1 + queries * 37 % 140;
    const NDArray by_key = noise({2, 1, keys}, DType::float32, 5), full = noise({keys, queries}, DType::float32, 6);
    for (const AttentionOptions& options : {AttentionOptions{.mask = by_key},
                                            {.mask = by_key > 0, .causal = true},
                                            {.mask = transpose(full), .causal = true}}) {
      expect_agreement({{2, 5, queries}, {2, 5, keys}, {2, keys, 19}}, [&](const auto& x) {
        return attention(swapaxes(x[0], 1, 2), swapaxes(x[1], 1, 2), flip(x[2]), options);
      });
    }
  }
}

TEST(CpuAttention, WeighsALateKeyThatOutscoresTheEarlierOnes) {
  const NDArray values = expand_dims(arange(200), 1).astype(DType::float32), scores = zeros({200});
  scores(range(0, 100)) = std::numeric_limits<float>::lowest();
  scores(range(198, 200)) = 500;
  for_each_simd_target([&] {
    EXPECT_TRUE(agree(attention(ones({20, 1}), zeros({200, 1}), values, {.mask = scores}), full({20, 1}, 198.5F)));
  });
}

TEST(CpuAttention, MindsWhatIsNotFiniteAmongManyQueries) {
  const NDArray values = array({{3.F}, {5.F}}), huge = full({20, 1}, 1e20F), first = array({true, false});
  const NDArray spoiled = array({{1.F}, {std::numeric_limits<float>::quiet_NaN()}});
  for_each_simd_target([&] {
    EXPECT_TRUE(agree(attention(huge, array({{1e20F}, {2e20F}}), values), full({20, 1}, 5.F)));
    EXPECT_TRUE(agree(attention(-huge, array({{1e20F}, {2e20F}}), values), full({20, 1}, 3.F)));
    EXPECT_TRUE(agree(attention(ones({20, 1}), spoiled, spoiled, {.mask = first}), ones({20, 1})));
    EXPECT_TRUE(all(isnan(attention(ones({20, 1}), spoiled, values))).item<bool>());
  });
}

TEST(CpuSoftmaxLoss, MatchesTheReference) {
  for (const Shape& shape : {Shape{37, 10}, Shape{5, 33}, Shape{40, 2100}}) {
    const NDArray labels = arange(shape[0]) * 7 % shape[1];
    for (const Reduction reduction : {Reduction::mean, Reduction::none})
      expect_agreement({shape},
                       [&](const auto& x) { return loss::cross_entropy(x[0] * 8, labels, {.reduction = reduction}); });
  }
}

TEST(CpuAdam, MatchesTheReference) {
  for (const bool decoupled : {false, true}) {
    expect_agreement({{70001}, {70001}}, [&](const auto& x) {
      return stack(find_op("adam_step")
                       .run({x[0], x[1], abs(x[1]) + 0.1, flip(x[0]), scalar(0.1), scalar(3.0)},
                            {{"weight_decay", 0.1}, {"decoupled", decoupled}}));
    });
  }
}

}  // namespace
}  // namespace ndtape::test
