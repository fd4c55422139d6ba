// What plans hold, as `explain` and the profiler tell it.

#include "ndtape/testing.hpp"
#include "onnx/models.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using X = const NDArray&;
using ::testing::HasSubstr;

TEST(Explain, ListsTheStepsAndChangesNothing) {
  const NDArray total = zeros({100}, DType::float64);
  const auto f = compile([&](X x) { total += tanh(x * 2) + random::normal({100}, DType::float64) * 0; });
  const NDArray state = random::default_generator().state();
  const PlanReport report = f.explain(counting({100}));
  EXPECT_TRUE(report.compiled) << report;
  EXPECT_THAT(to_string(report), HasSubstr("tanh"));
  EXPECT_THAT(normmax(total), Are({0}));
  EXPECT_TRUE(array_equal(random::default_generator().state(), state));
  const Tape tape;
  EXPECT_THAT(to_string(f.explain(counting({100}))), HasSubstr("no plan, because a tape"));
}

TEST(Plans, TraceBothBranchesAndALoopsBodyOnce) {
  int calls = 0;
  const auto collatz = compile([&](X start) {
    const auto step = [&](X n, X steps) {
      ++calls;
      return std::pair(cond(
                           n % 2 == 0, [&] { return floor_divide(n, 2); }, [&] { return 3 * n + 1; }),
                       steps + 1);
    };
    return while_loop([](X n, X) { return n != 1; }, step, {start, scalar(0)})[1];
  });
  for (const auto& [start, steps] : {std::pair{1, 0}, {6, 8}, {27, 111}, {2, 1}})
    EXPECT_THAT(collatz(scalar(start)), Are({1.0 * steps}));
  EXPECT_EQ(calls, 1);
  EXPECT_LT(collatz.explain(scalar(1)).steps, 20);
}

TEST(Plans, RunOnlyTheBranchThatIsTaken) {
  const NDArray table = counting({3});
  const auto f = compile([&](X i) {
    return cond(
        i < 3, [&] { return take(table, i, 0); }, [&] { return scalar(-1.0); });
  });
  for (const int i : {7, 2, 9, 1}) EXPECT_THAT(f(scalar(i)), Are({i < 3 ? i : -1.0}));
  EXPECT_THAT(error_of([&] { f(scalar(-9)); }), Says("take", "-9"));
}

TEST(Plans, TakeRecursionAndBranchesOfDifferentShapes) {
  std::function<NDArray(X)> factorial = [&](X n) {
    return cond(
        n > 1, [&] { return n * factorial(n - 1); }, [&] { return n; });
  };
  const auto f = compile(factorial);
  const auto g = compile([](X x) {
    return cond(
        sum(x) > 0, [&] { return x; }, [&] { return sum(x); });
  });
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(f(scalar(5)), Are({120}));
    EXPECT_THAT(f(scalar(3)), Are({6}));
    EXPECT_THAT(g(array({1, 2})), Are({2}, {1, 2}));
    EXPECT_THAT(g(array({-1, -2})), Are({}, {-3}));
  }
}

TEST(Plans, RefuseABranchThatAssignsOutsideItself) {
  const auto f = compile([](X x) {
    NDArray y = x;
    cond(
        x > 0, [&] { return y = x * 2; }, [&] { return x; });
    return y;
  });
  EXPECT_THAT(error_of([&] { f(scalar(-1.0)); }), Says("compile", "return the array instead"));
}

TEST(Plans, UndoWritesAndDrawsWhenASizeTurnsOutDifferent) {
  const auto history = [](auto prepare) {
    random::seed(1);
    const NDArray calls = scalar(0.0);
    const auto f = prepare([&](X x) {
      calls += 1;
      const NDArray noise = random::uniform({}, DType::float64);
      return sum(x(x > 2)) + noise + calls;
    });
    std::vector<NDArray> results;
    for (int i = 0; i < 100; ++i) results.push_back(f(counting({40}) - i * 7 % 40));
    return stack(results);
  };
  EXPECT_THAT(history([](auto f) { return compile(f); }), testing::ArrayEq(history([](auto f) { return f; })));
}

TEST(Plans, HoldACustomOpWithABackwardOfRawLoops) {
  const auto square_of = custom_op(
      "square_of", [](X x) { return scalar(x.item<double>() * x.item<double>()); },
      [](X g, X, X x) { return scalar(2 * g.item<double>() * x.item<double>()); });
  int calls = 0;
  const auto f = compile(value_and_grad([&](X x) { return ++calls, square_of(x * 3); }));
  for (const double x : {1, 2, 3, 4, 5}) {
    const auto [value, gradient] = f(scalar(x));
    EXPECT_THAT(stack({value, gradient}), Are({9 * x * x, 18 * x}));
  }
  EXPECT_EQ(calls, 2);
}

TEST(Plans, DoNotOutliveWhatACustomOpCaptures) {
  const auto f = compile([](X x) {
    const std::vector<double> factor{2};
    return custom_op("scaled", [&](X v) { return v * factor[0]; })(x);
  });
  for (const double x : {1, 2}) EXPECT_THAT(f(scalar(x)), Are({2 * x}));
  EXPECT_THAT(f.explain(scalar(1.0)).reason, HasSubstr("scaled"));
}

TEST(Plans, KeepAChecksEffect) {
  Graph graph;
  const Variable x = graph.placeholder("x", {}, DType::int32);
  const NDArray lookup = take(graph.constant("table", ones({3})), x, 0);
  graph.name("y", graph.after({find_op("require").run({x >= 0})[0], lookup}, x * 2));
  for (int run = 0; run < 4; ++run) EXPECT_THAT(graph["y"].eval({{"x", scalar(1)}}), Are({2}));
  EXPECT_THAT(error_of([&] { graph["y"].eval({{"x", scalar(-1)}}); }), Says("require", "at node"));
  EXPECT_THAT(error_of([&] { graph["y"].eval({{"x", scalar(3)}}); }), Says("take", "at node"));
}

TEST(Plans, AreProfiledStepByStep) {
  int calls = 0;
  const auto f = compile([&](X x) { return ++calls, sum(tanh(x * 2 + 1)); });
  f(counting({1000}));
  Profiler profiler;
  f(counting({1000}));
  profiler.stop();
  std::vector<std::string> names;
  for (const ProfileRow& row : profiler.rows()) names.push_back(row.op);
  EXPECT_THAT(names, ::testing::ElementsAre("fused(multiply, add, tanh, sum)"));
  EXPECT_EQ(calls, 1);
}

TEST(Plans, ServeAGraphsGradientsAssignmentsAndLoops) {
  Graph graph;
  const Variable x = graph.placeholder("x", {}, DType::float64), runs = graph.variable("runs", scalar(0));
  graph.name("y", while_loop([](X v) { return v < 100; }, [](X v) { return v * 2; }, {x})[0]);
  graph.name("counted", graph.after({graph.assign(runs, runs + 1)}, x));
  for (const double start : {30, 30, 30, 60, 30, 200}) {
    const double factor = start > 100 ? 1 : start > 50 ? 2 : 4;
    EXPECT_THAT(graph["y"].eval({{"x", scalar(start)}}), Are({start * factor}));
    EXPECT_THAT(graph.gradients("y", {{"x", scalar(start)}}).at("x"), Are({factor}));
    graph["counted"].eval({{"x", scalar(start)}});
  }
  EXPECT_TRUE(graph.explain({"y", "counted"}, {{"x", scalar(1.0)}}).compiled);
  EXPECT_THAT(graph.get("runs"), Are({6}));
  const std::int64_t limit = loop_limit();
  set_loop_limit(50);
  for (int run = 0; run < 3; ++run) graph["y"].eval({{"x", scalar(1.0)}});
  EXPECT_THAT(error_of([&] { graph["y"].eval({{"x", scalar(0.0)}}); }), Says("while_loop", "50 iterations"));
  set_loop_limit(limit);
}

TEST(Plans, RunAnImportedModelWithDynamicAxes) {
  using namespace onnx;
  const Graph graph =
      imported(model(input("x", {-1, 2, 2}) + ints("first", {1}, {0}) + ints("rest", {1}, {-1}) +
                     floats("w", {4, 1}, {1, 10, 100, 1000}) + node("Shape", {"x"}, {"shape"}) +
                     node("Gather", {"shape", "first"}, {"batch"}) +
                     node("Concat", {"batch", "rest"}, {"sizes"}, int_attribute("axis", 0)) +
                     node("Reshape", {"x", "sizes"}, {"flat"}) + node("MatMul", {"flat", "w"}, {"y"}) + output("y")));
  for (const std::int64_t batch : {1, 3}) {
    const NamedArrays feeds{{"x", ones({batch, 2, 2})}};
    const PlanReport report = graph.explain({"y"}, feeds);
    EXPECT_TRUE(report.compiled) << report;
    EXPECT_EQ(report.steps, 1) << report;
    const Profiler profiler;
    EXPECT_THAT(graph["y"].eval(feeds), Are({batch, 1}, std::vector<double>(batch, 1111)));
    EXPECT_EQ(profiler.rows().size(), 1U);
  }
}

}  // namespace
}  // namespace ndtape::test
