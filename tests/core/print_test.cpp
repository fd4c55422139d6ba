// The expected texts are what NumPy 2.4 prints, wherever NumPy has the case.

#include "ndtape/core/print.hpp"

#include <algorithm>
#include <limits>
#include <sstream>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "ndtape/ops/views.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using Complex = std::complex<double>;
using testing::HasSubstr;

constexpr double nan = std::numeric_limits<double>::quiet_NaN(), inf = std::numeric_limits<double>::infinity();

TEST(Print, AlignsThePoints) {
  EXPECT_EQ(to_string(array({{1.5, -22.25}, {300.0, 0.5}})), "[[  1.5  -22.25]\n [300.     0.5 ]]");
  EXPECT_EQ(to_string(array({Complex(1, 2.5), Complex(-3.25, -1)})), "[ 1.  +2.5j -3.25-1.j ]");
}

TEST(Print, UsesExponentsWhenTheRangeCallsForThem) {
  EXPECT_EQ(to_string(array({1.0, 1000.0})), "[   1. 1000.]");
  EXPECT_EQ(to_string(array({1.0, 1001.0})), "[1.000e+00 1.001e+03]");
  EXPECT_EQ(to_string(array({1e-5, 1.5, -2e100})), "[ 1.0e-005  1.5e+000 -2.0e+100]");
  EXPECT_EQ(to_string(array({1e-4F, 1e-2F})), "[0.0001 0.01  ]");
  EXPECT_EQ(to_string(array({1e6})), "[1000000.]");
  EXPECT_EQ(to_string(array({1e6F})), "[1.e+06]");
  EXPECT_EQ(to_string(array({1000, 2}, DType::float16)), "[1.e+03 2.e+00]");
}

TEST(Print, ShowsOnlyTheDigitsThatTheDtypeNeeds) {
  EXPECT_EQ(to_string(array({0.1F, 1.0F / 3})), "[0.1        0.33333334]");
  EXPECT_EQ(to_string(array({1e-5F, 1.0F / 3})), "[9.9999997e-06 3.3333334e-01]");
  EXPECT_EQ(to_string(array({0.1, 1.0 / 64}, DType::float16)), "[0.1     0.01563]");
  EXPECT_EQ(to_string(array({0.1, 1.5}, DType::bfloat16)), "[0.1 1.5]");
}

TEST(Print, ShowsNanAndInfinities) {
  EXPECT_EQ(to_string(array({-nan, 1.5, -inf, -0.0})), "[ nan  1.5 -inf -0. ]");
  EXPECT_EQ(to_string(array({nan, inf})), "[nan inf]");
  EXPECT_EQ(to_string(array({1e-9, nan})), "[1.e-09    nan]");
  EXPECT_EQ(to_string(array({Complex(nan, inf), Complex(0, 1)})), "[nan+infj  0. +1.j]");
}

TEST(Print, ShowsEveryDtype) {
  for (int i = 0; i < detail::dtype_count; ++i) {
    const auto dtype = static_cast<DType>(i);
    const char* expected = is_integer(dtype) ? "[0 1]" : "[False  True]";
    if (detail::is_inexact(dtype)) expected = is_complex(dtype) ? "[0.+0.j 1.+0.j]" : "[0. 1.]";
    EXPECT_EQ(to_string(counting({2}, dtype)), expected) << dtype;
  }
  EXPECT_EQ(to_string(array({std::numeric_limits<std::uint64_t>::max()})), "[18446744073709551615]");
  EXPECT_EQ(to_string(array({std::numeric_limits<std::int64_t>::min()})), "[-9223372036854775808]");
  EXPECT_EQ(to_string(array({-128, 65}, DType::int8)), "[-128   65]");
}

TEST(Print, ShowsRankZeroAsAPythonNumber) {
  const std::pair<Scalar, const char*> cases[] = {
      {1.0, "1.0"},
      {0.1 + 0.2, "0.30000000000000004"},
      {1e16, "1e+16"},
      {1e-5, "1e-05"},
      {0.1F, "0.1"},
      {nan, "nan"},
      {-7, "-7"},
      {true, "True"},
      {Complex(1, 2), "(1+2j)"},
      {Complex(-0.0, -2.5), "(-0-2.5j)"},
      {Complex(0, 2), "2j"},
  };
  for (const auto& [value, expected] : cases) EXPECT_EQ(to_string(scalar(value)), expected);
}

TEST(Print, ShowsEmptyAndUndefinedArrays) {
  EXPECT_EQ(to_string(counting({3, 0})), "[]");
  EXPECT_EQ(to_string(NDArray()), "undefined");
}

TEST(Print, WrapsRowsAndSeparatesBlocks) {
  std::vector<double> quarters = values(counting({20}));
  for (double& value : quarters) value /= 4;
  EXPECT_EQ(to_string(array(quarters)),
            "[0.   0.25 0.5  0.75 1.   1.25 1.5  1.75 2.   2.25 2.5  2.75 3.   3.25\n 3.5  3.75 4.   4.25 4.5  4.75]");
  EXPECT_EQ(to_string(counting({2, 2, 2}, DType::int32)), "[[[0 1]\n  [2 3]]\n\n [[4 5]\n  [6 7]]]");
}

TEST(Print, FollowsAnyLayout) {
  EXPECT_EQ(to_string(flip(transpose(counting({2, 3}, DType::int32)), 0)), "[[2 5]\n [1 4]\n [0 3]]");
}

TEST(Print, SummarisesPastAThousandElements) {
  EXPECT_THAT(to_string(counting({1000}, DType::int32)), testing::Not(HasSubstr("...")));
  EXPECT_EQ(to_string(counting({1001}, DType::int32)), "[   0    1    2 ...  998  999 1000]");
  EXPECT_EQ(to_string(counting({40, 50}, DType::int32)),
            "[[   0    1    2 ...   47   48   49]\n [  50   51   52 ...   97   98   99]\n"
            " [ 100  101  102 ...  147  148  149]\n ...\n [1850 1851 1852 ... 1897 1898 1899]\n"
            " [1900 1901 1902 ... 1947 1948 1949]\n [1950 1951 1952 ... 1997 1998 1999]]");
}

TEST(Print, StaysShortHoweverLargeTheArray) {
  EXPECT_EQ(to_string(broadcast_to(scalar(7), {std::int64_t{1} << 40})), "[7 7 7 ... 7 7 7]");
  for (const Shape& shape : {Shape::filled(40, 2), Shape::filled(20, 5), Shape::filled(12, 10)}) {
    const std::string text = to_string(broadcast_to(scalar(7), shape));
    EXPECT_THAT(text, HasSubstr("..."));
    EXPECT_THAT(std::ranges::count(text, '7'), testing::AllOf(testing::Ge(500), testing::Le(1296)));
  }
}

TEST(Print, TakesAPrecisionAndANotation) {
  const NDArray x = array({1.0 / 3, 0.5, 10.0});
  EXPECT_EQ(fmt::format("{:.3}", x), "[ 0.333  0.5   10.   ]");
  EXPECT_EQ(fmt::format("{:.3}", array({1.0 / 3, 1e-6})), "[3.333e-01 1.000e-06]");
  EXPECT_EQ(fmt::format("{:.3f}", x), "[ 0.333  0.500 10.000]");
  EXPECT_EQ(fmt::format("{:.1e}", x), "[3.3e-01 5.0e-01 1.0e+01]");
  EXPECT_EQ(fmt::format("{0:.3} {0:.2f} {0:.0f} {0:f}", scalar(2.0 / 3)), "0.667 0.67 1 0.666667");
  EXPECT_EQ(fmt::format("{:.3f}", array({1, 2})), "[1 2]");
  for (const char* format : {"{:x}", "{:.}", "{:.100}", "{:8}"}) {
    EXPECT_THROW((void)fmt::format(fmt::runtime(format), x), fmt::format_error) << format;
  }
}

TEST(Print, ServesStreamsFmtAndGoogleTest) {
  const NDArray x = array({1, 2});
  EXPECT_EQ((std::ostringstream() << x).str(), "[1 2]");
  EXPECT_EQ(fmt::format("{}", x), "[1 2]");
  EXPECT_EQ(testing::PrintToString(x), "[1 2]");
}

}  // namespace
}  // namespace ndtape::test
