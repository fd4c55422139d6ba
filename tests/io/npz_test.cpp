// Archives are built here byte by byte, as PKWARE's description of the zip format has them.

#include "ndtape/io/npz.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "formats/files.hpp"
#include "formats/zip_writer.hpp"
#include "io/archives.hpp"
#include "io/little_space.hpp"
#include "ndtape/io/npy.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::HasSubstr;

std::string npy(const NDArray& x) {
  std::ostringstream stream;
  save_npy(stream, x);
  return stream.str();
}

std::string npy_claiming(const std::string& descr, const std::string& shape) {
  const std::string text = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({},)}}\n", descr, shape);
  return "\x93NUMPY\1\0"s + little_endian(text.size(), 2) + text;
}

std::uint32_t crc_of(const std::string& bytes) {
  std::uint32_t crc = UINT32_MAX;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc % 2 * 0xedb88320);
  }
  return ~crc;
}

/// A deflate stream of one block that is not compressed.
std::string deflated(const std::string& bytes) {
  return '\1' + little_endian(bytes.size(), 2) + little_endian(~bytes.size(), 2) + bytes;
}

constexpr int encrypted = 1, sizes_follow = 8;

struct Entry {
  std::string name;
  std::string content = npy(counting({3}));
  int method = 0;
  int flags = 0;
  bool zip64 = false;
  std::string data = method == 8 ? deflated(content) : content;
  std::uint32_t crc = crc_of(content);
  std::uint64_t size = content.size();
  std::uint64_t compressed_size = data.size();
};

std::string zip(const std::vector<Entry>& entries, const std::string& comment = "") {
  const auto& le = little_endian;
  std::string body, directory;
  for (const Entry& entry : entries) {
    const std::string extra =
        entry.zip64 ? le(1, 2) + le(16, 2) + le(entry.size, 8) + le(entry.compressed_size, 8) : "";
    const std::string kind = le(45, 2) + le(entry.flags, 2) + le(entry.method, 2) + le(0, 2) + le(33, 2);
    const std::string sizes =
        le(entry.crc, 4) + (entry.zip64 ? le(UINT64_MAX, 8) : le(entry.compressed_size, 4) + le(entry.size, 4));
    const std::string lengths = le(entry.name.size(), 2) + le(extra.size(), 2);
    const bool late = (entry.flags & sizes_follow) != 0;
    directory += fmt::format("PK\1\2{}{}{}{}{}{}{}{}", le(45, 2), kind, sizes, lengths, std::string(10, '\0'),
                             le(body.size(), 4), entry.name, extra);
    body += fmt::format("PK\3\4{}{}{}{}{}{}{}", kind, late ? std::string(12, '\0') : sizes, lengths, entry.name, extra,
                        entry.data, late ? "PK\7\10" + sizes : "");
  }
  return body + directory + "PK\5\6" + le(0, 4) + le(entries.size(), 2) + le(entries.size(), 2) +
         le(directory.size(), 4) + le(body.size(), 4) + le(comment.size(), 2) + comment;
}

class Npz : public testing::Test {
 protected:
  NamedArrays load(const std::string& bytes) const { return load_npz(folder.write("x", bytes)); }

  void expect_refusal(const std::string& bytes, const std::string& cause) const {
    EXPECT_THAT(error_of([&] { load(bytes); }), AllOf(Says("load_npz", cause), HasSubstr(path)));
  }

  TemporaryFolder folder;
  const std::string path = folder / "x";
  const NDArray x = counting({3});
};

TEST_F(Npz, ReadsEveryWayOfStoringAnEntry) {
  for (const int method : {0, 8}) {
    const std::vector<Entry> entries = {{.name = "plain.npy", .method = method},
                                        {.name = "zip64.npy", .method = method, .zip64 = true},
                                        {.name = "streamed.npy", .method = method, .flags = sizes_follow},
                                        {.name = "no suffix", .method = method},
                                        {.name = "padded.npy", .content = npy(x) + "more", .method = method}};
    expect_same_arrays(load(zip(entries, "a comment")),
                       {{"plain", x}, {"zip64", x}, {"streamed", x}, {"no suffix", x}, {"padded", x}});
  }
}

TEST_F(Npz, ReadsNamesInUtf8WhetherMarkedOrNotAndInTheOldCodePage) {
  expect_same_arrays(load(zip({{.name = "ä.npy", .flags = 0x800}, {"ö.npy"}, {"\x81.npy"}})),
                     {{"ä", x}, {"ö", x}, {"ü", x}});
}

TEST_F(Npz, PassesOverWhatZippingAFolderAdds) {
  const std::vector<Entry> entries = {{"run/", ""},       {"run/a.npy"},
                                      {".DS_Store", "1"}, {"run/.DS_Store", "2"},
                                      {"__MACOSX/", ""},  {"__MACOSX/run/._a.npy", "\0\5\26\7"s}};
  expect_same_arrays(load(zip(entries)), {{"run/a", x}});
}

TEST_F(Npz, NamesTheFileTheEntryAndTheCause) {
  // No machine has this much, so an attempt to allocate it would give another message.
  const std::uint64_t vast = 1'000'000'000'000'000;
  const std::string vast_npy = npy_claiming("|u1", std::to_string(vast / 2));
  const std::pair<Entry, std::string> cases[] = {
      {{"a.npy", "Trained on Monday\n"}, "holds text"},
      {{"a.npy", ""}, "is empty"},
      {{.name = "a.npy", .content = npy_claiming("|O", "1"), .crc = 1}, "is damaged: CRC error"},
      {{"a.npy", npy(x).substr(0, 140)}, "is truncated"},
      {{"a.npy", vast_npy}, "is truncated"},
      {{.name = "a.npy", .crc = 1}, "is damaged: CRC error"},
      {{.name = "a.npy", .method = 8, .crc = 1}, "is damaged: CRC error"},
      {{.name = "a.npy", .method = 8, .data = "\7\7\7"}, "is damaged"},
      {{.name = "a.npy", .method = 8, .size = 140}, "is damaged"},
      {{.name = "a.npy", .method = 8, .size = 160}, "is damaged"},
      {{.name = "a.npy", .flags = encrypted}, "is encrypted"},
      {{.name = "a.npy", .method = 14}, "is compressed by zip method 14"},
      {{.name = "a.npy", .content = vast_npy, .zip64 = true, .size = vast}, "claims 1000000000000000 bytes"},
      {{.name = "a.npy", .content = vast_npy, .method = 8, .zip64 = true, .size = vast}, "claims 1000000000000000"},
  };
  for (const auto& [entry, cause] : cases) {
    expect_refusal(zip({{"good.npy"}, entry}), fmt::format("has an entry \"{}\" that {}", entry.name, cause));
  }
  expect_refusal(zip({{.name = "a.npy", .content = vast_npy, .zip64 = true, .size = vast, .compressed_size = vast}}),
                 "up to \"a.npy\", claim more bytes than it has");
  expect_refusal(zip({{"a.npy"}, {"a.npy"}}), "two entries for the name \"a\"");
  expect_refusal(zip({{"a.npy"}, {"a"}}), "two entries for the name \"a\"");
}

TEST_F(Npz, GivesItsNumbersBesideMembersThatAreNotNumbers) {
  const std::string fields =
      R"-({'descr': [('it\'s ]', '<f4', (2,)), ("b)", [('c', '|O')])], 'fortran_order': False, 'shape': (1,)})-";
  const std::pair<Entry, std::string> cases[] = {
      {{"b.npy", npy_claiming("|O", "1") + "\x80\2"}, "Python objects"},
      {{"b.npy", npy_claiming("|S3", "1") + "csr"}, "strings ('S3')"},
      {{.name = "b.npy", .content = npy_claiming("<U1", "1") + "a\0\0\0"s, .method = 8}, "strings ('U1')"},
      {{"b.npy", npy_claiming("<M8[ns]", "0")}, "datetimes"},
      {{"b.npy", npy_claiming("<f16", "0")}, "long doubles"},
      {{"b.npy", "\x93NUMPY\1\0"s + little_endian(fields.size(), 2) + fields}, "structured records"},
      {{"b", "Trained on Monday\n"}, "a file that is not in the .npy format"}};
  for (const auto& [entry, held] : cases) {
    NamedArrays arrays = load(zip({{"a.npy"}, entry, {"c.npy"}}));
    expect_same_arrays(arrays, {{"a", x}, {"c", x}});
    EXPECT_EQ(arrays.unread().size(), 1);
    EXPECT_THAT(error_of([&] { arrays.at("b"); }), HasSubstr("\"b\" was not loaded: it holds " + held));
    EXPECT_THAT(error_of([&] { arrays["b"]; }), HasSubstr(held));
    EXPECT_THROW(arrays.at("d"), std::out_of_range);
  }
}

TEST_F(Npz, RefusesAnArchiveWithMembersAndNoNumbers) {
  expect_refusal(zip({{"a.npy", npy_claiming("|O", "1")}}), "\"a\" holds Python objects");
  expect_refusal(zip({{"archive/data.pkl", "\x80\2}q"}, {"archive/data/0", "1234"}}), "is a Python pickle");
}

TEST_F(Npz, PaddingLeavesTheArraysAsTheyAre) {
  const NDArray nothing = broadcast_to(scalar(0.0), {100'000});
  const detail::NpyEntry entries[] = {{"a.npy", detail::NpyWriter(nothing)}, {"b.npy", detail::NpyWriter(x)}};
  detail::replace_file(path, detail::Format::npz,
                       [&](std::ostream& file) { detail::write_zip(file, entries, true, 200'000); });
  EXPECT_THAT(std::filesystem::file_size(path), AllOf(testing::Ge(200'000), testing::Lt(210'000)));
  expect_same_arrays(load_npz(path), {{"a", nothing}, {"b", x}});
}

TEST_F(Npz, VerifiesAnEntryThatSwellsBeforeReadingIt) {
  // Reading would stop at the dtype, so only a pass that comes before it can find the size wrong.
  const std::string content = npy_claiming("|O", "1") + std::string(60'000, '\0');
  expect_refusal(zip({{.name = "a.npy", .content = content, .method = 8, .size = 50'000'000}}), "is damaged");
}

TEST_F(Npz, NamesFilesOfOtherKinds) {
  expect_refusal("", "is empty");
  expect_refusal(npy(x), "load_npy");
  expect_refusal(little_endian(2, 8) + "{}", "load_safetensors");
  expect_refusal("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer");
  expect_refusal(std::string(100, '\1'), "not a zip archive");
  EXPECT_THAT(error_of([&] { load_npz(folder / "absent"); }), Says("load_npz", "No such file"));
}

TEST_F(Npz, RefusesEveryTruncation) {
  const std::string bytes = zip({{"a.npy"}, {.name = "b.npy", .method = 8}});
  for (std::size_t length = 1; length < bytes.size(); ++length) expect_refusal(bytes.substr(0, length), "is truncated");
}

TEST_F(Npz, DoesNotTakeAnArraysBytesForTheEndOfTheArchive) {
  const NDArray lookalike = array({0x06054b50, 0, 0, 0, 0, 0, 0}, DType::int32);
  const std::string bytes = zip({{"a.npy", npy(lookalike)}});
  expect_same_arrays(load(bytes), {{"a", lookalike}});
  expect_refusal(bytes.substr(0, bytes.size() - 30), "is truncated");
}

TEST_F(Npz, NeverGivesOtherValuesForADamagedByte) {
  const std::string original = zip({{.name = "a.npy", .zip64 = true}, {.name = "b.npy", .method = 8}});
  for (std::size_t i = 0; i < original.size(); ++i) {
    std::string bytes = original;
    bytes[i] = static_cast<char>(bytes[i] ^ 1 << i % 8);
    const std::string error = error_of([&] {
      for (const auto& named : load(bytes)) EXPECT_THAT(named.second, Are({3}, {0, 1, 2})) << i;
    });
    ASSERT_THAT(error, testing::AnyOf("no error", Says("load_npz", path))) << i;
  }
}

TEST_F(Npz, KeepsEveryDtypeAndLayout) {
  for (const NamedArrays& arrays : {every_kind_of_array(false), large_arrays(), NamedArrays()}) {
    for (const bool compress : {false, true}) {
      save_npz(path, arrays, {.compress = compress});
      expect_same_arrays(load_npz(path), arrays);
    }
  }
}

TEST_F(Npz, CompressesOnlyWhenAskedAndReadsTheBestRatio) {
  const NamedArrays arrays = {{"zeros", broadcast_to(scalar(0, DType::uint8), {20'000'000})}};
  save_npz(path, arrays);
  EXPECT_GT(std::filesystem::file_size(path), 20'000'000);
  save_npz(path, arrays, {.compress = true});
  EXPECT_LT(std::filesystem::file_size(path), 20'000);
  expect_same_arrays(load_npz(path), arrays);
}

TEST_F(Npz, KeepsMoreArraysThanPlainZipCanCount) {
  NamedArrays arrays;
  for (int i = 0; i < 66'000; ++i) arrays.emplace(std::to_string(i), scalar(i));
  save_npz(path, arrays);
  expect_same_arrays(load_npz(path), arrays);
}

TEST_F(Npz, KeepsNamesAsText) {
  NamedArrays arrays;
  for (const std::string& name : {""s, "a/b.c"s, "/"s, "../up"s, "b.npy"s, "a\\b"s, "a\r\n\tb"s, "größe 重み 🙂"s,
                                  ".DS_Store"s, std::string(65531, 'a')}) {
    arrays.emplace(name, counting({std::ssize(arrays)}));
  }
  save_npz(path, arrays);
  expect_same_arrays(load_npz(path), arrays);
}

TEST_F(Npz, WritesTheSameBytesAtAnyTime) {
  for (const bool compress : {false, true}) {
    save_npz(path, {{"a", x}}, {.compress = compress});
    const std::string first = folder.read("x");
    // The only clock in an archive: 12:00:00 on 1980-01-01, in the entry's header and in the directory.
    EXPECT_EQ(first.substr(10, 4), "\0\x60\x21\0"s);
    EXPECT_EQ(first.substr(first.rfind("PK\1\2") + 12, 4), "\0\x60\x21\0"s);
    save_npz(path, {{"a", x}}, {.compress = compress});
    EXPECT_EQ(folder.read("x"), first);
  }
}

TEST_F(Npz, RefusesToSaveAndLeavesTheOldFile) {
  const std::pair<NamedArrays, std::string> cases[] = {
      {{{"a", NDArray()}}, "undefined"},
      {{{"a", counting({2}, DType::bfloat16)}}, "no bfloat16"},
      {{{"gr\xf6sse", x}}, "not valid UTF-8"},
      {{{"a\0b"s, x}}, "control character"},
      {{{std::string(65532, 'a'), x}}, "the limit is 65531"},
      {{{"__MACOSX/a", x}}, "passed over"},
      {{{"a", x}, {"a.npy", x}}, "NumPy would also give"},
  };
  folder.write("x", "old");
  for (const auto& bad : cases) {
    EXPECT_THAT(error_of([&] { save_npz(path, bad.first); }), AllOf(Says("save_npz", bad.second), HasSubstr(path)));
    EXPECT_EQ(folder.read("x"), "old");
  }
}

TEST_F(Npz, LeavesTheOldFileWhenSpaceRunsOut) {
  const NamedArrays small = {{"a", noise({200}, DType::float64)}}, large = {{"a", noise({50'000}, DType::float64)}};
  folder.write("x", "old");
  for (const NamedArrays& arrays : {small, large}) {
    EXPECT_THAT(error_with_little_space([&] { save_npz(path, arrays); }),
                AllOf(Says("save_npz", "File too large"), HasSubstr(path)));
    EXPECT_EQ(folder.read("x"), "old");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  }
}

}  // namespace
}  // namespace ndtape::test
