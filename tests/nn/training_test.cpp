#include "ndtape/testing.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

using testing::AllClose;

struct Gate : nn::Layer<Gate> {
  NDArray weight = parameter("weight", array({{1.0, 2.0}, {3.0, 4.0}}));
  nn::Linear tied = child("tied", nn::Linear(weight));

  NDArray forward(const NDArray& a, const NDArray& b, const NDArray& mask) const {
    const NDArray y = matmul(a, transpose(weight) * 2) + tied(b);
    return mask.defined() ? y * mask : y;
  }
};

TEST(Layer, OfYourOwnTakesSeveralInputsEagerlyAndInAGraph) {
  const Gate gate;
  const NDArray a = array({1.0, 0.0}), b = array({0.0, 1.0});
  EXPECT_THAT(gate(a, b, NDArray()), Are({4, 10}));
  EXPECT_EQ(gate.parameters().size(), 1);
  EXPECT_THAT(gate.state(), ::testing::ElementsAre(::testing::Key("tied.weight"), ::testing::Key("weight")));

  Graph graph;
  graph.name("y", gate(a, b, graph.placeholder("mask", {2}, DType::float64)));
  EXPECT_THAT(graph.gradients("y", {{"mask", array({1.0, 0.0})}}).at("weight"), Are({2, 1, 0, 0}));
}

TEST(Layer, GetsNamesOfItsOwnInAGraph) {
  Graph graph;
  const nn::Linear first(2, 2), second(2, 2);
  second(first(first(graph.placeholder("x", {-1, 2}))));
  EXPECT_EQ(graph.parameters().size(), 4);
  EXPECT_TRUE(shares_storage(graph.get("weight_1"), second.weight()));
}

TEST(Layer, LoadsAllOfAStateOrNone) {
  const nn::Linear layer(ones({1, 2}), ones({1}));
  EXPECT_THAT(error_of([&] {
                layer.load_state({{"weight", zeros({1, 2})}, {"bais", zeros({1})}});
              }),
              Says("load_state", "\"bias\" is missing; nothing is named \"bais\""));
  EXPECT_THAT(error_of([&] {
                layer.load_state({{"weight", zeros({2, 1})}, {"bias", zeros({1})}});
              }),
              Says("load_state", "\"weight\" is float32 [2, 1], not float32 [1, 2]"));
  EXPECT_THAT(layer(ones({2})), Are({3}));
  layer.load_state({{"bias", zeros({1}, DType::float16)}}, {.strict = false});
  EXPECT_THAT(layer(ones({2})), Are({2}));
}

TEST(Layer, NamesABadSize) {
  EXPECT_THAT(error_of([] { nn::Linear(-1, 2); }), Says("Linear", "negative"));
  EXPECT_THAT(error_of([] { nn::Conv2d(4, 6, 3, {.groups = 4}); }), Says("Conv", "groups"));
  EXPECT_THAT(error_of([] { nn::Conv2d(4, 6, {3, 3, 3}); }), Says("Conv", "kernel"));
  EXPECT_THAT(error_of([] { nn::MultiheadAttention(6, 4); }), Says("MultiheadAttention", "heads"));
}

TEST(Dropout, DrawsAtEachRunOfAGraphAndNotInEvalMode) {
  const nn::Sequential model{nn::Dropout(0.25)};
  const NDArray x = ones({4000});
  Graph graph;
  const Variable y = model(graph.constant("x", x));
  EXPECT_FALSE(array_equal(y.eval(), y.eval()));
  EXPECT_THAT(unique(y.eval()).values, AreNear({0, 4.0 / 3}, 1e-6));
  EXPECT_THAT(mean(model(x)), AreNear({1}, 0.05));
  model.eval();
  EXPECT_TRUE(array_equal(model(x), x));
}

TEST(Initializers, HaveTheirStatedSpread) {
  random::seed(1);
  const Shape shape{200, 25, 2};
  const auto variance = [&](const auto& initializer) { return var(initializer(shape, DType::float64)); };
  EXPECT_THAT(variance(init::he_uniform()), AreNear({2.0 / 50}, 2e-3));
  EXPECT_THAT(variance(init::lecun_normal()), AreNear({1.0 / 50}, 1e-3));
  EXPECT_THAT(variance(init::xavier_normal()), AreNear({2.0 / 450}, 3e-4));
  EXPECT_THAT(normmax(init::truncated_normal(3)(shape, DType::float64)), AreNear({5.99}, 0.01));
  const NDArray q = reshape(init::orthogonal(2)({3, 2, 2}, DType::float64), {3, 4});
  EXPECT_THAT(matmul(q, transpose(q)), AllClose(eye(3, DType::float64) * 4, {0, 1e-14}));
}

TEST(Optimizer, StepsWithTheMeanOfAccumulatedGradients) {
  const NDArray w = zeros({1});
  optim::SGD sgd({w}, {.learning_rate = 1});
  for (const double slope : {2, 6}) sgd.accumulate([&] { return w * slope; });
  EXPECT_THAT(error_of([&] { sgd.state(); }), Says("SGD", "step_accumulated"));
  sgd.step_accumulated();
  sgd.accumulate([&] { return w * 1; });
  sgd.step_accumulated();
  EXPECT_THAT(w, Are({-5}));
}

TEST(Schedules, WarmUpAndThenStartTheNext) {
  EXPECT_THAT(optim::warmup(2, optim::linear_decay(2))(counting({6})), Are({0.5, 1, 1, 0.5, 0, 0}));
  EXPECT_THAT(optim::clip_gradients({array({-9.0, 3.0})}, {.value = 4, .norm = 1})[0], AreNear({-0.8, 0.6}));
}

TEST(Batches, GiveEachExampleOnceInEachEpoch) {
  nn::Batches batches({arange(10), arange(10) * 2}, {.size = 4});
  std::vector<NDArray> epochs;
  for (int epoch = 0; epoch < 2; ++epoch) {
    std::vector<NDArray> seen;
    for (const std::vector<NDArray>& batch : batches) {
      EXPECT_TRUE(array_equal(batch[0] * 2, batch[1]));
      seen.push_back(batch[0]);
    }
    EXPECT_TRUE(array_equal(sort(epochs.emplace_back(concat(seen))), arange(10)));
  }
  EXPECT_FALSE(array_equal(epochs[0], epochs[1]));
  EXPECT_EQ(nn::Batches({arange(10)}, {.size = 4, .drop_last = true}).size(), 2);
  EXPECT_THAT(error_of([] { nn::Batches({arange(3), arange(4)}); }), Says("Batches", "first axis"));
}

struct Training {
  void run(int steps) {
    adam.set_schedule(optim::cosine_decay(12));
    for (int step = 0; step < steps; ++step) {
      const std::vector<NDArray> batch = batches.next();
      adam.minimize([&] { return loss::mse(model(batch[0]), batch[1]); });
    }
  }

  nn::Sequential model{nn::Linear(2, 8), nn::BatchNorm(8), nn::Dropout(0.3), nn::Linear(8, 1)};
  optim::AdamW adam{model.parameters()};
  nn::Batches batches{{sin(counting({10, 2}, DType::float32)), counting({10, 1}, DType::float32)}, {.size = 4}};
};

TEST(Checkpoint, ResumesBitForBitInTheMiddleOfAnEpoch) {
  const TemporaryFolder folder;
  Training first, second;
  first.run(4);
  save_checkpoint(folder / "run", first.model, first.adam, first.batches);
  first.run(7);
  EXPECT_THAT(error_of([&] { load_checkpoint(folder / "run", second.model, second.batches); }),
              Says("load_checkpoint", "does not fit"));
  load_checkpoint(folder / "run", second.model, second.adam, second.batches);
  second.run(7);
  for (const auto& [name, x] : first.model.state()) EXPECT_TRUE(array_equal(x, second.model.state().at(name))) << name;
}

NDArray rosenbrock(const NDArray& x) {
  const NDArray head = x(range(none, -1));
  return sum(100 * square(x(range(1, none)) - square(head)) + square(1 - head));
}

TEST(LBFGS, FindsTheMinimumOfRosenbrocksValley) {
  const NDArray x = tile(array({-1.2, 1.0}), {5});
  const optim::LBFGSResult result = optim::LBFGS({x}).minimize([&] { return rosenbrock(x); });
  EXPECT_TRUE(result.converged());
  EXPECT_LT(result.evaluations, 150);
  EXPECT_THAT(x, AllClose(ones_like(x), {0, 1e-7}));
}

TEST(LBFGS, PrintsWhyItStopped) {
  using Result = optim::LBFGSResult;
  EXPECT_EQ(fmt::format("{}", Result{Result::Stop::small_gradient, 0.25, 3, 5}),
            "converged: the gradient is small (loss 0.25, iterations 3, evaluations 5)");
  EXPECT_EQ(::testing::PrintToString(Result{Result::Stop::no_descent, 2, 0, 9}),
            "not converged: no step lowers the loss (loss 2, iterations 0, evaluations 9)");
}

TEST(LBFGS, GoesOnWhereItStopped) {
  const NDArray whole = array({-1.2, 1.0}), parts = whole.copy();
  EXPECT_FALSE(optim::LBFGS({whole}, {.max_iterations = 10}).minimize([&] { return rosenbrock(whole); }).converged());
  optim::LBFGS lbfgs({parts}, {.max_iterations = 5});
  for (int call = 0; call < 2; ++call) lbfgs.minimize([&] { return rosenbrock(parts); });
  EXPECT_TRUE(array_equal(whole, parts));
}

TEST(LBFGS, BacksAwayFromTheEdgeOfADomainAndSaysWhenItCannotDescend) {
  const NDArray x = array({0.5});
  EXPECT_TRUE(optim::LBFGS({x}).minimize([&] { return x * 100 - log(x); }).converged());
  EXPECT_THAT(x, AreNear({0.01}, 1e-7));
  const auto misleading = [&] { return stop_gradient(x) * 2 - x; };
  EXPECT_EQ(optim::LBFGS({x}).minimize(misleading).stop, optim::LBFGSResult::Stop::no_descent);
  EXPECT_THAT(x, AreNear({0.01}, 1e-7));
}

}  // namespace
}  // namespace ndtape::test
