#include <cmath>
#include <thread>

#include "ndtape/testing.hpp"
#include "support/gradients.hpp"

namespace ndtape::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;
constexpr DType f64 = DType::float64;

std::vector<std::string> names_of(const std::vector<Variable>& variables) {
  std::vector<std::string> names(variables.size());
  std::transform(variables.begin(), variables.end(), names.begin(), [](const Variable& v) { return v.name(); });
  return names;
}

/// y = x · w + b, and loss = sum(y²).
Graph affine() {
  Graph graph;
  const Variable x = graph.placeholder("x", {-1, 2}, f64), w = graph.variable("w", array({1.0, 10.0})),
                 b = graph.variable("b", scalar(100.0));
  graph.name("loss", sum(square(graph.name("y", matmul(x, w) + b))));
  return graph;
}
const NamedArrays one_row{{"x", array({{2.0, 3.0}})}};

TEST(Graph, InfersShapesAndDtypesAsFarAsTheyAreKnown) {
  Graph graph;
  const Variable x = graph.placeholder("x", {-1, 4}, DType::float16), any = graph.placeholder("any", Shape::unknown());
  EXPECT_EQ(ArraySpec(x * 0.5), ArraySpec({-1, 4}, DType::float16));
  EXPECT_EQ(ArraySpec(argmax(x + ones({3, 1, 1}), -1)), ArraySpec({3, -1}, DType::int64));
  EXPECT_EQ(x(all(), range(1, 3)).shape(), (Shape{-1, 2}));
  EXPECT_EQ(x(x > 0).shape(), (Shape{-1}));
  EXPECT_EQ(exp(any).rank(), -1);
  EXPECT_EQ(reshape(any, {2, -1}).shape(), (Shape{2, -1}));
}

TEST(Graph, ReportsAMistakeAsItIsBuiltAndAddsNothing) {
  const Graph graph = affine();
  const std::size_t before = graph.variables().size();
  EXPECT_THAT(error_of([&] { matmul(graph["x"], ones({3, 3})); }), Says("matmul", "[-1, 2] by [3, 3]"));
  EXPECT_THAT(error_of([&] { graph["x"] += 1; }), Says("add", "Graph::assign"));
  EXPECT_THAT(error_of([&] { ones({2}, f64).assign(graph["w"]); }), Says("assign", "\"w\""));
  EXPECT_THAT(error_of([&] { graph["loss"].item<double>(); }), Says("item", "\"loss\""));
  EXPECT_THAT(error_of([&] { graph["x"].to_vector<double>(); }), Says("to_vector", "\"x\""));
  EXPECT_THAT(error_of([&] { Tape().watch(graph["w"]); }), Says("Tape::watch", "\"w\""));
  EXPECT_THAT(error_of([&] { graph["lss"]; }), HasSubstr("did you mean \"loss\""));
  EXPECT_THAT(error_of([] { Graph().placeholder("p", {-2}); }), Says("Graph::placeholder", "[-2]"));
  EXPECT_THAT(error_of([] { Variable(ones({1})).name(); }), Says("Variable", "no graph"));
  EXPECT_EQ(graph.variables().size(), before);
}

TEST(Graph, GeneratesNamesThatGiveWayToTheUsers) {
  Graph graph;
  const Variable x = graph.placeholder("", {2}), first = x + 1, second = first + 1;
  EXPECT_THAT(names_of(graph.variables()), ElementsAre("placeholder", "add", "add_1"));
  {
    const Graph::Scope outer = graph.scope("net"), inner = graph.scope("layer");
    EXPECT_EQ(graph.variable("w", ones({2})).name(), "net/layer/w");
    EXPECT_THAT(names_of({split(x, 2)[1]}), ElementsAre("net/layer/split:1"));
  }
  graph.name("add", second);
  EXPECT_EQ(second.name(), "add");
  EXPECT_NE(first.name(), "add");
  EXPECT_THAT(names_of(graph.name("alias", second).inputs()), ElementsAre("add"));
  EXPECT_THAT(error_of([&] { graph.name("alias", first); }), Says("Graph::name", "\"alias\""));
}

TEST(Graph, ListsWhatItHolds) {
  Graph graph = affine();
  graph.freeze({"b"});
  EXPECT_THAT(names_of(graph.inputs()), ElementsAre("x"));
  EXPECT_THAT(names_of(graph.outputs()), ElementsAre("loss"));
  EXPECT_EQ(graph["y"].op(), "add");
  EXPECT_THAT(names_of(graph["y"].inputs()), ElementsAre("matmul", "b"));
  EXPECT_EQ(graph["x"].role(), Role::placeholder);
  EXPECT_EQ(graph["w"].role(), Role::trainable);
  EXPECT_EQ(graph["b"].role(), Role::frozen);
  EXPECT_EQ(graph.variable("count", scalar(0)).role(), Role::frozen);
  EXPECT_EQ(graph.constant("c", scalar(1.0)).role(), Role::constant);
  EXPECT_EQ(graph["y"].role(), Role::result);
  EXPECT_TRUE(graph.contains("y") && !graph.contains("z"));
}

TEST(Graph, CopiesTheArraysThatItIsGivenAndStoresEachOnce) {
  Graph graph;
  const NDArray given = array({1.0, 2.0});
  const Variable y = graph.variable("w", given) * given + given;
  given.assign(10);
  const Variable z = y * given;
  EXPECT_THAT(z.eval(), Are({20, 60}));
  EXPECT_THAT(names_of(graph.variables()), ElementsAre("w", "constant", "multiply", "add", "constant_1", "multiply_1"));
  graph["w"].eval().assign(0);
  EXPECT_THAT(graph.get("w"), Are({1, 2}));
}

TEST(Graph, MakesVariablesFromInitializers) {
  Graph graph;
  graph.variable("xavier", {300, 100}, init::xavier_uniform());
  graph.variable("he", {100, 50, 4}, init::he_normal(), f64);
  graph.variable("bias", {2}, init::constant(0.5));
  EXPECT_NEAR(var(graph.get("xavier")).item<double>(), 2.0 / 400, 2e-4);
  EXPECT_NEAR(var(graph.get("he")).item<double>(), 2.0 / 200, 5e-4);
  EXPECT_NEAR(stddev(init::normal(3)({10'000}, f64)).item<double>(), 3, 0.1);
  EXPECT_NEAR(mean(init::uniform(2, 4)({10'000}, f64)).item<double>(), 3, 0.05);
  EXPECT_THAT(graph.get("bias"), Are({0.5, 0.5}));
  EXPECT_THAT(error_of([&] { graph.variable("v", {3}, init::he_normal()); }), Says("he_normal", "[3]"));
  EXPECT_THAT(error_of([&] { graph.variable("v", {3}, [](const Shape&, DType) { return ones({2}); }); }),
              Says("Graph::variable", "[2]"));
}

TEST(Graph, ConvertsFeedsAndTakesThemForAnyVariable) {
  Graph graph = affine();
  EXPECT_THAT(graph["y"].eval({{"x", array({{2, 3}})}}), Are({132}));
  EXPECT_THAT(graph["loss"].eval({{"y", array({3.0, 4.0})}}), Are({25}));
  EXPECT_THAT(error_of([&] { graph["y"].eval({{"x", ones({1, 2}, DType::complex64)}}); }), Says("eval", "complex64"));
  EXPECT_THAT(error_of([&] { graph.run({"y"}, {{"xx", ones({1, 2})}}); }), Says("Graph::run", "\"xx\""));
  graph.set("x", array({{1.0, 0.0}}));
  EXPECT_THAT(graph["y"].eval(), Are({101}));
  EXPECT_THAT(graph["y"].eval(one_row), Are({132}));
  EXPECT_THAT(error_of([&] { graph.set("w", scalar(1.0)); }), Says("Graph::set", "[2]"));
  EXPECT_THAT(error_of([&] { graph.set("y", ones({1})); }), Says("Graph::set", "result"));
}

TEST(Graph, TakesSizesFromArrays) {
  Graph graph;
  const Variable x = graph.placeholder("x", {-1, -1}, f64);
  const Variable y = reshape(x, flip(shape_of(x))) + ones(shape_of(x)(range(0, 1)), f64);
  EXPECT_THAT(y.eval({{"x", counting({2, 3})}}), Are({3, 2}, {1, 2, 3, 4, 5, 6}));
}

TEST(Graph, RunsOnlyWhatIsNeededAndFreesAtTheLastUse) {
  int calls = 0;
  NDArray seen;
  const auto spy = custom_op("spy", [&](const NDArray& x) { return ++calls, seen = x, x + 0; });
  const auto freed = custom_op("freed", [&](const NDArray& x) { return x * (detail::owns_alone(seen) ? 1 : 0); });
  Graph graph;
  const Variable x = graph.variable("x", array({2.0})), unfed = graph.placeholder("unfed", {1}, f64);
  spy(unfed);
  EXPECT_THAT(Variable(freed(spy(exp(x * 0)))).eval(), Are({1}));
  EXPECT_EQ(calls, 1);
}

TEST(Graph, NamesTheNodeThatFailsAtRunTime) {
  Graph graph;
  graph.name("total", graph.placeholder("a", {-1}) + graph.placeholder("b", {-1}));
  EXPECT_THAT(error_of([&] {
                graph.run({"total"}, {{"a", ones({2})}, {"b", ones({3})}});
              }),
              AllOf(Says("add", "[2] with [3]"), HasSubstr("node \"total\"")));
}

TEST(Graph, GivesGradientsOfTrainableVariablesAndFloatingPlaceholders) {
  Graph graph = affine();
  graph.variable("unused", ones({2}));
  graph.placeholder("labels", {-1}, DType::int32);
  NamedArrays g = graph.gradients("y", one_row);
  EXPECT_THAT(g, ElementsAre(Key("b"), Key("unused"), Key("w"), Key("x")));
  EXPECT_THAT(g["w"], Are({2, 3}));
  EXPECT_THAT(g["x"], Are({1, 10}));
  EXPECT_THAT(g["unused"], Are({0, 0}));
  graph.freeze({"w", "unused"});
  EXPECT_THAT(graph.gradients("y", one_row), ElementsAre(Key("b"), Key("x")));
  g = graph.gradients("loss", one_row, {.with_respect_to = {"y", "w"}});
  EXPECT_THAT(g["y"], Are({264}));
  EXPECT_THAT(g["w"], Are({528, 792}));
  EXPECT_THAT(error_of([&] { graph.gradients("y", one_row, {.with_respect_to = {"labels"}}); }),
              Says("Graph::gradients", "int32"));
}

TEST(Graph, KeepsGradientsApartWhereArraysShareMemory) {
  Graph graph;
  const Variable w = graph.variable("w", array({2.0})), a = graph.placeholder("a", {1}, f64),
                 b = graph.placeholder("b", {1}, f64);
  graph.name("y", w * 100 + graph.name("view", flip(w)) * 1000 + a * 10 + b);
  NamedArrays g = graph.gradients("y", {{"a", graph.get("w")}, {"b", graph.get("w")}},
                                  {.with_respect_to = {"w", "a", "b", "view"}});
  EXPECT_THAT(concat({g["w"], g["a"], g["b"], g["view"]}), Are({1100, 10, 1, 1000}));
}

TEST(Graph, FreezesAScope) {
  Graph graph;
  for (const char* layer : {"body", "head"}) {
    const Graph::Scope scope = graph.scope(layer);
    graph.variable("w", ones({2}));
  }
  graph.freeze({"body/"});
  ASSERT_EQ(graph.parameters().size(), 1U);
  EXPECT_TRUE(shares_storage(graph.parameters()[0], graph.get("head/w")));
  EXPECT_THAT(error_of([&] { graph.freeze({"head/", "tail/"}); }), Says("Graph::freeze", "tail/"));
  graph.unfreeze({"body/w"});
  EXPECT_EQ(graph.parameters().size(), 2U);
}

TEST(Graph, TrainsOnItsMarkedLosses) {
  Graph graph;
  const Variable w = graph.variable("w", scalar(0.0));
  graph.name("fit", square(w - graph.placeholder("target", {-1}, f64)));
  graph.name("penalty", square(w));
  const NamedArrays feeds{{"target", array({2.0, 4.0})}};
  EXPECT_THAT(error_of([&] { graph.loss(feeds); }), Says("Graph::loss", "mark_loss"));
  for (const char* name : {"fit", "penalty", "fit"}) graph.mark_loss(name);
  EXPECT_THAT(graph.loss_gradients(feeds).at("w"), Are({-12}));
  optim::SGD sgd(graph.parameters(), {.learning_rate = 0.1});
  for (int step = 0; step < 50; ++step) sgd.minimize([&] { return graph.loss(feeds); });
  EXPECT_THAT(graph.get("w"), AreNear({2}));
}

TEST(Graph, IsAFunctionThatTapesCanDifferentiate) {
  const GraphFunction f = affine().function({"x"}, {"loss"});
  EXPECT_THAT(f(array({{2.0, 3.0}})), Are({132 * 132}));
  EXPECT_THAT(hessian(f)(array({{2.0, 3.0}})), Are({2, 20, 20, 200}));
  EXPECT_THAT(error_of([&] { f(); }), Says("GraphFunction", "takes 1"));
}

TEST(Graph, AssignsAtTheEndOfARunThatSucceeds) {
  Graph graph;
  const Variable a = graph.variable("a", array({1.0})), b = graph.variable("b", array({2.0}));
  graph.name("swap", graph.after({graph.assign(a, b), graph.assign(b, a)}, a * 10));
  graph.name("fails", take(a, graph.placeholder("i", {}, DType::int32), 0));
  EXPECT_THAT(graph["swap"].eval(), Are({10}));
  EXPECT_THAT(concat({a.eval(), b.eval()}), Are({2, 1}));
  EXPECT_THROW(graph.run({"swap", "fails"}, {{"i", scalar(5)}}), Error);
  EXPECT_THAT(concat({a.eval(), b.eval()}), Are({2, 1}));
  EXPECT_THAT(error_of([&] { graph.assign(graph["swap"], a); }), Says("Graph::assign", "\"swap\""));
  EXPECT_THAT(error_of([&] { graph.assign(a, ones({2})); }), Says("Graph::assign", "[2]"));
}

TEST(Graph, ClonesWithArraysOfItsOwn) {
  Graph graph = affine();
  graph.name("bump", graph.assign(graph["b"], graph["b"] + 1));
  Graph copy = graph.clone();
  copy["bump"].eval();
  copy.name("more", copy["y"] * 2);
  EXPECT_THAT(copy["more"].eval(one_row), Are({266}));
  EXPECT_THAT(graph["y"].eval(one_row), Are({132}));
  EXPECT_FALSE(graph.contains("more"));
}

TEST(Graph, KeepsItsArraysOutOfWorkspaces) {
  Workspace workspace("build");
  Graph graph;
  {
    const Workspace::Scope scope = workspace.open();
    graph.set(graph.placeholder("x", {2}).name(), ones({2}));
    graph.name("y", graph["x"] * graph.variable("w", ones({2})) + ones({2}));
    graph = graph.clone();
  }
  EXPECT_THAT(graph["y"].eval(), Are({2, 2}));
}

TEST(Graph, RunsOnManyThreadsWhileItGrows) {
  Graph graph = affine();
  const Variable count = graph.variable("count", scalar(0));
  graph.name("tick", graph.assign(count, count + 1));
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int t = 0; t < 4; ++t) {
      threads.emplace_back([&, t] {
        for (int i = 0; i < 300; ++i) {
          EXPECT_THAT(graph.gradients("y", {{"x", full({1, 2}, t + i, f64)}}).at("w")(0), Are({1.0 * (t + i)}));
          graph.run({"tick"});
        }
      });
    }
    for (int i = 0; i < 3000; ++i) graph["y"] + i;
  }
  EXPECT_THAT(count.eval(), Are({1200}));
}

TEST(Graph, IsCheckedInFloat64AndByName) {
  Graph graph;
  const auto off =
      custom_op("off", sin, [](const NDArray& g, const NDArray&, const NDArray& x) { return g * cos(x) * 1.0001; });
  graph.name("good", tanh(graph.placeholder("x", {-1}) * graph.variable("w", array({0.5F}))));
  graph.name("bad", graph["good"] + off(graph.variable("v", array({0.5F}))));
  const NamedArrays feeds{{"x", array({1.0F, 2.0F})}};
  EXPECT_EQ(check_gradients(graph, "good", feeds).count(Verdict::right), 3);
  EXPECT_THAT(to_string(check_gradients(graph, "bad", feeds)),
              AllOf(HasSubstr("of \"v\" is wrong"), HasSubstr("culprit  off")));
  EXPECT_THAT(error_of([&] { (void)check_gradients(graph, "good"); }), Says("check_gradients", "\"x\" needs a feed"));
}

TEST(Graph, PrintsATable) {
  Graph graph = affine();
  graph.freeze({"b"});
  EXPECT_EQ(to_string(graph),
            "name    op           inputs     shape    dtype    parameters\n"
            "x       placeholder             [-1, 2]  float64\n"
            "w       variable                [2]      float64           2\n"
            "b       frozen                  []       float64           1\n"
            "matmul  matmul       x, w       [-1]     float64\n"
            "y       add          matmul, b  [-1]     float64\n"
            "square  square       y          [-1]     float64\n"
            "loss    sum          square     []       float64\n"
            "3 parameters, 2 of them trainable");
  EXPECT_EQ(to_string(static_cast<const NDArray&>(graph["y"])), "y (float64 [-1])");
}

TEST(Graph, DrawsItselfWithNamesAsText) {
  Graph graph;
  graph.name("y", exp(graph.placeholder("a\"];\\N\n&lt;", {2})));
  EXPECT_EQ(to_dot(graph), R"(digraph {
  node [shape=box];
  n0 [label="placeholder\na\"];\\N\\x0a&amp;lt;: float32 [2]", shape=ellipse];
  n1 [label="exp\ny: float32 [2]"];
  n0 -> n1 [label=""];
}
)");
}

}  // namespace
}  // namespace ndtape::test
