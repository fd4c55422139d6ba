// Where TensorFlow's ops differ from the library's own. Each runs with constant inputs and with inputs of unknown rank.

#include <cmath>
#include <numbers>

#include "support/arrays.hpp"
#include "tensorflow/graph_writer.hpp"

namespace ndtape::test::tf {
namespace {

struct Sample {
  std::string op;
  std::vector<NDArray> inputs;
  NDArray expected;
  Attributes attributes = {};
  std::string output = "y";
};

std::vector<Sample> samples() {
  const NDArray row = counting({1, 1, 4, 1}), square = counting({2, 2}), pair = array({5.0, 6.0});
  const Attributes same{{"padding", text("SAME")}, {"strides", integers({1, 1, 1, 1})}};
  const auto with = [](Attributes attributes, const Attributes& more) {
    attributes.insert(more.begin(), more.end());
    return attributes;
  };
  const auto as_row = [](const NDArray& x) { return reshape(x, {1, 1, -1, 1}); };
  const double pi = std::numbers::pi;
  const auto halves = [](const std::vector<double>& x) { return array(x, {std::ssize(x)}, DType::float16); };
  return {
      {"AddN", {halves({6e4}), halves({6e4}), halves({-6e4})}, halves({6e4})},
      {"L2Loss", {halves({256, 128})}, scalar(40960.0, DType::float16)},
      {"LRN", {reshape(halves({384, 512}), {1, 1, 1, 2})}, reshape(halves({0.6, 0.8}), {1, 1, 1, 2})},
      {"SquaredDifference", {halves({1}), halves({-0x1p-11})}, halves({1 + 0x1p-10})},
      {"SoftmaxCrossEntropyWithLogits", {array({{0.0, -HUGE_VAL}}), array({{1.0, 0.0}})}, array({0.0})},
      {"Mean", {array({INT64_MAX, INT64_MAX - 2}), scalar(0)}, scalar(INT64_MAX - 1)},
      {"SegmentMean", {array({INT64_MAX, INT64_MAX - 3}), array({1, 1})}, array({std::int64_t{0}, INT64_MAX - 2})},
      {"Conv2D", {full({1, 1, 1, 1}, INT32_MAX), full({1, 1, 1, 1}, -INT32_MAX)}, full({1, 1, 1, 1}, -1), same},
      {"Div", {array({7, -7}), scalar(2)}, array({3, -3})},
      {"TruncateMod", {array({7.5, -7.5}), scalar(-2.0)}, array({1.5, -1.5})},
      {"Mean", {array({-3, -4}), scalar(0)}, scalar(-3)},
      {"Max", {zeros({0}, DType::int32), scalar(0)}, scalar(INT32_MIN)},
      {"Xlogy", {array({0.0, 2.0}), array({0.0, std::numbers::e})}, array({0.0, 2.0})},
      {"Select", {array({true, false}), square, -square}, array({{0.0, 1.0}, {-2.0, -3.0}})},
      {"Equal", {pair, counting({3})}, scalar(false), {{"incompatible_shape_error", flag(false)}}},
      {"GatherV2", {square, array({1, 0}), scalar(1)}, array({1.0, 2.0}), {{"batch_dims", integer(1)}}},
      {"OneHot", {array({1, -1}), scalar(2), scalar(5.0), scalar(1.0)}, array({{1.0, 5.0}, {1.0, 1.0}})},
      {"Pad", {pair, array({{1, 0}})}, array({0.0, 5.0, 6.0})},
      {"Unique", {array({4, 2, 4})}, array({0, 1, 0}), {}, "y:1"},
      {"UnsortedSegmentSum", {array({1.0, 2.0, 4.0}), array({1, -1, 1}), scalar(2)}, array({0.0, 5.0})},
      {"TensorScatterMax", {pair, array({{0}, {1}}), array({9.0, 1.0})}, array({9.0, 6.0})},
      {"TensorStridedSliceUpdate",
       {counting({4}), array({1}), array({4}), array({2}), pair},
       array({0.0, 5.0, 2.0, 6.0})},
      {"SparseToDense", {array({0, 2}), array({3}), pair, scalar(1.0)}, array({5.0, 1.0, 6.0})},
      {"UpperBound", {array({{1.0, 2.0, 2.0}}), array({{2.0, 0.0}})}, array({{3, 0}})},
      {"MatrixDiagV3",
       {pair, scalar(-1), scalar(-1), scalar(2), scalar(1.0)},
       array({{1.0, 1.0}, {5.0, 1.0}, {1.0, 6.0}})},
      {"MatrixDiagPartV3", {square, scalar(1), scalar(0.0)}, array({1.0})},
      {"DiagPart", {square}, array({0.0, 3.0})},
      {"Einsum", {square, pair}, array({6.0, 28.0}), {{"equation", text("ij,j->i")}}},
      {"SelfAdjointEigV2", {array({{2.0, 99.0}, {1.0, 2.0}})}, array({1.0, 3.0})},
      {"RFFT", {pair, array({2})}, array({11.0, -1.0}).astype(DType::complex128)},
      {"Conv2D", {row, reshape(array({1.0, 10.0}), {1, 2, 1, 1})}, as_row(array({10.0, 21.0, 32.0, 3.0})), same},
      {"Conv2D",
       {counting({1, 2, 1, 1}) + 1, reshape(pair, {1, 1, 1, 2})},
       reshape(array({5.0, 12.0}), {1, 2, 1, 1}),
       with(same, {{"data_format", text("NCHW")}})},
      {"Conv2D",
       {row, full({1, 4, 1, 1}, 1.0)},
       as_row(array({3.0, 6.0})),
       with({{"padding", text("EXPLICIT")}, {"explicit_paddings", integers({0, 0, 0, 0, 1, 0, 0, 0})}}, same)},
      {"AvgPool", {row}, as_row(array({0.5, 1.5, 2.5, 3.0})), with(same, {{"ksize", integers({1, 1, 2, 1})}})},
      {"MaxPoolV2",
       {row, array({1, 1, 2, 1}), array({1, 1, 2, 1})},
       as_row(array({1.0, 3.0})),
       {{"padding", text("VALID")}}},
      {"FusedBatchNormV3",
       {row, array({1.0}), array({0.0}), zeros({0}, DType::float64), zeros({0}, DType::float64)},
       array({5.0 / 3}),
       {},
       "y:2"},
      {"ResizeBilinear", {as_row(pair), array({1, 4})}, as_row(array({5.0F, 5.5F, 6.0F, 6.0F}))},
      {"Igamma", {scalar(2.0), array({0.0, 1.0, 9.0})}, array({0.0, 1 - 2 * std::exp(-1), 1 - 10 * std::exp(-9)})},
      {"Igammac", {scalar(0.5), array({0.25, 4.0})}, array({std::erfc(0.5), std::erfc(2.0)})},
      {"Betainc", {scalar(0.5), scalar(0.5), array({0.25, 0.75, 1.0})}, array({1.0 / 3, 2.0 / 3, 1.0})},
      {"Zeta", {scalar(2.0), array({1.0, -0.5})}, array({pi * pi / 6, pi * pi / 2 + 4})},
      {"Polygamma", {array({0.0, 1.0}), scalar(1.0)}, array({-std::numbers::egamma, pi * pi / 6})},
  };
}

TEST(TensorFlowMappings, GiveWhatTheirDefinitionsSay) {
  for (const Sample& sample : samples()) {
    for (const bool is_fed : {false, true}) {
      SCOPED_TRACE(fmt::format("{} with {}", sample.op, is_fed ? "feeds" : "constants"));
      GraphWriter model;
      Names names;
      NamedArrays feeds;
      for (const NDArray& x : sample.inputs) {
        const std::string& name = names.emplace_back(fmt::format("x{}", names.size()));
        is_fed ? model.input(name, Shape::unknown(), x.dtype()) : model.constant(name, x);
        if (is_fed) feeds[name] = x;
      }
      model.node("y", sample.op, names, sample.attributes);
      const NDArray found = result(imported(model, {.outputs = {sample.output}}), sample.output, feeds);
      ASSERT_EQ(found.dtype(), sample.expected.dtype());
      ASSERT_EQ(found.shape(), sample.expected.shape());
      EXPECT_TRUE(is_integer(found.dtype()) ? array_equal(found, sample.expected)
                                            : allclose(found, sample.expected, {.rtol = 1e-12, .atol = 1e-14}))
          << found;
    }
  }
}

TEST(TensorFlowMappings, DifferentiateSpecialFunctions) {
  const Graph graph =
      imported(GraphWriter().input("x", {2}).constant("a", scalar(2.0)).node("y", "Igamma", {"a", "x"}));
  EXPECT_THAT(graph.gradients("y", {{"x", array({1.0, 9.0})}}).at("x"), AreNear({std::exp(-1), 9 * std::exp(-9)}));
}

TEST(TensorFlowMappings, DrawAnewAtEachRun) {
  const Graph graph = imported(
      GraphWriter().constant("n", array({8})).node("y", "RandomUniform", {"n"}, {{"dtype", type(DType::float64)}}));
  EXPECT_FALSE(array_equal(result(graph, "y"), result(graph, "y")));
}

}  // namespace
}  // namespace ndtape::test::tf
