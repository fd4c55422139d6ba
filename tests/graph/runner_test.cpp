#include "ndtape/graph/runner.hpp"

#include <atomic>
#include <thread>

#include "ndtape/autodiff/custom_op.hpp"
#include "ndtape/minimal.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

/// y = a * x + b, and z = x - u.
Graph affine_graph() {
  Graph graph;
  const Variable x = graph.placeholder("x", {-1}), u = graph.placeholder("u", {-1});
  graph.name("y", graph.variable("a", scalar(2.0F)) * x + graph.variable("b", scalar(-2.0F), {.trainable = false}));
  graph.name("z", x - u);
  return graph;
}

TEST(Runner, TakesAndGivesArraysInTheOrderOfItsNames) {
  const NDArray first = array({3.0F}), second = array({10.0F});
  EXPECT_THAT(Runner(affine_graph()).run({first, second}), ::testing::ElementsAre(Are({4}), Are({-7})));
  const Runner runner(affine_graph(), {.inputs = {"u", "x"}, .outputs = {"z", "y"}});
  EXPECT_THAT(runner.run({first, second}), ::testing::ElementsAre(Are({7}), Are({18})));
  EXPECT_THAT(runner.run_named({{"x", first}, {"u", second}}).at("z"), Are({-7}));
  EXPECT_THAT(error_of([&] { runner.run({first}); }), Says("Runner", "takes 2 arrays"));
  EXPECT_THAT(error_of([&] { runner.run_named({{"x", first}}); }), Says("Runner", "\"u\" is missing"));
  EXPECT_THAT(error_of([&] { Runner(affine_graph(), {.outputs = {"w"}}); }), Says("Runner", "no variable \"w\""));
}

TEST(Runner, TakesOverOnlyWeightsThatNothingElseCanReach) {
  const std::vector<NDArray> inputs{array({3.0F}), array({10.0F})};
  Graph last = affine_graph();
  NDArray held = last.get("a");
  const float* const alone = last.get("b").data<const float>();
  const Graph taken = std::move(last).clone();
  EXPECT_EQ(taken.get("b").data<const float>(), alone);
  held.assign(scalar(100.0F));
  EXPECT_THAT(taken.get("a"), Are({2}));

  Graph shared = affine_graph();
  const Runner runner{Graph(shared)};
  shared.set("b", scalar(100.0F));
  EXPECT_THAT(runner.run(inputs)[0], Are({4}));
}

TEST(Runner, FollowsTheMarkedOutputsOfAGraph) {
  Graph graph = affine_graph();
  graph.mark_output("z");
  graph.mark_output("x");
  EXPECT_THAT(Runner(graph).options().outputs, ::testing::ElementsAre("z", "x"));
}

TEST(Runner, CastsInputsAndOutputs) {
  const Runner runner(affine_graph(), {{"x"}, {"y"}, 0, {{"x", DType::int32}, {"y", DType::float64}}});
  const NDArray y = runner.run({array({3.75})})[0];
  EXPECT_EQ(y.dtype(), DType::float64);
  EXPECT_THAT(y, Are({4}));
  EXPECT_THAT(error_of([] { Runner(affine_graph(), {.casts = {{"a", DType::int8}}}); }), Says("Runner", "\"a\""));
}

TEST(Runner, LimitsTheThreadsOfItsOwnCallsOnly) {
  const auto probe = custom_op("threads", [](const NDArray&) { return scalar(static_cast<float>(num_threads())); });
  Graph graph;
  graph.name("threads", probe(graph.placeholder("x", {})));
  const int before = num_threads();
  set_num_threads(4);
  EXPECT_THAT(Runner(graph, {.threads = 3}).run({scalar(0.0F)})[0], Are({3}));
  EXPECT_THAT(Runner(graph).run({scalar(0.0F)})[0], Are({4}));
  set_num_threads(before);
}

TEST(Runner, SwapsAllWeightsAtOnceWhileThreadsCallIt) {
  Graph graph = affine_graph();
  Runner runner(graph, {.inputs = {"x"}, .outputs = {"y"}});
  // Every set of weights has a + b = 0, and any mix of two does not.
  std::atomic<bool> done = false, torn = false;
  const auto serve = [&] {
    while (!done) torn = torn || runner.run({ones({1})})[0].item<float>() != 0;
  };
  std::thread first(serve), second(serve);
  for (int a = 3; a <= 200; ++a) {
    graph.set("a", scalar(a));
    graph.set("b", scalar(-a));
    runner.set_weights_from(graph);
  }
  done = true;
  first.join();
  second.join();
  EXPECT_FALSE(torn);
  EXPECT_THAT(runner.run({full({1}, 2.0F)})[0], Are({200}));
}

TEST(Runner, KeepsItsWeightsWhenOneOfTheNewOnesDoesNotFit) {
  Runner runner(affine_graph(), {.inputs = {"x"}, .outputs = {"y"}});
  EXPECT_THAT(error_of([&] {
                runner.set_weights({{"a", scalar(5.0F)}, {"b", ones({3})}});
              }),
              Says("Runner::set_weights", "\"b\""));
  EXPECT_THAT(error_of([&] { runner.set_weights({{"x", ones({3})}}); }), Says("Runner::set_weights", "not a variable"));
  EXPECT_THAT(runner.run({array({3.0F})})[0], Are({4}));
}

TEST(RunnerOptions, RoundTripThroughJson) {
  const RunnerOptions options{{"b", "a \"quoted\"\n"}, {"y:1"}, 2, {{"b", DType::bfloat16}}};
  EXPECT_EQ(RunnerOptions::from_json(options.to_json()), options);
  EXPECT_EQ(RunnerOptions::from_json(RunnerOptions().to_json()), RunnerOptions());
  EXPECT_EQ(RunnerOptions::from_json("\xef\xbb\xbf{\r\n\"threads\": 3}\r\n"), RunnerOptions{.threads = 3});
}

TEST(RunnerOptions, NameWhatIsWrongWithTheirJson) {
  const auto error = [](const char* text) { return error_of([&] { RunnerOptions::from_json(text); }); };
  const std::string caller = "RunnerOptions::from_json";
  EXPECT_THAT(error("{\"thread\": 1}"), Says(caller, "no option \"thread\""));
  EXPECT_THAT(error("{\"threads\": 1.5}"), Says(caller, "\"threads\""));
  EXPECT_THAT(error("{\"inputs\": \"x\"}"), Says(caller, "\"inputs\""));
  EXPECT_THAT(error("{\"casts\": {\"x\": \"real\"}}"), Says(caller, "\"real\" is not a dtype"));
  EXPECT_THAT(error("{\"inputs\": ["), Says(caller, "parse error"));
}

}  // namespace
}  // namespace ndtape::test
