#include <bit>
#include <cmath>
#include <complex>
#include <limits>
#include <sstream>

#include "ndtape/ops/ops.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using enum DType;
using namespace std::complex_literals;
constexpr double infinity = std::numeric_limits<double>::infinity();

TEST(DType, FollowsTheCppType) {
  static_assert(dtype_of<bool> == boolean && dtype_of<signed char> == int8 && dtype_of<short> == int16);
  static_assert(dtype_of<const int> == int32 && dtype_of<long long> == int64 && dtype_of<std::size_t> == uint64);
  static_assert(dtype_of<BFloat16> == bfloat16 && dtype_of<std::complex<float>> == complex64);
  static_assert(!is_integer(boolean) && is_integer(uint8) && is_floating(bfloat16) && !is_floating(complex64));
  EXPECT_EQ(item_size(complex128), 16);
  EXPECT_EQ(item_size(float16), 2);
  EXPECT_EQ(fmt::format("{}", uint16), "uint16");
}

// NumPy's table within a kind; across kinds the higher one wins, but float64 keeps its precision as a complex number.
TEST(DType, PromotesAsTheTableSays) {
  const std::vector<std::string> names{"b",  "i1", "i2", "i4", "i8", "u1", "u2", "u4",
                                       "u8", "f2", "bf", "f4", "f8", "c4", "c8"};
  std::istringstream table(R"(
      b  i1 i2 i4 i8 u1 u2 u4 u8 f2 bf f4 f8 c4 c8
      i1 i1 i2 i4 i8 i2 i4 i8 f8 f2 bf f4 f8 c4 c8
      i2 i2 i2 i4 i8 i2 i4 i8 f8 f2 bf f4 f8 c4 c8
      i4 i4 i4 i4 i8 i4 i4 i8 f8 f2 bf f4 f8 c4 c8
      i8 i8 i8 i8 i8 i8 i8 i8 f8 f2 bf f4 f8 c4 c8
      u1 i2 i2 i4 i8 u1 u2 u4 u8 f2 bf f4 f8 c4 c8
      u2 i4 i4 i4 i8 u2 u2 u4 u8 f2 bf f4 f8 c4 c8
      u4 i8 i8 i8 i8 u4 u4 u4 u8 f2 bf f4 f8 c4 c8
      u8 f8 f8 f8 f8 u8 u8 u8 u8 f2 bf f4 f8 c4 c8
      f2 f2 f2 f2 f2 f2 f2 f2 f2 f2 f4 f4 f8 c4 c8
      bf bf bf bf bf bf bf bf bf f4 bf f4 f8 c4 c8
      f4 f4 f4 f4 f4 f4 f4 f4 f4 f4 f4 f4 f8 c4 c8
      f8 f8 f8 f8 f8 f8 f8 f8 f8 f8 f8 f8 f8 c8 c8
      c4 c4 c4 c4 c4 c4 c4 c4 c4 c4 c4 c4 c8 c4 c8
      c8 c8 c8 c8 c8 c8 c8 c8 c8 c8 c8 c8 c8 c8 c8)");
  for (int row = 0; row < detail::dtype_count; ++row) {
    for (int column = 0; column < detail::dtype_count; ++column) {
      const auto a = static_cast<DType>(row), b = static_cast<DType>(column);
      std::string expected;
      table >> expected;
      EXPECT_EQ(names[static_cast<std::size_t>(promote_types(a, b))], expected) << a << " with " << b;
      const NDArray product = ones({2}, a) * ones({}, b);
      EXPECT_EQ(product.dtype(), promote_types(a, b));
      EXPECT_EQ(product.at<std::complex<double>>(1), 1.0);
    }
  }
}

TEST(DType, ACppNumberNeverWidensAnArrayOfItsKind) {
  EXPECT_EQ((ones({1}, int8) + std::int64_t{1}).dtype(), int8);
  EXPECT_EQ((ones({1}, uint64) + 1).dtype(), uint64);
  EXPECT_EQ((0.5 * ones({1}, float16)).dtype(), float16);
  EXPECT_EQ((ones({1}, float32) * 1i).dtype(), complex64);
  EXPECT_EQ((ones({1}, float64) * 1if).dtype(), complex128);
  EXPECT_EQ((ones({1}, boolean) + 1).dtype(), int64);
  EXPECT_EQ((ones({1}, int8) + 0.5F).dtype(), float64);
  EXPECT_EQ((ones({1}, int8) / 2).dtype(), float64);
}

TEST(DType, ACppIntegerMustFitUnlessItIsCompared) {
  const NDArray bytes = array({0, 44, 255}, uint8);
  EXPECT_THAT(error_of([&] { bytes + 300; }), Says("add", "300 does not fit uint8"));
  EXPECT_THAT(error_of([&] { bytes * -1; }), Says("multiply", "-1 does not fit uint8"));
  EXPECT_THAT(error_of([&] { bytes.assign(256); }), Says("assign", "256"));
  EXPECT_THAT(error_of([] { full({1}, 300, int8); }), Says("full", "300"));
  EXPECT_THAT(error_of([&] { full_like(bytes, -1); }), Says("full_like", "-1"));
  EXPECT_THAT(error_of([] { scalar(-1, uint64); }), Says("scalar", "-1"));
  EXPECT_THAT(error_of([] { arange(257, uint8); }), Says("arange", "256"));
  EXPECT_THAT(error_of([] { arange(-1, 2, 1, uint8); }), Says("arange", "-1"));
  EXPECT_THAT(linspace(0, 256, 2, {.endpoint = false, .dtype = uint8}), Are({0, 128}));
  EXPECT_THAT(bytes == 300, Are({0, 0, 0}));
  EXPECT_THAT(bytes > -1, Are({1, 1, 1}));
  EXPECT_THAT(bytes.astype(uint64) > -1, Are({1, 1, 1}));
}

/// Every finite half converts exactly, and the numbers around each midpoint round to the right neighbour.
template <class Half> void expect_correct_rounding(int fraction_bits, int bias) {
  const auto value = [&](int bits) {
    const int exponent = bits >> fraction_bits, fraction = bits % (1 << fraction_bits);
    return std::ldexp(fraction + (exponent > 0 ? 1 << fraction_bits : 0), std::max(exponent, 1) - bias - fraction_bits);
  };
  const auto bits_of = [](double x) -> int { return std::bit_cast<std::uint16_t>(Half(x)); };
  const int infinite = (2 * bias + 1) << fraction_bits;
  for (int bits = 0; bits < infinite; ++bits) {
    const double middle = (value(bits) + value(bits + 1)) / 2;
    ASSERT_EQ(static_cast<float>(std::bit_cast<Half>(static_cast<std::uint16_t>(bits))), value(bits));
    ASSERT_EQ(bits_of(-value(bits)), bits + 0x8000);
    ASSERT_EQ(bits_of(std::nextafter(middle, 0)), bits);
    ASSERT_EQ(bits_of(middle), bits + bits % 2);
    ASSERT_EQ(bits_of(std::nextafter(middle, infinity)), bits + 1);
  }
  EXPECT_EQ(bits_of(1e300), infinite);
  EXPECT_EQ(bits_of(1e-300), 0);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(std::nan("")))));
}

TEST(Half, Float16RoundsOnceToTheNearestEven) { expect_correct_rounding<Float16>(10, 15); }
TEST(Half, BFloat16RoundsOnceToTheNearestEven) { expect_correct_rounding<BFloat16>(7, 127); }

TEST(Half, ComputesInFloat32) {
  EXPECT_THAT(sum(ones({4096}, float16)), Are({4096}));
  EXPECT_THAT(mean(full({8}, 60000, float16)), Are({60000}));
  EXPECT_THAT(matmul(ones({512}, bfloat16), ones({512}, bfloat16)), Are({512}));
  EXPECT_THAT(full({1}, 0.1, float16) == 0.1, Are({1}));
  EXPECT_THAT(nextafter(array({1, 0}, bfloat16), 2), Are({1 + 0x1p-7, 0x1p-133}));
}

TEST(Cast, FloatsSaturateAndIntegersWrap) {
  // Long enough for a vector kernel and its tail.
  const auto cast = [](DType from, DType to) {
    const NDArray x = array({std::nan(""), infinity, -infinity, 3e9, -3e9, -1.9, 1.9}, from);
    const NDArray y = reshape(tile(x, {11}).astype(to), {11, 7});
    EXPECT_TRUE(all(y == y(0)).item<bool>());
    return y(0);
  };
  for (const DType from : {float32, float64}) {
    EXPECT_THAT(cast(from, int8), Are({0, 127, -128, 127, -128, -1, 1}));
    EXPECT_THAT(cast(from, int32), Are({0, 0x1p31 - 1, -0x1p31, 0x1p31 - 1, -0x1p31, -1, 1}));
    EXPECT_THAT(cast(from, uint32), Are({0, 0x1p32 - 1, 0, 3e9, 0, 0, 1}));
    EXPECT_EQ(cast(from, int64).at<std::int64_t>(1), INT64_MAX);
    EXPECT_THAT(cast(from, boolean), Are({1, 1, 1, 1, 1, 1, 1}));
  }
  EXPECT_THAT(array({257, -1}).astype(uint8), Are({1, 255}));
}

TEST(Cast, NeverDropsAnImaginaryPart) {
  const NDArray z = array({1.0 + 2i});
  EXPECT_THAT(error_of([&] { z.astype(float64); }), Says("astype", "imaginary"));
  EXPECT_THAT(error_of([&] { z.item<double>(); }), Says("item", "imaginary"));
  EXPECT_THAT(error_of([&] { z.to_vector<float>(); }), Says("to_vector", "imaginary"));
  EXPECT_THAT(error_of([&] { zeros({1}).assign(z); }), Says("assign", "imaginary"));
  EXPECT_THAT(error_of([] { full({1}, 1i, float32); }), Says("full", "cannot hold"));
  EXPECT_THAT(error_of([] { scalar(1i, float32); }), Says("scalar", "cannot hold"));
}

}  // namespace
}  // namespace ndtape::test
