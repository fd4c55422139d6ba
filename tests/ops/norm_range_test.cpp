// Norms and squares that leave the range of their dtype, in results that do not.

#include <cmath>

#include <gtest/gtest.h>

#include "ndtape/autodiff/transforms.hpp"
#include "ndtape/ops/clip_by_norm.hpp"
#include "ndtape/ops/losses.hpp"
#include "ndtape/ops/ops.hpp"

namespace ndtape::test {
namespace {

::testing::AssertionResult is_near(const NDArray& found, const NDArray& expected) {
  const auto error = (normmax(found.astype(DType::float64) - expected) / normmax(expected)).item<double>();
  return error < 1e-5 ? ::testing::AssertionSuccess() : ::testing::AssertionFailure() << "relative error " << error;
}

TEST(NormRange, SecondDerivativesDoNotDependOnTheUnit) {
  for (const double unit : {1e25, 1e-25}) {
    const auto in_unit = [&](auto f) {
      return [=](const NDArray& x) { return f((x * unit).astype(DType::float32)).astype(DType::float64) / unit; };
    };
    // (I - u uᵀ) / |x|, for the direction u of x.
    EXPECT_TRUE(is_near(hessian(in_unit([](const NDArray& x) { return norm2(x); }))(array({3.0, 4.0})),
                        array({{16.0, -12.0}, {-12.0, 9.0}}) / 125));
    // The same over √n, in the plane of the deviations, where u = (-1, 0, 1) / √2.
    const NDArray v = array({1.0, -2.0, 1.0});
    EXPECT_TRUE(is_near(hessian(in_unit([](const NDArray& x) { return stddev(x); }))(array({1.0, 2.0, 3.0})),
                        expand_dims(v, 1) * v / (6 * std::sqrt(6.0))));
  }
}

TEST(NormRange, ClipByNormHasAGradientWhereTheNormOverflows) {
  for (const auto& [dtype, unit] : {std::pair{DType::float32, 8e37}, {DType::float64, 4e307}}) {
    const auto first = [](const NDArray& x) { return clip_by_norm(x, 1e20)(0); };
    // limit (I - u uᵀ) / |x|.
    EXPECT_TRUE(
        is_near(grad(first)((array({3.0, 4.0}) * unit).astype(dtype)), array({16.0, -12.0}) / 125 * (1e20 / unit)));
  }
}

TEST(NormRange, WeightedSquaredErrorsMayOverflowIfTheLossDoesNot) {
  for (const auto& [dtype, unit] : {std::pair{DType::float32, 1e25}, {DType::float64, 1e200}}) {
    const NDArray x = (array({1.0, 2.0}) * unit).astype(dtype), weights = (array({3.0, 1.0}) / unit).astype(dtype);
    const auto mse = [&](const NDArray& y, Reduction how) {
      return loss::mse(y, zeros_like(y), {.weights = weights, .reduction = how});
    };
    EXPECT_TRUE(is_near(mse(x, Reduction::none), array({3.0, 4.0}) * unit));
    EXPECT_TRUE(is_near(mse(x, Reduction::sum), scalar(7 * unit)));
    EXPECT_TRUE(is_near(mse(x, Reduction::mean), scalar(3.5 * unit)));
    EXPECT_TRUE(is_near(mse(x, Reduction::mean_by_nonzero_weights), scalar(3.5 * unit)));
    EXPECT_TRUE(is_near(grad([&](const NDArray& y) { return mse(y, Reduction::mean); })(x), array({3.0, 2.0})));
  }
}

TEST(NormRange, OneSquaredErrorMayOverflowIfTheMeanDoesNot) {
  const NDArray x = array({3e19F, 0.0F, 0.0F, 0.0F, NAN}), kept = arange(5) < 4;
  EXPECT_TRUE(is_near(loss::mse(x, zeros_like(x), {.mask = kept}), scalar(2.25e38)));
  EXPECT_TRUE(is_near(loss::mse(x, zeros_like(x), {.weights = kept * 1e30F, .reduction = Reduction::mean_by_weight}),
                      scalar(2.25e38)));
}

}  // namespace
}  // namespace ndtape::test
