// Layers and optimisers against what scripts/make_training_fixture.py had PyTorch compute.

#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using testing::AllClose;

NamedArrays stored(const std::string& prefix) {
  NamedArrays found;
  for (const auto& [name, x] : load_safetensors("fixtures/training.safetensors")) {
    if (name.starts_with(prefix + "/")) found.emplace(name.substr(prefix.size() + 1), x);
  }
  return found;
}

template <class Loss> NDArray twenty_losses(optim::Optimizer&& optimizer, const Loss& loss) {
  std::vector<NDArray> losses(20);
  for (NDArray& value : losses) value = optimizer.minimize(loss);
  return stack(losses);
}

nn::Sequential stored_cnn() {
  nn::Sequential model{nn::Conv2d(2, 4, 3, {.padding = 1}, {.bias = false}),
                       nn::BatchNorm(4),
                       relu,
                       nn::MaxPool2d({.kernel = 2}),
                       nn::Conv2d(4, 6, 3, {.stride = 2, .padding = 1, .groups = 2}),
                       [](const NDArray& x) { return gelu(x); },
                       nn::Flatten(),
                       nn::Linear(24, 3)};
  model.load_state(stored("cnn/start"));
  return model;
}

TEST(PyTorch, IsFollowedForTwentyStepsOfACnn) {
  NamedArrays data = stored("cnn");
  const nn::Sequential model = stored_cnn();
  EXPECT_THAT(twenty_losses(optim::Adam(model.parameters(), {.learning_rate = 0.01}),
                            [&] { return loss::cross_entropy(model(data["x"]), data["y"]); }),
              AllClose(data["losses"], {0, 1e-4}));
  model.eval();
  EXPECT_THAT(model(data["x"]), AllClose(data["evaluated"], {0, 1e-4}));
  EXPECT_THAT(model.state().at("1.num_batches_tracked"), Are({20}));
}

TEST(PyTorch, IsFollowedByTheSameCnnInAGraph) {
  NamedArrays data = stored("cnn");
  const nn::Sequential model = stored_cnn();
  Graph graph;
  const Variable x = graph.placeholder("x", {-1, 2, 8, 8});
  graph.mark_loss(graph.name("loss", loss::cross_entropy(model(x), data["y"])).name());
  model.eval();
  const Variable evaluated = model(x);
  EXPECT_THAT(twenty_losses(optim::Adam(graph.parameters(), {.learning_rate = 0.01}),
                            [&] {
                              return graph.loss({{"x", data["x"]}});
                            }),
              AllClose(data["losses"], {0, 1e-4}));
  EXPECT_THAT(evaluated.eval({{"x", data["x"]}}), AllClose(data["evaluated"], {0, 1e-4}));
  EXPECT_THAT(model(data["x"]), AllClose(data["evaluated"], {0, 1e-4}));
  EXPECT_EQ(graph["1.running_mean"].role(), Role::frozen);
}

TEST(PyTorch, IsFollowedForTwentyStepsOfATransformerBlock) {
  NamedArrays data = stored("transformer");
  const nn::TransformerEncoderLayer model(
      8, 2, {.hidden = 16, .activation = [](const NDArray& x) { return gelu(x); }, .norm_first = true});
  model.load_state(stored("transformer/start"));
  const nn::AttentionMasks masks{.key_mask = data["kept"], .causal = true};
  Graph graph;
  const Variable built = model(graph.placeholder("x", {-1, -1, 8}), masks);
  EXPECT_THAT(twenty_losses(optim::SGD(model.parameters(), {.learning_rate = 0.1, .momentum = 0.9}),
                            [&] { return loss::mse(model(data["x"], masks), data["y"]); }),
              AllClose(data["losses"], {0, 1e-4}));
  EXPECT_THAT(built.eval({{"x", data["x"]}}), AllClose(model(data["x"], masks)));
}

template <class Recurrent> void expect_stored_recurrence(const std::string& name) {
  NamedArrays data = stored("recurrent"), expected = stored(name);
  const Recurrent model(3, 2, {.layers = 2, .bidirectional = true});
  model.load_state(stored(name + "/start"));
  const auto y = model(data["x"], {.lengths = data["lengths"]});
  EXPECT_THAT(y.output, AllClose(expected["output"], {0, 1e-6})) << name;
  EXPECT_THAT(y.hidden, AllClose(expected["hidden"], {0, 1e-6})) << name;
  Graph graph;
  const Variable built = model(graph.placeholder("x", {-1, -1, 3}), {.lengths = data["lengths"]}).output;
  EXPECT_THAT(built.eval({{"x", data["x"]}}), AllClose(y.output)) << name;
  EXPECT_EQ(graph.parameters().size(), 16);
}

TEST(PyTorch, GivesTheSameForStackedBidirectionalRecurrences) {
  expect_stored_recurrence<nn::RNN>("RNN");
  expect_stored_recurrence<nn::GRU>("GRU");
  expect_stored_recurrence<nn::LSTM>("LSTM");
}

TEST(PyTorch, GivesTheSameForTheOtherLayers) {
  const nn::Sequential model{nn::Embedding(5, 4, {.padding_index = 0}),
                             nn::ConvTranspose1d(3, 4, 2, {.stride = 2}),
                             nn::GroupNorm(2, 4),
                             nn::PReLU(4),
                             nn::AvgPool1d({.kernel = 2}),
                             nn::RMSNorm(4),
                             nn::LayerNorm({4, 4})};
  model.load_state(stored("others/start"));
  EXPECT_THAT(model(stored("others")["x"]), AllClose(stored("others")["output"], {0, 1e-5}));
}

template <class Optimizer, class Options>
void expect_descent(
    const std::string& name, const Options& options,
    const std::function<void(optim::Optimizer&)>& prepare = [](auto&) {}) {
  const NDArray a = array({1.0, -2.0}), b = array({0.5});
  Optimizer optimizer({a, b}, options);
  prepare(optimizer);
  for (int step = 0; step < 8; ++step) optimizer.minimize([&] { return sum(square(a - b) * square(a)); });
  // PyTorch's clipping adds 1e-6 to the norm.
  EXPECT_THAT(concat({a, b}), AllClose(stored("descent").at(name), {0, name == "clipped" ? 1e-6 : 1e-12})) << name;
}

TEST(PyTorch, IsFollowedByEachOptimiserAndSchedule) {
  using namespace optim;
  expect_descent<AdamW>("AdamW", AdamWOptions{.learning_rate = 0.1, .weight_decay = 0.2});
  expect_descent<RMSprop>("RMSprop", RMSpropOptions{});
  expect_descent<RMSprop>("centered",
                          RMSpropOptions{.alpha = 0.9, .weight_decay = 0.1, .momentum = 0.5, .centered = true});
  expect_descent<Adagrad>("Adagrad", AdagradOptions{.learning_rate = 0.1, .initial_sum = 0.3});
  expect_descent<AdamW>("groups", AdamWOptions{.learning_rate = 0.1}, [](Optimizer& o) {
    o.set_group({o.parameters()[1]}, {.rate_factor = 0.1, .weight_decay = 0});
  });
  expect_descent<SGD>("clipped", SGDOptions{.learning_rate = 0.05}, [](Optimizer& o) { o.set_clipping({.norm = 2}); });
  for (const auto& entry :
       {std::pair{"step", step_decay(3, 0.5)}, {"linear", linear_decay(5, 0.2)}, {"cosine", cosine_decay(8, 0.1)}})
    expect_descent<SGD>(entry.first, SGDOptions{.learning_rate = 0.01},
                        [&](Optimizer& o) { o.set_schedule(entry.second); });
}

}  // namespace
}  // namespace ndtape::test
