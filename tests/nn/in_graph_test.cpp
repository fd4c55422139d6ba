#include "ndtape/testing.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

using X = const NDArray&;
using testing::AllClose;
using ::testing::HasSubstr;

/// Holds a graph of `f` to eager code, in its value and its gradient by `weight`, before and after that changes.
void expect_one_weight(const NDArray& weight, const std::function<NDArray(X)>& f) {
  Graph graph;
  graph.name("y", f(graph.placeholder("x", {-1, 2}, DType::float64)));
  const NDArray x = sin(counting({3, 2}));
  for (int round = 0; round < 2; ++round, weight += 1) {
    std::vector<NDArray> found;
    for (const bool eager : {false, true}) {
      Tape tape;
      tape.watch(weight);
      found.push_back(eager ? f(x) : graph["y"].eval({{"x", x}}));
      found.push_back(tape.gradient(found.back(), weight));
    }
    EXPECT_THAT(found[0], AllClose(found[2]));
    EXPECT_THAT(found[1], AllClose(found[3]));
  }
}

TEST(LayersInGraphs, KeepTiedTransposedAndSplitWeights) {
  const NDArray w = counting({2, 2}), both = counting({4, 2});
  const nn::Linear plain(w), transposed(transpose(w)), top(both(range(0, 2))), bottom(both(range(2, 4))), whole(both);
  expect_one_weight(w, [&](X x) { return transposed(plain(x)); });
  expect_one_weight(w, [&](X x) { return plain(transposed(x)); });
  expect_one_weight(both, [&](X x) { return bottom(top(x)); });
  expect_one_weight(both, [&](X x) {
    const NDArray y = whole(x);
    return y + concat({bottom(x), top(x)}, 1);
  });
}

TEST(LayersInGraphs, KnowAWeightOutsideItsLayer) {
  const nn::Linear layer(counting({2, 2}));
  const NDArray w = layer.weight();
  expect_one_weight(w, [&](X x) { return matmul(layer(x), w); });
  expect_one_weight(w, [&](X x) { return layer(matmul(x, transpose(w))); });
  expect_one_weight(w, [&](X x) { return layer(x * w(1)); });
  Graph graph;
  layer(matmul(graph.placeholder("x", {1, 2}, DType::float64), w));
  EXPECT_EQ(graph["weight"].role(), Role::trainable);
}

TEST(LayersInGraphs, RefuseAConstantThatWasComputedFromTheirWeight) {
  const nn::Linear layer(counting({2, 2}));
  Graph graph, other;
  const Variable x = graph.placeholder("x", {1, 2}, DType::float64);
  const NDArray penalty = sum(square(layer.weight())), y = layer(x);
  EXPECT_THAT(error_of([&] { y + penalty; }), HasSubstr("computed at once from a layer's parameter"));
  EXPECT_THAT(error_of([&] {
                layer(other.placeholder("x", {1, 2}, DType::float64) + penalty);
              }),
              HasSubstr("parameter"));
  graph.name("y", y + graph.constant("meant", penalty) + stop_gradient(penalty) + sum(square(graph["weight"])));
  EXPECT_THAT(graph["y"].eval({{"x", zeros({1, 2})}}), Are({42, 42}));
}

TEST(LayersInGraphs, FollowTheirMode) {
  const auto make = [] {
    random::seed(1);
    return nn::Sequential{nn::Linear(2, 3), nn::BatchNorm(3), nn::Dropout(0.5)};
  };
  const nn::Sequential eager = make(), model = make();
  Graph graph;
  graph.name("y", model(graph.placeholder("x", {-1, 2})));
  const NDArray x = sin(counting({4, 2}, DType::float32));
  for (int run = 0; run < 40; ++run) {
    for (const nn::Sequential& layer : {eager, model}) layer.train(run / 3 % 2 == 0);
    random::seed(run);
    const NDArray expected = eager(x);
    random::seed(run);
    ASSERT_THAT(graph["y"].eval({{"x", x}}), AllClose(expected)) << run;
  }
  for (const auto& [name, array] : eager.state()) EXPECT_THAT(model.state().at(name), AllClose(array)) << name;
  const TemporaryFolder folder;
  graph.save(folder / "model.ndtape");
  EXPECT_THAT(Graph::load(folder / "model.ndtape")["y"].eval({{"x", x}}), AllClose(eager(x)));
}

TEST(LayersInGraphs, RefuseAModeThatTheyCouldNotBeBuiltIn) {
  const nn::BatchNorm norm(2);
  norm.eval();
  Graph graph;
  // In training it would assign within a loop.
  graph.name("y", while_loop([](X v) { return sum(v) < 0; }, [&](X v) { return norm(-v); },
                             {graph.placeholder("x", {2, 2})})[0]);
  EXPECT_THAT(graph["y"].eval({{"x", -ones({2, 2})}}), AreNear({1, 1, 1, 1}, 1e-4));
  norm.train();
  EXPECT_THAT(error_of([&] { graph["y"].eval({{"x", ones({2, 2})}}); }), HasSubstr("build the graph again"));
}

}  // namespace
}  // namespace ndtape::test
