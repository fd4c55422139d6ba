#include "backends/cpu/gemm/gemm.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <random>
#include <type_traits>
#include <vector>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "backends/cpu/gemm/blas.hpp"
#include "backends/cpu/gemm/simd_gemm.hpp"
#include "runtime/parallel.hpp"
#include "support/fenced_buffer.hpp"
#include "support/simd_targets.hpp"

extern "C" int openblas_get_num_threads();
extern "C" int openblas_get_parallel();
extern "C" void openblas_set_num_threads(int count);

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;

enum class Layout { rows, columns, padded_rows, padded_columns, reversed, spaced, same_rows, same_columns };
using enum Layout;
constexpr std::array all_layouts{rows, columns, padded_rows, padded_columns, reversed, spaced, same_rows, same_columns};

struct Sizes {
  int64_t m, n, k;
};

template <class T> constexpr bool is_real = std::is_floating_point_v<T>;
template <class T> const T not_a_number = T(std::numeric_limits<decltype(std::abs(T()))>::quiet_NaN());

/// Small integers, whose sums of products are exact in any order, so that results can be compared for equality.
template <class T> T small_integer(std::minstd_rand& engine) {
  if constexpr (is_real<T>) {
    return static_cast<T>(static_cast<int>(engine() % 9) - 4);
  } else {
    return {small_integer<typename T::value_type>(engine), small_integer<typename T::value_type>(engine)};
  }
}

std::array<int64_t, 2> strides_of(Layout layout, int64_t height, int64_t width) {
  const std::array<std::array<int64_t, 2>, all_layouts.size()> strides{
      {{width, 1}, {1, height}, {width + 3, 1}, {1, height + 3}, {-width, -1}, {2 * width, 2}, {0, 1}, {-1, 0}}};
  return strides[static_cast<int>(layout)];
}

/// A matrix whose memory ends at an inaccessible page, with NaN in its gaps.
template <class T> class Operand {
 public:
  Operand(int64_t height, int64_t width, Layout layout, unsigned seed)
      : strides_(strides_of(layout, height, width)),
        memory_((height - 1) * std::abs(strides_[0]) + (width - 1) * std::abs(strides_[1]) + 1),
        first_(memory_.begin() - std::min<int64_t>(0, (height - 1) * strides_[0]) -
               std::min<int64_t>(0, (width - 1) * strides_[1])) {
    std::fill(memory_.begin(), memory_.end(), not_a_number<T>);
    std::minstd_rand engine(seed);
    for (int64_t i = 0; i < height; ++i) {
      for (int64_t j = 0; j < width; ++j) at(i, j) = small_integer<T>(engine);
    }
  }

  T& at(int64_t i, int64_t j) const { return first_[i * strides_[0] + j * strides_[1]]; }
  Matrix<T> matrix() const { return {first_, strides_[0], strides_[1]}; }

 private:
  std::array<int64_t, 2> strides_;
  test::FencedBuffer<T> memory_;
  T* first_;
};

template <class T> std::vector<T> triple_loop(Sizes s, Matrix<T> a, Matrix<T> b) {
  std::vector<T> c(s.m * s.n);
  for (int64_t i = 0; i < s.m; ++i) {
    for (int64_t j = 0; j < s.n; ++j) {
      T sum{};
      for (int64_t l = 0; l < s.k; ++l) {
        sum += a.data[i * a.row_stride + l * a.column_stride] * b.data[l * b.row_stride + j * b.column_stride];
      }
      c[i * s.n + j] = sum;
    }
  }
  return c;
}

template <class T> using Multiply = void (*)(const Product<T>&);

template <class T> void by_own_kernels(const Product<T>& p) { simd_gemm(p); }
template <class T> void by_blas(const Product<T>& p) { ASSERT_TRUE(blas_gemm(p)); }
template <class T> void by_gemm(const Product<T>& p) {
  gemm(p.m, p.n, p.k, p.a, p.b, p.c, p.c_row_stride, p.accumulate);
}
template <class T> void by_gemm_serial(const Product<T>& p) {
  gemm_serial(p.m, p.n, p.k, p.a, p.b, p.c, p.c_row_stride, p.accumulate);
}

/// Runs the product into a c that has `gap` guard values before each row and an inaccessible page after the last.
template <class T>
void expect_result(Multiply<T> multiply, Sizes s, Matrix<T> a, Matrix<T> b, const T* product, int gap, bool add) {
  const int64_t stride = s.n + gap;
  const test::FencedBuffer<T> memory(s.m * stride);
  T* const c = memory.begin() + gap;
  const T guard(0.25);
  for (int64_t i = 0; i < s.m; ++i) {
    for (int64_t j = -gap; j < s.n; ++j) c[i * stride + j] = j < 0 ? guard : add ? T(7) : not_a_number<T>;
  }
  multiply({s.m, s.n, s.k, a, b, c, stride, add});
  for (int64_t i = 0; i < s.m; ++i) {
    for (int64_t j = -gap; j < s.n; ++j) {
      const T expected = j < 0 ? guard : product[i * s.n + j] + T(add ? 7 : 0);
      const T actual = c[i * stride + j];
      if (actual == expected || (std::isnan(std::real(actual)) && std::isnan(std::real(expected)))) continue;
      FAIL() << fmt::format("{}x{}x{}, strides of a {} {}, of b {} {}, of c {}, accumulate {}: [{}, {}] is ", s.m, s.n,
                            s.k, a.row_stride, a.column_stride, b.row_stride, b.column_stride, stride, add, i, j)
             << actual << ", not " << expected;
    }
  }
}

template <class T> void expect_triple_loop(Multiply<T> multiply, Sizes s, Matrix<T> a, Matrix<T> b) {
  const std::vector<T> product = triple_loop(s, a, b);
  test::for_each_simd_target([&] {
    // The gap that goes with each mode alternates, to cover all four pairs in half the time.
    const bool odd = (s.m + s.k) % 2 != 0;
    expect_result(multiply, s, a, b, product.data(), odd ? 0 : 2, false);
    expect_result(multiply, s, a, b, product.data(), odd ? 2 : 0, true);
  });
}

template <class T> void expect_triple_loop(Multiply<T> multiply, Sizes s, Layout a, Layout b) {
  expect_triple_loop(multiply, s, Operand<T>(s.m, s.k, a, 1).matrix(), Operand<T>(s.k, s.n, b, 2).matrix());
}

template <class T> void expect_all_transpositions(Multiply<T> multiply, Sizes s) {
  for (const Layout a : {rows, columns}) {
    for (const Layout b : {rows, columns}) expect_triple_loop(multiply, s, a, b);
  }
}

class ThreadCount {
 public:
  explicit ThreadCount(int count) { set_num_threads(count); }
  ~ThreadCount() { set_num_threads(before_); }

 private:
  int before_ = num_threads();
};

template <class T> class RealGemm : public testing::Test {};
using RealTypes = testing::Types<float, double>;
TYPED_TEST_SUITE(RealGemm, RealTypes, );

template <class T> class Gemm : public testing::Test {};
using AllTypes = testing::Types<float, double, std::complex<float>, std::complex<double>>;
TYPED_TEST_SUITE(Gemm, AllTypes, );

TYPED_TEST(RealGemm, EveryTileShapeMatchesTheTripleLoop) {
  for (int64_t m = 1; m <= 8; ++m) {
    for (const int64_t n : {1, 2, 3, 4, 5, 8, 11, 16, 17, 24, 31, 32, 47, 64, 67}) {
      expect_triple_loop(by_gemm<TypeParam>, {m, n, 1 + (m + n) % 5}, rows, rows);
      expect_triple_loop(by_gemm<TypeParam>, {m, n, 1 + (m * n) % 19}, columns, columns);
    }
  }
}

TYPED_TEST(RealGemm, VectorAndSkinnyShapesMatchTheTripleLoop) {
  for (const Sizes s : {Sizes{1, 1, 37},
                        {1, 1, 4500},
                        {37, 1, 131},
                        {38, 1, 131},
                        {1, 37, 131},
                        {1, 1100, 35},
                        {1100, 1, 35},
                        {9, 3, 2100},
                        {4, 9, 2100},
                        {45, 43, 1},
                        {128, 10, 128},
                        {10, 70, 131}}) {
    expect_all_transpositions(by_own_kernels<TypeParam>, s);
  }
}

TYPED_TEST(RealGemm, PackedBlocksMatchTheTripleLoop) {
  // Several blocks along k and m, along n, and a single narrow panel.
  for (const Sizes s : {Sizes{53, 69, 515}, {19, 583, 255}, {21, 7, 1300}, {7, 1030, 131}}) {
    expect_all_transpositions(by_own_kernels<TypeParam>, s);
  }
}

TYPED_TEST(RealGemm, PackingReadsAnyStrides) {
  for (const Layout layout : {padded_rows, padded_columns, reversed, spaced, same_rows, same_columns}) {
    expect_triple_loop(by_own_kernels<TypeParam>, {19, 67, 131}, layout, layout);
  }
}

TYPED_TEST(RealGemm, NanAndInfinityReachOnlyTheirOwnSums) {
  using T = TypeParam;
  for (const Sizes s : {Sizes{3, 3, 3}, {7, 19, 5}, {9, 1, 70}, {1, 9, 70}, {19, 67, 131}}) {
    for (const Layout layout : {rows, columns}) {
      const Operand<T> a(s.m, s.k, rows, 1);
      const Operand<T> b(s.k, s.n, layout, 2);
      if (s.m > 1) a.at(0, 1) = not_a_number<T>;
      a.at(s.m - 1, s.k - 1) = std::numeric_limits<T>::infinity();
      b.at(0, s.n - 1) = -std::numeric_limits<T>::infinity();
      // No product with zero may be skipped.
      a.at(s.m / 2, 0) = 0;
      expect_triple_loop(by_own_kernels<T>, s, a.matrix(), b.matrix());
      expect_triple_loop(by_blas<T>, s, a.matrix(), b.matrix());
    }
  }
}

TYPED_TEST(RealGemm, ThreadedBlocksMatchTheTripleLoop) {
  const ThreadCount threads(4);
  expect_triple_loop(by_gemm<TypeParam>, {131, 253, 67}, rows, columns);
  expect_triple_loop(by_gemm<TypeParam>, {131, 253, 67}, reversed, rows);
  expect_triple_loop(by_gemm<TypeParam>, {701, 1, 400}, columns, rows);
  expect_triple_loop(by_gemm<TypeParam>, {1, 701, 400}, rows, rows);
}

TYPED_TEST(RealGemm, BitsDoNotDependOnWhetherThePoolIsFree) {
  using T = TypeParam;
  constexpr int64_t size = 171;
  const ThreadCount threads(3);
  std::minstd_rand engine(1);
  std::vector<T> x(size * size);
  for (T& value : x) value = std::uniform_real_distribution<T>(-1, 1)(engine);
  const Matrix<T> a{x.data(), size, 1};
  test::for_each_simd_target([&] {
    std::vector<std::vector<T>> results(3, x);
    const auto run = [&](int i) { gemm(size, size, size, a, transposed(a), results[i].data(), size, true); };
    run(2);
    run_tasks(2, run);
    EXPECT_EQ(std::memcmp(results[0].data(), results[2].data(), x.size() * sizeof(T)), 0);
    EXPECT_EQ(std::memcmp(results[1].data(), results[2].data(), x.size() * sizeof(T)), 0);
  });
}

TYPED_TEST(Gemm, AnyPairOfLayoutsMatchesTheTripleLoop) {
  for (const Layout a : all_layouts) {
    for (const Layout b : all_layouts) {
      for (const Sizes s : {Sizes{3, 5, 2}, {7, 11, 9}, {5, 1, 33}}) {
        expect_triple_loop(by_gemm_serial<TypeParam>, s, a, b);
      }
    }
  }
}

TYPED_TEST(Gemm, AnEmptySumIsZeroAndAnEmptyResultIsLeftAlone) {
  const Matrix<TypeParam> nothing{nullptr, 1, 1};
  for (const Sizes s : {Sizes{3, 5, 0}, {100, 70, 0}, {3, 0, 5}}) {
    expect_triple_loop(by_gemm<TypeParam>, s, nothing, nothing);
  }
  TypeParam untouched(5);
  gemm(0, 3, 3, nothing, nothing, &untouched, 3, false);
  EXPECT_EQ(untouched, TypeParam(5));
}

TYPED_TEST(Gemm, BlasReadsTransposedAndPaddedOperandsInPlace) {
  for (const Sizes s : {Sizes{13, 17, 19}, {1, 5, 7}, {5, 1, 7}, {5, 7, 1}}) {
    expect_all_transpositions(by_blas<TypeParam>, s);
    expect_triple_loop(by_blas<TypeParam>, s, padded_columns, padded_rows);
  }
}

TYPED_TEST(Gemm, BlasRefusesWhatItCannotExpress) {
  const std::array<TypeParam, 4> x{};
  std::array<TypeParam, 4> c{};
  const Matrix<TypeParam> plain{x.data(), 2, 1};
  constexpr int64_t huge = (int64_t{1} << 32) + 2;
  EXPECT_FALSE(blas_gemm<TypeParam>({2, 2, 2, {x.data(), 0, 1}, plain, c.data(), 2, false}));
  EXPECT_FALSE(blas_gemm<TypeParam>({2, 2, 2, plain, {&x[2], -2, 1}, c.data(), 2, false}));
  EXPECT_FALSE(blas_gemm<TypeParam>({2, 2, 2, {x.data(), huge, 1}, plain, c.data(), 2, false}));
  EXPECT_FALSE(blas_gemm<TypeParam>({2, 2, 2, plain, plain, c.data(), huge, false}));
  EXPECT_FALSE(blas_gemm<TypeParam>({huge, 2, 2, plain, plain, c.data(), 2, false}));
  EXPECT_FALSE(blas_gemm<TypeParam>({1, 2, huge, plain, plain, c.data(), 2, false}));
}

TEST(ComplexGemm, LargeProductsTakeAnyStridesOnAnyThreadCount) {
  for (const int count : {1, 3}) {
    const ThreadCount threads(count);
    for (const Sizes s : {Sizes{261, 3, 259}, {3, 261, 259}}) {
      expect_triple_loop(by_gemm<std::complex<float>>, s, reversed, spaced);
      expect_triple_loop(by_gemm<std::complex<double>>, s, columns, rows);
    }
  }
}

/// Exits with the number of threads that OpenBLAS has after a product, having had 3 before.
void exit_with_blas_threads(const char* keep) {
  setenv("NDTAPE_KEEP_BLAS_THREADS", keep, 1);
  openblas_set_num_threads(3);
  expect_triple_loop(by_gemm<std::complex<float>>, {20, 20, 20}, rows, rows);
  expect_triple_loop(by_gemm<float>, {131, 131, 131}, rows, rows);
  std::_Exit(testing::Test::HasFailure() ? 0 : openblas_get_num_threads());
}

TEST(BlasDeathTest, IsSetToOneThreadUnlessTheUserObjects) {
  if (openblas_get_parallel() != 1) GTEST_SKIP() << "only the pthread build has a setting for the whole process";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_with_blas_threads("0"), testing::ExitedWithCode(1), "");
  EXPECT_EXIT(exit_with_blas_threads("1"), testing::ExitedWithCode(3), "");
}

TEST(Blas, DescriptionNamesTheLibraryAndItsUse) {
  test::for_each_simd_target([] {
    EXPECT_THAT(blas_description(), testing::ContainsRegex("^OpenBLAS [0-9].*, core [A-Za-z]"));
    EXPECT_THAT(blas_description(), testing::HasSubstr(blas_is_preferred() ? "for large products" : "complex"));
  });
}

}  // namespace
}  // namespace ndtape::detail::cpu
