// What a NumPy user writes first.

#include <fmt/format.h>

#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using X = const NDArray&;
using enum DType;

TEST(Spelling, ListsMixNumbersAndArrays) {
  const NDArray t = scalar(2.F), row = array({5, 6});
  EXPECT_THAT(array({{1, 2.5}, {3, 4}}), Are({2, 2}, {1, 2.5, 3, 4}));
  EXPECT_THAT(array({{1}, {2.5}}), Are({2, 1}, {1, 2.5}));
  EXPECT_THAT(array({{t, 0}, row}), Are({2, 2}, {2, 0, 5, 6}));
  EXPECT_THAT(array({t}), Are({1}, {2}));
  EXPECT_THAT(array(std::vector{row, row}), Are({2, 2}, {5, 6, 5, 6}));
  EXPECT_THAT(stack({3, t}), Are({2}, {3, 2}));
  EXPECT_EQ(array({1, 2.5}).dtype(), float64);
  EXPECT_EQ(array({t, 0.5}).dtype(), float32);
  EXPECT_EQ(array({row(0), 0.5}).dtype(), float64);
  EXPECT_EQ(array({t, 1}, float16).dtype(), float16);
  EXPECT_THAT(jacobian([](X a) { return array({{a, 1}, {-a, a * a}}); })(t), Are({2, 2}, {1, 0, -1, 4}));
  EXPECT_THAT(error_of([] { array({{1, 2.5}, {3}}); }), Says("array", "[1]"));
  EXPECT_THAT(error_of([] { array({NDArray(), 1}); }), Says("array", "undefined"));
  EXPECT_THAT(error_of([] { array({scalar(1, int8), 300}); }), Says("array", "300"));
}

TEST(Spelling, AVectorIsAnIndex) {
  const NDArray x = counting({2, 3});
  EXPECT_THAT(x(1, std::vector<std::size_t>{2, 0}), Are({2}, {5, 3}));
  EXPECT_THAT(x(std::vector{false, true}), Are({1, 3}, {3, 4, 5}));
  EXPECT_EQ(x(std::vector<int>{}).shape(), Shape({0, 3}));
  x(all(), std::vector{-1}) = 9;
  EXPECT_THAT(x, Are({0, 1, 9, 3, 4, 9}));
}

TEST(Spelling, FullAndLinspaceTakeArraysAndAreDifferentiated) {
  const NDArray ends = array({0.1F, 0.7F}), filled = full({2, 2}, ends);
  filled(0) = 0;
  EXPECT_THAT(filled, Are({2, 2}, {0, 0, 0.1F, 0.7F}));
  EXPECT_THAT(grad([](X v) { return full_like(zeros({3}), v); })(scalar(1.0)), Are({3}));
  EXPECT_TRUE(array_equal(linspace(ends(0), ends(1), 4)(range(none, none, 3)), ends));
  EXPECT_EQ(linspace(ends, 1, 3).dtype(), float32);
  EXPECT_THAT(linspace(0, array({2, 4}), 2, {.endpoint = false}), Are({2, 2}, {0, 0, 1, 2}));
  EXPECT_THAT(linspace(scalar(-1), 1, 4, {.dtype = int32}), Are({-1, -1, 0, 1}));
  EXPECT_THAT(jacobian([](X e) { return linspace(e(0), e(1), 3); })(ends), Are({1, 0, 0.5, 0.5, 0, 1}));
  EXPECT_THAT(error_of([&] { full({3}, ends); }), Says("full"));
  EXPECT_THAT(einsum("i,j->", ends * 0 + 1, counting({3})), Are({6}));
}

TEST(Spelling, FormatsGiveSignificantDigits) {
  EXPECT_EQ(fmt::format("{:.3g}", array({1234.5, 0.012345, 2.0})), "[1.23e+03   0.0123        2]");
  EXPECT_EQ(fmt::format("{0:.3g} {0:g}", scalar(2.0 / 3)), "0.667 0.666667");
  EXPECT_EQ(fmt::format("{:.2g} {:.2g}", complex(scalar(1.26), -3), array({123})), "1.3-3j [123]");
}

TEST(DTypeInfo, AgreesWithTheLimitsOfCppAndWithNumPy) {
  EXPECT_EQ(finfo(complex64).max, std::numeric_limits<float>::max());
  EXPECT_EQ(finfo(float64).smallest_normal, std::numeric_limits<double>::min());
  EXPECT_EQ(finfo(float16).min, -65504);
  EXPECT_EQ(finfo(bfloat16).eps, 1.0 / 128);
  EXPECT_EQ(iinfo(int64).min, std::numeric_limits<std::int64_t>::min());
  EXPECT_EQ(iinfo(uint64).max, std::numeric_limits<std::uint64_t>::max());
  EXPECT_EQ(iinfo(int8).max, 127U);
  EXPECT_TRUE(isdtype(uint8, "integral") && isdtype(boolean, "bool") && isdtype(complex64, "numeric"));
  EXPECT_FALSE(isdtype(uint8, "signed integer") || isdtype(boolean, "numeric") || isdtype(complex64, "real floating"));
  EXPECT_THAT(error_of([] { isdtype(int8, "int"); }), Says("isdtype", "int"));
  EXPECT_THAT(error_of([] { finfo(int8); }), Says("finfo", "int8"));

  // The rows of np.can_cast.
  const DType dtypes[] = {boolean, int8, uint8, int16, int32, int64, uint64, float16, float32, float64, complex64};
  const std::string safe[] = {"11111111111", "01011101111", "00111111111", "00011100111", "00001100010", "00000100010",
                              "00000010010", "00000001111", "00000000111", "00000000010", "00000000001"};
  for (std::size_t from = 0; from < std::size(dtypes); ++from) {
    std::string row;
    for (const DType to : dtypes) row += can_cast(dtypes[from], to) ? '1' : '0';
    EXPECT_EQ(row, safe[from]) << dtypes[from];
  }
}

}  // namespace
}  // namespace ndtape::test
