// Holds array files against what NumPy itself reads from them.

#include <cstdlib>
#include <map>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "io/archives.hpp"
#include "ndtape/core/print.hpp"
#include "ndtape/io/npy.hpp"
#include "ndtape/io/npz.hpp"
#include "ndtape/io/safetensors.hpp"
#include "ndtape/ops/views.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

/// As read_with_numpy.py describes an array.
std::string describe(const NDArray& x) {
  std::string text = fmt::format("{} {} {} ", x.dtype(), x.shape(), x.is_contiguous() ? 'C' : 'F');
  for (const char byte : bytes_of(x)) text += fmt::format("{:02x}", byte & 0xff);
  return text;
}

std::string describe(const NamedArrays& arrays) {
  std::string text;
  for (const auto& [name, x] : arrays) text += fmt::format("{}: {}; ", name, describe(x));
  return text;
}

std::string describe_file(const std::string& path) {
  if (path.ends_with(".npy")) return describe(load_npy(path));
  return describe(path.ends_with(".npz") ? load_npz(path) : load_safetensors(path));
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
    EXPECT_EQ(std::system(command.c_str()), 0) << command;  // NOLINT(bugprone-command-processor)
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

TEST_F(NumPy, ReadsTheArchivesThatAreSaved) {
  NamedArrays arrays = every_kind_of_array(false);
  for (const char* name : {"", "a/b.c", "/a", "../up", "b.npy", "a\\b \"c\"", "größe 重み 🙂"}) {
    arrays.emplace(name, counting({std::ssize(arrays)}));
  }
  NamedArrays in_npz, in_safetensors;
  for (const auto& [name, x] : arrays) {
    const NDArray packed = x.contiguous();
    in_npz[name] = transpose(x).is_contiguous() ? x : packed;
    const Shape pairs = detail::joined(x.shape(), {2});
    in_safetensors[name] =
        x.dtype() == DType::complex128 ? detail::from_elements(bytes_of(x).data(), pairs, DType::float64) : packed;
  }
  save_npz(folder / "stored.npz", arrays);
  save_npz(folder / "deflated.npz", arrays, {.compress = true});
  save_npz(folder / "empty.npz", {});
  save_safetensors(folder / "x.safetensors", arrays, {{"key", "value"}});
  const std::map<std::string, std::string> expected = {{folder / "stored.npz", describe(in_npz)},
                                                       {folder / "deflated.npz", describe(in_npz)},
                                                       {folder / "empty.npz", ""},
                                                       {folder / "x.safetensors", describe(in_safetensors)}};
  EXPECT_EQ(read_with_numpy(folder.path()), expected);
}

TEST_F(NumPy, AgreesOnOtherProjectsFiles) {
  const char* files = std::getenv("NDTAPE_ARRAY_FILES");
  if (files == nullptr) GTEST_SKIP() << "NDTAPE_ARRAY_FILES does not name a folder of array files";
  const auto readings = read_with_numpy(files);
  EXPECT_FALSE(readings.empty()) << "no array file below " << files;
  for (const auto& reading : readings) {
    const std::string& path = reading.first;
    if (reading.second == "no such dtype") {
      EXPECT_THAT(error_of([&] { describe_file(path); }),
                  testing::AllOf(testing::HasSubstr(path), testing::ContainsRegex(" holds |F8_")));
    } else {
      EXPECT_EQ(describe_file(path), reading.second) << path;
    }
  }
  fmt::print("{} files compared\n", readings.size());
}

}  // namespace
}  // namespace ndtape::test
