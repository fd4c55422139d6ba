#include "formats/files.hpp"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/little_space.hpp"
#include "ndtape/core/print.hpp"
#include "ndtape/io/npy.hpp"
#include "ndtape/io/npz.hpp"
#include "ndtape/io/safetensors.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;

class Files : public testing::Test {
 protected:
  std::ptrdiff_t file_count() const { return std::distance(fs::directory_iterator(folder.path()), {}); }

  TemporaryFolder folder;
  const NDArray x = counting({3});
};

TEST_F(Files, AreNamedByAnyKindOfString) {
  const fs::path path = folder / "größe 1.npy";
  save_npy(path, x);
  EXPECT_THAT(load_npy(path.c_str()), Are({0, 1, 2}));
  EXPECT_THAT(load_npy(path.string()), Are({0, 1, 2}));
  EXPECT_THAT(load_npy(std::string_view(path.native())), Are({0, 1, 2}));
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Files, CanHaveTheLongestName) {
  save_npy(folder / std::string(255, 'a'), x);
  EXPECT_THAT(load_npy(folder / std::string(255, 'a')), Are({0, 1, 2}));
}

TEST_F(Files, ThatCannotBeUsedAreNamedWithTheCause) {
  fs::create_symlink("loop", folder / "loop");
  const std::pair<std::string, std::string> cases[] = {
      {folder / "absent/x.npy", "No such file or directory"},
      {folder.path(), "is a directory"},
      {folder / "loop", "symbolic links"},
      {"", "the file name is empty"},
      {(folder / "a").string() + '\0' + "b", "null character"},
  };
  for (const auto& entry : cases) {
    const std::string &path = entry.first, &cause = entry.second, shown = path.substr(0, path.find('\0'));
    EXPECT_THAT(error_of([&] { load_npy(path); }), AllOf(Says("load_npy", cause), HasSubstr(shown)));
    EXPECT_THAT(error_of([&] { save_npy(path, x); }), AllOf(Says("save_npy", cause), HasSubstr(shown)));
  }
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Files, StayWholeUntilTheNewOneIsComplete) {
  const auto write_half = [&](std::ostream& stream) {
    stream << "ne" << 'w' << std::flush;
    EXPECT_EQ(folder.read("x"), "old");
    throw std::logic_error("interrupted");
  };
  EXPECT_THROW(detail::replace_file(folder.write("x", "old"), detail::Format::npy, write_half), std::logic_error);
  EXPECT_EQ(folder.read("x"), "old");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Files, StayWholeWhenSpaceRunsOut) {
  const fs::path path = folder.write("x.npy", "old");
  const std::string error = error_with_little_space([&] { save_npy(path, counting({1000})); });
  EXPECT_THAT(error, AllOf(Says("save_npy", "File too large"), HasSubstr("x.npy")));
  EXPECT_EQ(folder.read("x.npy"), "old");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Files, KeepTheirPermissionsOrFollowTheUmask) {
  const mode_t before = umask(027);
  save_npy(folder / "x.npy", x);
  EXPECT_EQ(fs::status(folder / "x.npy").permissions(), fs::perms{0640});
  fs::permissions(folder / "x.npy", fs::perms{0606});
  save_npy(folder / "x.npy", x);
  EXPECT_EQ(fs::status(folder / "x.npy").permissions(), fs::perms{0606});
  umask(before);
}

TEST_F(Files, AreWrittenThroughSymbolicLinks) {
  fs::create_directory(folder / "runs");
  fs::create_symlink("7.npy", folder / "runs/last.npy");
  fs::create_symlink("runs/last.npy", folder / "best.npy");
  for (const std::int64_t size : {1, 2}) {
    save_npy(folder / "best.npy", counting({size}));
    EXPECT_EQ(load_npy(folder / "runs/7.npy").size(), size);
    EXPECT_TRUE(fs::is_symlink(folder / "best.npy") && fs::is_symlink(folder / "runs/last.npy"));
  }
}

TEST_F(Files, ThatArePipesAreUsedAndNotReplaced) {
  const fs::path path = folder / "pipe";
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  // With both ends held open here, neither call waits for the other.
  const int both_ends = open(path.c_str(), O_RDWR);
  save_npy(path, x);
  EXPECT_TRUE(fs::is_fifo(path));
  EXPECT_THAT(load_npy(path), Are({0, 1, 2}));
  close(both_ends);
}

TEST_F(Files, ThatArePipesAreRefusedWhereTheFormatNeedsToSeek) {
  const fs::path path = folder / "pipe";
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  const int both_ends = open(path.c_str(), O_RDWR | O_NONBLOCK);
  EXPECT_THAT(error_of([&] { load_npz(path); }), Says("load_npz", "is a pipe"));
  EXPECT_THAT(error_of([&] { load_safetensors(path); }), Says("load_safetensors", "is a pipe"));
  EXPECT_THAT(error_of([&] { save_npz(path, {{"x", x}}); }), Says("save_npz", "Illegal seek"));
  char byte = 0;
  EXPECT_EQ(read(both_ends, &byte, 1), -1);
  close(both_ends);
}

}  // namespace
}  // namespace ndtape::test
