#include <filesystem>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ndtape/ops/ops.hpp"
#include "onnx/models.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test::onnx {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

NDArray singles(const std::vector<double>& numbers, const Shape& shape) {
  return array(numbers, shape, DType::float32);
}
NDArray singles(const std::vector<double>& numbers) { return singles(numbers, {std::ssize(numbers)}); }

NDArray y_of(const Graph& graph, const NDArray& x) { return graph.run({"y"}, {{"x", x}}).at("y"); }

std::string refusal(const Text& bytes, const ImportOptions& options = {}) {
  return error_of([&] { imported(bytes, options); });
}

/// A graph from x, of any length, to y.
Text from_x_to_y(const Text& parts) { return input("x", {-1}) + parts + output("y"); }

TEST(OnnxImport, TrainsWeightsButNotStatisticsScalarsOrSettings) {
  Graph graph = imported(model(
      input("x", {-1, 1, 1}) + floats("scale", {1}, {2}) + floats("bias", {1}, {1}) + floats("mean", {1}, {3}) +
      floats("variance", {1}, {4}) + floats("half", {}, {0.5}) + floats("ones", {2}, {1, 1}) +
      floats("twice", {1}, {2}) + floats("unused", {1}, {0}) +
      node("BatchNormalization", {"x", "scale", "bias", "mean", "variance"}, {"a"}, float_attribute("epsilon", 0)) +
      node("Concat", {"ones", "twice"}, {"scales"}, int_attribute("axis", 0)) +
      node("Resize", {"a", "", "scales"}, {"b"}) + node("Mul", {"b", "half"}, {"y"}) + output("y")));
  const NamedArrays feeds{{"x", singles({5, 9}, {2, 1, 1})}};
  EXPECT_THAT(graph.run({"y"}, feeds).at("y"), Are({2, 1, 2}, {1.5, 1.5, 3.5, 3.5}));
  EXPECT_THAT(graph.gradients("y", feeds),
              ::testing::ElementsAre(::testing::Pair("bias", Are({2})), ::testing::Pair("scale", Are({4})),
                                     ::testing::Pair("x", Are({1, 1}))));
  graph.set("mean", singles({5}));
  EXPECT_THAT(graph.run({"y"}, feeds).at("y"), Are({0.5, 0.5, 2.5, 2.5}));
  EXPECT_FALSE(graph.contains("unused"));
}

TEST(OnnxImport, KeepsStatisticsFrozenThatShareAnArrayWithAWeight) {
  Graph graph = imported(
      model(input("x", {-1, 1}) + floats("scale", {1}, {1}) + floats("bias", {1}, {0}) +
            node("Identity", {"bias"}, {"mean"}) +
            node("BatchNormalization", {"x", "scale", "bias", "mean", "scale"}, {"y"}, float_attribute("epsilon", 0)) +
            output("y")));
  const NDArray x = singles({5}, {1, 1});
  EXPECT_THAT(graph.gradients("y", {{"x", x}}),
              ::testing::ElementsAre(::testing::Pair("bias", Are({1})), ::testing::Pair("scale", Are({5})),
                                     ::testing::Pair("x", Are({1}))));
  graph.set("scale", singles({4}));
  graph.set("bias", singles({1}));
  EXPECT_THAT(y_of(graph, x), Are({21}));
  graph.set("mean", singles({2}));
  EXPECT_THAT(y_of(graph, x), Are({13}));
}

TEST(OnnxImport, KnowsTheStatisticsOfAWrittenOutNormalisationByName) {
  const Graph graph =
      imported(model(from_x_to_y(floats("bn.running_mean", {1}, {1}) + node("Sub", {"x", "bn.running_mean"}, {"y"}))));
  EXPECT_THAT(graph.parameters(), ::testing::IsEmpty());
}

TEST(OnnxImport, WidensNarrowWeightsForTheOpsThatGiveTheirValues) {
  const auto with_weight = [](int code, const Text& data, const Text& reader) {
    return model(from_x_to_y(initializer("w", {3}, static_cast<Type>(code), data) + floats("two", {}, {2}) + reader));
  };
  const auto doubled = [&](int code, const Text& data) {
    return y_of(imported(with_weight(code, data, node("DequantizeLinear", {"w", "two"}, {"y"}))), singles({0}));
  };
  EXPECT_THAT(doubled(17, field(9, "\x38\xfe\x01")), Are({2, -896, 0x1p-8}));
  EXPECT_THAT(doubled(21, field(9, "\xf1\x08")), Are({2, 30, 16}));
  EXPECT_THAT(doubled(22, numbers(5, {0xf1, 0x08})), Are({2, -2, -16}));
  EXPECT_THAT(doubled(23, field(9, "\xf1\x05")), Are({1, -12, 6}));
  EXPECT_THAT(doubled(26, numbers(5, {0b11'10'01})), Are({2, -4, -2}));
  EXPECT_THAT(refusal(with_weight(22, field(9, "ab"), node("QuantizeLinear", {"x", "two", "w"}, {"y"}))),
              HasSubstr("\"QuantizeLinear\" with 8-bit floats or numbers of fewer bits"));
  EXPECT_THAT(refusal(with_weight(22, field(9, "abc"), node("DequantizeLinear", {"w", "two"}, {"y"}))),
              HasSubstr("of 3 bytes"));
}

TEST(OnnxImport, TakesAnyByteButZeroAsTrue) {
  const Graph graph = imported(model(from_x_to_y(initializer("mask", {3}, bool_type, field(9, Text("\xff\0\2", 3))) +
                                                 node("Cast", {"mask"}, {"y"}, int_attribute("to", float_type)))));
  EXPECT_THAT(y_of(graph, singles({0})), Are({1, 0, 1}));
}

TEST(OnnxImport, ListsEverythingUnsupportedInOneError) {
  const Text bytes = model(from_x_to_y(
      node("Frob", {"x"}, {"a"}) + node("Frob", {"a"}, {"b"}) + node("Relu", {"b"}, {"c"}, int_attribute("odd", 1)) +
      node("Pad", {"c"}, {"d"}, text_attribute("mode", "mirror")) +
      node("Cast", {"d"}, {"e"}, int_attribute("to", string_type)) + node("Gelu", {"e"}, {"y"}, domain("com.other"))));
  EXPECT_THAT(refusal(bytes),
              AllOf(Says("import_onnx", "the op \"Frob\", at node \"a\" and 1 more"),
                    HasSubstr("\"Relu\" with the attribute \"odd\""), HasSubstr("\"Pad\" with mode \"mirror\""),
                    HasSubstr("\"Cast\" with strings"), HasSubstr("\"Gelu\" with the domain \"com.other\"")));
}

TEST(OnnxImport, NeedsOnlyTheNodesBeforeTheOutputsAskedFor) {
  const Text bytes = model(from_x_to_y(input("words", {1}, string_type) + node("Neg", {"x"}, {"middle"}) +
                                       node("Frob", {"middle", "words"}, {"y"})));
  EXPECT_THAT(imported(bytes, {.outputs = {"middle"}}).run({"middle"}, {{"x", singles({1})}}).at("middle"), Are({-1}));
  EXPECT_THAT(refusal(bytes), HasSubstr("an input with strings"));
  EXPECT_THAT(refusal(bytes, {.outputs = {"midle"}}), AllOf(HasSubstr("no value \"midle\""), HasSubstr("middle")));
}

TEST(OnnxImport, PrefersAnOverrideByNameToOneByType) {
  const Text bytes = model(from_x_to_y(node("Scale", {"x"}, {"a"}, float_attribute("by", 3) + domain("mine")) +
                                       node("Scale", {"a"}, {"y"}, field(3, "last") + domain("mine"))));
  using Inputs = const std::vector<NDArray>&;
  ImportOptions options;
  options.op_overrides["Scale"] = [](const ModelNode& n, Inputs x) {
    return std::vector{x[0] * n.attrs.get<double>("by")};
  };
  options.node_overrides["last"] = [](const ModelNode&, Inputs x) { return std::vector{x[0] + 1}; };
  EXPECT_THAT(y_of(imported(bytes, options), singles({1, 2})), Are({4, 7}));
}

TEST(OnnxImport, ASkippedNodeNeedsOnlyItsFirstInput) {
  const Text bytes = model(
      from_x_to_y(node("Frob", {"x"}, {"noise"}) + node("Add", {"x", "noise"}, {"a"}) + node("Neg", {"a"}, {"y"})));
  const Graph graph = imported(bytes, {.skip = [](const ModelNode& n) { return n.op_type == "Add"; }});
  EXPECT_THAT(y_of(graph, singles({1, 2})), Are({-1, -2}));
}

class OnnxExternalData : public ::testing::Test {
 protected:
  OnnxExternalData() {
    std::filesystem::create_directory(folder / "model");
    folder.write("outside.bin", bytes_of({7, 8, 9}));
    folder.write("model/weights.bin", bytes_of({1, 2, 3}));
  }

  static Text with_data_in(const Text& location, const Text& more = "") {
    return model(from_x_to_y(initializer("w", {2}, float_type, entry("location", location) + more + number(14, 1)) +
                             node("Mul", {"x", "w"}, {"y"})));
  }
  Graph load(const Text& location, const Text& more = "") const {
    return import_onnx(folder.write("model/model.onnx", with_data_in(location, more)));
  }
  std::string error(const Text& location, const Text& more = "") const {
    return error_of([&] { load(location, more); });
  }

  TemporaryFolder folder;
};

TEST_F(OnnxExternalData, IsReadFromItsOffset) {
  EXPECT_THAT(y_of(load("weights.bin", entry("offset", "4") + entry("length", "8")), singles({10})), Are({20, 30}));
  std::filesystem::create_symlink("weights.bin", folder / "model/link");
  EXPECT_THAT(load("link").get("w"), Are({1, 2}));
}

TEST_F(OnnxExternalData, MustLieInTheModelsFolder) {
  std::filesystem::create_symlink(folder / "outside.bin", folder / "model/link");
  std::filesystem::create_directory_symlink(folder.path(), folder / "model/up");
  for (const Text& location :
       {Text("../outside.bin"), (folder / "outside.bin").string(), Text("link"), Text("up/outside.bin")})
    EXPECT_THAT(error(location), Says("import_onnx", "outside the model's folder")) << location;
  EXPECT_THAT(refusal(with_data_in("weights.bin")), HasSubstr("import the model by its path"));
}

TEST_F(OnnxExternalData, MayLieBesideTheFileThatTheModelLinksTo) {
  namespace fs = std::filesystem;
  fs::create_directory(folder / "snapshot");
  const auto linked = [&](const Text& location) {
    fs::remove(folder / "snapshot/model.onnx");
    fs::create_symlink(folder.write("model/blob", with_data_in(location)), folder / "snapshot/model.onnx");
    return import_onnx(folder / "snapshot/model.onnx").get("w");
  };
  fs::create_symlink("../model/weights.bin", folder / "snapshot/data");
  fs::create_symlink("../outside.bin", folder / "snapshot/stray");
  EXPECT_THAT(linked("data"), Are({1, 2}));
  EXPECT_THAT(linked("weights.bin"), Are({1, 2}));
  EXPECT_THAT(error_of([&] { linked("stray"); }), HasSubstr("outside the model's folder"));
}

TEST_F(OnnxExternalData, MustBeThere) {
  EXPECT_THAT(error("missing.bin"),
              AllOf(HasSubstr("model.onnx"), HasSubstr("\"missing.bin\", which cannot be opened")));
  EXPECT_THAT(error("."), HasSubstr("no regular file"));
  EXPECT_THAT(error("weights.bin", entry("offset", "8")), HasSubstr("has 12 bytes"));
  EXPECT_THAT(error("weights.bin", entry("offset", "-1")), HasSubstr("no number of bytes"));
  EXPECT_THAT(error("weights.bin", entry("length", "12")), HasSubstr("cannot be made of 12 bytes"));
}

/// y is x times w to the power n, and `steps` has each product on the way.
Text power_loop() {
  const Text body = input("i", {}, int64_type) + input("go", {}, bool_type) + input("p", {-1}) +
                    node("Mul", {"p", "w"}, {"q"}) + output("go") + output("q") + output("q");
  return model(from_x_to_y(input("n", {}, int64_type) + floats("w", {2}, {2, 3}) +
                           node("Loop", {"n", "", "x"}, {"y", "steps"}, graph_attribute("body", body))) +
               output("steps"));
}

TEST(OnnxImport, RefusesEveryTruncation) {
  const Text bytes = power_loop();
  for (std::size_t size = 0; size < bytes.size(); ++size)
    EXPECT_THAT(refusal(bytes.substr(0, size)), Says("import_onnx")) << size;
}

TEST(OnnxImport, ADamagedByteGivesAGraphOrAnError) {
  const Text bytes = power_loop();
  int refused = 0;
  for (std::size_t place = 0; place < bytes.size(); ++place) {
    for (const char value : {'\0', '\1', 'x', '\xff'})
      refused += refusal(Text(bytes).replace(place, 1, 1, value)).starts_with("import_onnx: ") ? 1 : 0;
  }
  EXPECT_GT(refused, std::ssize(bytes));
}

TEST(OnnxImport, RefusesGraphsThatCannotRun) {
  const auto error = [](const Text& parts) { return refusal(model(from_x_to_y(parts))); };
  EXPECT_THAT(error(node("Neg", {"a"}, {"y"}) + node("Neg", {"y"}, {"a"})), HasSubstr("depends on itself"));
  EXPECT_THAT(error(node("Neg", {"x"}, {"y"}) + node("Abs", {"x"}, {"y"})), HasSubstr("made twice"));
  EXPECT_THAT(error(node("Neg", {"z"}, {"y"})), HasSubstr("\"z\", which nothing makes"));
  EXPECT_THAT(error(node("Add", {"x"}, {"y"})), HasSubstr("node \"y\" (Add): input 1 is missing"));
  EXPECT_THAT(error(floats("y", {1 << 20, 1 << 20}, {1})), HasSubstr("cannot be made of 4 bytes"));
  EXPECT_THAT(refusal(model(from_x_to_y(node("Neg", {"x"}, {"y"})), 1000)), HasSubstr("opset 1000"));
}

TEST(OnnxImport, TakesALongChainInAnyOrder) {
  Text nodes = node("Neg", {"0"}, {"y"});
  constexpr int length = 20'000;
  for (int i = 0; i < length; ++i) nodes += node("Neg", {std::to_string(i + 1)}, {std::to_string(i)});
  const Graph graph = imported(model(from_x_to_y(nodes + node("Abs", {"x"}, {std::to_string(length)}))));
  EXPECT_THAT(y_of(graph, singles({3})), Are({-3}));
}

TEST(OnnxImport, LeavesAHugeConstantToTheRun) {
  const Graph graph =
      imported(model(ints("shape", {2}, {1 << 20, 1 << 20}) + node("ConstantOfShape", {"shape"}, {"y"}) + output("y")));
  EXPECT_EQ(graph["y"].shape(), Shape({1 << 20, 1 << 20}));
}

TEST(OnnxImport, ExpandsFunctionsWithTheirAttributes) {
  const Text inner = function("Inner", {"a"}, {"b"}, node("LeakyRelu", {"a"}, {"b"}, reference("alpha", "slope"), 7));
  Text fallback = field(1, "factor") + number(20, 1);
  protozero::pbf_writer(fallback).add_float(2, 0.5);
  const Text outer =
      function("Outer", {"a"}, {"b"},
               field(11, fallback) + node("Inner", {"a"}, {"b"}, reference("slope", "factor") + domain("local"), 7));
  const Text graph = from_x_to_y(node("Outer", {"x"}, {"a"}, float_attribute("factor", 6) + domain("local")) +
                                 node("Outer", {"a"}, {"y"}, domain("local")));
  EXPECT_THAT(y_of(imported(model(graph) + inner + outer), singles({-1, 2})), Are({-3, 2}));
}

TEST(OnnxImport, RefusesFunctionsWithoutEnd) {
  const auto call = [](int level, const Text& from, const Text& to, std::uint32_t tag) {
    return node(std::to_string(level), {from}, {to}, domain("local"), tag);
  };
  const Text start = model(from_x_to_y(call(0, "x", "y", 1)));
  EXPECT_THAT(refusal(start + function("0", {"a"}, {"b"}, call(0, "a", "b", 7))), HasSubstr("nested"));
  Text doubling = start + function("40", {"a"}, {"a"}, "");
  for (int i = 0; i < 40; ++i)
    doubling += function(std::to_string(i), {"a"}, {"c"}, call(i + 1, "a", "b", 7) + call(i + 1, "b", "c", 7));
  EXPECT_THAT(refusal(doubling), HasSubstr("too many nodes"));
}

TEST(OnnxImport, ANodeThatWaitsForTheRunSurvivesSaving) {
  const Graph graph = imported(model(from_x_to_y(
      input("pads", {2}, int64_type) + node("Pad", {"x", "pads", ""}, {"y"}, text_attribute("mode", "reflect")))));
  EXPECT_THAT(to_string(graph), HasSubstr("onnx_node"));
  const TemporaryFolder folder;
  graph.save(folder / "model.ndtape");
  const Graph loaded = Graph::load(folder / "model.ndtape");
  const NamedArrays feeds{{"x", singles({1, 2, 3})}, {"pads", array<std::int64_t>({2, 0})}};
  EXPECT_THAT(loaded.run({"y"}, feeds).at("y"), Are({3, 2, 1, 2, 3}));
  EXPECT_THAT(loaded.gradients("y", feeds).at("x"), Are({1, 2, 2}));
}

TEST(OnnxImport, DifferentiatesThroughALoop) {
  const Graph graph = imported(power_loop());
  NamedArrays feeds{{"x", singles({1, 2})}, {"n", full({}, std::int64_t{3})}};
  EXPECT_THAT(graph.run({"steps"}, feeds).at("steps"), Are({3, 2}, {2, 6, 4, 18, 8, 54}));
  EXPECT_THAT(graph.gradients("y", feeds).at("w"), Are({12, 54}));
  EXPECT_THAT(graph.gradients("steps", feeds).at("x"), Are({14, 39}));
  feeds["n"] = full({}, std::int64_t{0});
  EXPECT_THAT(graph.run({"y"}, feeds).at("y"), Are({1, 2}));
  EXPECT_THAT(graph.run({"steps"}, feeds).at("steps"), Are({0, 2}, {}));
}

TEST(OnnxImport, ScansInEitherDirection) {
  const Text body =
      input("total", {}) + input("next", {}) + node("Add", {"total", "next"}, {"sum"}) + output("sum") + output("sum");
  const Graph graph = imported(model(
      from_x_to_y(floats("zero", {}, {0}) + node("Scan", {"zero", "x"}, {"", "y"},
                                                 graph_attribute("body", body) + int_attribute("num_scan_inputs", 1) +
                                                     ints_attribute("scan_input_directions", {1}) +
                                                     ints_attribute("scan_output_directions", {1})))));
  EXPECT_THAT(y_of(graph, singles({1, 2, 4})), Are({7, 6, 4}));
  EXPECT_THAT(graph.gradients("y", {{"x", singles({1, 2, 4})}}).at("x"), Are({1, 2, 3}));
}

TEST(OnnxImport, ABranchKeepsItsWeightsAndPassesSequences) {
  const Text yes = floats("w", {1}, {5}) + node("SequenceInsert", {"s", "w"}, {"t"}) + output("t");
  const Graph graph = imported(model(from_x_to_y(
      input("p", {}, bool_type) + node("SequenceConstruct", {"x", "x"}, {"s"}) +
      node("If", {"p"}, {"u"}, graph_attribute("then_branch", yes) + graph_attribute("else_branch", output("s"))) +
      node("ConcatFromSequence", {"u"}, {"y"}, int_attribute("axis", 0)))));
  const auto feeds = [](bool p) { return NamedArrays{{"x", singles({1})}, {"p", full({}, p)}}; };
  EXPECT_THAT(graph.run({"y"}, feeds(true)).at("y"), Are({1, 1, 5}));
  EXPECT_THAT(graph.run({"y"}, feeds(false)).at("y"), Are({1, 1}));
  EXPECT_THAT(graph.gradients("y", feeds(true)).at("w"), Are({1}));
}

TEST(OnnxImport, AKnownSizeBesideAFreeOneSettlesABranch) {
  const Text squeezed = ints("axes", {1}, {1}) + node("Squeeze", {"x", "axes"}, {"s"}) + output("s");
  const Graph graph = imported(model(
      input("x", {-1, 2}) + ints("one", {}, {1}) + node("Shape", {"x"}, {"shape"}) +
      node("Gather", {"shape", "one"}, {"size"}) + node("Equal", {"size", "one"}, {"p"}) +
      node("If", {"p"}, {"y"}, graph_attribute("then_branch", squeezed) + graph_attribute("else_branch", output("x"))) +
      output("y")));
  EXPECT_THAT(to_string(graph), Not(HasSubstr("cond")));
  EXPECT_THAT(y_of(graph, singles({1, 2}, {1, 2})), Are({1, 2}, {1, 2}));
}

TEST(OnnxImport, DividesIntegersTowardsZero) {
  const Graph graph = imported(model(input("x", {-1}, int64_type) + ints("b", {4}, {2, 2, -2, -2}) +
                                     node("Div", {"x", "b"}, {"y"}) + output("y")));
  EXPECT_THAT(y_of(graph, array<std::int64_t>({7, -7, 7, -7})), Are({3, -3, -3, 3}));
}

TEST(OnnxImport, DrawsAfreshAtEachRun) {
  const Graph graph = imported(model(from_x_to_y(node("RandomUniformLike", {"x"}, {"y"}, float_attribute("high", 4)))));
  const NDArray first = y_of(graph, zeros({4096}));
  EXPECT_NEAR(mean(first).item<double>(), 2, 0.1);
  EXPECT_FALSE(array_equal(first, y_of(graph, zeros({4096}))));
}

}  // namespace
}  // namespace ndtape::test::onnx
