// The tuned running sums, Fourier transforms, small matrices and random draws against the reference.

#include "kernels/backends.hpp"
#include "ndtape/ndtape.hpp"
#include "support/arrays.hpp"
#include "support/simd_targets.hpp"

namespace ndtape::test {
namespace {

using Arrays = std::vector<NDArray>;

constexpr DType float_dtypes[] = {DType::float32, DType::float64};

TEST(CpuRunningSums, MatchTheReferenceInEveryDirection) {
  for (const TunedKernel& kernel : tuned_kernels(Family::numerical)) {
    if (kernel.op.name() != "cumsum") continue;
    for (const Shape& shape : {Shape{1, 1}, Shape{3, 263}, Shape{131, 2, 3}, Shape{2, 1030}}) {
      const NDArray x = noise(shape, kernel.dtype, 1);
      expect_as_on_reference(
          [&] {
            Arrays y;
            for (int choice = 0; choice < 8; ++choice)
              y.push_back(cumsum(x, -(choice & 1), {(choice & 2) != 0, (choice & 4) != 0}));
            return y;
          },
          is_floating(kernel.dtype) ? 8 : 0);
    }
  }
}

TEST(CpuRunningSums, ComeBackFromAnOverflow) {
  EXPECT_THAT(cumsum(array({1e308, 1e308, -1e308, -1e308}), 0), Are({1e308, INFINITY, 1e308, 0}));
}

TEST(CpuFourier, MatchesTheReferenceAtEveryKindOfLength) {
  // Powers of two, small and large factors, primes, and lengths that are split.
  const Shape shapes[] = {{3, 1},   {2, 2},   {17, 3},  {5, 8},    {19, 30},  {3, 77},
                          {2, 122}, {18, 67}, {1, 134}, {1, 1009}, {1, 1050}, {5, 4608}};
  for (const DType dtype : float_dtypes) {
    for (const Shape& shape : shapes) {
      const NDArray x = noise(shape, dtype, 1), z = complex(x, noise(shape, dtype, 2));
      expect_as_on_reference(
          [&] {
            return Arrays{fft::fft(z), fft::ifft(z), fft::rfft(x, {.norm = fft::Norm::ortho})};
          },
          8);
    }
  }
}

TEST(CpuFourier, GivesAScaledResultWhoseSumsOverflow) {
  const NDArray y = fft::rfft(full({64}, 1e38F), {.norm = fft::Norm::forward});
  EXPECT_FLOAT_EQ(real(y(0)).item<float>(), 1e38F);
}

TEST(CpuSmallMatrices, MatchTheReference) {
  for (const DType dtype : float_dtypes) {
    for (std::int64_t n = 1; n <= 9; ++n) {
      // The reversed diagonal needs pivoting, and keeps the matrices far from singular.
      const NDArray a = noise({2, 5, n, n}, dtype, 1) / n + flip(eye(n, dtype), 0) * 8, b = noise({5, n, 2}, dtype, 2);
      const NDArray spread = a / 32 + diag(arange(1, n + 1).astype(dtype));
      expect_as_on_reference(
          [&] {
            const auto [values, vectors] = linalg::eigh(spread);
            return Arrays{linalg::solve(a, b),
                          linalg::solve(a, b(0, all(), 0)),
                          linalg::inv(a(0, 0)),
                          linalg::det(a),
                          linalg::cholesky(spread),
                          values,
                          vectors};
          },
          64);
    }
  }
}

TEST(CpuSmallMatrices, NameTheOneThatFails) {
  const NDArray a = broadcast_to(eye(3), {30, 3, 3}).copy();
  a(21, 1) = a(21, 0);
  EXPECT_THAT(error_of([&] { linalg::inv(a); }), testing::HasSubstr("matrix [21] is singular"));
  EXPECT_THAT(error_of([&] { linalg::cholesky(a); }), testing::HasSubstr("matrix [21] is not positive definite"));
  EXPECT_THAT(linalg::det(a)(range(20, 23)), Are({1, 0, 1}));
}

TEST(CpuLargeMatrices, SolveForManyColumns) {
  const NDArray a = noise({75, 75}, DType::float64, 1), x = noise({75, 400}, DType::float64, 2), b = matmul(a, x);
  for (const int threads : {1, 3})
    with_threads(threads, [&] { EXPECT_TRUE(agree(linalg::solve(a, b), x, {1e4, 4, false})); });
}

TEST(CpuRandom, DrawsTheReferencesNumbersWithTheSameBitsOnEveryTarget) {
  for (const DType dtype : float_dtypes) {
    for (const std::int64_t size : {1, 255, 20001}) {
      expect_as_on_reference([&] {
        return Arrays{random::Generator(3).uniform({size}, {.low = -1, .high = 3, .dtype = dtype}),
                      random::Generator(4).bernoulli(0.3, {size})};
      });
      const auto normal = [&] { return random::Generator(5).normal({size}, {.mean = 1, .stddev = 2, .dtype = dtype}); };
      const NDArray first = normal();
      EXPECT_TRUE(agree(first, on_reference(normal), {8, 4, false}));
      for_each_simd_target([&] { EXPECT_TRUE(agree(normal(), first)); });
      with_threads(3, [&] { EXPECT_TRUE(agree(normal(), first)); });
    }
  }
}

}  // namespace
}  // namespace ndtape::test
