#include "faults/memory_cap.hpp"
#include "io/archives.hpp"
#include "ndtape/ndtape.hpp"
#include "onnx/models.hpp"
#include "support/temporary_folder.hpp"
#include "tensorflow/graph_writer.hpp"

namespace ndtape::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

/// The cause must be the file, and not the cap.
testing::Matcher<std::string> Refuses(const std::string& op, const std::string& cause) {
  return AllOf(Says(op, cause), Not(HasSubstr("out of memory")));
}

class SmallFile : public testing::Test {
 protected:
  TemporaryFolder folder;
  MemoryCap cap;
};

TEST_F(SmallFile, ThatClaimsAHugeArrayIsRefused) {
  const std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000,)}\n";
  const auto npy = folder.write("x.npy", "\x93NUMPY\1" + little_endian(header.size() << 8, 3) + header);
  EXPECT_THAT(error_of([&] { load_npy(npy); }), Refuses("load_npy", "truncated"));

  const std::string json = R"({"x":{"dtype":"F32","shape":[1000000000],"data_offsets":[0,4000000000]}})";
  const auto tensors = folder.write("x.safetensors", little_endian(json.size(), 8) + json);
  EXPECT_THAT(error_of([&] { load_safetensors(tensors); }), Refuses("load_safetensors", "truncated"));

  const std::string model = onnx::model(onnx::floats("w", {1'000'000'000}, {1}) + onnx::output("w"));
  EXPECT_THAT(error_of([&] { onnx::imported(model); }), Refuses("import_onnx", "1000000000"));

  tf::GraphWriter graph;
  graph.tensor("w", {{1'000'000'000}, DType::float32}, tf::real_number(5, 1) + tf::real_number(5, 2));
  EXPECT_THAT(error_of([&] { tf::imported(graph); }), Refuses("import_tensorflow", "MiB"));
}

TEST_F(SmallFile, ThatInflatesPastTheLimitIsRefused) {
  const auto path = folder / "zeros.npz";
  const NDArray nothing = zeros({1000}, DType::uint8);
  save_npz(path, {{"a", nothing}, {"b", nothing}}, {.compress = true});
  // Each entry has a header of 128 bytes.
  EXPECT_EQ(load_npz(path, {.max_bytes = 2256}).size(), 2);
  EXPECT_THAT(error_of([&] { load_npz(path, {.max_bytes = 2255}); }), Refuses("load_npz", "max_bytes"));

  // The entry's size stands 22 bytes into its own header, and 24 into the directory's.
  save_npz(path, {{"a", noise({2'000'000}, DType::uint8)}}, {.compress = true});
  std::string bytes = folder.read("zeros.npz");
  for (const std::size_t place : {std::size_t{22}, bytes.rfind("PK\1\2") + 24})
    bytes.replace(place, 4, little_endian(2'000'000'000, 4));
  EXPECT_THAT(error_of([&] { load_npz(folder.write("bomb.npz", bytes)); }),
              Refuses("load_npz", "would inflate to 2000000000"));
}

TEST_F(SmallFile, WhoseFunctionsDoubleAtEachLevelIsRefused) {
  using namespace onnx;
  Text functions = function("f0", {"x"}, {"y"}, node("Neg", {"x"}, {"y"}, "", 7));
  for (int level = 1; level <= 40; ++level) {
    const Text inner = fmt::format("f{}", level - 1);
    functions +=
        function(fmt::format("f{}", level), {"x"}, {"y"},
                 node(inner, {"x"}, {"h"}, domain("local"), 7) + node(inner, {"h"}, {"y"}, domain("local"), 7));
  }
  const Text bytes = model(input("x", {1}) + node("f40", {"x"}, {"y"}, domain("local")) + output("y")) + functions;
  EXPECT_THAT(error_of([&] { imported(bytes); }), Refuses("import_onnx", "too many nodes"));
}

TEST_F(SmallFile, WhoseConstantsGrowAtEachNodeIsNotComputedAtImport) {
  using namespace onnx;
  Text graph = ints("x0", {2}, {1, 2});
  tf::GraphWriter frozen;
  frozen.constant("x0", array({1, 2})).constant("axis", scalar(0));
  for (int i = 1; i <= 34; ++i) {
    const Text from = fmt::format("x{}", i - 1), to = fmt::format("x{}", i);
    graph += node("Concat", {from, from}, {to}, int_attribute("axis", 0));
    frozen.node(to, "ConcatV2", {from, from, "axis"});
  }
  for (const Graph& huge : {imported(model(graph + output("x34"))), tf::imported(frozen)})
    EXPECT_THAT(sum(huge["x21"].eval()), Are({3 << 21}));
}

TEST(LoopLimit, CountsTheNestedLoopsOfOneRunTogether) {
  Graph graph;
  const Variable end = graph.placeholder("end", {}, DType::int32);
  const auto count = [&](const std::function<NDArray(const NDArray&)>& step) {
    return while_loop([&](const NDArray& i) { return i < end; }, step, {end * 0})[0];
  };
  graph.name("y", count([&](const NDArray& i) { return i + sign(count([](const NDArray& j) { return j + 1; })); }));
  const std::int64_t before = loop_limit();
  set_loop_limit(10 + 10 * 10);
  for (int run = 0; run < 3; ++run) EXPECT_THAT(graph["y"].eval({{"end", scalar(10)}}), Are({10}));
  EXPECT_THAT(error_of([&] { graph["y"].eval({{"end", scalar(11)}}); }), Says("while_loop", "past 110 iterations"));
  set_loop_limit(before);
  EXPECT_THAT(error_of([] { set_loop_limit(0); }), Says("set_loop_limit"));
}

}  // namespace
}  // namespace ndtape::test
