// The ops that ONNX Runtime's tools write.

#include "ndtape/ndtape.hpp"
#include "onnx/models.hpp"
#include "support/arrays.hpp"

namespace ndtape::test::onnx {
namespace {

TEST(RuntimeOps, UnpackFourBitWeightsByBlocks) {
  const Text sizes = int_attribute("K", 3) + int_attribute("N", 1) + int_attribute("block_size", 2);
  const Text stored = uint8s("w", {1, 2, 1}, {0xa1, 0x0f}) + floats("s", {2}, {1, 10}) + uint8s("z", {1}, {0x21});
  const NamedArrays feeds{{"x", eye(3)}};
  const Graph symmetric = graph_of({-1, 3}, stored + runtime_node("MatMulNBits", {"x", "w", "s"}, {"y"}, sizes));
  EXPECT_THAT(symmetric["y"].eval(feeds), Are({-7, 2, 70}));
  EXPECT_TRUE(symmetric.parameters().empty());
  EXPECT_THAT(
      graph_of({-1, 3}, stored + runtime_node("MatMulNBits", {"x", "w", "s", "z"}, {"y"}, sizes))["y"].eval(feeds),
      Are({0, 9, 130}));
}

TEST(RuntimeOps, FuseAnActivationAndAResidualSum) {
  const Text leaky = text_attribute("activation", "LeakyRelu") + float_attribute("activation_alpha", 0.5);
  EXPECT_THAT(
      graph_of({1, 1}, floats("w", {1, 2}, {2, -4}) + runtime_node("FusedGemm", {"x", "w"}, {"y"}, leaky))["y"].eval(
          {{"x", ones({1, 1})}}),
      Are({2, -2}));
  const Text convolution = runtime_node("FusedConv", {"x", "w", "", "x"}, {"y"}, text_attribute("activation", "Relu"));
  EXPECT_THAT(graph_of({1, 1, 2}, floats("w", {1, 1, 1}, {2}) + convolution)["y"].eval({{"x", array({{{1.F, -1.F}}})}}),
              Are({3, 0}));
  const Text norm = floats("skip", {2}, {0, 4}) + floats("g", {2}, {2, 3}) +
                    runtime_node("SkipLayerNormalization", {"x", "skip", "g"}, {"y"});
  EXPECT_THAT(graph_of({1, 2}, norm)["y"].eval({{"x", array({{1.F, -1.F}})}}), AreNear({-2, 3}, 1e-6));
}

TEST(RuntimeOps, AppendToACacheAndAttendWithinAWindow) {
  // With equal keys each query takes the mean of the values that it sees.
  const Text cache = floats("k", {1, 1, 1}, {0}) + floats("v", {1, 1, 1}, {9}) +
                     floats("pk", {1, 1, 4, 1}, {0, 0, 5, 5}) + floats("pv", {1, 1, 4, 1}, {1, 2, 5, 5}) +
                     ints("last", {1}, {2}) + ints("total", {}, {3});
  for (const auto& [window, mean] : {std::pair{-1, 4.0}, {2, 5.5}}) {
    const Text heads =
        int_attribute("num_heads", 2) + int_attribute("kv_num_heads", 1) + int_attribute("local_window_size", window);
    const Graph graph =
        graph_of({1, 1, 2}, cache + runtime_node("GroupQueryAttention", {"x", "k", "v", "pk", "pv", "last", "total"},
                                                 {"y", "keys", "values"}, heads));
    EXPECT_THAT(graph["y"].eval({{"x", ones({1, 1, 2})}}), AreNear({mean, mean}, 1e-6));
    EXPECT_THAT(graph["values"].eval({{"x", ones({1, 1, 2})}}), Are({1, 2, 9, 0}));
  }
}

TEST(RuntimeOps, TurnEachStepByTheAngleOfItsPosition) {
  const Text tables = floats("cos", {3, 1}, {1, 0, -1}) + floats("sin", {3, 1}, {0, 1, 0}) + ints("first", {1}, {1});
  const Graph graph =
      graph_of({1, -1, 2}, tables + runtime_node("RotaryEmbedding", {"x", "first", "cos", "sin"}, {"y"}));
  EXPECT_THAT(graph["y"].eval({{"x", array({{{1.F, 2.F}, {3.F, 4.F}}})}}), Are({-2, 1, -3, -4}));
}

TEST(RuntimeOps, AreRefusedByNameWhereUnknown) {
  EXPECT_THAT(error_of([] { graph_of({1}, runtime_node("Relu", {"x"}, {"y"})); }),
              ::testing::HasSubstr("\"Relu\" with the domain"));
}

}  // namespace
}  // namespace ndtape::test::onnx
