#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using ::testing::HasSubstr;

TEST(Feeds, OfIntegersMustFit) {
  Graph graph;
  const Variable pixels = graph.placeholder("pixels", {-1}, DType::uint8),
                 count = graph.variable("count", zeros({}, DType::int8));
  graph.name("y", pixels.astype(DType::float32));
  graph.name("counted", graph.assign(count, sum(pixels).astype(DType::int32)));
  EXPECT_THAT(graph["y"].eval({{"pixels", array({0, 255})}}), Are({0, 255}));
  for (const int misfit : {-1, 256})
    EXPECT_THAT(error_of([&] { graph["y"].eval({{"pixels", array({0, misfit})}}); }), HasSubstr("does not fit uint8"));
  EXPECT_THAT(error_of([&] { graph.set("count", scalar(128)); }), Says("Graph::set", "does not fit int8"));
  EXPECT_THAT(error_of([&] {
                graph["counted"].eval({{"pixels", array({100, 100})}});
              }),
              HasSubstr("does not fit int8"));
  EXPECT_THAT(graph.get("count"), Are({0}));
}

TEST(Feeds, OfARunnerAreThoseThatItsOutputsNeed) {
  Graph graph;
  const Variable labels = graph.placeholder("labels", {-1}), y = graph.name("y", graph.placeholder("x", {-1}) * 2);
  graph.name("loss", loss::mse(y, labels));
  const Runner runner(graph, {.outputs = {"y"}});
  EXPECT_THAT(runner.run({ones({1})})[0], Are({2}));
  EXPECT_THAT(runner.run_named({{"x", ones({1})}, {"labels", ones({1})}}).at("y"), Are({2}));
  EXPECT_THAT(Runner(graph, {.inputs = {"labels", "x"}, .outputs = {"y"}}).run_named({{"x", ones({1})}}).at("y"),
              Are({2}));
  EXPECT_THAT(error_of([&] { runner.run_named({{"labels", ones({1})}}); }), Says("Runner", "\"x\" is missing"));
}

}  // namespace
}  // namespace ndtape::test
