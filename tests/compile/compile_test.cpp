#include <random>
#include <thread>

#include "ndtape/testing.hpp"
#include "support/gradients.hpp"
#include "support/samples.hpp"
#include "support/seeds.hpp"
#include "support/simd_targets.hpp"

namespace ndtape::test {
namespace {

using testing::AllClose;

TEST(Compile, TracesOnceForEachLayoutAndFreezesOnlyCppState) {
  int traces = 0;
  double frozen = 1;
  const NDArray scale = scalar(2.0);
  const auto f = compile([&](const NDArray& x) { return ++traces, x * scale + frozen; });
  const NDArray first = f(counting({2}));
  scale += 1;
  frozen = 100;
  EXPECT_THAT(f(counting({3, 2})(1)), Are({7, 10}));
  EXPECT_EQ(traces, 1);
  EXPECT_THAT(f(flip(counting({2}))), Are({103, 100}));
  EXPECT_EQ(traces, 2);
  EXPECT_THAT(first, Are({1, 3}));
  EXPECT_THAT(gradient_of(f, counting({2})), Are({3, 3}));
}

TEST(Compile, GivesEveryOpsResultsAndGradients) {
  int replayed = 0;
  for (const Sample& sample : samples()) {
    if (sample.special || sample.op.starts_with("list_")) continue;
    int calls = 0;
    const Op& op = find_op(sample.op);
    const auto eager = [&](const std::vector<NDArray>& x) {
      ++calls;
      std::vector<NDArray> y = op.run(x, sample.attrs);
      for (const NDArray& g :
           sample.upstream.empty() ? std::vector<NDArray>() : op.backward(x, sample.upstream, sample.attrs))
        y.push_back(g);
      return y;
    };
    const auto f = compile(eager);
    random::Generator generator(1);
    // Sizes that were drawn may not fit.
    error_of([&] { f(sample.redraw(generator)); });
    const std::vector<NDArray> found = f(sample.inputs);
    replayed += calls == 1 ? 1 : 0;
    const std::vector<NDArray> expected = eager(sample.inputs);
    for (std::size_t i = 0; i < found.size(); ++i) {
      ASSERT_EQ(found[i].defined(), expected[i].defined()) << sample.label;
      if (!found[i].defined()) continue;
      // A gradient may be summed over a broadcast, and a fused sum has an order of its own.
      const bool is_exact = definition_of(op).elementwise && i < sample.outputs.size();
      const double slack =
          is_exact || !detail::is_inexact(found[i].dtype()) ? 0 : 64 * detail::epsilon(found[i].dtype());
      EXPECT_THAT(found[i], AllClose(expected[i], {slack, slack})) << sample.label << ", result " << i;
    }
  }
  EXPECT_GT(replayed, 1000);
}

/// Element-wise ops, views and writes in a random order, on arrays long enough for chains to be cut into blocks.
std::vector<NDArray> tangle(int seed, std::vector<NDArray> pool) {
  std::mt19937 choice(seed);
  const auto any_array = [&] { return pool[choice() % pool.size()]; };
  const auto operand = [&]() -> NDArray {
    const NDArray x = any_array();
    switch (choice() % 8) {
      case 0:
        return x(choice() % x.shape()[0]);
      case 1:
        return x(all(), range(3, 4));
      case 2:
        return flip(x, choice() % 2);
      case 3:
        return x(1, 2);
      default:
        return x;
    }
  };
  for (int step = 0; step < 25; ++step) {
    const NDArray a = any_array(), b = operand();
    switch (choice() % 10) {
      case 0:
        a += b * 0.25;
        break;
      case 1:
        a(range(1, none)) = a(range(none, -1));
        break;
      case 2:
        tanh(in_place(a));
        break;
      case 3:
        pool.push_back(where(a > b, a, 0.5));
        break;
      case 4:
        pool.push_back(clip(a - b, -1, 1.5));
        break;
      case 5:
        pool.push_back(choice() % 2 == 0 ? ones_like(a) : sin(counting(a.shape(), a.dtype())));
        break;
      case 6:
        pool.push_back(a - max(a, 0));
        break;
      case 7:
        pool.push_back(a.astype(DType::float64).astype(a.dtype()));
        break;
      default:
        pool.push_back(sigmoid(a * b) + a * b);
    }
  }
  return {any_array(), transpose(pool.back()), any_array()(0)};
}

TEST(Compile, MatchesEagerCodeOnRandomProgramsWithWrites) {
  for (int seed = 0; seed < 100 * static_cast<int>(seed_count()); ++seed) {
    random::Generator generator(seed);
    const Shape shape = std::array<Shape, 5>{{{3, 5}, {4, 33}, {3, 1100}, {40, 1000}, {3, 9001}}}[seed % 5];
    const NDArray ours = generator.normal(shape), theirs = ours.copy();
    const auto f = compile([&](NDArray x, NDArray y) { return tangle(seed, {x, y, ours}); });
    for (int call = 0; call < 3; ++call) {
      const NDArray x = generator.normal(shape), y = generator.normal(shape), x2 = x.copy(), y2 = y.copy();
      std::vector<NDArray> found = f(x, y), expected = tangle(seed, {x2, y2, theirs});
      found.insert(found.end(), {x, y, ours});
      expected.insert(expected.end(), {x2, y2, theirs});
      for (std::size_t i = 0; i < found.size(); ++i)
        ASSERT_TRUE(array_equal(found[i], expected[i])) << seed << " " << i;
    }
  }
}

TEST(Compile, RoundsEachPairOfCheapOpsAsEagerCodeDoes) {
  using Arg = const NDArray&;
  const std::vector<NDArray (*)(Arg, Arg)> ops{[](Arg a, Arg b) { return a + b; }, [](Arg a, Arg b) { return a - b; },
                                               [](Arg a, Arg b) { return b - a; }, [](Arg a, Arg b) { return a * b; },
                                               [](Arg a, Arg) { return relu(a); }};
  const auto every_pair = [&](Arg a, Arg b, Arg c) {
    std::vector<NDArray> results;
    // A different start for each keeps the compiler from sharing the first op among pairs.
    for (const auto first : ops) {
      for (const auto second : ops) results.push_back(second(first(a / (std::ssize(results) + 1), b), c));
    }
    return results;
  };
  for (const DType dtype : {DType::float32, DType::float64}) {
    random::Generator generator(1);
    const NDArray a = generator.normal({3, 1201}, dtype);
    for (const Shape& shape : {Shape{3, 1201}, Shape{3, 1}}) {
      const NDArray b = generator.normal(shape, dtype), c = generator.normal(shape, dtype);
      for_each_simd_target([&] {
        const std::vector<NDArray> expected = every_pair(a, b, c);
        const auto f = compile(every_pair);
        f(a, b, c);
        const std::vector<NDArray> found = f(a, b, c);
        for (std::size_t i = 0; i < expected.size(); ++i) EXPECT_THAT(found[i], testing::ArrayEq(expected[i])) << i;
      });
    }
  }
}

TEST(Compile, ReplaysAWholeTrainingStepInEitherMode) {
  const auto train = [](auto prepare) {
    random::seed(3);
    // A bias before the normalisation would have only round-off for its gradient, which Adam magnifies.
    const nn::Sequential model{nn::Conv1d(2, 4, 2, {}, {.bias = false}),
                               nn::BatchNorm(4),
                               relu,
                               nn::Dropout(0.3),
                               nn::Flatten(),
                               nn::Linear(8, 3)};
    optim::AdamW adam(model.parameters(), {.learning_rate = 0.05});
    adam.set_schedule(optim::warmup(3, optim::cosine_decay(9)));
    adam.set_clipping({.norm = 0.5});
    const auto step = prepare([&](const NDArray& x, const NDArray& y) {
      for (int half = 0; half < 2; ++half) adam.accumulate([&] { return loss::cross_entropy(model(x(half)), y); });
      adam.step_accumulated();
    });
    for (int i = 0; i < 10; ++i) {
      model.train(i % 4 != 3);
      step(random::normal({2, 5, 2, 3}), random::integers(0, 3, {5}));
    }
    return model.state();
  };
  const NamedArrays eager = train([](auto f) { return f; });
  for (const auto& [name, x] : train([](auto f) { return compile(f); }))
    EXPECT_THAT(x, testing::AllClose(eager.at(name), {.rtol = 1e-4, .atol = 1e-5})) << name;
}

TEST(Compile, TellsAnArgumentFromTheSameArrayCaptured) {
  const NDArray w = array({2.0});
  const auto f = compile([&](const NDArray& x) { return gradient_of([&](const NDArray&) { return x * w; }, w); });
  for (int call = 0; call < 2; ++call) {
    EXPECT_THAT(f(w), Are({4}));
    EXPECT_THAT(f(array({5.0})), Are({5}));
  }
  const auto g = compile([](NDArray a, NDArray b) { return (a += 1) * b; });
  EXPECT_THAT(g(array({1.0}), w), Are({4}));
  EXPECT_THAT(g(w, w), Are({9}));
}

TEST(Compile, RefusesToFreezeAValue) {
  const NDArray captured = scalar(1.0);
  EXPECT_THAT(error_of([&] { compile([&] { return scalar(captured.item<double>()); })(); }),
              Says("compile", "reads the elements"));
  const auto f = compile([](NDArray x) { return reshape(x, shape_of(transpose(x))) * sum(arange(3)).item<int>(); });
  f(ones({1, 2}));
  EXPECT_THAT(f(counting({1, 2})), Are({2, 1}, {0, 3}));
}

TEST(Compile, ReportsABadIndexAtEveryCall) {
  const auto f = compile([](NDArray x, NDArray i) { return take(x, i, 0); });
  f(counting({2}), scalar(0));
  EXPECT_THAT(error_of([&] { f(counting({2}), scalar(2)); }), Says("take", "index 2"));
  EXPECT_THAT(f(counting({2}), scalar(1)), Are({1}));
}

TEST(Compile, HonoursCustomOpsAndReplacedKernels) {
  const auto twice = custom_op(
      "twice", [](const NDArray& x) { return x * (2 * x.item<double>() / x.item<double>()); },
      [](const NDArray& g, const NDArray&, const NDArray&) { return g * 2; });
  const auto f = compile([&](NDArray x) { return twice(x); });
  const auto g = compile([](NDArray x) { return exp(x + 0); });
  for (const double x : {1, 3}) EXPECT_THAT(f(scalar(x)), Are({2 * x}));
  g(scalar(0.0));
  const Kernel original = register_kernel("exp", Backend::cpu, DType::float64,
                                          [](const KernelCall& call) { *call.output().data<double>() = 7; });
  for (int call = 0; call < 2; ++call) EXPECT_THAT(g(scalar(0.0)), Are({7}));
  register_kernel("exp", Backend::cpu, DType::float64, original);
}

TEST(Compile, ServesManyThreadsAndManyShapes) {
  const auto f = compile([](NDArray x) { return std::pair(sum(x * x + 1), x + 1); });
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      for (int n = 0; n < 300; ++n)
        ASSERT_THAT(f(full({n % 70}, 1.0 * thread)).first, Are({n % 70 * (thread * thread + 1.0)}));
    });
  }
}

TEST(GraphRuns, SeeNewWeightsAndNameAFailingNodeOnceCompiled) {
  Graph graph;
  const Variable y =
      graph.name("y", take(graph.variable("w", counting({3})) * 2, graph.placeholder("i", {}, DType::int32), 0));
  for (const int i : {0, 1, 2}) EXPECT_THAT(y.eval({{"i", scalar(i)}}), Are({2.0 * i}));
  graph.set("w", full({3}, 5.0));
  EXPECT_THAT(y.eval({{"i", scalar(0)}}), Are({10}));
  EXPECT_THAT(error_of([&] { y.eval({{"i", scalar(3)}}); }), Says("take", "at node \"y\""));
}

TEST(Checkpoint, GivesTheSameGradientsDrawsAndStatistics) {
  const auto run = [](auto prepare) {
    random::seed(5);
    const nn::Sequential block{nn::Linear(4, 4), nn::BatchNorm(4), nn::Dropout(0.4),
                               [](const NDArray& x) { return tanh(x); }};
    const auto f = prepare([&](const NDArray& x) { return block(x) + x; });
    std::vector<NDArray> sources = block.parameters();
    const NDArray x = sources.emplace_back(random::normal({6, 4}));
    Tape tape;
    tape.watch(sources);
    const NDArray y = square(f(f(x)));
    std::vector<NDArray> found = tape.gradient(y, sources);
    found.insert(found.end(), {y, block.state().at("1.running_var"), random::normal({2})});
    return found;
  };
  const std::vector<NDArray> expected = run([](auto f) { return f; }),
                             found = run([](auto f) { return checkpoint(f); });
  for (std::size_t i = 0; i < found.size(); ++i) EXPECT_THAT(found[i], AllClose(expected[i], {1e-5, 1e-4})) << i;
}

TEST(Checkpoint, RunsAgainForEachOrderAndNoticesAChange) {
  int calls = 0;
  double factor = 1;
  const auto cube = checkpoint([&](const NDArray& x) { return ++calls, x * x * x * factor; });
  EXPECT_THAT(grad(cube)(scalar(2.0)), Are({12}));
  EXPECT_EQ(calls, 2);
  EXPECT_THAT(grad(grad(cube))(scalar(5.0)), Are({30}));
  const auto changing = [&](const NDArray& x) {
    const NDArray y = cube(x);
    return ++factor, y;
  };
  EXPECT_THAT(error_of([&] { grad(changing)(scalar(2.0)); }), Says("checkpoint", "another result"));
}

TEST(Checkpoint, RefusesASecondRunOnOtherWeights) {
  const NDArray table = zeros({2}, DType::float64);
  for (const std::vector<NDArray>& gains : {std::vector{scalar(0.0), scalar(0.0)}, {table(0), table(1)}}) {
    Tape tape;
    tape.watch(gains);
    std::size_t layer = 0;
    const auto block = checkpoint([&](const NDArray& x) { return x + gains[layer] * x; });
    const NDArray first = block(scalar(1.0));
    layer = 1;
    EXPECT_THAT(error_of([&] { tape.gradient(block(first), gains); }), Says("checkpoint", "other arrays"));
  }
}

}  // namespace
}  // namespace ndtape::test
