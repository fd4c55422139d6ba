// Corners of ONNX's ops that its own suite lacks. Each runs with stored inputs, and with inputs of free sizes.

#include <cmath>
#include <limits>
#include <map>
#include <numbers>

#include "ndtape/ops/ops.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ndtape/testing.hpp"
#include "onnx/models.hpp"
#include "support/arrays.hpp"

namespace ndtape::test::onnx {
namespace {

using Arrays = std::vector<NDArray>;

constexpr double nan = std::numeric_limits<double>::quiet_NaN(), infinity = std::numeric_limits<double>::infinity();

struct Call {
  Text op;
  /// One that is left out is undefined.
  Arrays inputs;
  Text attributes = "";
  int output = 0;
  int opset = 29;
};

Type type_of(DType dtype) {
  static const std::map<DType, int> codes{{DType::float32, 1}, {DType::uint8, 2},    {DType::int64, 7},
                                          {DType::boolean, 9}, {DType::float16, 10}, {DType::float64, 11},
                                          {DType::uint64, 13}, {DType::bfloat16, 16}};
  return static_cast<Type>(codes.at(dtype));
}

std::pair<Graph, NamedArrays> graph_of(const Call& call, bool is_fed) {
  Text parts;
  std::vector<Text> inputs, outputs(static_cast<std::size_t>(call.output));
  NamedArrays feeds;
  for (const NDArray& given : call.inputs) {
    const Text name = inputs.emplace_back(given.defined() ? fmt::format("x{}", inputs.size()) : "");
    if (name.empty()) continue;
    const NDArray x = given.copy();
    const Text bytes(detail::raw(x).bytes(), static_cast<std::size_t>(x.size() * item_size(x.dtype())));
    parts += is_fed ? input(name, Integers(static_cast<std::size_t>(x.rank()), -1), type_of(x.dtype()))
                    : initializer(name, {x.shape().begin(), x.shape().end()}, type_of(x.dtype()), field(9, bytes));
    if (is_fed) feeds[name] = x;
  }
  outputs.emplace_back("y");
  return {imported(model(parts + node(call.op, inputs, outputs, call.attributes) + output("y"), call.opset)), feeds};
}

NDArray result_of(const Call& call, bool is_fed = true) {
  const auto [graph, feeds] = graph_of(call, is_fed);
  return graph.run({"y"}, feeds).at("y");
}

void expect_gives(const Call& call, const NDArray& expected, double tolerance = 1e-6) {
  for (const bool is_fed : {false, true}) {
    SCOPED_TRACE(fmt::format("{} with {} inputs", call.op, is_fed ? "fed" : "stored"));
    const NDArray y = result_of(call, is_fed);
    ASSERT_EQ(y.dtype(), expected.dtype());
    if (detail::is_inexact(y.dtype())) {
      EXPECT_THAT(y, testing::AllClose(expected, {tolerance, tolerance}));
    } else {
      EXPECT_TRUE(array_equal(y, expected)) << y;
    }
  }
}

NDArray reals(const std::vector<double>& x, const Shape& shape) { return array(x, shape, DType::float64); }
NDArray reals(const std::vector<double>& x) { return array(x); }
NDArray longs(const Integers& x) { return array(x); }
NDArray octets(const std::vector<int>& x) { return array(x).astype(DType::uint8); }

/// Numbers between -scale and scale, in no order.
NDArray scattered(const Shape& shape, double scale = 1) { return sin(square(counting(shape)) + 1) * scale; }

TEST(OnnxMappings, ResizeSpansTheWholeNumberOfOutputs) {
  const NDArray x = reals({0, 4, 8}), scales = array({1.9F});
  const Text linear = text_attribute("mode", "linear"), how = "coordinate_transformation_mode";
  expect_gives({"Resize", {x, {}, scales}, linear + text_attribute(how, "align_corners")}, reals({0, 2, 4, 6, 8}));
  expect_gives({"Resize", {x, reals({0.5, 1}), scales}, linear + text_attribute(how, "tf_crop_and_resize")},
               reals({4, 5, 6, 7, 8}));
}

/// With equal keys, each of two queries gives the mean of the values 1, 2, 4, 8 that it sees.
Call attention_with(const Text& attributes, const Arrays& more = {}) {
  Call call{"Attention",
            {ones({1, 1, 2, 1}, DType::float64), ones({1, 1, 4, 1}, DType::float64), reals({1, 2, 4, 8}, {1, 1, 4, 1})},
            attributes};
  call.inputs.insert(call.inputs.end(), more.begin(), more.end());
  return call;
}

TEST(OnnxMappings, AttentionPlacesItsQueriesAfterTheCache) {
  const Text causal = int_attribute("is_causal", 1), left = int_attribute("left_window_size", 1);
  const auto means = [](double first, double second) { return reals({first, second}, {1, 1, 2, 1}); };
  const NDArray past = full({1, 1, 1, 1}, 1.0);
  expect_gives(attention_with(causal), means(1, 1.5));
  expect_gives(attention_with(causal, {{}, {}, {}, longs({3})}), means(1.5, 7.0 / 3));
  expect_gives(attention_with(causal, {{}, {}, {}, longs({1})}), means(0, 1));
  expect_gives(attention_with(causal + left, {{}, {}, {}, longs({4})}), means(3, 6));
  expect_gives(attention_with(causal + left, {{}, past, past * 5}), means(3, 1.5));
  expect_gives(attention_with(int_attribute("left_window_size", 0) + int_attribute("right_window_size", 1)),
               means(1.5, 3));
}

TEST(OnnxMappings, AttentionIgnoresWhatItsPaddingHolds) {
  for (const Text& attributes : {Text(), float_attribute("softcap", 2)}) {
    Call call = attention_with(attributes, {{}, {}, {}, longs({2})});
    call.inputs[1] = reals({1, 1, nan, infinity}, {1, 1, 4, 1});
    call.inputs[2] = reals({1, 2, infinity, nan}, {1, 1, 4, 1});
    expect_gives(call, full({1, 1, 2, 1}, 1.5));
    const auto [graph, feeds] = graph_of(call, true);
    const NamedArrays gradients = graph.gradients("y", feeds);
    EXPECT_THAT(gradients.at("x0"), AreNear({0, 0}));
    EXPECT_THAT(gradients.at("x2"), AreNear({1, 1, 0, 0}));
  }
}

TEST(OnnxMappings, AHalfTypeGivesTheFloat32ResultRoundedOnce) {
  const NDArray image = scattered({1, 4, 3, 3}, 600), rows = scattered({4, 4}, 600), small = scattered({4, 4}, 3);
  const NDArray vector = scattered({4}), sequence = scattered({1, 3, 4}), heads = scattered({1, 1, 3, 4}, 3);
  const Text window = ints_attribute("kernel_shape", {2, 2});
  const Call calls[] = {
      {"Attention", {heads, heads, heads}, float_attribute("softcap", 2)},
      {"BatchNormalization", {image, vector, vector, vector, abs(vector)}, int_attribute("training_mode", 1)},
      {"CausalConvWithState", {sequence, scattered({3, 1, 2})}, text_attribute("activation", "silu")},
      {"Celu", {small}, float_attribute("alpha", 0.3F)},
      {"GeGLU", {small, rows}},
      {"Gemm", {rows, rows, vector}, float_attribute("alpha", 0.01F)},
      {"GlobalLpPool", {image}},
      {"GridSample", {image, scattered({1, 2, 2, 2})}},
      {"LRN", {image}, int_attribute("size", 3)},
      {"LogCumSumExp", {small}},
      {"LpNormalization", {rows * 100}, int_attribute("p", 1)},
      {"LpPool", {image}, window + int_attribute("p", 3)},
      {"Mean", {rows * 100, rows * 100, rows}},
      {"MeanVarianceNormalization", {image + 1000}},
      {"ReduceLogSum", {abs(rows) * 100}},
      {"ReduceSumSquare", {small}},
      {"Resize", {image, {}, {}, longs({1, 4, 5, 4})}, text_attribute("mode", "cubic")},
      {"RotaryEmbedding", {heads, scattered({1, 3, 2}), scattered({1, 3, 2}, 0.7)}},
      {"Selu", {small}},
      {"SoftmaxCrossEntropyLoss", {small, longs({0, 1, 3, 2})}, text_attribute("reduction", "sum")},
      {"Sum", {rows * 100, rows * 100, rows * -100}},
      {"SwiGLU", {small, rows}, float_attribute("alpha", 1.7F)},
  };
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    for (Call narrow : calls) {
      Call wide = narrow;
      for (std::size_t i = 0; i < wide.inputs.size(); ++i) {
        if (!wide.inputs[i].defined() || wide.inputs[i].dtype() != DType::float64) continue;
        narrow.inputs[i] = wide.inputs[i].astype(dtype);
        wide.inputs[i] = narrow.inputs[i].astype(DType::float32);
      }
      expect_gives(narrow, result_of(wide).astype(dtype), 0);
    }
  }
}

TEST(OnnxMappings, AHalfConstantMayBeTooLargeToWidenAtImport) {
  // The weight is folded at import, and would take 5 MiB in float32.
  const Text parts = input("x", {1, 2048}, type_of(DType::float16)) +
                     initializer("one", {}, type_of(DType::float16), numbers(5, {0x3c00})) +
                     ints("shape", {2}, {2048, 32}) + node("Expand", {"one", "shape"}, {"part"}) +
                     node("Concat", std::vector<Text>(20, "part"), {"w"}, int_attribute("axis", 1)) +
                     node("Gemm", {"x", "w"}, {"y"}, float_attribute("alpha", 0.25)) + output("y");
  const NDArray y = imported(model(parts)).run({"y"}, {{"x", full({1, 2048}, 64, DType::float16)}}).at("y");
  EXPECT_TRUE(array_equal(y, full({1, 640}, 32768, DType::float16)));
}

TEST(OnnxMappings, PowersDoNotOverflowInsideANorm) {
  const NDArray x = reshape(array({3e25F, 4e25F}), {1, 1, 2}), norm = full({1, 1, 1}, 5e25F);
  expect_gives({"GlobalLpPool", {x}}, norm);
  expect_gives({"LpPool", {x}, ints_attribute("kernel_shape", {2})}, norm);
  const auto [graph, feeds] = graph_of({"GlobalLpPool", {zeros({1, 1, 2})}}, true);
  EXPECT_THAT(graph.gradients("y", feeds).at("x0"), Are({0, 0}));
}

TEST(OnnxMappings, IntegersStayExact) {
  constexpr std::int64_t odd = (std::int64_t{1} << 61) + 1, power = 4052555153018976267;  // 3 to the 39th
  expect_gives({"Pow", {longs({3, 9, 2}), array({39.F, 0.5F, 70.F})}}, longs({power, 3, INT64_MAX}));
  expect_gives({"Pow", {longs({-3}), array({std::uint64_t{39}})}}, longs({-power}));
  expect_gives({"ReduceMean", {longs({INT64_MAX, INT64_MAX - 3})}}, longs({INT64_MAX - 2}));
  expect_gives({"ReduceMean", {longs({-odd, -odd - 1})}}, longs({-odd}));
  expect_gives({"Gemm", {full({1, 1}, odd), full({1, 1}, std::int64_t{1})}, float_attribute("alpha", 2)},
               full({1, 1}, 2 * odd));
  expect_gives({"Shrink", {longs({odd})}, float_attribute("bias", 2)}, longs({odd - 2}));
  expect_gives({"GridSample", {full({1, 1, 1}, odd), zeros({1, 1, 1})}, text_attribute("mode", "nearest")},
               full({1, 1, 1}, odd));
  expect_gives({"ScatterElements",
                {longs({INT64_MAX, -odd, 5}), longs({0, 1}), longs({INT64_MAX - 2, -odd - 1})},
                text_attribute("reduction", "mean")},
               longs({INT64_MAX - 1, -odd - 1, 5}));
}

TEST(OnnxMappings, ASampleOutsideTheImageIgnoresItsEdge) {
  expect_gives({"GridSample", {reals({nan, 1}, {1, 1, 2}), full({1, 1, 1}, -3.0)}}, zeros({1, 1, 1}, DType::float64));
}

TEST(OnnxMappings, WindowsSlideAlongFourAxes) {
  const NDArray x = reals({1, 2, 4}, {1, 1, 3, 1, 1, 1}), weight = reals({1, 10}, {1, 1, 2, 1, 1, 1});
  const auto column = [](const std::vector<double>& y) { return reals(y, {1, 1, std::ssize(y), 1, 1, 1}); };
  const Text pads = ints_attribute("pads", {1, 0, 0, 0, 0, 0, 0, 0}),
             kernel = ints_attribute("kernel_shape", {2, 1, 1, 1});
  expect_gives({"Conv", {x, weight, reals({100})}, pads}, column({110, 121, 142}));
  expect_gives({"ConvTranspose", {x, weight}, pads}, column({12, 24, 40}));
  expect_gives({"MaxPool", {-x}, kernel + pads}, column({-1, -1, -2}));
  expect_gives({"AveragePool", {x}, kernel + pads}, column({1, 1.5, 3}));
}

TEST(OnnxMappings, MaxUnpoolCountsItsIndicesInTheShapeThatItIsGiven) {
  const auto unpool = [](const Integers& indices) {
    return Call{"MaxUnpool",
                {reals({7, 9}, {2, 1, 1}), reshape(longs(indices), {2, 1, 1}), longs({2, 1, 3})},
                ints_attribute("kernel_shape", {2}) + ints_attribute("strides", {2})};
  };
  expect_gives(unpool({1, 4}), reals({0, 7, 0, 0, 9, 0}, {2, 1, 3}));
  EXPECT_THAT(error_of([&] { result_of(unpool({1, 2})); }), ::testing::HasSubstr("not in output_shape"));
}

TEST(OnnxMappings, TakeSettingsAtTheEdgeOfWhatIsValid) {
  const NDArray x = reals({1, 2, 3});
  expect_gives({"Pad", {x, longs({-4, 3}), scalar(7.0)}}, reals({7, 7}));
  expect_gives(
      {"BatchNormalization", {x, reals({2}), reals({1}), reals({1}), reals({4})}, float_attribute("epsilon", 0)}, x);
  expect_gives({"Gemm", {x, ones({3, 2}, DType::float64)}, int_attribute("transA", 1)}, reals({6, 6}));
  expect_gives(
      {"MeanVarianceNormalization", {reals({1, 3})}, ints_attribute("axes", {}) + float_attribute("epsilon", 1)},
      reals({-0.5, 0.5}));
}

TEST(OnnxMappings, GiveWhatOpsets28And29Define) {
  const NDArray x = reals({1, 2, 4}, {1, 1, 3}), size = scalar(std::int64_t{2});
  expect_gives({"HammingWindow", {size}}, array({0.08F, 1.F}));
  expect_gives({"HammingWindow", {size}, "", 0, 28}, array({4.F / 46, 1.F}));
  expect_gives({"LogCumSumExp", {reals({-infinity, 1000, 1000})}}, reals({-infinity, 1000, 1000 + std::numbers::ln2}));
  expect_gives({"SwiGLU", {reals({2}), reals({3})}, float_attribute("alpha", 0)}, reals({3}));
  expect_gives(
      {"SpaceToDepth", {counting({1, 2, 2, 2})}, int_attribute("blocksize", 2) + text_attribute("mode", "CRD")},
      counting({1, 8, 1, 1}));
  expect_gives({"CausalConvWithState", {x, reals({10, 1}, {1, 1, 2})}, int_attribute("dilation", 2)},
               reals({1, 2, 14}, {1, 1, 3}));
  expect_gives({"ScatterND",
                {reals({1, 5}), reshape(longs({0, -2}), {2, 1}), reals({2, 6})},
                text_attribute("reduction", "mean")},
               reals({3, 5}));
  const NDArray experts = reals({10, 100}, {2, 1, 1});
  expect_gives({"GroupedMatMul", {reals({1, 2}, {2, 1}), experts, reshape(longs({1, 0}), {2, 1})}},
               reals({100, 20}, {2, 1, 1}));
  expect_gives(
      {"GroupedMatMul", {reals({1, 2}, {2, 1}), experts, reshape(longs({1, 0, 1, 1}), {2, 2}), reals({1, 2}, {2, 1})}},
      reals({102, 11, 202, 202}, {2, 2, 1}));
  const NDArray steps = swapaxes(x, 1, 2);
  const Text two_value_heads = text_attribute("update_rule", "linear") + int_attribute("q_num_heads", 1) +
                               int_attribute("kv_num_heads", 1) + int_attribute("v_num_heads", 2);
  expect_gives({"LinearAttention", {steps, steps, concat({steps, -steps}, 2)}, two_value_heads, 2},
               reals({1, -1, 5, -5, 21, -21}, {1, 3, 2, 1, 1}));
}

TEST(OnnxMappings, PackAndUnpackCodes) {
  const Text ternary = int_attribute("radix", 3) + int_attribute("group_size", 5);
  expect_gives({"Pack", {octets({1, 0, 7})}, int_attribute("bits", 3)}, octets({0b11'000'001, 1}));
  expect_gives({"Pack", {octets({1, 0, 0, 0, 2, 2})}, ternary}, octets({163, 2}));
  expect_gives({"Unpack", {octets({163, 2}), scalar(std::int64_t{6})}, ternary}, octets({1, 0, 0, 0, 2, 2}));
  EXPECT_THAT(error_of([] {
                result_of({"Pack", {octets({8})}, int_attribute("bits", 3)});
              }),
              ::testing::HasSubstr("too large"));
}

TEST(OnnxMappings, DequantizeBlocks) {
  const auto decoding = [](const Text& format, const NDArray& bytes) {
    return Call{"DequantizePacked", {bytes}, text_attribute("format", format) + ints_attribute("shape", {32})};
  };
  // The scale is -0.5 as a float16. The first sixteen codes are the bytes' low halves.
  const NDArray block = concat({octets({0x00, 0xb8}), full({16}, 0xa1, DType::uint8)});
  expect_gives(decoding("gguf:q4_0", block), repeat(array({3.5F, -1.F}), 16, 0));
  EXPECT_THAT(error_of([&] { result_of(decoding("gguf:q8_0", block)); }), ::testing::HasSubstr("needs 34 bytes"));
  EXPECT_THAT(error_of([&] { result_of(decoding("gguf:iq1_s", block)); }),
              ::testing::HasSubstr("with format \"gguf:iq1_s\""));
}

TEST(OnnxMappings, StftResolvesBinsFarBelowTheSignal) {
  // The second bin of a steady signal is the alternating sum of the window, times the signal.
  const float steady = 0.1F, step = 0x1p-23F;
  const NDArray window = array({1.F + step, 1.F});
  const NDArray bins = result_of({"STFT", {full({1, 2, 1}, steady), scalar(std::int64_t{1}), window}}, false);
  EXPECT_EQ(bins.at<float>(0, 0, 1, 0), steady * step);
}

TEST(OnnxMappings, FlexAttentionRunsItsSubgraphOnTheScores) {
  const Text mask =
      input("s", {}) + floats("bias", {2}, {0, -HUGE_VALF}) + node("Add", {"s", "bias"}, {"t"}) + output("t");
  const NDArray keys = ones({1, 1, 2, 1});
  const Call call{"FlexAttention",
                  {ones({1, 2, 1, 1}), keys, cumsum(keys * 3, 2)},
                  domain("ai.onnx.preview") + graph_attribute("score_mod", mask)};
  EXPECT_THAT(result_of(call, false), Are({1, 2, 1, 1}, {3, 3}));
}

}  // namespace
}  // namespace ndtape::test::onnx
