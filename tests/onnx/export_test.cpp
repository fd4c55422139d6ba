#include <sstream>

#include "ndtape/ndtape.hpp"
#include "ndtape/ops/lists.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

using ::testing::AllOf, ::testing::HasSubstr;

Graph exported(const Graph& graph, const ExportOptions& options = {}) {
  std::ostringstream model;
  export_onnx(model, graph, options);
  return import_onnx(std::as_bytes(std::span(model.view())));
}

TEST(Export, WritesLoopsWhoseStateGrowsAndBranchesWithinThem) {
  Graph graph;
  const NDArray start = graph.placeholder("n", {}, DType::int64), one = graph.variable("one", scalar(std::int64_t{1}));
  const auto step = [&](const NDArray& n, const NDArray& seen) {
    const NDArray next = cond(
        n % 2 == 0, [&] { return floor_divide(n, 2); }, [&] { return 3 * n + one; });
    return std::vector{next, concat({seen, reshape(next, {1})})};
  };
  graph.name("y",
             while_loop([](const NDArray& n, const NDArray&) { return n > 1; }, step, {start, reshape(start, {1})})[1]);
  const Graph model = exported(graph, {.outputs = {"y"}});
  EXPECT_THAT(model["y"].eval({{"n", scalar(3)}}), Are({3, 10, 5, 16, 8, 4, 2, 1}));
  EXPECT_THAT(model["y"].eval({{"n", scalar(1)}}), Are({1}));
}

TEST(Export, WritesScansInBothDirections) {
  Graph graph;
  const NDArray x = graph.placeholder("x", {-1}), rate = graph.variable("rate", scalar(2.0F));
  const auto step = [&](const NDArray& held, const NDArray& paid) { return std::pair{held * rate + paid, held}; };
  const auto [last, history] = scan(step, scalar(0.0F), x);
  graph.name("last", last);
  graph.name("history", history);
  graph.name("backwards", scan(step, scalar(0.0F), x, {.reverse = true}).second);
  const Graph model = exported(graph, {.outputs = {"last", "history", "backwards"}});
  const NamedArrays feeds{{"x", array({1.F, 2.F, 3.F})}};
  EXPECT_THAT(model["last"].eval(feeds), Are({11}));
  EXPECT_THAT(model["history"].eval(feeds), Are({0, 1, 4}));
  EXPECT_THAT(model["backwards"].eval(feeds), Are({8, 3, 0}));
}

TEST(Export, RunsOnlyTheSideOfNestedSwitchesThatIsTaken) {
  Graph graph;
  const NDArray i = graph.placeholder("i", {}, DType::int64);
  const auto [small, large] = switch_on(i, i > 1);
  const auto [odd, even] = switch_on(large, large % 2 == 0);
  graph.name("y", merge(take(array({5.0, 7.0}), small, 0), merge(odd * 0.5, even * 10.0)));
  graph.name("even", even + 1);
  const Graph model = exported(graph, {.outputs = {"y"}}), part = exported(graph, {.outputs = {"even"}});
  for (const auto& [given, y] : {std::pair{1, 7.0}, {3, 1.5}, {4, 40.0}})
    EXPECT_THAT(model["y"].eval({{"i", scalar(given)}}), Are({y}));
  EXPECT_THAT(part["even"].eval({{"i", scalar(4)}}), Are({5}));
  EXPECT_THROW(part["even"].eval({{"i", scalar(3)}}), Error);
}

TEST(Export, WritesAListThatALoopFillsBackwards) {
  namespace ops = detail::ops;
  Graph graph;
  const NDArray x = graph.placeholder("x", {-1, 2}), count = shape_of(x)(0);
  const auto step = [&](const NDArray& i, const NDArray& list) {
    return std::vector{i + 1, ops::list_set(list, count - 1 - i, take(x, i, 0))};
  };
  const NDArray list =
      while_loop([&](const NDArray& i, const NDArray&) { return i < count; }, step, {count * 0, count + 1})[1];
  graph.name("y", ops::list_stack(list, {{2}, DType::float32}));
  EXPECT_THAT(exported(graph, {.outputs = {"y"}})["y"].eval({{"x", array({{1.F, 2.F}, {3.F, 4.F}})}}),
              Are({3, 4, 1, 2, 0, 0}));
}

TEST(Export, WritesLayersInEvaluationAndRefusesThemInTraining) {
  const nn::Sequential front{nn::Conv1d(2, 4, 3, {.stride = 2, .padding = Padding::same}), nn::BatchNorm(4),
                             nn::Dropout()};
  const nn::TransformerEncoderLayer block(4, 2, {.dropout = 0.1});
  const nn::LSTM lstm(4, 3, {.bidirectional = true});
  const auto network = [&](const NDArray& x) { return lstm(block(swapaxes(front(x), 1, 2), {.causal = true})).output; };
  Graph graph;
  graph.name("y", network(graph.placeholder("x", {-1, 2, -1})));
  EXPECT_THAT(error_of([&] { exported(graph, {.outputs = {"y"}}); }), Says("export_onnx", "eval()"));
  front.eval(), block.eval();
  const Graph model = exported(graph, {.outputs = {"y"}});
  for (const NDArray& x : {random::normal({3, 2, 7}), random::normal({1, 2, 4})})
    EXPECT_TRUE(allclose(model["y"].eval({{"x", x}}), network(x), {.atol = 1e-5}));
  EXPECT_TRUE(array_equal(model.get("0.weight"), front.state().at("0.weight")));
}

TEST(Export, StoresWhatItCannotWriteUnlessThatDependsOnAnInput) {
  Graph graph;
  const NDArray x = graph.placeholder("x", {2, 2}, DType::float64),
                w = graph.variable("w", array({{2.0, 0.0}, {0.0, 4.0}}));
  graph.name("y", matmul(x, linalg::inv(w)));
  graph.name("z", linalg::cholesky(x));
  EXPECT_THAT(exported(graph, {.outputs = {"y"}})["y"].eval({{"x", ones({2, 2})}}), Are({0.5, 0.25, 0.5, 0.25}));
  EXPECT_THAT(error_of([&] { exported(graph, {.outputs = {"z"}}); }), AllOf(HasSubstr("\"z\""), HasSubstr("cholesky")));
}

TEST(Export, AsksForTheShapesThatItNeeds) {
  Graph graph;
  graph.name("y", roll(graph.placeholder("x", Shape::unknown()), 1, 0));
  EXPECT_THAT(error_of([&] { exported(graph); }), AllOf(HasSubstr("\"x\""), HasSubstr("rank")));
  EXPECT_THAT(error_of([&] {
                exported(graph, {.shapes = {{"x", {-1}}}});
              }),
              AllOf(HasSubstr("roll"), HasSubstr("free")));
  EXPECT_THAT(exported(graph, {.shapes = {{"x", {3}}}})["y"].eval({{"x", array({1.F, 2.F, 3.F})}}), Are({3, 1, 2}));
}

TEST(Export, KeepsNamesThatAreAliasesInputsOrLikeItsOwn) {
  Graph graph;
  const NDArray x = graph.placeholder("_1", {1}), sum = graph.name("_2", (x + graph.variable("_3", ones({1}))) * 2);
  graph.name("alias", sum);
  graph.constant("fixed", array({7}));
  const std::vector<std::string> names{"alias", "_2", "_1", "_3", "fixed"};
  const NamedArrays y = exported(graph, {.outputs = names}).run(names, {{"_1", array({2.F})}});
  for (const auto& [name, value] : {std::pair{"alias", 6.0}, {"_2", 6.0}, {"_1", 2.0}, {"_3", 1.0}, {"fixed", 7.0}})
    EXPECT_THAT(y.at(name), Are({value})) << name;
}

TEST(Export, SaturatesAsACastDoes) {
  Graph graph;
  graph.name("y", graph.placeholder("x", {-1}).astype(DType::int32));
  EXPECT_THAT(exported(graph)["y"].eval({{"x", array({1e20F, -1e20F, std::nanf(""), -1.5F})}}),
              Are({2147483647, -2147483648.0, 0, -1}));
}

TEST(Export, PutsWeightsBesideTheModelAndLeavesBothFilesWholeIfItFails) {
  const TemporaryFolder folder;
  Graph graph;
  const NDArray a = random::normal({300}), b = random::normal({2, 300}, DType::float16);
  const NDArray x = graph.placeholder("x", {});
  graph.name("y", x * graph.variable("a", a) + graph.variable("b", b));
  graph.name("z", lgamma(x));
  export_onnx(folder / "m.onnx", graph, {.outputs = {"y"}, .external_data = true});
  EXPECT_LT(folder.read("m.onnx").size(), 1000);
  graph.set("a", zeros({300}));
  EXPECT_THROW(export_onnx(folder / "m.onnx", graph, {.external_data = true}), Error);
  const NamedArrays state = import_onnx(folder / "m.onnx").state();
  EXPECT_TRUE(array_equal(state.at("a"), a) && array_equal(state.at("b"), b));
  EXPECT_THAT(error_of([&] { export_onnx(folder / "m.npz", graph, {.outputs = {"y"}}); }),
              Says("export_onnx", "promises"));
}

}  // namespace
}  // namespace ndtape::test
