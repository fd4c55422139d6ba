#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"
#include "tensorflow/graph_writer.hpp"

namespace ndtape::test::tf {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

template <class Model> std::string refusal(const Model& model, const ImportOptions& options = {}) {
  return error_of([&] { imported(model, options); });
}

auto Refuses(const std::string& part) { return Says("import_tensorflow", part); }

Names output_names(const Graph& graph) {
  Names names;
  for (const Variable& output : graph.outputs()) names.push_back(output.name());
  return names;
}

/// y = relu(x w) / 2
GraphWriter dense() {
  GraphWriter model;
  model.input("x", {-1, 2}).constant("w", array({{1.0, -2.0}, {3.0, 0.5}})).constant("half", scalar(0.5));
  model.node("product", "MatMul", {"x", "w:0"}, {{"transpose_a", flag(false)}}).node("active", "Relu", {"product"});
  return model.node("y", "Mul", {"active", "half"});
}

NamedArrays one_row() { return {{"x", array({{1.0, 2.0}})}}; }

/// Adds a loop variable `name` that starts as `first` and becomes `next`. The body reads "name/switch:1".
void loop_variable(GraphWriter& model, const std::string& frame, const std::string& name, const std::string& first,
                   const std::string& next) {
  model.node(name + "/enter", "Enter", {first}, {{"frame_name", text(frame)}});
  model.node(name, "Merge", {name + "/enter", name + "/next"})
      .node(name + "/switch", "Switch", {name, frame + "/goes_on"});
  model.node(name + "/next", "NextIteration", {next}).node(name + "/exit", "Exit", {name + "/switch"});
}

void loop_constant(GraphWriter& model, const std::string& frame, const std::string& name, const std::string& value) {
  model.node(name, "Enter", {value}, {{"frame_name", text(frame)}, {"is_constant", flag(true)}});
}

/// Makes a loop count `frame`/i from `zero` up to `limit`.
void counted_loop(GraphWriter& model, const std::string& frame, const std::string& zero, const std::string& limit) {
  loop_variable(model, frame, frame + "/i", zero, frame + "/plus");
  loop_constant(model, frame, frame + "/limit", limit);
  model.node(frame + "/less", "Less", {frame + "/i", frame + "/limit"})
      .node(frame + "/goes_on", "LoopCond", {frame + "/less"});
  model.node(frame + "/now", "Identity", {frame + "/i/switch:1"})
      .constant(frame + "/one", scalar(1), {"^" + frame + "/now"});
  model.node(frame + "/plus", "AddV2", {frame + "/now", frame + "/one"});
}

/// y = x wⁿ
GraphWriter power_loop() {
  GraphWriter model;
  model.input("x", {2}).input("n", {}, DType::int32).constant("w", array({2.0, 3.0})).constant("zero", scalar(0));
  counted_loop(model, "loop", "zero", "n");
  loop_constant(model, "loop", "factor", "w");
  loop_variable(model, "loop", "state", "x", "times");
  return model.node("times", "Mul", {"state/switch:1", "factor"}).node("y", "Identity", {"state/exit"});
}

TEST(TensorFlow, RunsAndDifferentiatesByTheModelsNames) {
  const Graph graph = imported(dense());
  EXPECT_THAT(output_names(graph), ElementsAre("y"));
  EXPECT_THAT(result(graph, "y", one_row()), Are({3.5, 0}));
  EXPECT_THAT(result(graph, "product:0", {{"x:0", array({{1.0, 2.0}})}}), Are({7, -1}));
  const NamedArrays gradients = graph.gradients("y", one_row());
  EXPECT_EQ(gradients.size(), 2U);
  EXPECT_THAT(gradients.at("w"), Are({0.5, 0, 1, 0}));
  EXPECT_THAT(gradients.at("x"), Are({0.5, 1.5}));
}

TEST(TensorFlow, KeepsRunningStatisticsFrozen) {
  GraphWriter model;
  model.input("x", {1, 1, 1, 1}).constant("scale", array({3.0})).constant("offset", array({1.0}));
  model.constant("m", array({2.0})).constant("v", array({3.0})).node("v/read", "Identity", {"v"});
  model.node("normal", "FusedBatchNormV3", {"x", "scale", "offset", "m", "v/read"},
             {{"is_training", flag(false)}, {"epsilon", real_number(4, 1)}});
  model.constant("bn/moving_mean", array({0.5})).node("y", "Sub", {"normal", "bn/moving_mean"});
  const Graph graph = imported(model);
  EXPECT_EQ(graph.parameters().size(), 2U);
  EXPECT_THAT(result(graph, "y", {{"x", full({1, 1, 1, 1}, 6.0)}}), AreNear({6.5}));
}

TEST(TensorFlow, KeepsTheStatisticsOfAWrittenOutNormalisationFrozen) {
  GraphWriter model;
  model.input("x", {1}).constant("scale", array({3.0})).constant("offset", array({1.0})).constant("e", scalar(1.0));
  model.constant("m", array({2.0})).constant("v", array({3.0})).node("v/read", "Identity", {"v"});
  model.node("sum", "AddV2", {"v/read", "e"}).node("root", "Rsqrt", {"sum"}).node("factor", "Mul", {"root", "scale"});
  model.node("moved", "Mul", {"m", "factor"}).node("shift", "Sub", {"offset", "moved"});
  model.node("scaled", "Mul", {"x", "factor"}).node("y", "AddV2", {"scaled", "shift"});
  using ::testing::Pair;
  EXPECT_THAT(imported(model).gradients("y", {{"x", array({6.0})}}),
              ElementsAre(Pair("offset", Are({1})), Pair("scale", Are({2})), Pair("x", Are({1.5}))));
}

TEST(TensorFlow, NamesLaterOutputs) {
  GraphWriter model;
  model.input("x", {4}).constant("axis", scalar(0)).node("halves", "Split", {"axis", "x"}, {{"num_split", integer(2)}});
  const Graph graph = imported(model, {.outputs = {"halves:1", "halves:0"}});
  EXPECT_THAT(output_names(graph), ElementsAre("halves:1", "halves"));
  EXPECT_THAT(result(graph, "halves:1", {{"x", counting({4})}}), Are({2, 3}));
  EXPECT_THAT(refusal(model, {.outputs = {"halves:2"}}), Refuses("has 2 outputs"));
  EXPECT_THAT(refusal(model, {.outputs = {"halfes"}}), Refuses("did you mean \"halves\""));
}

TEST(TensorFlow, TakesOverridesByNodeBeforeThoseByOp) {
  const GraphWriter model =
      dense().node("z", "Scale", {"y"}, {{"by", integer(4)}}).node("last", "Scale", {"z"}, {{"by", integer(10)}});
  ImportOptions options;
  options.op_overrides["Scale"] = [](const ModelNode& node, const std::vector<NDArray>& in) {
    return std::vector{in[0] * node.attrs.get<int>("by")};
  };
  EXPECT_THAT(result(imported(model, options), "last", one_row()), Are({140, 0}));
  options.node_overrides["last"] = [](const ModelNode&, const std::vector<NDArray>& in) {
    return std::vector{in[0] + 1};
  };
  EXPECT_THAT(result(imported(model, options), "last", one_row()), Are({15, 1}));
}

TEST(TensorFlow, LeavesOutSkippedNodesAndThoseThatAreNotNeeded) {
  const GraphWriter model = dense().node("noise", "Mystery").node("noisy", "AddV2", {"y", "noise"});
  EXPECT_THAT(
      result(imported(model, {.skip = [](const ModelNode& node) { return node.name == "noisy"; }}), "noisy", one_row()),
      Are({3.5, 0}));
  EXPECT_FALSE(imported(model, {.outputs = {"product"}}).contains("half"));
}

TEST(TensorFlow, ListsEverythingUnsupportedInOneError) {
  GraphWriter model = dense();
  model.node("a", "Mystery", {"y"}).node("b", "Mystery", {"a"}).node("c", "Relu", {"b"}, {{"leak", integer(1)}});
  model.node("d", "BiasAdd", {"c", "y"}, {{"data_format", text("NCHW_VECT_C")}})
      .node("words", "Placeholder", {}, {{"dtype", number(6, 7)}});
  model.node("e", "Riddle", {"d", "words"});
  EXPECT_THAT(refusal(model), AllOf(Refuses("the op \"Mystery\", at node \"a\" and 1 more"), HasSubstr("\"leak\""),
                                    HasSubstr("NCHW_VECT_C"), HasSubstr("dtype string"), HasSubstr("\"Riddle\"")));
}

TEST(TensorFlow, SaysHowToFreezeWhatIsNotFrozen) {
  const auto says = [](const std::string& what) {
    return AllOf(Refuses(what), HasSubstr("convert_variables_to_constants_v2"));
  };
  EXPECT_THAT(refusal(dense().node("v", "VariableV2").node("sum", "AddV2", {"y", "v"})), says("not frozen"));
  EXPECT_THAT(refusal(number(1, 1) + field(2, field(2, dense().bytes()))), says("SavedModel"));
  EXPECT_THAT(refusal(std::string("# a comment\nnode {\n  name: \"x\"\n}\n")), says("text format"));
  const TemporaryFolder folder;
  EXPECT_THAT(error_of([&] { import_tensorflow(folder.path()); }), says("SavedModel"));
}

TEST(TensorFlow, RefusesTruncatedAndSurvivesDamagedBytes) {
  const std::string bytes = power_loop().bytes();
  EXPECT_THAT(refusal(bytes.substr(0, 20)), Refuses("truncated"));
  int refused = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    std::string changed = bytes;
    changed[i] = static_cast<char>(changed[i] ^ (1 << i % 8));
    for (const std::string& damaged : {bytes.substr(0, i), changed}) {
      try {
        imported(damaged);
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, std::ssize(bytes));
}

TEST(TensorFlow, RefusesCyclesAndMissingNodes) {
  EXPECT_THAT(refusal(GraphWriter().node("a", "Neg", {"b"}).node("b", "Neg", {"a"}).node("y", "Neg", {"b"})),
              Refuses("cycle"));
  EXPECT_THAT(refusal(GraphWriter().node("y", "Neg", {"x"})), Refuses("\"x\", which the model does not have"));
  EXPECT_THAT(refusal(dense().node("y", "Neg", {"x"})), Refuses("two nodes are named \"y\""));
  EXPECT_THAT(refusal(power_loop(), {.outputs = {"times"}}), Refuses("inside its loop"));
  const GraphWriter calls_itself = GraphWriter().node("again", "PartitionedCall", {"a"}, {{"f", function("f")}});
  EXPECT_THAT(refusal(dense().define("f", {"a"}, calls_itself, {"again:output:0"}).node("z", "f", {"y"})),
              Refuses("nested"));
}

TEST(TensorFlow, ImportsALongChain) {
  GraphWriter model;
  model.input("0", {});
  for (int i = 1; i <= 100001; ++i) model.node(std::to_string(i), "Neg", {std::to_string(i - 1)});
  EXPECT_THAT(result(imported(model), "100001", {{"0", scalar(2.0)}}), Are({-2}));
}

TEST(TensorFlow, RepeatsAConstantsLastValueWithinABound) {
  const auto with = [](const Shape& shape, const std::string& values) {
    return GraphWriter().tensor("c", {shape, DType::float32}, values);
  };
  EXPECT_THAT(imported(with({2, 2}, real_number(5, 1) + real_number(5, 7))).get("c"), Are({2, 2}, {1, 7, 7, 7}));
  EXPECT_THAT(imported(with({2}, "")).get("c"), Are({0, 0}));
  EXPECT_THAT(refusal(with({1 << 20, 1 << 20}, real_number(5, 1))), Refuses("256 MiB"));
  EXPECT_THAT(refusal(with({1}, real_number(5, 1) + real_number(5, 7))), Refuses("lists 2 values"));
  const GraphWriter filled = GraphWriter()
                                 .constant("n", array({1 << 20, 1 << 20}))
                                 .constant("one", scalar(1.0))
                                 .node("y", "Fill", {"n", "one"});
  EXPECT_EQ(imported(filled)["y"].shape(), Shape({1 << 20, 1 << 20}));
}

TEST(TensorFlow, RunsAndDifferentiatesOnlyTheBranchThatIsTaken) {
  GraphWriter model;
  model.input("x", {2})
      .input("p", {}, DType::boolean)
      .node("sides", "Switch", {"x", "p"})
      .node("pivots", "Switch", {"p", "p"});
  model.node("taken", "Identity", {"pivots:1"}).node("not_taken", "Identity", {"pivots"});
  model.constant("w", array({3.0, 4.0}), {"^taken"})
      .node("scaled", "Mul", {"sides:1", "w"})
      .node("squared", "Square", {"sides"});
  model.node("y", "Merge", {"squared", "scaled"});
  model.constant("seven", scalar(7), {"^not_taken"})
      .node("size", "Size", {"sides:1"})
      .node("z", "Merge", {"seven", "size"});
  const Graph graph = imported(model, {.outputs = {"y", "y:1", "z"}});
  for (const bool p : {false, true}) {
    const NamedArrays feeds{{"x", array({1.0, 5.0})}, {"p", scalar(p)}}, gradients = graph.gradients("y", feeds);
    EXPECT_THAT(result(graph, "y", feeds), p ? Are({3, 20}) : Are({1, 25}));
    EXPECT_THAT(result(graph, "y:1", feeds), p ? Are({1}) : Are({0}));
    EXPECT_THAT(result(graph, "z", feeds), p ? Are({2}) : Are({7}));
    EXPECT_THAT(gradients.at("x"), p ? Are({3, 4}) : Are({2, 10}));
    EXPECT_THAT(gradients.at("w"), p ? Are({1, 5}) : Are({0, 0}));
  }
}

TEST(TensorFlow, NeedsNoMappingOnABranchThatIsNeverTaken) {
  GraphWriter model = dense();
  model.constant("training", scalar(false))
      .node("sides", "Switch", {"y", "training"})
      .node("dropped", "Mystery", {"sides:1"});
  EXPECT_THAT(result(imported(model.node("z", "Merge", {"sides", "dropped"})), "z", one_row()), Are({3.5, 0}));
}

TEST(TensorFlow, ChecksAnAssertionThatAResultWaitsFor) {
  GraphWriter model;
  model.input("x", {}).constant("zero", scalar(0.0)).node("positive", "Greater", {"x", "zero"});
  const Graph graph = imported(model.node("check", "Assert", {"positive", "x"}).node("y", "Neg", {"x", "^check"}));
  EXPECT_THAT(result(graph, "y", {{"x", scalar(2.0)}}), Are({-2}));
  EXPECT_THAT(error_of([&] { result(graph, "y", {{"x", scalar(-2.0)}}); }), HasSubstr("assertion"));
}

TEST(TensorFlow, DifferentiatesThroughALoop) {
  const Graph graph = imported(power_loop());
  const NamedArrays feeds{{"x", array({1.0, 2.0})}, {"n", scalar(3)}}, gradients = graph.gradients("y", feeds);
  EXPECT_THAT(result(graph, "y", feeds), Are({8, 54}));
  EXPECT_THAT(gradients.at("x"), Are({8, 27}));
  EXPECT_THAT(gradients.at("w"), Are({12, 54}));
}

TEST(TensorFlow, RunsNestedLoopsThatFillATensorArray) {
  // Element i is x to the power of 2^i.
  GraphWriter model;
  model.input("x", {}).constant("zero", scalar(0)).constant("three", scalar(3)).constant("all", array({0, 1, 2}));
  model.node("list", "TensorArrayV3", {"three"}, {{"dtype", type(DType::float64)}});
  counted_loop(model, "outer", "zero", "three");
  for (const std::string name : {"x", "zero", "list"}) loop_constant(model, "outer", "outer/" + name, name);
  counted_loop(model, "inner", "outer/zero", "outer/now");
  loop_variable(model, "inner", "power", "outer/x", "squared");
  model.node("squared", "Square", {"power/switch:1"});
  loop_variable(model, "outer", "flow", "list:1", "written");
  model.node("written", "TensorArrayWriteV3", {"outer/list", "outer/now", "power/exit", "flow/switch:1"});
  const Graph graph =
      imported(model.node("y", "TensorArrayGatherV3", {"list", "all", "flow/exit"}, {{"dtype", type(DType::float64)}}),
               {.outputs = {"y"}});
  EXPECT_THAT(result(graph, "y", {{"x", scalar(3.0)}}), Are({3, 9, 81}));
  EXPECT_THAT(graph.gradients("y", {{"x", scalar(3.0)}}).at("x"), Are({1 + 6 + 108}));
}

TEST(TensorFlow, CallsFunctionsInIfCaseAndWhile) {
  const Attributes doubles{{"element_dtype", type(DType::float64)}};
  GraphWriter model, step;
  model.define("negated", {"a"}, GraphWriter().node("r", "Neg", {"a"}), {"r:y:0"});
  model.define("squared", {"a"}, GraphWriter().node("r", "Square", {"a"}), {"r:y:0"}).define("same", {"a"}, {}, {"a"});
  // The loop applies one of the first two to each element, by its sign.
  step.constant("one", scalar(1))
      .constant("zero", scalar(0.0))
      .constant("any", scalar(-1))
      .node("next", "AddV2", {"i", "one:output:0"});
  step.node("item", "TensorListGetItem", {"in", "i", "any:output:0"}, doubles)
      .node("above", "Greater", {"item:item:0", "zero:output:0"});
  step.node("if", "StatelessIf", {"above:z:0", "item:item:0"},
            {{"then_branch", function("squared")}, {"else_branch", function("negated")}});
  step.node("set", "TensorListSetItem", {"out", "i", "if:output:0"}, doubles);
  model.define("step", {"i", "n", "in", "out"}, step, {"next:z:0", "n", "in", "set:output_handle:0"});
  model.define("test", {"i", "n", "in", "out"}, GraphWriter().node("less", "Less", {"i", "n"}), {"less:z:0"});
  model.input("x", {-1}).constant("zero", scalar(0)).constant("any", scalar(-1)).node("n", "Size", {"x"});
  model.node("in", "TensorListFromTensor", {"x", "any"}, doubles)
      .node("out", "TensorListReserve", {"any", "n"}, doubles);
  model.node("loop", "StatelessWhile", {"zero", "n", "in", "out"},
             {{"cond", function("test")}, {"body", function("step")}});
  model.node("y", "TensorListStack", {"loop:3", "any"}, doubles).input("k", {}, DType::int32);
  const std::string branches =
      field(9, field(1, "negated")) + field(9, field(1, "squared")) + field(9, field(1, "same"));
  const Graph graph = imported(model.node("z", "Case", {"k", "y"}, {{"branches", field(1, branches)}}));
  const auto feeds = [](int k) { return NamedArrays{{"x", array({3.0, -2.0})}, {"k", scalar(k)}}; };
  EXPECT_THAT(result(graph, "z", feeds(0)), Are({-9, -2}));
  EXPECT_THAT(result(graph, "z", feeds(1)), Are({81, 4}));
  EXPECT_THAT(result(graph, "z", feeds(-1)), Are({9, 2}));
  EXPECT_THAT(graph.gradients("z", feeds(2)).at("x"), Are({6, -1}));
}

TEST(TensorFlow, SavesLoopsAndNodesThatWaitForTheRun) {
  GraphWriter model = power_loop();
  model.input("axis", {}, DType::int32).node("z", "Cumsum", {"y", "axis"}, {{"reverse", flag(true)}});
  const TemporaryFolder folder;
  import_tensorflow(folder.write("model.pb", model.bytes())).save(folder / "model.ndtape");
  const Graph graph = Graph::load(folder / "model.ndtape");
  const NamedArrays feeds{{"x", array({1.0, 2.0})}, {"n", scalar(1)}, {"axis", scalar(0)}};
  EXPECT_THAT(to_string(graph), HasSubstr("tensorflow_node"));
  EXPECT_THAT(result(graph, "z", feeds), Are({8, 6}));
  EXPECT_THAT(graph.gradients("z", feeds).at("x"), Are({2, 6}));
}

}  // namespace
}  // namespace ndtape::test::tf
