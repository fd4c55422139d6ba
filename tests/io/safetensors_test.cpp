// Files are built here byte by byte, as the format's description has them.

#include "ndtape/io/safetensors.hpp"

#include <cmath>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "formats/safetensors.hpp"
#include "io/archives.hpp"
#include "ndtape/nn/layers.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

using namespace std::string_literals;
using detail::Metadata;
using testing::AllOf;
using testing::HasSubstr;

std::string file_with(const std::string& members, const std::string& data = "", std::size_t padded_to = 0) {
  const std::string header = fmt::format("{:<{}}", '{' + members + '}', padded_to);
  return little_endian(header.size(), 8) + header + data;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype, shape, offsets);
}

class Safetensors : public testing::Test {
 protected:
  NamedArrays load(const std::string& bytes) const { return load_safetensors(folder.write("x", bytes)); }

  void expect_refusal(const std::string& bytes, const std::string& cause) const {
    EXPECT_THAT(error_of([&] { load(bytes); }), AllOf(Says("load_safetensors", cause), HasSubstr(path)));
  }

  TemporaryFolder folder;
  const std::string path = folder / "x";
};

TEST_F(Safetensors, KnowsTheFormatsNameForEachDtype) {
  const std::pair<std::string, DType> names[] = {
      {"BOOL", DType::boolean}, {"I8", DType::int8},      {"I16", DType::int16},     {"I32", DType::int32},
      {"I64", DType::int64},    {"U8", DType::uint8},     {"U16", DType::uint16},    {"U32", DType::uint32},
      {"U64", DType::uint64},   {"F16", DType::float16},  {"BF16", DType::bfloat16}, {"F32", DType::float32},
      {"F64", DType::float64},  {"C64", DType::complex64}};
  for (const auto& [name, dtype] : names) {
    const NDArray x = noise({2, 3}, dtype);
    const std::string offsets = fmt::format("0,{}", 6 * item_size(dtype));
    expect_same_arrays(load(file_with(entry("a", name, "2,3", offsets), bytes_of(x))), {{"a", x}});
  }
}

TEST_F(Safetensors, ReadsAnyOrderSpacingAndUnknownFields) {
  const std::string header = R"( { "b" : {"data_offsets": [1, 5], "later": [{"shape": [null]}, -1.5], "shape": [2],
      "dtype": "I16"}, "__metadata__": null, "\u00e9": {"dtype": "U8", "shape": [], "data_offsets": [0, 1]},)" +
                             entry("none", "F32", "3,0", "1,1") + "}\n ";
  const NamedArrays arrays = load(little_endian(header.size(), 8) + header + "\7\1\0\0\1"s);
  EXPECT_EQ(arrays.size(), 3);
  EXPECT_THAT(arrays.at("é"), Are({}, {7}));
  EXPECT_THAT(arrays.at("b"), Are({2}, {1, 256}));
  EXPECT_THAT(arrays.at("none"), Are({3, 0}, {}));
}

TEST_F(Safetensors, ReadsAHeaderWhoseLengthLooksLikeAPickleOrGzip) {
  for (const std::size_t length : {0x0280, 0x8b1f}) {
    EXPECT_THAT(load(file_with(entry("a", "U8", "1", "0,1"), "\7", length)).at("a"), Are({7}));
  }
}

TEST_F(Safetensors, TakesAnyByteButZeroAsTrue) {
  EXPECT_EQ(bytes_of(load(file_with(entry("a", "BOOL", "4", "0,4"), "\0\1\2\xff"s)).at("a")), "\0\1\1\1"s);
}

TEST_F(Safetensors, NamesTheFileAndTheCause) {
  const std::string a = entry("a", "U8", "2", "0,2"), note = R"(,"__metadata__":{"ndtape.dtype:a":"complex128"})";
  const std::pair<std::string, std::string> cases[] = {
      {"", "is empty"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {"PK\3\4\0\0\10\10\0\0\0\0archive/data.pkl"s, "PyTorch"},
      {"\x80\2\x8a\nl\xfc\x9c\x46\xf9 j\xa8P\x19.", "pickle"},
      {"\x93NUMPY\1\0v\0{'descr'"s, "load_npy"},
      {"\x1f\x8b\10\0\0\0\0\0\0\3"s, "gzip"},
      {"{\n      \"weight_map\": {}}", "holds text"},
      {std::string(20, '\0'), "not in the safetensors format"},
      {little_endian(100'000'001, 8) + "{}", "the limit is 100000000"},
      {little_endian(UINT64_MAX, 8) + "{}", "the limit is 100000000"},
      {little_endian(100'000'000, 8) + "{}", "ends within the header"},
      {little_endian(3, 8) + " []", "not a JSON object"},
      {little_endian(0, 8) + "{}", "JSON is invalid"},
      {file_with(a + ",", "12"), "JSON is invalid at byte 54"},
      {file_with("}\0{"s), "null character"},
      {file_with(entry("\xff", "U8", "0", "0,0")), "UTF-8"},
      {file_with(entry("a", "U8", "1e999", "0,0")), "(number overflow)"},
      {file_with(R"("a":{"later":)" + std::string(1'000'000, '[')), "nested more than 32 deep"},
      {file_with(R"("a":[])"), "\"a\" is not a JSON object"},
      {file_with(R"("a":{"dtype":"U8","shape":[]})"), "lacks one of"},
      {file_with(R"("a":{"dtype":"U8","dtype":"I8"})"), "has dtype twice"},
      {file_with(R"("a":{"dtype":8})"), "dtype that is not a string"},
      {file_with(R"("a":{"shape":2})"), "list of integers"},
      {file_with(R"("__metadata__":{"epoch":3})"), "under \"epoch\" is not a string"},
      {file_with(R"("__metadata__":{"k":"1","k":"2"})"), "key \"k\" twice"},
      {file_with(R"("__metadata__":{},"__metadata__":{})"), "\"__metadata__\" twice"},
      {file_with(a + "," + entry("\\u0061", "U8", "2", "2,4"), "1234"), "name \"a\" twice"},
      {file_with(entry("a", "U8", "-1", "0,0")), "list of integers"},
      {file_with(entry("a", "U8", "1.5", "0,0")), "list of integers"},
      {file_with(entry("a", "U8", "[1]", "0,1")), "list of integers"},
      {file_with(entry("a", "U8", "9223372036854775808", "0,0")), "list of integers"},
      {file_with(entry("a", "U8", "4294967296,4294967296", "0,0")), "too many elements"},
      {file_with(entry("a", "F64", "0,2305843009213693952", "0,0")), "too many elements"},
      {file_with(entry("a", "U8", fmt::to_string(fmt::join(Shape::filled(65, 1), ",")), "0,1"), "1"), "64 axes"},
      {file_with(entry("a", "U8", fmt::to_string(fmt::join(Shape::filled(99, 1), ",")), "0,1"), "1"), "64 numbers"},
      {file_with(entry("a", "U8", "2", "2,0"), "12"), "[begin, end]"},
      {file_with(entry("a", "U8", "2", "2"), "12"), "[begin, end]"},
      {file_with(entry("a", "F32", "2", "0,2"), "12"), "gives 2 bytes to \"a\", but [2] of float32 takes 8"},
      {file_with(a + "," + entry("b", "U8", "2", "1,3"), "123"), "overlap: those of \"a\" and \"b\""},
      {file_with(a + "," + entry("b", "U8", "2", "5,7"), "1234567"), "hole of 3 bytes before \"b\""},
      {file_with(a, "1234"), "2 bytes at its end"},
      // No machine has this much, so an attempt to allocate it would give another message.
      {file_with(entry("a", "U8", "1000000000000000", "0,1000000000000000"), "1"), "but only 1 follow"},
      {file_with(a + note, "12"), "not hold it as F64 pairs"},
      {file_with(entry("a", "F64", "", "0,8") + note, "12345678"), "not hold it as F64 pairs"},
      {file_with(entry("a", "F8_E4M3", "3", "0,2"), "12"), "[3] of F8_E4M3 takes 3"},
      {file_with(entry("a", "F6_E2M3", "4", "0,3"), "123"), "fewer than 8 bits, \"F6_E2M3\""},
      {file_with(entry("a", "F4", "2", "0,1"), "1"), "fewer than 8 bits, \"F4\""},
      {file_with(entry("\\u001b", "Q3", "2", "0,2"), "12"), R"("\x1b" holds the unknown dtype "Q3")"},
  };
  for (const auto& [bytes, cause] : cases) expect_refusal(bytes, cause);
  EXPECT_THAT(error_of([&] { load_safetensors(folder / "absent"); }), Says("load_safetensors", "No such file"));
}

TEST_F(Safetensors, RefusesEveryTruncation) {
  const std::string bytes = file_with(entry("a", "I16", "2", "0,4") + "," + entry("b", "U8", "", "4,5"), "12345");
  for (std::size_t length = 1; length < bytes.size(); ++length) expect_refusal(bytes.substr(0, length), "is truncated");
}

TEST_F(Safetensors, LoadsOrRefusesRandomlyDamagedFiles) {
  const std::string original = file_with(
      entry("a", "F64", "1,2", "0,16") + R"(,"__metadata__":{"ndtape.dtype:a":"complex128"})", std::string(16, '\1'));
  std::mt19937 random(1);
  for (int trial = 0; trial < 1000; ++trial) {
    std::string bytes = original;
    bytes[random() % bytes.size()] = original[random() % bytes.size()];
    const std::string error = error_of([&] { EXPECT_EQ(bytes_of(load(bytes).begin()->second).size(), 16); });
    ASSERT_THAT(error, testing::AnyOf("no error", Says("load_safetensors", path)));
  }
}

TEST_F(Safetensors, GivesTheOtherArraysAndTheMetadataBesideAnUnknownDtype) {
  const NamedArrays arrays = load(file_with(R"("__metadata__":{"version":"9"},)" + entry("a", "U8", "1", "0,1") + "," +
                                                entry("b", "F4", "4", "1,3") + "," + entry("c", "U8", "1", "3,4"),
                                            "\1\2\3\4"));
  EXPECT_EQ(arrays.size(), 2);
  EXPECT_THAT(arrays.at("a"), Are({1}));
  EXPECT_THAT(arrays.at("c"), Are({4}));
  EXPECT_THAT(error_of([&] { arrays.at("b"); }), HasSubstr("\"F4\""));
  EXPECT_EQ(load_safetensors_metadata(path), (Metadata{{"version", "9"}}));
}

TEST_F(Safetensors, AWeightThatWasLeftOutIsNotPassedOverByALayer) {
  const NamedArrays arrays =
      load(file_with(entry("bias", "F32", "1", "0,4") + "," + entry("weight", "F4", "1,2", "4,5"), "12345"));
  EXPECT_THAT(error_of([&] { nn::Linear(2, 1).load_state(arrays, {.strict = false}); }), HasSubstr("\"F4\""));
}

// The values are PyTorch's, for the same bytes.
TEST_F(Safetensors, WidensEightBitFloatsExactly) {
  const double nan = std::nan(""), inf = HUGE_VAL;
  const std::pair<std::string, std::vector<double>> cases[] = {
      {"F8_E4M3", {0, 0x1p-9, 1.5, 384, 448, nan, -0.0, -384, nan}},
      {"F8_E4M3FNUZ", {0, 0x1p-10, 0.75, 192, 224, 240, nan, -192, -240}},
      {"F8_E5M2", {0, 0x1p-16, 1, inf, nan, nan, -0.0, -inf, nan}},
      {"F8_E5M2FNUZ", {0, 0x1p-17, 0.5, 32768, 49152, 57344, nan, -32768, -57344}},
      {"F8_E8M0", {0x1p-127, 0x1p-126, 0x1p-67, 0.125, 0.5, 1, 2, 0x1p125, nan}}};
  for (const auto& [type, expected] : cases) {
    const NDArray x = load(file_with(entry("a", type, "3,3", "0,9"), "\0\1\x3c\x7c\x7e\x7f\x80\xfc\xff"s)).at("a");
    EXPECT_EQ(x.dtype(), DType::float32);
    EXPECT_THAT(x, Are({3, 3}, expected)) << type;
  }
}

TEST_F(Safetensors, ReadsTheFileThatItOpenedEvenIfItIsReplaced) {
  save_safetensors(path, {{"old", counting({2})}});
  detail::SafetensorsReader reader("caller", path);
  save_safetensors(path, {{"new", counting({3})}});
  for (int time = 0; time < 2; ++time) expect_same_arrays(reader.read_arrays(), {{"old", counting({2})}});
}

TEST_F(Safetensors, WritesAPaddedHeaderAndLargerElementsFirst) {
  const NDArray z = noise({}, DType::complex128);
  save_safetensors(path, {{"a", counting({3}, DType::uint8)}, {"b", counting({2}, DType::int16)}, {"z", z}},
                   {{"k", "v"}});
  const std::string members = entry("z", "F64", "2", "0,16") + "," + entry("b", "I16", "2", "16,20") + "," +
                              entry("a", "U8", "3", "20,23") +
                              R"(,"__metadata__":{"k":"v","ndtape.dtype:z":"complex128"})";
  EXPECT_EQ(folder.read("x"), file_with(members, bytes_of(z) + "\0\0\1\0\0\1\2"s, 224));
}

TEST_F(Safetensors, KeepsEveryDtypeAndLayout) {
  for (const NamedArrays& arrays : {every_kind_of_array(true), large_arrays(), NamedArrays()}) {
    save_safetensors(path, arrays);
    expect_same_arrays(load_safetensors(path), arrays);
    EXPECT_EQ(load_safetensors_metadata(path), Metadata());
  }
}

TEST_F(Safetensors, KeepsVeryManyArrays) {
  NamedArrays arrays;
  for (int i = 0; i < 100'000; ++i) arrays.emplace(std::to_string(i), scalar(i));
  save_safetensors(path, arrays);
  expect_same_arrays(load_safetensors(path), arrays);
}

TEST_F(Safetensors, KeepsNamesAndMetadataAsText) {
  NamedArrays arrays;
  Metadata metadata{{"__metadata__", "{}"}};
  for (const std::string& text : {""s, R"("},"a":{)"s, "a\\n\\"s, "a\r\nb"s, "a\0b"s, "größe 重み 🙂"s, "dtype"s}) {
    arrays.emplace(text, noise({std::ssize(arrays)}, DType::complex128));
    metadata.emplace(text, text);
  }
  save_safetensors(path, arrays, metadata);
  expect_same_arrays(load_safetensors(path), arrays);
  EXPECT_EQ(load_safetensors_metadata(path), metadata);
}

TEST_F(Safetensors, RefusesToSaveAndLeavesTheOldFile) {
  const NDArray x = counting({2}), vast = broadcast_to(noise({}, DType::complex128), {std::int64_t{1} << 58});
  const std::tuple<NamedArrays, Metadata, std::string> cases[] = {
      {{{"__metadata__", x}}, {}, "keeps the name \"__metadata__\""},
      {{{"a", NDArray()}}, {}, "\"a\" is undefined"},
      {{{"gr\xf6sse", x}}, {}, "not valid UTF-8"},
      {{}, {{"\xed\xa0\x80", "surrogate"}}, "not valid UTF-8"},
      {{}, {{"cut short", "\xc3"}}, "not valid UTF-8"},
      {{}, {{"ndtape.dtype:a", "complex128"}}, "reserved"},
      {{}, {{"six bytes each", fmt::format("{:\1<17000000}", "")}}, "the limit is 100000000"},
      {{{"a", vast}, {"b", vast}}, {}, "no file can hold"},
  };
  folder.write("x", "old");
  for (const auto& bad : cases) {
    EXPECT_THAT(error_of([&] { save_safetensors(path, get<0>(bad), get<1>(bad)); }),
                AllOf(Says("save_safetensors", get<2>(bad)), HasSubstr(path)));
    EXPECT_EQ(folder.read("x"), "old");
  }
}

}  // namespace
}  // namespace ndtape::test
