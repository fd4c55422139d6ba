// Quantised models: their integers, and their straight-through gradients.

#include "ndtape/ndtape.hpp"
#include "onnx/models.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test::onnx {
namespace {

using ::testing::HasSubstr;

// Steps of 0.5 from -2 to 125.5.
const Text steps = floats("s", {}, {0.5}) + uint8s("z", {}, {4});
const Text quantize = node("QuantizeLinear", {"x", "s", "z"}, {"q"});
Text dequantize(const Text& from) { return node("DequantizeLinear", {from, "s", "z"}, {"y"}); }

TEST(QuantizedGradients, PassThroughRoundingAndReshapingButNotSaturation) {
  for (const Integers& shape : {Integers{2, 2}, {-1, -1}}) {
    const Graph graph =
        graph_of(shape, steps + quantize + node("Flatten", {"q"}, {"f"}) +
                            runtime_node("QLinearAdd", {"f", "s", "z", "q", "s", "z", "s", "z"}, {"sum"}) +
                            node("DequantizeLinear", {"sum", "s", "z"}, {"y"}));
    const NamedArrays feeds{{"x", array({{0.7F, -9.F}, {100.F, 3.1F}})}};
    EXPECT_THAT(graph["y"].eval(feeds), Are({1, -2, 125.5, 6}));
    EXPECT_EQ(graph["f"].eval(feeds).dtype(), DType::uint8);
    EXPECT_THAT(graph.gradients("y", feeds).at("x"), Are({2, 0, 0, 2}));
  }
}

TEST(QuantizedGradients, OfADynamicProductAreTheWeights) {
  const Text weights = uint8s("w", {2, 1}, {10, 2}) + steps;
  const Text apart = node("DynamicQuantizeLinear", {"x"}, {"q", "xs", "xz"}) +
                     node("MatMulInteger", {"q", "w", "xz", "z"}, {"p"}) +
                     node("Cast", {"p"}, {"f"}, int_attribute("to", float_type)) + node("Mul", {"xs", "s"}, {"both"}) +
                     node("Mul", {"f", "both"}, {"y"});
  for (const Text& product : {apart, runtime_node("DynamicQuantizeMatMul", {"x", "w", "s", "z"}, {"y"})}) {
    const Graph graph = graph_of({1, 2}, weights + product);
    const NamedArrays feeds{{"x", array({{255.F, 1.2F}})}};
    EXPECT_THAT(graph["y"].eval(feeds), Are({255 * 3 - 1}));
    EXPECT_THAT(graph.gradients("y", feeds).at("x"), Are({3, -1}));
  }
}

/// The steps of x are 6, 0 (saturated) and 10.
const NamedArrays three{{"x", array({1.1F, -9.F, 3.F})}};

void expect_results(const Text& parts, const std::vector<double>& y, const std::vector<double>& gradient) {
  for (const Integers& shape : {Integers{3}, {-1}}) {
    const Graph graph = graph_of(shape, steps + parts);
    // The second run is by a plan.
    for (int run = 0; run < 2; ++run) {
      EXPECT_EQ(graph["y"].eval(three).to_vector<double>(), y);
      EXPECT_EQ(graph.gradients("y", three).at("x").to_vector<double>(), gradient);
    }
  }
}

void expect_refusal(const Text& parts, const std::vector<double>& y, const Text& op) {
  const Graph graph = graph_of({3}, steps + parts);
  EXPECT_EQ(graph["y"].eval(three).to_vector<double>(), y);
  EXPECT_THAT(error_of([&] { graph.gradients("y", three); }),
              HasSubstr("\"" + op + "\", which has no straight-through gradient"));
}

Text untyped_inputs(const std::vector<Text>& names) {
  Text all;
  for (const Text& name : names) all += field(11, field(1, name));
  return all;
}

TEST(QuantizedGradients, PassThroughIntegerArithmetic) {
  const Text wide = quantize + node("Cast", {"q"}, {"i"}, int_attribute("to", int64_type)) + ints("three", {}, {3});
  const Text as_floats = node("Cast", {"r"}, {"y"}, int_attribute("to", float_type));
  expect_results(wide + node("Mul", {"i", "i"}, {"r"}) + as_floats, {36, 0, 100}, {24, 0, 40});
  expect_results(wide + node("Sub", {"three", "i"}, {"r"}) + as_floats, {-3, 3, -7}, {-2, 0, -2});
}

TEST(QuantizedGradients, AreRefusedWhereAnOpHasNone) {
  expect_refusal(quantize + node("BitwiseOr", {"q", "z"}, {"r"}) + node("Relu", {"r"}, {"p"}) + dequantize("p"),
                 {1, 0, 5}, "BitwiseOr");
  const Text first = ints("first", {}, {0}) + node("SequenceAt", {"list", "first"}, {"r"}) + dequantize("r");
  expect_refusal(quantize + node("SequenceConstruct", {"q"}, {"list"}) + first, {1, -2, 3}, "SequenceAt");
  const Text each = untyped_inputs({"e"}) + node("QuantizeLinear", {"e", "s", "z"}, {"q"}) + output("q");
  expect_refusal(node("SequenceConstruct", {"x"}, {"xs"}) +
                     node("SequenceMap", {"xs"}, {"list"}, graph_attribute("body", each)) + first,
                 {1, -2, 3}, "SequenceAt");
}

TEST(QuantizedGradients, AreZeroThroughIndices) {
  expect_results(quantize + node("ArgMax", {"q"}, {"i"}) + node("Gather", {"x", "i"}, {"y"}), {3}, {0, 0, 1});
}

TEST(QuantizedGradients, LeaveEitherBranchOfAnIf) {
  const auto choice = [](const Text& test, const Text& then, const Text& otherwise) {
    return node("ReduceSum", {"x"}, {"total"}) + node(test, {"total", "s"}, {"c"}) +
           node("If", {"c"}, {"r"}, graph_attribute("then_branch", then) + graph_attribute("else_branch", otherwise)) +
           dequantize("r");
  };
  const Text rounded = quantize + output("q"), fixed = uint8s("k", {3}, {4, 5, 6}) + output("k");
  expect_results(choice("Less", rounded, fixed), {1, -2, 3}, {1, 0, 1});
  expect_results(choice("Greater", fixed, rounded), {1, -2, 3}, {1, 0, 1});
  expect_results(choice("Less", fixed, rounded), {0, 0.5, 1}, {0, 0, 0});
}

TEST(QuantizedGradients, GoRoundALoop) {
  // The state starts as constants, and gains q at each of two rounds.
  const Text body = untyped_inputs({"i", "go", "state"}) + node("Add", {"state", "q"}, {"next"}) + output("go") +
                    output("next") + output("state");
  const Text known = ints("rounds", {}, {2}), unknown = node("ArgMax", {"x"}, {"rounds"});
  for (const Text& rounds : {known, unknown}) {
    const Text loop = quantize + rounds + uint8s("start", {3}, {4, 4, 4}) +
                      node("Loop", {"rounds", "", "start"}, {"last", "all"}, graph_attribute("body", body));
    expect_results(loop + dequantize("last"), {6, 0, 10}, {2, 0, 2});
    expect_results(loop + dequantize("all"), {0, 0, 0, 3, 0, 5}, {1, 0, 1});
  }
}

TEST(QuantizedGradients, FollowAScanInEitherDirection) {
  const Text body =
      untyped_inputs({"state", "e"}) + node("Add", {"state", "e"}, {"next"}) + output("next") + output("next");
  const auto scan = [&](std::int64_t backwards) {
    return quantize +
           node("Scan", {"z", "q"}, {"last", "all"},
                graph_attribute("body", body) + int_attribute("num_scan_inputs", 1) +
                    ints_attribute("scan_input_directions", {backwards})) +
           dequantize("all");
  };
  expect_results(scan(0), {3, 3, 8}, {3, 0, 1});
  expect_results(scan(1), {5, 5, 8}, {1, 0, 3});
}

TEST(QuantizedGradients, AreTheSameUnderEveryTransform) {
  const Graph graph = graph_of({3}, steps + quantize + dequantize("q"));
  const auto f = [&](const NDArray& x) { return sum(graph["y"].eval({{"x", x}})); };
  const NDArray x = three.at("x");
  EXPECT_EQ(f(x).item<float>(), 2);
  EXPECT_THAT(grad(f)(x), Are({1, 0, 1}));
  EXPECT_THAT(grad(compile(f))(x), Are({1, 0, 1}));
  EXPECT_THAT(compile(grad(f))(x), Are({1, 0, 1}));
  EXPECT_THAT(grad(checkpoint(f))(x), Are({1, 0, 1}));
  EXPECT_THAT(jacobian(f, {.mode = Mode::forward})(x), Are({1, 0, 1}));
  EXPECT_THAT(grad([&](const NDArray& rows) { return sum(vmap(f)(rows)); })(stack({x, x})), Are({1, 0, 1, 1, 0, 1}));
  const auto scanned = [&](const NDArray& rows) {
    return scan(
               [&](const NDArray& total, const NDArray& row) {
                 return std::pair{total + f(row), total};
               },
               zeros({}), rows)
        .first;
  };
  EXPECT_THAT(grad(scanned)(stack({x, x})), Are({1, 0, 1, 1, 0, 1}));
  Recorder recorder;
  recorder.input("x", x);
  recorder.output("y", f(x));
  EXPECT_THAT(recorder.finish().gradients("y", three).at("x"), Are({1, 0, 1}));
}

TEST(QuantizedGradients, ReachABiasOnceAndPassThroughAConvolution) {
  const Text product = uint8s("w", {3, 1}, {5, 6, 7}) + floats("b", {1}, {10}) + quantize +
                       runtime_node("MatMulIntegerToFloat", {"q", "w", "s", "s", "z", "z", "b"}, {"y"});
  const NamedArrays gradients = graph_of({3}, steps + product).gradients("y", three);
  EXPECT_THAT(gradients.at("b"), Are({1}));
  EXPECT_THAT(gradients.at("x"), Are({0.5, 0, 1.5}));
  // The weights are 1 and 0.5.
  const Text convolution = ints("shape", {3}, {1, 1, 3}) + uint8s("w", {1, 1, 2}, {6, 5}) + quantize +
                           node("Reshape", {"q", "shape"}, {"image"}) +
                           node("QLinearConv", {"image", "s", "z", "w", "s", "z", "s", "z"}, {"r"}) + dequantize("r");
  expect_results(convolution, {0, -0.5}, {1, 0, 0.5});
}

TEST(QuantizedModels, UseTheIntegersThatAreFedByName) {
  const Graph graph =
      graph_of({3}, steps + uint8s("w", {3, 1}, {1, 2, 3}) + quantize + node("MatMulInteger", {"q", "w"}, {"p"}) +
                        node("Cast", {"p"}, {"y"}, int_attribute("to", float_type)));
  const NDArray x = three.at("x");
  EXPECT_THAT(graph["y"].eval(three), Are({36}));
  EXPECT_THAT(graph["y"].eval({{"x", x}, {"q", ones({3}, DType::uint8)}}), Are({6}));
  EXPECT_THAT(graph["y"].eval({{"x", x}, {"p", array({77})}}), Are({77}));
}

Graph dynamic_product() {
  return graph_of({3}, uint8s("w", {3, 1}, {1, 2, 3}) + node("DynamicQuantizeLinear", {"x"}, {"q", "xs", "xz"}) +
                           node("MatMulInteger", {"q", "w", "xz"}, {"p"}) +
                           node("Cast", {"p"}, {"f"}, int_attribute("to", float_type)) +
                           node("Mul", {"f", "xs"}, {"y"}));
}

/// Its range has steps of 2.
const NamedArrays wide{{"x", array({-10.F, 500.F, 4.5F})}};

TEST(QuantizedModels, ComputeNothingForGradientsThatNobodyTakes) {
  const Graph graph = dynamic_product();
  Profiler profiler;
  EXPECT_THAT(graph["y"].eval(wide), Are({1002}));
  profiler.stop();
  const Text table = fmt::format("{}", profiler);
  EXPECT_THAT(table, HasSubstr("quantized_matmul"));
  EXPECT_THAT(table, ::testing::Not(HasSubstr("byte_matmul")));
}

TEST(QuantizedModels, KeepTheirGradientsWhenSavedAndTheirResultsWhenExported) {
  const TemporaryFolder folder;
  dynamic_product().save(folder / "model.ndtape");
  export_onnx(folder / "model.onnx", dynamic_product());
  for (const Graph& graph : {Graph::load(folder / "model.ndtape"), import_onnx(folder / "model.onnx")})
    EXPECT_THAT(graph["y"].eval(wide), Are({1002}));
  EXPECT_THAT(Graph::load(folder / "model.ndtape").gradients("y", wide).at("x"), Are({1, 2, 3}));
}

}  // namespace
}  // namespace ndtape::test::onnx
