#include "ndtape/testing.hpp"
#include "support/gradients.hpp"

namespace ndtape::test {
namespace {

using Arg = const NDArray&;
using ::testing::AllOf;
using ::testing::HasSubstr;
using testing::Passes;
using testing::validate_graph;
constexpr DType f64 = DType::float64;

TEST(Switch, RunsOnlyTheChosenBranch) {
  Graph graph;
  const auto [if_false, if_true] =
      switch_on(graph.placeholder("x", {-1}, f64), graph.placeholder("p", {}, DType::boolean));
  graph.name("last", if_true(5));
  graph.name("y", merge(sum(if_false), graph["last"]));
  const NamedArrays feeds{{"x", counting({3})}, {"p", scalar(false)}};
  EXPECT_THAT(validate_graph(graph, feeds, {.expected = {{"y", scalar(3.0)}}}), Passes());
  EXPECT_THAT(error_of([&] { graph["last"].eval(feeds); }), Says("eval", "\"last\" has no value"));
  EXPECT_THAT(error_of([&] { merge(if_false, graph["x"]).eval(feeds); }), Says("merge", "more than one"));
}

TEST(Switch, SkipsControlFlowThatUsesADeadBranch) {
  Graph graph;
  const Variable x = graph.variable("x", scalar(3.0));
  const auto branches = switch_on(x, x < 0);
  const NDArray looped = while_loop([](Arg v) { return v < 10; }, [&](Arg v) { return v + branches.second; }, {x})[0];
  EXPECT_THAT(merge({looped,
                     cond(
                         x > 0, [&] { return branches.second; }, [&] { return x; }),
                     branches.first * 2})
                  .eval(),
              Are({6}));
}

TEST(Switch, RefusesWhatCannotBeABranch) {
  Graph graph;
  const Variable x = graph.placeholder("x", {2});
  EXPECT_THAT(error_of([&] { switch_on(x, x > 0); }), Says("switch_on", "one boolean"));
  EXPECT_THAT(error_of([&] { switch_on(ones({1}), scalar(true)); }), Says("switch_on", "graph"));
  EXPECT_THAT(error_of([&] { merge(x, x > 0); }), Says("merge", "boolean"));
}

NDArray huber(Arg x) {
  return cond(
      abs(x) < 1, [&] { return x * x / 2; }, [&] { return abs(x) - 0.5; });
}

/// x to the power n, by squaring, with a cond inside the loop.
NDArray power(Arg x, Arg n) {
  const auto body = [](Arg result, Arg base, Arg left) {
    return std::tuple(cond(
                          left % 2 == 1, [&] { return result * base; }, [&] { return result; }),
                      base * base, floor_divide(left, 2));
  };
  return while_loop([](Arg, Arg, Arg left) { return left > 0; }, body, {ones_like(x), x, n})[0];
}

TEST(ControlFlow, WorksEagerlyUnderATape) {
  EXPECT_THAT(grad(huber)(scalar(0.25)), Are({0.25}));
  EXPECT_THAT(grad(huber)(scalar(-3.0)), Are({-1}));
  EXPECT_THAT(grad(power)(scalar(2.0), scalar(5))[0], Are({80}));
  EXPECT_THAT(error_of([] {
                cond(
                    scalar(1), [] { return scalar(1); }, [] { return scalar(2); });
              }),
              Says("cond", "one boolean"));
}

TEST(ControlFlow, NestsInAGraphAndIsSavedAndDifferentiated) {
  Graph graph;
  const Variable x = graph.placeholder("x", {}, f64), n = graph.placeholder("n", {}, DType::int32);
  // The sum of huber(x^i) for i below n: a loop in a loop, starting from ordinary arrays.
  const auto body = [&](Arg i, Arg total) { return std::pair(i + 1, total + huber(power(x, i))); };
  graph.name("y", while_loop([&](Arg i, Arg) { return i < n; }, body, {scalar(0), scalar(0.0)})[1]);
  const auto passes = [&](double at, int count, double expected) {
    return validate_graph(graph, {{"x", scalar(at)}, {"n", scalar(count)}},
                          {.expected = {{"y", scalar(expected)}}, .order = 2});
  };
  EXPECT_THAT(passes(2, 4, 0.5 + 1.5 + 3.5 + 7.5), Passes());
  EXPECT_THAT(passes(0.5, 3, 0.5 + 0.125 + 0.03125), Passes());
  EXPECT_THAT(passes(2, 0, 0), Passes());
  EXPECT_THAT(graph.gradients("y", {{"x", scalar(2.0)}, {"n", scalar(4)}}).at("x"), Are({1 + 4 + 12}));
  EXPECT_THAT(to_string(graph), AllOf(HasSubstr("\n  body:"), HasSubstr("\n          if_true:")));
  EXPECT_THAT(to_dot(graph), HasSubstr("subgraph cluster_"));
}

TEST(Cond, RunsOneBranchAndDescribesBoth) {
  Graph graph;
  const Variable x = graph.placeholder("x", {2, 3}, f64), hits = graph.variable("hits", scalar(0));
  const std::vector<NDArray> y = cond(
      sum(x) > 0,
      [&] {
        return std::vector<NDArray>{x(range(0, 1)), graph.assign(hits, hits + 1)};
      },
      [&] {
        return std::vector<NDArray>{x, hits};
      });
  EXPECT_EQ(y[0].shape(), (Shape{-1, 3}));
  EXPECT_THAT(Variable(y[0]).eval({{"x", -counting({2, 3})}})(1), Are({-3, -4, -5}));
  EXPECT_THAT(hits.eval(), Are({0}));
  EXPECT_THAT(Variable(y[0]).eval({{"x", counting({2, 3})}}), Are({1, 3}, {0, 1, 2}));
  EXPECT_THAT(hits.eval(), Are({1}));
}

TEST(WhileLoop, FreesASizeThatItsBodyChanges) {
  Graph graph;
  const auto grow = [&](Arg list) { return concat({list, graph.name("next", list(range(-1, none)) * 2)}); };
  const NDArray y = while_loop([](Arg list) { return list(-1) < 8; }, grow, {graph.placeholder("x", {1}, f64)})[0];
  EXPECT_EQ(graph.name("y", y).shape(), (Shape{-1}));
  EXPECT_THAT(validate_graph(graph, {{"x", array({1.5})}}, {.expected = {{"y", array({1.5, 3.0, 6.0, 12.0})}}}),
              Passes());
}

TEST(WhileLoop, KeepsAnOuterValueForEveryRound) {
  Graph graph;
  const NDArray step = exp(graph.variable("x", zeros({3}, f64)));
  const auto y = while_loop([](Arg v) { return sum(v) < 10; }, [&](Arg v) { return step * 1 + v; }, {zeros_like(step)});
  EXPECT_THAT(Variable(y[0]).eval(), Are({4, 4, 4}));
}

TEST(ControlFlow, LeavesTheGraphWholeAfterAMistake) {
  Graph graph;
  const Variable x = graph.variable("x", scalar(1.0));
  const NDArray positive_x = x > 0;
  const std::string before = to_string(graph);
  NDArray leaked;
  const auto is_small = [](Arg v) { return v < 5; };
  EXPECT_THAT(error_of([&] {
                cond(
                    positive_x, [&] { return leaked = x + 1; }, [&] { return x > 1; });
              }),
              Says("cond", "float64 and another boolean"));
  EXPECT_THAT(error_of([&] {
                cond(
                    positive_x, [&] { return std::vector<NDArray>{x}; },
                    [&] {
                      return std::vector<NDArray>{x, x};
                    });
              }),
              Says("cond", "1 and 2"));
  EXPECT_THAT(error_of([&] { while_loop(is_small, [](Arg v) { return v > 0; }, {x}); }),
              Says("while_loop", "becomes boolean"));
  EXPECT_THAT(error_of([&] { while_loop(is_small, [&](Arg v) { return graph.assign(x, v); }, {x}); }),
              Says("Graph::assign", "loop"));
  EXPECT_THAT(error_of([&] { while_loop(is_small, [](Arg v) { return matmul(v, v); }, {x}); }), Says("matmul"));
  EXPECT_THAT(error_of([&] { leaked * 2; }), Says("multiply", "never finished"));
  EXPECT_EQ(to_string(graph), before);
  cond(
      positive_x, [&] { return leaked = graph.name("inner", x + 1); }, [&] { return x; });
  EXPECT_THAT(error_of([&] { leaked * 2; }), Says("multiply", "\"inner\" only has a value inside"));
  EXPECT_THAT(error_of([&] { graph.run({"inner"}); }), Says("Graph::run", "inside"));
}

TEST(ControlFlow, NestsSixtyFourDeepAndNoMore) {
  Graph graph;
  const Variable x = graph.variable("x", scalar(1.0));
  const std::function<NDArray(int)> nested = [&](int depth) -> NDArray {
    return depth == 0 ? NDArray(x)
                      : cond(
                            x > 0, [&] { return nested(depth - 1) + x; }, [&] { return x; });
  };
  EXPECT_THAT(error_of([&] { nested(65); }), Says("cond", "64"));
  graph.name("y", nested(64));
  EXPECT_THAT(validate_graph(graph, {}, {.expected = {{"y", scalar(65.0)}}}), Passes());
}

}  // namespace
}  // namespace ndtape::test
