#include <filesystem>

#include "io/archives.hpp"
#include "ndtape/io/safetensors.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

std::string index_of(const std::string& entries) {
  return R"({"metadata": {"total_size": 40, "weight_map": [[1]]}, "weight_map": {)" + entries + "}}";
}

class Shards : public testing::Test {
 protected:
  Shards() {
    fs::create_directories(folder / "blobs");
    fs::create_directories(folder / "snapshots/main");
    save_safetensors(folder / "blobs/1", {{"a", a}, {"b", a}}, {{"format", "pt"}, {"part", "1"}});
    save_safetensors(folder / "blobs/2", {{"b", b}}, {{"format", "pt"}, {"part", "2"}});
  }

  TemporaryFolder folder;
  const NDArray a = counting({2}), b = counting({3}, DType::int64);
  const NamedArrays both{{"a", a}, {"b", b}};
};

TEST_F(Shards, GiveEachArrayFromTheFileThatTheIndexNames) {
  for (const std::string start : {"", "\xef\xbb\xbf", "\r\n "}) {
    const fs::path index =
        folder.write("blobs/model.safetensors.index.json", start + index_of(R"("a": "1", "b": "./2")"));
    expect_same_arrays(load_safetensors(index), both);
    EXPECT_THAT(load_safetensors_metadata(index), testing::ElementsAre(testing::Pair("format", "pt")));
  }
}

TEST_F(Shards, MayBeLinksIntoTheFolderThatTheIndexLinksTo) {
  folder.write("blobs/0", index_of(R"("a": "first", "b": "2")"));
  fs::create_symlink("../../blobs/0", folder / "snapshots/main/index.json");
  fs::create_symlink("../../blobs/1", folder / "snapshots/main/first");
  expect_same_arrays(load_safetensors(folder / "snapshots/main/index.json"), both);
}

TEST_F(Shards, LieNowhereElse) {
  fs::create_symlink("../blobs/1", folder / "snapshots/link");
  fs::create_directory_symlink("../blobs", folder / "snapshots/linked");
  for (const std::string& shard : {"../blobs/1"s, (folder / "blobs/1").string(), "link"s, "linked/1"s}) {
    const fs::path index = folder.write("snapshots/index.json", index_of(R"("a": ")" + shard + '"'));
    EXPECT_THAT(error_of([&] { load_safetensors(index); }), Says("load_safetensors", "outside the model's folder"));
  }
}

TEST_F(Shards, AFaultNamesTheIndexAndTheCause) {
  folder.write("blobs/cut", folder.read("blobs/1").substr(0, 50));
  const std::pair<std::string, std::string> cases[] = {
      {index_of(R"("a": "2")"), "shard \"2\": it lacks \"a\""},
      {index_of(R"("a": "3")"), "shard \"3\" that cannot be opened"},
      {index_of(R"("a": "cut")"), "is truncated"},
      {index_of(R"("a": "index.json")"), "holds text"},
      {index_of(R"("a": ".")"), "no regular file"},
      {index_of(R"("a": "1\u0000")"), "no file name"},
      {index_of(R"("b": "1", "b": "2")"), "name \"b\" twice"},
      {index_of(R"("a": 1)"), "must give a file name"},
      {index_of(R"("a": ["1"])"), "must give a file name"},
      {index_of(R"("a": {"a": "1"})"), "must give a file name"},
      {index_of(R"("a": "1",)"), "JSON is invalid"},
      {index_of(R"("a": "1")") + "\0{"s, "null character"},
      {R"({"weight_map": "1"})", "must give a file name"},
      {R"({"weight_map": {"a": "1"}, "weight_map": {"b": "2"}})", "twice"},
      {R"({"deep": )" + std::string(100'000, '['), "JSON is invalid"},
      {R"({"hidden_size": 768})", "no shard index"}};
  for (const auto& [text, cause] : cases) {
    const std::string index = folder.write("blobs/index.json", text);
    EXPECT_THAT(error_of([&] { load_safetensors(index); }),
                testing::AllOf(Says("load_safetensors", cause), testing::HasSubstr(index)));
  }
}

}  // namespace
}  // namespace ndtape::test
