// Other people's models against their stored answers. NDTAPE_MODEL_CASES names a folder that holds the sets
// pytorch_models, onnx_models and tensorflow_graphs, and NDTAPE_ONNX_SUITE the data of ONNX's own tests.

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

/// Runs `check` on each folder that holds `marker`. It may refuse a case, or give false for one that does not count.
void expect_passes(const fs::path& set, const std::string& marker, double share, bool (*check)(const fs::path&)) {
  std::set<fs::path> folders;
  for (const auto& entry : fs::recursive_directory_iterator(set, fs::directory_options::follow_directory_symlink)) {
    if (entry.path().filename() == marker) folders.insert(entry.path().parent_path());
  }
  int passed = 0;
  std::string refusals;
  std::size_t refused = 0;
  for (const fs::path& folder : folders) {
    SCOPED_TRACE(folder.string());
    try {
      passed += check(folder) ? 1 : 0;
    } catch (const Error& error) {
      refusals += fmt::format("{}: {}\n", folder.filename().string(), error.what());
      ++refused;
      EXPECT_THAT(folder.filename().string(), ::testing::Not(::testing::ContainsRegex("^(seed|model)__")))
          << error.what();
    }
  }
  fmt::print("{} pass and {} are refused\n", passed, refused);
  EXPECT_GT(passed, 0);
  EXPECT_GE(passed, share * static_cast<double>(passed + refused)) << refusals;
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
  const Graph graph = model.extension() == ".onnx" ? import_onnx(model, options) : import_tensorflow(model, options);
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
  if (std::regex_match(folder.filename().string(), left_out)) return false;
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
  const std::string set = GetParam();
  expect_passes(fs::path(sets) / set, "case.json", set == "tensorflow_graphs" ? 0.95 : 1, check_described_case);
}

INSTANTIATE_TEST_SUITE_P(Sets, ModelCases, ::testing::Values("pytorch_models", "onnx_models", "tensorflow_graphs"),
                         [](const auto& which) { return std::string(which.param); });

TEST(OnnxSuite, GivesItsStoredAnswers) {
  const char* suite = std::getenv("NDTAPE_ONNX_SUITE");
  if (suite == nullptr) GTEST_SKIP() << "NDTAPE_ONNX_SUITE does not name the data of ONNX's tests";
  expect_passes(suite, "test_data_set_0", 0.95, check_onnx_case);
}

}  // namespace
}  // namespace ndtape::test
