#include <cmath>

#include "ndtape/ndtape.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

using ::testing::ElementsAre;

TEST(NamePattern, HasAStarForAnyText) {
  for (const char* pattern : {"a.b.ab", "*", "a*", "*ab", "a*b*b", "**.*", "a.b.ab*"})
    EXPECT_TRUE(detail::matches_pattern("a.b.ab", pattern)) << pattern;
  for (const char* pattern : {"", "a", "b*", "*a", "a.b.a*ab", "*b*b*b"})
    EXPECT_FALSE(detail::matches_pattern("a.b.ab", pattern)) << pattern;
}

TEST(Freeze, HoldsForAnOptimiserThatHasTheParametersAlready) {
  const nn::Sequential model{nn::Linear(scalar(1.0)(newaxis, newaxis)), nn::Linear(scalar(1.0)(newaxis, newaxis))};
  optim::SGD sgd(model.parameters(), {.learning_rate = 0.25});
  const auto step = compile([&] { sgd.minimize([&] { return sum(model(array({1.0}))); }); });
  model.freeze({"0.*"});
  EXPECT_EQ(model.named_parameters().begin()->first, "1.weight");
  step(), step();
  EXPECT_THAT(model.state().at("0.weight"), Are({1}));
  model.unfreeze();
  step();
  EXPECT_THAT(model.state().at("0.weight"), Are({0.875}));
  EXPECT_THAT(error_of([&] { model.freeze({"1.*", "2.*"}); }), Says("freeze", "\"2.*\""));
  EXPECT_EQ(model.parameters().size(), 2);
}

TEST(Freeze, RefusesOnePartOfAnArray) {
  const std::vector<NDArray> parts = split(ones({2, 1}), 2);
  const nn::Sequential model{nn::Linear(parts[0]), nn::Linear(parts[1])};
  EXPECT_THAT(error_of([&] { model.freeze({"0.*"}); }), Says("freeze", "parts of one array"));
}

TEST(GraphState, IsFrozenByPatternAndLoadedByName) {
  Graph graph;
  for (const char* name : {"a.0.w", "a.1.w", "b.w"}) graph.variable(name, ones({1}));
  graph.freeze({"a.*.w"});
  EXPECT_EQ(graph.parameters().size(), 1);
  const auto [missing, unused] = graph.load_state({{"a.1.w", array({2.0})}, {"c", ones({1})}}, {.strict = false});
  EXPECT_THAT(missing, ElementsAre("a.0.w", "b.w"));
  EXPECT_THAT(unused, ElementsAre("c"));
  EXPECT_THAT(graph.state().at("a.1.w"), Are({2}));
}

struct Mixed : nn::Layer<Mixed> {
  NDArray gain = parameter("gain", ones({4}));
  const nn::Sequential front = child("front", nn::Sequential{nn::Linear(4, 4), relu, nn::LayerNorm(4)});
  nn::TransformerEncoderLayer block = child("block", nn::TransformerEncoderLayer(4, 2));
  nn::GRU gru = child("gru", nn::GRU(4, 4));
  std::vector<nn::BatchNorm> norms{child("norm", nn::BatchNorm(3))};

  NDArray forward(const NDArray& x) const { return norms[0](gru(block(front(x * gain))).output); }
};

TEST(Clone, ComputesTheSameAndSharesNothing) {
  const Mixed original;
  original.eval();
  original.freeze({"gain"});
  const NDArray x = random::normal({2, 3, 4}), y = original(x);
  const Mixed copy = nn::clone(original), wide = nn::astype(copy, DType::float64);
  for (const auto& [name, array] : original.state()) array.assign(0);
  original.train();
  EXPECT_TRUE(array_equal(copy(x), y));
  EXPECT_EQ(copy.parameters().size(), original.parameters().size());
  EXPECT_EQ(wide(x).dtype(), DType::float64);
  EXPECT_THAT(wide(x), AreNear(y.to_vector<double>(), 1e-5));
  EXPECT_EQ(wide.state().at("norm.num_batches_tracked").dtype(), DType::int64);
  copy.load_state(original.state());
  EXPECT_FALSE(any(copy(x) != 0));
}

TEST(Clone, KeepsWeightsTied) {
  const nn::Linear layer(2, 3);
  const NamedArrays state = nn::clone(nn::Sequential{layer, nn::Linear(transpose(layer.weight())), layer}).state();
  EXPECT_TRUE(shares_storage(state.at("0.weight"), state.at("1.weight")));
  EXPECT_TRUE(shares_storage(state.at("0.bias"), state.at("2.bias")));
  EXPECT_FALSE(shares_storage(state.at("0.weight"), layer.weight()));
}

TEST(Clone, RefusesWhatItCannotFollow) {
  struct Stack : nn::Layer<Stack> {
    std::vector<NDArray> weights{parameter("w", ones({1}))};
  };
  struct Pointing : nn::Layer<Pointing> {
    std::shared_ptr<nn::Linear> inner = std::make_shared<nn::Linear>(child("inner", nn::Linear(1, 1)));
  };
  EXPECT_THAT(error_of([] { nn::clone(Stack()); }), Says("clone", "\"w\""));
  EXPECT_THAT(error_of([] { nn::clone(Pointing()); }), Says("clone", "\"inner\""));
}

TEST(SkipInit, DrawsNothingAndLeavesWeightsThatShow) {
  const Mixed trained;
  const NDArray before = random::default_generator().state(), x = ones({2, 3, 4});
  const Mixed model = nn::skip_init([] { return Mixed(); });
  EXPECT_TRUE(array_equal(random::default_generator().state(), before));
  EXPECT_TRUE(all(isnan(model.state().at("gru.weight_ih_l0"))));
  model.load_state(trained.state());
  EXPECT_TRUE(array_equal(model(x), trained(x)));
  EXPECT_TRUE(all(isfinite(nn::Linear(1, 1).weight())));
}

TEST(Clipping, SkipsAStepThatIsNotFiniteAndReportsTheNorm) {
  const auto expect_right = [](auto prepare) {
    const NDArray w = zeros({2}), alone = zeros({2}), g = zeros({2});
    optim::Adam adam({w}), single({alone});
    adam.set_clipping({.value = 10, .norm = 10, .skip_nonfinite = true});
    const auto step = prepare([&] { adam.step({g}); });
    for (const double first : {3.0, std::nan(""), HUGE_VAL, 3.0}) {
      g.assign(array({first, 4.0}));
      step();
      EXPECT_EQ(std::isfinite(adam.gradient_norm()), first == 3);
      if (first == 3) single.step({g});
    }
    EXPECT_NEAR(adam.gradient_norm(), 5, 1e-6);
    for (const auto& [name, x] : single.state()) EXPECT_TRUE(allclose(adam.state().at(name), x)) << name;
    EXPECT_TRUE(allclose(w, alone));
  };
  expect_right([](auto f) { return f; });
  expect_right([](auto f) { return compile(f); });
  EXPECT_THAT(optim::gradient_norm({array({3.0}), array({4.F})}), AreNear({5}));
}

TEST(Checkpoint, GivesUpItsModelAlone) {
  const TemporaryFolder folder;
  const nn::Linear saved(2, 2);
  save_checkpoint(folder / "run", saved, optim::Adam(saved.parameters()));
  const nn::Linear model(2, 2);
  const NDArray before = random::default_generator().state();
  load_checkpoint(folder / "run", model);
  EXPECT_TRUE(array_equal(model.weight(), saved.weight()));
  EXPECT_TRUE(array_equal(random::default_generator().state(), before));
}

TEST(Batches, AskAFunctionForEachExampleOnce) {
  nn::Batches batches(7, [](const NDArray& rows) { return std::vector{rows * 2}; }, {.size = 3});
  std::vector<NDArray> seen;
  for (const auto& batch : batches) seen.push_back(batch[0]);
  EXPECT_EQ(seen.size(), 3);
  EXPECT_TRUE(array_equal(sort(concat(seen)), arange(7) * 2));
}

TEST(Attention, GoesOnFromACacheInAGraphWithFreeSizes) {
  const NDArray q = random::normal({2, 5, 8}), k = random::normal({2, 5, 4}), v = random::normal({2, 5, 4});
  const NDArray columns = array({0, 1, 0, 1, 2, 3, 2, 3});
  const NDArray whole = attention(q, take(k, columns, 2), take(v, columns, 2), {.causal = true, .heads = 4});
  Graph graph;
  const Variable y = attention(graph.placeholder("q", {-1, -1, 8}), graph.placeholder("k", {-1, -1, 4}), v,
                               {.causal = true,
                                .heads = 4,
                                .key_heads = 2,
                                .query_offset = NDArray(graph.placeholder("at", {-1}, DType::int32))});
  const auto rows = [](const NDArray& x) { return stack({x(0, range(1, 3)), x(1, range(3, 5))}); };
  EXPECT_TRUE(allclose(y.eval({{"q", rows(q)}, {"k", k}, {"at", array({1, 3})}}), rows(whole), {.atol = 1e-6}));
  EXPECT_THAT(error_of([&] { attention(q, k, v, {.heads = 4, .key_heads = 3}); }), Says("attention", "key_heads"));
}

TEST(Rotary, TurnsEachPairByItsAngle) {
  const NDArray x = array({{1.0, 2.0, 3.0, 4.0, 5.0}});
  const double c = std::cos(3), s = std::sin(3), slow_c = std::cos(0.3), slow_s = std::sin(0.3);
  EXPECT_THAT(rotary(x, {.offset = 3, .base = 100, .features = 4}),
              AreNear({c - 3 * s, 2 * slow_c - 4 * slow_s, 3 * c + s, 4 * slow_c + 2 * slow_s, 5}));
  EXPECT_THAT(rotary(x(all(), range(0, 4)), {.heads = 2, .offset = 3, .interleaved = true}),
              AreNear({c - 2 * s, 2 * c + s, 3 * c - 4 * s, 4 * c + 3 * s}));
  EXPECT_THAT(error_of([&] { rotary(x); }), Says("rotary", "even"));
}

TEST(Categorical, DrawsWithTheProbabilitiesThatItsOptionsLeave) {
  const NDArray logits = broadcast_to(log(array({0.1, 0.0, 0.4, 0.2, 0.3})), {8000, 5});
  random::Generator generator(1);
  const auto shares = [&](const random::CategoricalOptions& options) {
    return mean(one_hot(random::categorical(generator, logits, options), 5), 0);
  };
  EXPECT_THAT(shares({}), AreNear({0.1, 0, 0.4, 0.2, 0.3}, 0.025));
  EXPECT_THAT(shares({.temperature = 0.5}), AreNear({1 / 30., 0, 16 / 30., 4 / 30., 9 / 30.}, 0.025));
  EXPECT_THAT(shares({.top_k = 2}), AreNear({0, 0, 4 / 7., 0, 3 / 7.}, 0.025));
  EXPECT_THAT(shares({.top_p = 0.75}), AreNear({0, 0, 4 / 9., 2 / 9., 3 / 9.}, 0.025));
  EXPECT_THAT(shares({.temperature = 0}), Are({0, 0, 1, 0, 0}));
  EXPECT_THAT(error_of([] { random::categorical(array({1.0, std::nan("")})); }), Says("categorical", "NaN"));
}

TEST(MappedWeights, AreTheFilesAndKeepWritesAndOutliveASave) {
  const TemporaryFolder folder;
  const NamedArrays saved{{"w", counting({2, 3})}, {"b", array({true, false})}, {"e", zeros({0})}, {"i", array({7})}};
  save_safetensors(folder / "m", saved);
  const NamedArrays mapped = load_safetensors(folder / "m", {.map = true});
  EXPECT_NE(detail::storage(mapped.at("w")).lender, nullptr);
  mapped.at("i") += 1;
  EXPECT_THAT(load_safetensors(folder / "m").at("i"), Are({7}));
  save_safetensors(folder / "m", {{"i", mapped.at("i")}});
  for (const char* name : {"w", "b", "e"}) EXPECT_TRUE(array_equal(mapped.at(name), saved.at(name)));
}

}  // namespace
}  // namespace ndtape::test
