// Other people's models against their stored answers. NDTAPE_MODEL_CASES names a folder that holds the sets
// that are listed below, and NDTAPE_ONNX_SUITE the data of ONNX's own tests.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <regex>
#include <set>

#include <nlohmann/json.hpp>

#include "ndtape/testing.hpp"
#include "onnx/models.hpp"

namespace ndtape::test {
namespace {

namespace fs = std::filesystem;

void expect_answers(const NamedArrays& found, const NamedArrays& expected) {
  for (const auto& [name, y] : expected) {
    ASSERT_EQ(found.at(name).dtype(), y.dtype()) << name;
    if (!detail::is_inexact(y.dtype()) || y.size() == 0) {
      EXPECT_TRUE(array_equal(found.at(name), y)) << name;
      continue;
    }
    const bool half = detail::is_half(y.dtype());
    const double scale = std::max(1.0, normmax(where(isfinite(y), y, 0)).item<double>());
    EXPECT_THAT(found.at(name), testing::AllClose(y, {half ? 1e-2 : 1e-3, (half ? 2e-3 : 1e-5) * scale})) << name;
  }
}

std::vector<std::string> names_in(const NamedArrays& arrays) {
  std::vector<std::string> names;
  for (const auto& [name, x] : arrays) names.push_back(name);
  return names;
}

/// Runs `check` on each folder that holds `marker`. It gives false for a case that does not count. Each case that is
/// listed must be refused, and no other may be.
void expect_passes(const fs::path& set, const std::string& marker, bool (*check)(const fs::path&),
                   const std::set<std::string>& refused = {}) {
  std::set<fs::path> folders;
  for (const auto& entry : fs::recursive_directory_iterator(set, fs::directory_options::follow_directory_symlink)) {
    if (entry.path().filename() == marker) folders.insert(entry.path().parent_path());
  }
  int passed = 0;
  for (const fs::path& folder : folders) {
    SCOPED_TRACE(folder.string());
    const bool is_listed = refused.contains(folder.filename().string());
    try {
      passed += check(folder) ? 1 : 0;
      EXPECT_FALSE(is_listed) << "it is listed as refused, and is not";
    } catch (const Error& error) {
      EXPECT_TRUE(is_listed) << error.what();
    }
  }
  fmt::print("{} pass\n", passed);
  EXPECT_GT(passed, 0);
}

bool check_described_case(const fs::path& folder) {
  const nlohmann::json description = nlohmann::json::parse(std::ifstream(folder / "case.json"));
  const auto arrays = [&](const char* key) {
    NamedArrays found;
    for (const auto& entry : description.at(key).items())
      found[entry.key()] = load_npy(folder / entry.value().get<std::string>());
    return found;
  };
  const NamedArrays feeds = arrays("inputs"), expected = arrays("outputs");
  const fs::path model = folder / description.at("model").get<std::string>();
  const ImportOptions options{names_in(expected)};
  const Graph graph = model.extension() == ".onnx" ? import_onnx(model, options)
                      : model.extension() == ".pb" ? import_tensorflow(model, options)
                                                   : Graph::load(model);
  // The second run is traced, and the third is a plan.
  for (int run = 0; run < 3; ++run) expect_answers(graph.run(options.outputs, feeds), expected);
  if (description.contains("gradients")) {
    const nlohmann::json& gradients = description["gradients"];
    expect_answers(graph.gradients(gradients.at("of").get<std::string>(), feeds),
                   load_npz(folder / gradients.at("file").get<std::string>()));
  }
  return true;
}

/// Reads a TensorProto as the one weight of a model.
NDArray read_tensor(const fs::path& path) {
  using onnx::field, onnx::number;
  const std::string tensor = (std::stringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
  const std::string model =
      number(1, 8) + field(8, number(2, 13)) + field(7, field(5, tensor + field(8, "x")) + field(12, field(1, "x")));
  return import_onnx(std::as_bytes(std::span(model)))["x"].eval();
}

bool check_onnx_case(const fs::path& folder) {
  // These are random, or have inputs or outputs that are no arrays of NumPy's numbers.
  static const std::regex left_out(
      ".*(bernoulli|training_dropout(_default)?(_mask)?$|STRING|BFLOAT16|strnorm|optional|identity_(opt|seq)|"
      "if_(opt|seq)|_seq(_none)?$|sequence_(insert|map)).*");
  // Later releases of ONNX corrected the answers to these.
  static const std::regex outdated("test_resize_downsample_scales_(linear|cubic)_align_corners");
  const std::string name = folder.filename().string();
  if (std::regex_match(name, left_out) || std::regex_match(name, outdated)) return false;
  const Graph graph = import_onnx(folder / "model.onnx");
  const auto stored = [&](const char* kind, const std::vector<Variable>& variables) {
    NamedArrays arrays;
    for (const Variable& x : variables) {
      const NDArray value =
          read_tensor(folder / "test_data_set_0" / fmt::format("{}_{}.pb", kind, &x - variables.data()));
      arrays.emplace(x.name(), value);
    }
    return arrays;
  };
  const NamedArrays feeds = stored("input", graph.inputs()), expected = stored("output", graph.outputs());
  for (int run = 0; run < 3; ++run) expect_answers(graph.run(names_in(expected), feeds), expected);
  return true;
}

class ModelCases : public ::testing::TestWithParam<const char*> {};

TEST_P(ModelCases, GiveTheirStoredAnswers) {
  const char* sets = std::getenv("NDTAPE_MODEL_CASES");
  if (sets == nullptr) GTEST_SKIP() << "NDTAPE_MODEL_CASES does not name a folder of model cases";
  expect_passes(fs::path(sets) / GetParam(), "case.json", check_described_case);
}

INSTANTIATE_TEST_SUITE_P(Sets, ModelCases,
                         ::testing::Values("pytorch_models", "onnx_models", "tensorflow_graphs", "onnx_edges",
                                           "onnx_tools", "stored_version_1"),
                         [](const auto& which) { return std::string(which.param); });

TEST(OnnxSuite, GivesItsStoredAnswers) {
  const char* suite = std::getenv("NDTAPE_ONNX_SUITE");
  if (suite == nullptr) GTEST_SKIP() << "NDTAPE_ONNX_SUITE does not name the data of ONNX's tests";
  // Of ONNX 1.12, which Debian 12 has.
  expect_passes(suite, "test_data_set_0", check_onnx_case,
                {"test_adam", "test_adam_multiple", "test_gradient_of_add", "test_gradient_of_add_and_mul",
                 "test_maxunpool_export_with_output_shape"});
}

}  // namespace
}  // namespace ndtape::test
