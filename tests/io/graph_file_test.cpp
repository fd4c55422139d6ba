#include <cmath>
#include <filesystem>
#include <limits>

#include "ndtape/testing.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

using Arg = const NDArray&;
using ::testing::AllOf;
using testing::ArrayEq;
using ::testing::HasSubstr;

const CustomOp& scale_op() {
  static const CustomOp op = custom_op(
      "fixtures.scale", [](OpContext& c, Arg x) { return x * c.attrs().get<double>("by"); },
      [](OpContext& c, Arg g, Arg, Arg) { return g * c.attrs().get<double>("by"); });
  register_op(op);
  return op;
}

/// What fixtures/version_1.ndtape was saved from: every kind of node and of attribute.
Graph sampler() {
  Graph graph;
  const Variable x = graph.placeholder("x", {-1, 2}, DType::float64),
                 flag = graph.placeholder("flag", {}, DType::boolean);
  const Variable w = graph.variable("w", array({{1.0, 2.0}, {3.0, 4.0}})),
                 runs = graph.variable("runs", scalar(std::int64_t{7}));
  graph.set("flag", scalar(true));
  graph.variable("frozen", array({0.5F}, DType::bfloat16), {.trainable = false});
  graph.name("turned", graph.constant("phase", scalar(std::complex<double>(1, 2))) * std::complex<double>(0, 1));
  const NDArray h = clip(matmul(x, w), none, 100.0)(ellipsis, range(none, none, -1));
  const auto [off, on] = switch_on(split(h, 2, 1)[0], flag);
  const NDArray total = sum(merge(-off, scale_op()({on}, {{"by", 0.5}, {"note", "text"}})));
  const auto halve = [](Arg v) {
    return cond(
        v > 4, [&] { return v / 4; }, [&] { return v / 2; });
  };
  graph.name("loss",
             graph.after({graph.assign(runs, runs + 1)}, while_loop([](Arg v) { return v > 1; }, halve, {total})[0]));
  graph.name("narrow", var(x, 0, {.correction = 1, .keepdims = true}).astype(DType::float16));
  graph.mark_loss("loss");
  return graph;
}

void expect_sampler(const Graph& graph) {
  const NamedArrays feeds{{"x", array({{1.0, 1.0}, {3.0, 1.0}})}};
  // The products' last columns are 6 and 10. Half their sum is 8, which the loop divides by 4 and then by 2.
  EXPECT_THAT(graph.loss(feeds), Are({1}));
  EXPECT_THAT(graph.get("runs"), ArrayEq(scalar(std::int64_t{8})));
  EXPECT_THAT(graph.loss_gradients(feeds).at("w"), Are({0, 4.0 / 16, 0, 2.0 / 16}));
  EXPECT_THAT(graph["loss"].eval({{"x", feeds.at("x")}, {"flag", scalar(false)}}), Are({-16}));
  EXPECT_THAT(graph["narrow"].eval(feeds), ArrayEq(array({{2.0, 0.0}}, DType::float16)));
  EXPECT_THAT(graph["turned"].eval(), ArrayEq(scalar(std::complex<double>(-2, 1))));
  EXPECT_THAT(graph.get("frozen"), ArrayEq(array({0.5F}, DType::bfloat16)));
  EXPECT_EQ(graph["frozen"].role(), Role::frozen);
  EXPECT_EQ(graph["x"].shape(), (Shape{-1, 2}));
}

class GraphFile : public ::testing::Test {
 protected:
  /// The error for the saved sampler with one piece of its JSON replaced.
  std::string error_with(const std::string& piece, const std::string& replacement) {
    sampler().save(path);
    auto metadata = load_safetensors_metadata(path);
    std::string& json = metadata.at("ndtape.graph");
    json.replace(json.find(piece), piece.size(), replacement);
    save_safetensors(path, load_safetensors(path), metadata);
    return error_of([&] { Graph::load(path); });
  }

  TemporaryFolder folder;
  std::string path = folder / "graph.ndtape";
};

// Never make this fixture again: every release must open the file as it was first written.
TEST_F(GraphFile, OfVersionOneOpens) {
  scale_op();
  expect_sampler(Graph::load("fixtures/version_1.ndtape"));
}

TEST_F(GraphFile, KeepsEverything) {
  const Graph graph = sampler();
  graph.save(path);
  const Graph loaded = Graph::load(path);
  EXPECT_EQ(to_string(loaded), to_string(graph));
  EXPECT_THAT(load_safetensors(path).at("w"), Are({1, 2, 3, 4}));
  expect_sampler(loaded);
}

TEST_F(GraphFile, KeepsNumbersExactlyAndNamesAsText) {
  const std::string name = "a\"b\\\n,{ü}";
  Graph graph;
  const Variable x = graph.variable(name, scalar(1.0));
  graph.name("floats", stack({x * 0.1, x * 0.1F, x * -0.0, x * NAN, x * -INFINITY, x * 5e-324}));
  graph.name("large", graph.constant("zero", scalar(std::uint64_t{0})) + std::numeric_limits<std::uint64_t>::max());
  graph.save(path);
  const Graph loaded = Graph::load(path);
  EXPECT_THAT(loaded["floats"].eval({{name, scalar(1.0)}}), Are({0.1, double{0.1F}, 0, NAN, -INFINITY, 5e-324}));
  EXPECT_TRUE(signbit(loaded["floats"].eval()(2)));
  EXPECT_EQ(loaded["large"].eval().item<std::uint64_t>(), std::numeric_limits<std::uint64_t>::max());
}

TEST_F(GraphFile, NamesACustomOpThatIsMissing) {
  Graph graph;
  graph.name("y", custom_op("never_registered", exp)(graph.placeholder("x", {1})));
  graph.save(path);
  EXPECT_THAT(error_of([&] { Graph::load(path); }),
              AllOf(Says("Graph::load", "\"never_registered\""), HasSubstr("register_op")));
}

TEST_F(GraphFile, IsLeftAsItWasByASaveThatFails) {
  sampler().save(path);
  Graph graph;
  custom_op("relu", exp)(graph.placeholder("x", {1}));
  EXPECT_THAT(error_of([&] { graph.save(path); }), Says("Graph::save", "also called \"relu\""));
  Graph garbled;
  garbled.placeholder("\xff", {1});
  EXPECT_THAT(error_of([&] { garbled.save(path); }), Says("Graph::save", "UTF-8"));
  expect_sampler(Graph::load(path));
}

TEST_F(GraphFile, IsRefusedWhenNewerOrNotAGraphOrTruncated) {
  save_safetensors(path, {}, {{"ndtape.version", "2"}, {"ndtape.graph", "?"}});
  EXPECT_THAT(error_of([&] { Graph::load(path); }), AllOf(Says("Graph::load", "version 2"), HasSubstr(path)));
  save_safetensors(folder / "weights", {{"w", ones({1})}});
  std::filesystem::rename(folder / "weights", path);
  EXPECT_THAT(error_of([&] { Graph::load(path); }), Says("Graph::load", "no graph"));
  sampler().save(path);
  for (auto size = static_cast<std::int64_t>(std::filesystem::file_size(path)) - 1; size >= 0; size -= 97) {
    std::filesystem::resize_file(path, static_cast<std::uintmax_t>(size));
    EXPECT_THAT(error_of([&] { Graph::load(path); }), Says("Graph::load", path));
  }
}

TEST_F(GraphFile, IsRefusedWhenInconsistent) {
  EXPECT_THAT(error_with("\"matmul\",\"outputs", "\"matmull\",\"outputs"),
              Says("Graph::load", "needs the op \"matmull\""));
  EXPECT_THAT(error_with("[\"x\",\"w\"]", "[\"x\",\"loss\"]"),
              Says("Graph::load", "at node \"matmul\": it uses \"loss\""));
  EXPECT_THAT(error_with("[\"x\",\"w\"]", "[\"x\"]"), Says("Graph::load", "takes 2 inputs"));
  EXPECT_THAT(error_with("[-1,2]", "[-1,3]"), Says("Graph::load", "inner sizes"));
  EXPECT_THAT(error_with("\"name\":\"frozen\",\"shape\":[1]", "\"name\":\"frozen\",\"shape\":[99999999999]"),
              Says("Graph::load", "its array is bfloat16 [1]"));
  EXPECT_THAT(error_with("\"name\":\"frozen\"", "\"name\":\"thawed\""), Says("Graph::load", "no array for \"thawed\""));
  EXPECT_THAT(error_with("\"name\":\"frozen\"", "\"name\":\"w\""), Says("Graph::load", "already has"));
  EXPECT_THAT(error_with("\"keepdims\"", "\"keepdim\""), Says("Graph::load", "no attribute \"keepdim\""));
  EXPECT_THAT(error_with("\"merge\",", "\"blend\","), Says("Graph::load", "\"blend\""));
  EXPECT_THAT(
      error_with("\"losses\":[\"loss\"]", "\"losses\":" + std::string(100'000, '[') + std::string(100'000, ']')),
      Says("Graph::load", "malformed"));
}

TEST_F(GraphFile, WithAnyOneCharacterChangedLoadsOrIsRefused) {
  sampler().save(path);
  const NamedArrays arrays = load_safetensors(path);
  const auto metadata = load_safetensors_metadata(path);
  const std::size_t size = metadata.at("ndtape.graph").size();
  int refused = 0;
  for (std::size_t i = 0; i < 200; ++i) {
    auto changed = metadata;
    changed.at("ndtape.graph")[i * 7919 % size] = "9-x[\"w"[i % 6];
    save_safetensors(path, arrays, changed);
    const std::string error = error_of([&] { to_dot(Graph::load(path)); });
    EXPECT_THAT(error, ::testing::AnyOf("no error", Says("Graph::load", path)));
    refused += error == "no error" ? 0 : 1;
  }
  EXPECT_GT(refused, 100);
}

TEST_F(GraphFile, HoldsAHundredThousandNodesInAChain) {
  Graph graph;
  NDArray y = graph.variable("x", scalar(1.0));
  for (int i = 0; i < 50'000; ++i) y = y + y * 1e-5;
  graph.name("y", y);
  graph.clone().save(path);
  EXPECT_THAT(Graph::load(path).gradients("y").at("x"), AreNear({std::pow(1 + 1e-5, 50'000)}, 1e-9));
}

}  // namespace
}  // namespace ndtape::test
