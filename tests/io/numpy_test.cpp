// Holds .npy files against what NumPy itself reads from them.

#include <cstdlib>
#include <map>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "ndtape/core/print.hpp"
#include "ndtape/io/npy.hpp"
#include "ndtape/ops/views.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

/// As read_with_numpy.py describes an array.
std::string describe(const NDArray& x) {
  const NDArray packed = x.contiguous();
  const auto* bytes = detail::raw(packed).bytes();
  std::string text = fmt::format("{} {} {} ", x.dtype(), x.shape(), x.is_contiguous() ? 'C' : 'F');
  for (std::int64_t i = 0; i < x.size() * item_size(x.dtype()); ++i) text += fmt::format("{:02x}", bytes[i] & 0xff);
  return text;
}

class NumPy : public testing::Test {
 protected:
  void SetUp() override {
    if (std::string_view(NDTAPE_NUMPY_PYTHON).ends_with("NOTFOUND")) GTEST_SKIP() << "no python3 has NumPy";
  }

  /// Descriptions by path.
  std::map<std::string, std::string> read_with_numpy(const std::string& files) const {
    const std::string command = fmt::format("'{}' '{}' '{}' >'{}'", NDTAPE_NUMPY_PYTHON, NDTAPE_NUMPY_READER, files,
                                            (folder / "readings").string());
    EXPECT_EQ(std::system(command.c_str()), 0) << command;
    std::map<std::string, std::string> readings;
    std::istringstream lines(folder.read("readings"));
    for (std::string path; std::getline(lines, path);) std::getline(lines, readings[path]);
    return readings;
  }

  TemporaryFolder folder;
};

TEST_F(NumPy, ReadsWhatIsSaved) {
  std::map<std::string, std::string> expected;
  for (int i = 0; i < detail::dtype_count; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (dtype == DType::bfloat16) continue;
    const NDArray x = counting({2, 3, 4}, dtype);
    for (const NDArray& view :
         {x, transpose(x), flip(x), counting({5}, dtype), scalar(1, dtype), counting({0, 2}, dtype)}) {
      const std::string path = folder / fmt::format("{}.npy", expected.size());
      save_npy(path, view);
      expected[path] = describe(transpose(view).is_contiguous() ? view : view.contiguous());
    }
  }
  EXPECT_EQ(read_with_numpy(folder.path()), expected);
}

TEST_F(NumPy, AgreesOnOtherProjectsFiles) {
  const char* files = std::getenv("NDTAPE_ARRAY_FILES");
  if (files == nullptr) GTEST_SKIP() << "NDTAPE_ARRAY_FILES does not name a folder of .npy files";
  const auto readings = read_with_numpy(files);
  EXPECT_FALSE(readings.empty()) << "no .npy file below " << files;
  for (const auto& reading : readings) {
    const std::string& path = reading.first;
    if (reading.second == "not numeric") {
      EXPECT_THAT(error_of([&] { load_npy(path); }), Says("load_npy", path));
    } else {
      EXPECT_EQ(describe(load_npy(path)), reading.second) << path;
    }
  }
  fmt::print("{} files compared\n", readings.size());
}

}  // namespace
}  // namespace ndtape::test
