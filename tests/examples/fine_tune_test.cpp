#include <gmock/gmock.h>

#include "examples/idx_file.hpp"
#include "support/temporary_folder.hpp"

#define main fine_tune_main  // NOLINT(readability-identifier-naming)
#include "fine_tune.cpp"     // NOLINT(bugprone-suspicious-include)
#undef main

namespace ndtape::test {
namespace {

TEST(FineTuneExample, EndsWithAnExportedModelThatHasLearned) {
  // The upper half of an image of class 0 is white, and the lower half of one of class 1.
  constexpr std::int64_t count = 600;
  std::string pixels, labels;
  for (std::int64_t i = 0; i < count; ++i) {
    labels += static_cast<char>(i % 2);
    for (int row = 0; row < 28; ++row) pixels.append(28, row / 14 == i % 2 ? '\xff' : '\0');
  }
  const TemporaryFolder folder;
  for (const std::string split : {"train", "t10k"}) {
    folder.write(split + "-images-idx3-ubyte", idx_file({count, 28, 28}, pixels));
    folder.write(split + "-labels-idx1-ubyte", idx_file({count}, labels));
  }
  random::seed(0);
  Graph given;
  const nn::Sequential body{nn::AvgPool2d({.kernel = 7}), nn::Conv2d(1, 16, 2), nd::tanh};
  const NDArray features = given.name("features", body(given.placeholder("x", {10, 1, 28, 28})));
  given.name("scores", nn::Linear(144, 3)(nn::Flatten()(features)));
  export_onnx(folder / "given.onnx", given);

  std::string words[] = {"fine_tune", folder / "given.onnx", "features", folder / "tuned.onnx", folder.path()};
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  ASSERT_EQ(fine_tune_main(static_cast<int>(arguments.size()), arguments.data()), 0);

  const Graph tuned = import_onnx(folder / "tuned.onnx");
  EXPECT_EQ(images::accuracy(tuned.function({"x"}, {"head/scores"}), images::load(folder.path().c_str(), "t10k"), 10),
            100);
  EXPECT_FALSE(array_equal(tuned.get("1.weight"), given.get("1.weight")));
}

}  // namespace
}  // namespace ndtape::test
