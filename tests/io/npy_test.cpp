// Files are built here byte by byte, as NumPy's description of the format has them.

#include "ndtape/io/npy.hpp"

#include <random>
#include <sstream>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "ndtape/core/print.hpp"
#include "ndtape/ops/views.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::HasSubstr;

std::string file_with(const std::string& dictionary, const std::string& data = "", char version = 1) {
  std::string bytes = "\x93NUMPY"s + version + '\0';
  for (int byte = 0; byte < (version == 1 ? 2 : 4); ++byte)
    bytes += static_cast<char>((dictionary.size() + 1) >> (8 * byte));
  return bytes + dictionary + '\n' + data;
}

std::string dictionary(const std::string& descr, const std::string& shape, const std::string& fortran = "False") {
  return fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}", descr, fortran, shape);
}

NDArray load(const std::string& bytes) {
  std::istringstream stream(bytes);
  return load_npy(stream);
}

std::string saved(const NDArray& x) {
  std::ostringstream stream;
  save_npy(stream, x);
  return stream.str();
}

/// Like a pipe, it cannot seek.
class OneWayBuffer : public std::streambuf {
 public:
  explicit OneWayBuffer(std::string bytes) : bytes_(std::move(bytes)) {
    setg(bytes_.data(), bytes_.data(), bytes_.data() + bytes_.size());
  }

 private:
  std::string bytes_;
};

TEST(LoadNpy, ReadsEveryVersion) {
  for (const char version : {'\1', '\2', '\3'}) {
    EXPECT_THAT(load(file_with(dictionary("<i2", "(2,)"), "\1\0\0\1"s, version)), Are({2}, {1, 256}));
  }
  EXPECT_THAT(load(file_with(dictionary("|u1", "()") + std::string(70000, ' '), "\7", 2)), Are({}, {7}));
}

TEST(LoadNpy, ReadsEveryDtypeInBothByteOrders) {
  const struct {
    std::vector<std::string> spellings;
    DType dtype;
    std::vector<std::string> big_endian_parts;
    std::complex<double> value;
  } cases[] = {
      {{"b1", "?", "bool"}, DType::boolean, {"\1"}, 1},
      {{"i1", "b", "int8"}, DType::int8, {"\xfe"}, -2},
      {{"u1", "B", "uint8"}, DType::uint8, {"\xfe"}, 254},
      {{"i2", "h"}, DType::int16, {"\xff\xfe"}, -2},
      {{"u2", "H"}, DType::uint16, {"\xff\xfe"}, 65534},
      {{"i4", "i"}, DType::int32, {"\xff\xff\xff\xfe"}, -2},
      {{"u4", "I"}, DType::uint32, {"\1\2\3\4"}, 0x01020304},
      {{"i8", "q", "l"}, DType::int64, {"\xff\xff\xff\xff\xff\xff\xff\xfe"}, -2},
      {{"u8", "Q"}, DType::uint64, {"\x80\0\0\0\0\0\0\0"s}, 0x1p63},
      {{"f2", "e"}, DType::float16, {"\x3e\0"s}, 1.5},
      {{"f4", "f", "float32"}, DType::float32, {"\x3f\xc0\0\0"s}, 1.5},
      {{"f8", "d", "float64"}, DType::float64, {"\x3f\xf8\0\0\0\0\0\0"s}, 1.5},
      {{"c8", "F"}, DType::complex64, {"\x3f\xc0\0\0"s, "\xc0\0\0\0"s}, {1.5, -2}},
      {{"c16", "D"}, DType::complex128, {"\x3f\xf8\0\0\0\0\0\0"s, "\xc0\0\0\0\0\0\0\0"s}, {1.5, -2}},
  };
  for (const auto& [spellings, dtype, parts, value] : cases) {
    std::string big, little;
    for (const std::string& part : parts) {
      big += part;
      little.append(part.rbegin(), part.rend());
    }
    for (const std::string& spelling : spellings) {
      for (const std::string order : {">", "<", "=", "|", ""}) {
        const NDArray x = load(file_with(dictionary(order + spelling, "()"), order == ">" ? big : little));
        EXPECT_EQ(x.dtype(), dtype) << order << spelling;
        EXPECT_EQ(x.item<std::complex<double>>(), value) << order << spelling;
      }
    }
  }
}

TEST(LoadNpy, KeepsFortranOrder) {
  const NDArray x = load(file_with(dictionary("|u1", "(2, 3)", "True"), "\1\2\3\4\5\6"));
  EXPECT_THAT(x, Are({2, 3}, {1, 3, 5, 2, 4, 6}));
  EXPECT_EQ(x.strides(), (Strides{1, 2}));
  EXPECT_THAT(load(file_with(dictionary("<f8", "(0, 3)", "True"))), Are({0, 3}, {}));
}

TEST(LoadNpy, ReadsAnySpellingOfTheHeader) {
  for (const char* header : {"{'descr': '|u1', 'fortran_order': False, 'shape': (1L, 2L), }",
                             "{u'descr': u'|u1', u'fortran_order': False, u'shape': (1, 2)}",
                             R"({"shape":(1,2,),"fortran_order":False,"descr":"<u1"})",
                             " {\n\t'fortran_order' : False ,\r\n 'shape' : ( 1 , 2 ) , 'descr' : 'u1' }  "}) {
    EXPECT_THAT(load(file_with(header, "\1\2")), Are({1, 2}, {1, 2})) << header;
  }
}

TEST(LoadNpy, TakesAnyByteButZeroAsTrue) {
  const NDArray x = load(file_with(dictionary("|b1", "(4,)"), "\0\1\2\xff"s));
  EXPECT_EQ(std::string(detail::raw(x).bytes(), 4), "\0\1\1\1"s);
}

TEST(LoadNpy, LeavesTheArrayWritableAndUnexposed) {
  const NDArray x = load(file_with(dictionary("|u1", "(2,)"), "\1\2"));
  EXPECT_TRUE(detail::owns_alone(x));
  EXPECT_THAT(x.assign(3), Are({3, 3}));
}

TEST(LoadNpy, ReadsOneArrayAfterAnotherWithOrWithoutSeeking) {
  const NDArray large = counting({300'001});
  const std::string bytes = saved(counting({2})) + saved(large) + saved(counting({1, 3}));
  std::stringbuf seekable(bytes);
  OneWayBuffer one_way(bytes);
  for (std::streambuf* buffer : std::vector<std::streambuf*>{&seekable, &one_way}) {
    std::istream stream(buffer);
    EXPECT_THAT(load_npy(stream), Are({0, 1}));
    EXPECT_TRUE(values(load_npy(stream)) == values(large));
    EXPECT_THAT(load_npy(stream), Are({1, 3}, {0, 1, 2}));
    EXPECT_THAT(error_of([&] { load_npy(stream); }), Says("load_npy", "the stream is empty"));
    EXPECT_THAT(error_of([&] { load_npy(stream); }), Says("load_npy", "has failed before"));
  }
}

TEST(LoadNpy, NamesTheFileAndTheCause) {
  const std::pair<std::string, std::string> cases[] = {
      {file_with(dictionary("|O", "(1,)")), "Python objects"},
      {file_with(dictionary("|O8", "(1,)")), "Python objects"},
      {file_with(dictionary("<U10", "(1,)")), "strings"},
      {file_with(dictionary("|S3", "(1,)")), "strings"},
      {file_with(dictionary("<M8[ns]", "(1,)")), "datetimes"},
      {file_with(dictionary("<m8", "(1,)")), "timedeltas"},
      {file_with(dictionary("<f16", "(1,)")), "long doubles"},
      {file_with(dictionary("<c32", "(1,)")), "long doubles"},
      {file_with(dictionary("|V2", "(1,)")), "bfloat16"},
      {file_with(dictionary("<i3", "(1,)")), "unknown dtype 'i3'"},
      {file_with(dictionary("", "(1,)")), "unknown dtype ''"},
      {file_with("{'descr': [('a', '<i4')], 'fortran_order': False, 'shape': (1,)}"), "structured"},
      {file_with("{'descr': '<i4', 'shape': (1,)}"), "'fortran_order' is missing"},
      {file_with("{'descr': '<i4', 'descr': '<i8'}"), "'descr' is unknown or repeated"},
      {file_with(dictionary("<i4", "(1,)") + "\x1b"), "expected its end at `?`"},
      {file_with(dictionary("<i4", "(1,)", "0")), "True or False"},
      {file_with(dictionary("<i4", "(-1,)")), "expected a size"},
      {file_with(dictionary("<i4", "(99999999999999999999,)")), "expected a size"},
      {file_with(dictionary("<i4", "(4294967296, 4294967296)")), "more int32 elements than"},
      {file_with(dictionary("<i4", "(0, 4294967296, 4294967296)")), "too many elements"},
      {file_with(dictionary("<i4", fmt::format("({})", fmt::join(Shape::filled(65, 1), ",")))), "64 axes"},
      {file_with(dictionary("<i4", "(2,)"), "1234567"), "take 8 bytes, but only 7"},
      {file_with(dictionary("<i4", "(1,)"), "1234", 4), "version 4.0"},
      {"\x93NUMPY\2\0\xff\xff\xff\xff"s, "the limit is 1048576"},
      {"\x93NUMPY\1\0\3\0{}\r\n"s, "binary mode"},
      {"\xef\xbf\xbdNUMPY\1\0"s, "binary mode"},
      {"", "is empty"},
      {"PK\3\4 and so on", ".npz"},
      {"\x1f\x8b\x08", "gzip"},
      {"\x80\4\x95", "pickle"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {"1.5,2\n", "holds text"},
      {"\xef\xbb\xbfwidth,height\r\n", "holds text"},
      {"\0\1\2\3\4\5\6\7"s, "not in the .npy format"},
  };
  const TemporaryFolder folder;
  for (const auto& [bytes, cause] : cases) {
    const auto path = folder.write("x.npy", bytes);
    EXPECT_THAT(error_of([&] { load_npy(path); }), AllOf(Says("load_npy", cause), HasSubstr(path.string())));
  }
}

TEST(LoadNpy, RefusesEveryTruncationEvenWhereTheStreamThrows) {
  const std::string bytes = saved(counting({3}));
  for (std::size_t length = 1; length < bytes.size(); ++length) {
    std::istringstream stream(bytes.substr(0, length));
    if (length % 2 == 0) stream.exceptions(std::ios::failbit | std::ios::eofbit);
    EXPECT_THAT(error_of([&] { load_npy(stream); }), Says("load_npy", "is truncated")) << length;
  }
}

TEST(LoadNpy, DoesNotAllocateWhatASmallFileClaims) {
  // No machine has this much, so an attempt would give another message.
  const std::string bytes = file_with(dictionary("<f8", "(1000000000000000,)"), "12345");
  EXPECT_THAT(error_of([&] { load(bytes); }), Says("load_npy", "but only 5 follow"));
  OneWayBuffer buffer(bytes);
  std::istream stream(&buffer);
  EXPECT_THAT(error_of([&] { load_npy(stream); }), Says("load_npy", "but only 5 follow"));
}

TEST(LoadNpy, LoadsOrRefusesRandomlyDamagedFiles) {
  const std::string original = file_with(dictionary("<i2", "(2, 3)"), std::string(12, '\1'));
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    std::string bytes = original;
    bytes[random() % bytes.size()] = trial % 2 == 0 ? original[random() % bytes.size()] : static_cast<char>(random());
    const std::string error = error_of([&] { EXPECT_LE(load(bytes).size(), 12); });
    ASSERT_THAT(error, testing::AnyOf("no error", Says("load_npy", "the stream")));
  }
}

TEST(SaveNpy, WritesAnAlignedVersionOneFile) {
  const auto padded = [](const std::string& text) { return fmt::format("{:<117}", text); };
  EXPECT_EQ(saved(array({1, 256}, DType::int16)), file_with(padded(dictionary("<i2", "(2,)")), "\1\0\0\1"s));
  EXPECT_EQ(saved(scalar(true)), file_with(padded(dictionary("|b1", "()")), "\1"));
  EXPECT_EQ(saved(transpose(counting({2, 3}, DType::uint8))),
            file_with(padded(dictionary("|u1", "(3, 2)", "True")), "\0\1\2\3\4\5"s));
}

TEST(SaveNpy, WritesAnyLayoutOfAnySize) {
  for (const NDArray& x : {flip(counting({2, 3})), flip(counting({300'001})), flip(counting({2, 1, 140'001}), 0),
                           permute(counting({70, 50, 60}), {1, 2, 0}), broadcast_to(counting({3}), {100'000, 3}),
                           counting({4, 0}), counting(Shape::filled(max_rank, 1))}) {
    const NDArray loaded = load(saved(x));
    EXPECT_EQ(loaded.shape(), x.shape());
    EXPECT_TRUE(values(loaded) == values(x)) << x.shape();
  }
}

TEST(SaveNpy, RefusesBeforeWritingAnything) {
  std::ostringstream stream;
  EXPECT_THAT(error_of([&] { save_npy(stream, counting({2}, DType::bfloat16)); }),
              AllOf(Says("save_npy", "no bfloat16"), HasSubstr("astype(DType::float32)")));
  EXPECT_THAT(error_of([&] { save_npy(stream, NDArray()); }), Says("save_npy", "undefined"));
  EXPECT_EQ(stream.str(), "");
}

TEST(SaveNpy, ReportsAStreamThatTakesNothing) {
  for (const std::ios::iostate exceptions : {std::ios::goodbit, std::ios::badbit}) {
    OneWayBuffer buffer("");
    std::ostream stream(&buffer);
    stream.exceptions(exceptions);
    EXPECT_THAT(error_of([&] { save_npy(stream, counting({2})); }), Says("save_npy", "cannot write the stream"));
  }
}

}  // namespace
}  // namespace ndtape::test
