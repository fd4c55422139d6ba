// Plans for networks: layouts, epilogues and packed weights, which all have to leave every bit as it is.

#include <limits>
#include <random>

#include <gmock/gmock.h>

#include "ndtape/ndtape.hpp"
#include "support/seeds.hpp"
#include "support/simd_targets.hpp"

namespace ndtape::test {
namespace {

using std::int64_t;
using ::testing::HasSubstr;
using ::testing::Not;
using X = const NDArray&;
using List = std::vector<NDArray>;

NDArray values(const Shape& shape, double scale = 1) {
  const int64_t size = detail::element_count(shape);
  return reshape(sin(square(arange(size) + size % 7) * 0.37) * scale, shape).astype(DType::float32);
}

bool have_same_bits(X a, X b) {
  const NDArray x = a.contiguous(), y = b.contiguous();
  const auto is_same = [](float u, float v) {
    return std::isnan(u) ? std::isnan(v) : u == v && std::signbit(u) == std::signbit(v);
  };
  return x.shape() == y.shape() && std::ranges::equal(x.to_vector<float>(), y.to_vector<float>(), is_same);
}

/// Holds a replay to the eager call, and gives the plan as text.
template <class F> std::string expect_same_bits(const F& f, X x) {
  const auto compiled = compile(f);
  compiled(zeros_like(x));
  const List found = compiled(x), expected = f(x);
  for (std::size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(have_same_bits(found[i], expected[i])) << "result " << i;
  EXPECT_TRUE(compiled.explain(x).compiled);
  return to_string(compiled.explain(x));
}

/// Random layers on images, with the joins, views and other consumers that real networks have.
class RandomNetwork {
 public:
  RandomNetwork(std::uint64_t seed, X x) : generator_(seed), pool_{x} {}

  List run() {
    for (int step = 0; step < 12; ++step) pool_.push_back(next(pool_.back()));
    return {pool_.back(), pool_[below(std::ssize(pool_))]};
  }

 private:
  int64_t below(int64_t limit) { return static_cast<int64_t>(generator_() % static_cast<std::uint64_t>(limit)); }
  int64_t one_of(std::initializer_list<int64_t> choices) { return choices.begin()[below(std::ssize(choices))]; }

  NDArray convolved(X x, int64_t outputs, int64_t kernel, int64_t groups) {
    const int64_t inputs = x.shape()[1] / groups, stride = x.shape()[2] > 8 ? one_of({1, 1, 2}) : 1;
    const NDArray bias = below(3) == 0 ? NDArray() : values({outputs});
    return conv2d(x, values({outputs, inputs, kernel, kernel}, 1.5 / std::sqrt(inputs * kernel * kernel)), bias,
                  {.stride = stride, .padding = Padding::same, .dilation = one_of({1, 1, 1, 2}), .groups = groups});
  }

  NDArray partner(X x) const {
    const auto found = std::ranges::find(pool_, x.shape(), &NDArray::shape);
    return *found;
  }

  NDArray next(X x) {
    const int64_t channels = x.shape()[1], kind = below(22);
    if (kind < 6) {
      const int64_t outputs = one_of({8, 16, 20, 32, 40, 72});
      return convolved(x, outputs, one_of({1, 1, 3, 3, 2}), channels % 2 == 0 && kind == 0 ? 2 : 1);
    }
    if (kind < 8) return convolved(x, channels, one_of({3, 4, 5}), channels);
    if (kind < 12)
      return kind == 8 ? relu(x) : kind == 9 ? clip(x, -0.5, 1) : kind == 10 ? silu(x) : leaky_relu(x, 0.1);
    if (kind == 12) return x + partner(x);
    if (kind == 13)
      return batch_norm(x, values({channels}), values({channels}) + 2, values({channels}), values({channels}));
    if (kind == 14) return max_pool2d(x, {.kernel = 3, .stride = 1, .padding = 1});
    if (kind == 15) return avg_pool2d(x, {.kernel = 2, .stride = 1, .padding = Padding::same});
    if (kind == 16) return concat({partner(x), x}, 1);
    if (kind == 17) return channels > 16 ? x(range(0, none), range(3, none)) : flip(x, 3);
    if (kind == 18) return softmax(x, 1) * sigmoid(max(x, {2, 3}, {.keepdims = true}));
    if (kind == 19) return values(x.shape()) - x;
    if (kind == 20 && x.shape()[2] <= 12)
      return conv_transpose2d(x, values({channels, 24, 4, 3}, 0.1), values({24}), {.stride = 2, .padding = 1});
    return moveaxis(gelu(linear(moveaxis(x, 1, -1), values({32, channels}, 0.2), values({32}))), -1, 1);
  }

  std::mt19937_64 generator_;
  List pool_;
};

TEST(NetworkPlans, GiveTheBitsOfEagerCalls) {
  const int threads = num_threads();
  for (std::uint64_t seed = 0; seed < 40 * seed_count(); ++seed) {
    SCOPED_TRACE(seed);
    const NDArray x = values({seed % 2 == 0 ? 1 : 2, seed % 3 == 0 ? 3 : 32, seed % 5 == 0 ? 19 : 11, 13});
    if (seed % 8 == 7) x(0, 1, 2, 3) = std::numeric_limits<float>::quiet_NaN();
    const auto check = [&] { expect_same_bits([&](X y) { return RandomNetwork(seed, y).run(); }, x); };
    set_num_threads(seed % 4 == 1 ? 3 : 1);
    seed % 5 == 2 ? for_each_simd_target(check) : check();
  }
  set_num_threads(threads);
}

TEST(NetworkPlans, GiveTheBitsOfEagerGradients) {
  const List weights{values({32, 3, 3, 3}, 0.3), values({48, 32, 3, 3}, 0.1), values({48, 1, 3, 3}, 0.3),
                     values({32, 48, 1, 1}, 0.2), values({20, 32, 3, 3}, 0.1)};
  const auto gradients = [&](X x) {
    Tape tape;
    tape.watch(weights);
    const NDArray a = relu(conv2d(x, weights[0], {}, {.stride = 2, .padding = 1})),
                  b = relu(conv2d(a, weights[1], {}, {.padding = 1}));
    const NDArray c = conv2d(silu(conv2d(b, weights[2], {}, {.padding = 1, .groups = 48})), weights[3]) + a;
    const NDArray y = conv2d(c, weights[4], {}, {.stride = 2});
    return tape.gradient(y, weights, values(y.shape()));
  };
  EXPECT_THAT(expect_same_bits(gradients, values({3, 3, 28, 30})), Not(HasSubstr("copy")));
}

TEST(NetworkPlans, MakeOneStepOfAConvolutionItsBatchNormItsResidualAndItsActivation) {
  const NDArray w = values({32, 32, 3, 3}, 0.1), mean = values({32}), variance = mean + 2;
  const auto block = [&](X x) {
    const NDArray y = relu(conv2d(x, w, {}, {.padding = 1}));
    const NDArray z = relu(batch_norm(conv2d(y, w, {}, {.padding = 1}), mean, variance, mean, mean) + y);
    return List{conv2d(max_pool2d(z, {.kernel = 2}), w)};
  };
  const std::string plan = expect_same_bits(block, values({1, 32, 12, 12}));
  EXPECT_THAT(plan, HasSubstr("fused(convolve, relu)"));
  EXPECT_THAT(plan, HasSubstr("fused(convolve, subtract, multiply, add, add, relu)"));
  EXPECT_THAT(plan, Not(HasSubstr("copy")));
}

TEST(NetworkPlans, FuseIntoProductsOfEveryShape) {
  for (const auto& [m, k, n] : {std::array<int64_t, 3>{2, 40, 700}, {50, 20, 30}, {7, 600, 150}, {300, 530, 250}}) {
    const NDArray w = values({k, n}, 0.1), turned = values({n, k}, 0.1), bias = values({n}), rest = values({3, m, n});
    const auto layers = [&](X x) {
      return List{gelu(matmul(x, w) + bias), clip(rest + linear(x, turned, bias) * 0.5, 0, 1),
                  relu(matmul(x(1), w) - rest(0))};
    };
    const std::string plan = expect_same_bits(layers, values({3, m, k}));
    EXPECT_THAT(plan, HasSubstr("fused(matmul, add, gelu)"));
    EXPECT_THAT(plan, HasSubstr("fused(matmul, add, multiply, add, clip)"));
    EXPECT_THAT(plan, HasSubstr("fused(matmul, subtract, relu)"));
  }
}

TEST(NetworkPlans, KeepTheSignsOfZerosAtBounds) {
  const NDArray w = values({40, 40}), signs = values({40});
  const auto bounded = [&](X x) {
    const auto zeros = [&](int i) { return matmul(x(i), w) * signs; };
    return List{relu(zeros(0)), clip(zeros(1), -1, 0), clip(zeros(2), -1, 1), clip(zeros(3), -0.0, 1)};
  };
  EXPECT_THAT(expect_same_bits(bounded, zeros({4, 40, 40})), HasSubstr("fused(matmul, multiply, relu)"));
}

TEST(NetworkPlans, MultiplyBeforeAnOperandIsWrittenTo) {
  const NDArray w = values({40, 40}), bias = values({40});
  expect_same_bits(
      [&](X x) {
        const NDArray own = x * 2, product = matmul(own, w);
        own.assign(own + 1);
        return List{product + own, bias - matmul(own, w)};
      },
      values({40, 40}));
}

TEST(NetworkPlans, HonourAReplacedActivation) {
  const NDArray w = values({32, 32, 1, 1});
  const Kernel original = register_kernel("relu", Backend::cpu, DType::float32, [](const KernelCall& call) {
    std::fill_n(call.output().data<float>(), call.output().size, 7.F);
  });
  const auto f = compile([&](X x) { return conv2d(relu(conv2d(x, w)), ones({32, 32, 1, 1})); });
  f(values({1, 32, 9, 9}));
  const NDArray y = f(values({1, 32, 9, 9}));
  register_kernel("relu", Backend::cpu, DType::float32, original);
  EXPECT_TRUE(array_equal(y, full({1, 32, 9, 9}, 7.F * 32)));
}

// What a graph held shows in the allocator's cache once it is gone.
TEST(NetworkPlans, KeepAHalfConstantNarrow) {
  constexpr int64_t size = 512;
  {
    Graph graph;
    const NDArray weight = graph.constant("w", ones({size, size}, DType::float16));
    graph.name("y", matmul(graph.placeholder("x", {1, size}), weight.astype(DType::float32)));
    for (int run = 0; run < 3; ++run) EXPECT_EQ(graph["y"].eval({{"x", ones({1, size})}}).at<int64_t>(0, 7), size);
    release_cached_memory();
  }
  EXPECT_LT(cached_memory(), size * size * sizeof(float));
}

TEST(NetworkPlans, LeaveNoCachedBlockOfEverySizeFromAFirstRun) {
  constexpr int64_t unit = 1 << 16;
  Graph graph;
  NDArray y = graph.placeholder("x", {unit});
  for (int step = 0; step < 11; ++step) y = pad(y, {0}, {unit});
  graph.name("y", sum(y));
  release_cached_memory();
  EXPECT_EQ(graph["y"].eval({{"x", ones({unit})}}).item<int64_t>(), unit);
  // At most two arrays of up to 12 units live at once, and all of them have 78.
  EXPECT_LE(cached_memory(), 36 * unit * sizeof(float));
}

TEST(NetworkPlans, ARunnersPackedWeightsGiveTheGraphsBitsAndFollowUpdates) {
  Graph graph;
  NDArray y = graph.placeholder("x", {-1, 3, 24, 24});
  const auto layer = [&](const char* name, const Shape& shape, const ConvOptions& options) {
    y = relu(conv2d(y, graph.variable(name, values(shape, 0.2)), {}, options));
  };
  layer("stem", {40, 3, 5, 5}, {.stride = 2, .padding = 2});
  layer("wide", {36, 40, 3, 3}, {.padding = 1});
  layer("depthwise", {36, 1, 3, 3}, {.padding = 1, .groups = 36});
  layer("pointwise", {80, 36, 1, 1}, {});
  layer("grouped", {64, 40, 1, 3}, {.groups = 2});
  layer("sparse", {16, 64, 2, 2}, {.stride = 5});
  graph.name("y", y);
  Runner runner(graph, {.outputs = {"y"}});
  const NDArray x = values({2, 3, 24, 24});
  for (const char* changed : {"stem", "wide", "depthwise", "pointwise"}) {
    EXPECT_TRUE(have_same_bits(runner.run({x})[0], graph.run({"y"}, {{"x", x}}).at("y"))) << changed;
    EXPECT_TRUE(have_same_bits(runner.run({x})[0], runner.run({x})[0]));
    graph.set(changed, flip(graph.get(changed), 0).copy());
    runner.set_weights({{changed, graph.get(changed)}});
  }
}

}  // namespace
}  // namespace ndtape::test
