#include <utility>

#include "kernels/backends.hpp"
#include "ndtape/ops/ops.hpp"
#include "support/simd_targets.hpp"

namespace ndtape::test {
namespace {

void expect_as_reference(const NDArray& a, const NDArray& b) {
  SCOPED_TRACE(fmt::format("{} by {} of {}", a.shape(), b.shape(), a.dtype()));
  const NDArray expected = on_reference([&] { return matmul(a, b); });
  // The terms reach 16.
  const Tolerance tolerance{4, 16.0 * static_cast<double>(a.shape()[-1]), false};
  EXPECT_TRUE(agree(matmul(a, b), expected, tolerance));
  for (const auto& [name, view] : layouts_of(a)) EXPECT_TRUE(agree(matmul(view, b), expected, tolerance)) << name;
  for (const auto& [name, view] : layouts_of(b)) EXPECT_TRUE(agree(matmul(a, view), expected, tolerance)) << name;
}

void expect_as_reference(const std::vector<std::pair<Shape, Shape>>& shapes) {
  for (const TunedKernel& kernel : tuned_kernels(Family::product)) {
    for (const auto& [a, b] : shapes) expect_as_reference(noise(a, kernel.dtype, 1), noise(b, kernel.dtype, 2));
  }
}

TEST(CpuMatmul, MatchesTheReferenceOnVectorsMatricesAndBatches) {
  for_each_simd_target([] {
    expect_as_reference({{{4, 4}, {4, 4}},
                         {{7, 33}, {33, 18}},
                         {{19}, {19}},
                         {{19}, {19, 5}},
                         {{5, 19}, {19}},
                         {{3, 5, 7}, {7, 4}},
                         {{3, 1, 7}, {7, 4}},
                         {{2, 3, 5, 7}, {7}},
                         {{5, 7}, {3, 7, 4}},
                         {{7}, {3, 7, 4}},
                         {{2, 3, 5, 7}, {2, 1, 7, 4}},
                         {{2, 1, 5, 7}, {3, 7, 4}}});
  });
}

TEST(CpuByteMatmul, IsExactWhateverTheSizesAndTheRange) {
  const Op op = find_op("byte_matmul");
  random::Generator generator(5);
  const auto expect_exact = [&](const NDArray& a, const NDArray& b) {
    const NDArray expected = on_reference([&] { return matmul(a.astype(DType::float64), b); });
    for_each_simd_target([&] { EXPECT_TRUE(agree(op.run({a, b})[0], expected)) << a.shape() << b.shape(); });
  };
  const auto whole = [&](const Shape& shape, double low) { return floor(generator.uniform(shape) * 256) + low; };
  for (const auto& [m, k, n] : {std::array{1, 1, 1}, {5, 3, 17}, {7, 34, 64}, {13, 67, 131}, {400, 5, 70}}) {
    const NDArray bytes = whole({k, n}, 0).astype(DType::uint8), chars = whole({n, k}, -128).astype(DType::int8);
    for (const double low : {0, -100, 9000}) {
      const NDArray a = whole({m, k}, low).astype(DType::float32);
      for (const NDArray& left : {a, a * 2, a / 2}) {
        expect_exact(left, bytes);
        expect_exact(left, transpose(chars));
      }
    }
  }
  for (const int k : {1 << 16, (1 << 16) + 500})
    expect_exact(stack({zeros({k}), full({k}, 255)}).astype(DType::float32), full({k, 1}, -128, DType::int8));
}

TEST(CpuMatmul, GivesZerosForNoTermsAndNothingForNoRows) {
  expect_as_reference({{{3, 0}, {0, 4}}, {{2, 3, 0}, {2, 0, 4}}, {{0}, {0}}, {{0, 3}, {3, 4}}, {{0, 2, 3}, {3, 4}}});
}

TEST(CpuMatmul, ReadsLargeNarrowOperandsAsIfTheyWereWidenedFirst) {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::int8}) {
    const NDArray w = noise({70, 1100}, dtype, 1), wide = w.astype(DType::float32);
    for (const std::int64_t rows : {1, 3, 9}) {
      const NDArray x = noise({rows, 1100}, DType::float32, 2), y = noise({rows, 70}, DType::float32, 3);
      const auto products = [&](const NDArray& m) {
        return std::vector{
            matmul(x, transpose(m)), matmul(m, transpose(x)),     matmul(y, m), matmul(transpose(m), transpose(y)),
            matmul(m, x(0)),         matmul(expand_dims(y, 1), m)};
      };
      const std::vector<NDArray> expected = products(wide);
      const auto compare = [&] {
        const std::vector<NDArray> found = products(w);
        for (std::size_t i = 0; i < found.size(); ++i)
          EXPECT_TRUE(agree(found[i], expected[i], {4, 2000, false})) << dtype << " " << rows << " " << i;
      };
      for_each_simd_target(compare);
      with_threads(3, compare);
    }
  }
}

TEST(CpuMatmul, WrapsIntegersAndSharesThemBetweenThreads) {
  const NDArray a = noise({3, 50, 70}, DType::int32, 1) * 500000011, b = noise({70, 90}, DType::int32, 2) * 300000007;
  expect_as_on_reference([&] { return std::vector{matmul(a, b)}; });
}

TEST(CpuMatmul, ReadsBroadcastViews) {
  const NDArray row = noise({6}, DType::float32, 1), matrix = noise({6, 5}, DType::float32, 2);
  expect_as_reference(broadcast_to(row, {3, 4, 6}), matrix);
  expect_as_reference(broadcast_to(transpose(matrix), {3, 5, 6}), broadcast_to(matrix, {3, 6, 5}));
}

TEST(CpuMatmul, SharesBatchesAndLargeProductsBetweenThreads) {
  with_threads(3, [] {
    expect_as_reference(noise({3001, 8, 8}, DType::float32, 1), noise({3001, 8, 5}, DType::float32, 2));
    expect_as_reference(noise({2, 110, 100}, DType::float64, 1), noise({2, 100, 101}, DType::float64, 2));
  });
}

}  // namespace
}  // namespace ndtape::test
