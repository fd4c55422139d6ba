#include <cmath>
#include <limits>

#include "kernels/backends.hpp"
#include "ndtape/ops/ops.hpp"
#include "support/arrays.hpp"
#include "support/fenced_buffer.hpp"
#include "support/simd_targets.hpp"

namespace ndtape::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr DType float_dtypes[] = {DType::float32, DType::float64};

std::vector<Axes> every_choice_of_axes(int rank) {
  std::vector<Axes> choices;
  for (int chosen = 0; chosen < 1 << rank; ++chosen) {
    Ints axes;
    for (int axis = 0; axis < rank; ++axis) {
      if ((chosen >> axis & 1) != 0) axes.push_back(axis);
    }
    choices.emplace_back(axes);
  }
  return choices;
}

/// For elements whose magnitude is about `scale`, in groups of `count`.
Tolerance tolerance_of(std::string_view op, double scale, std::int64_t count) {
  if (op == "max" || op == "min") return {.signed_zeros = false};
  if (op == "sum") return {8 * std::sqrt(static_cast<double>(count)), scale, false};
  if (op == "prod") return {static_cast<double>(count), 0, false};
  if (op == "mean") return {8, scale, false};
  return {16, op.starts_with("log") ? 1.0 : 0.0, false};
}

using Repeat = void (*)(const std::function<void()>&);
constexpr Repeat on_every_target = for_each_simd_target<std::function<void()>>;
constexpr Repeat on_threads = [](const std::function<void()>& work) { with_threads(3, work); };

/// Holds every tuned reduction of x's dtype to the reference, over these axes and on each of the views of `x`.
void expect_as_reference(const NDArray& x, const std::vector<NamedLayout>& views, const std::vector<Axes>& choices,
                         double scale = 4, Repeat repeat = on_every_target) {
  static const std::vector<TunedKernel> kernels = tuned_kernels(Family::reduction);
  for (const TunedKernel& kernel : kernels) {
    if (kernel.dtype != x.dtype()) continue;
    for (const Axes& axes : choices) {
      const Attrs attrs{{"axes", axes}};
      const NDArray expected = on_reference([&] { return kernel.op.run({x}, attrs)[0]; });
      const Tolerance tolerance = tolerance_of(kernel.op.name(), scale, detail::ops::reduced_count(x.shape(), axes));
      repeat([&] {
        for (const auto& [name, view] : views) {
          ASSERT_TRUE(agree(kernel.op.run({view}, attrs)[0], expected, tolerance))
              << fmt::format("{} {} on {} {}", kernel.name(), attrs, name, x.shape());
        }
      });
    }
  }
}

void expect_as_reference(const NDArray& x, double scale = 4) {
  expect_as_reference(x, layouts_of(x), every_choice_of_axes(x.rank()), scale);
}

TEST(CpuReductions, MatchTheReferenceOverAnyAxesOfAnyLayout) {
  const std::vector<Shape> shapes{{},       {1},       {16},      {4099},     {31, 33},     {32, 17},
                                  {270, 3}, {2, 1030}, {7, 5, 9}, {40, 2, 3}, {2, 3, 1, 17}};
  for (const DType dtype : float_dtypes) {
    for (const Shape& shape : shapes) expect_as_reference(noise(shape, dtype, 1));
  }
}

TEST(CpuReductions, MatchTheReferenceOnIntegersAndBooleans) {
  for (const DType dtype : {DType::boolean, DType::int8, DType::uint8, DType::int16, DType::uint16, DType::int32,
                            DType::uint32, DType::int64, DType::uint64}) {
    for (const Shape& shape : {Shape{37, 35}, Shape{3, 2, 5}}) {
      const NDArray x = noise(shape, dtype, 1);
      const NDArray transposed = on_reference([&] { return x.copy(Order::f); });
      expect_as_reference(x, {{"contiguous", x}, {"transposed", transposed}}, {0, -1, all()});
    }
  }
  const NDArray x = noise({130, 1031}, DType::int32, 1);
  expect_as_reference(x, {{"contiguous", x}}, {0, 1, all()}, 4, on_threads);
}

TEST(CpuReductions, ReadHalvesAsIfTheyWereWidenedFirst) {
  for (const Shape& shape : {Shape{3, 4100}, Shape{300, 3}, Shape{0, 2}}) {
    for (const auto& [name, x] : layouts_of(noise(shape, DType::bfloat16, 1))) {
      for (const Axes& axes : every_choice_of_axes(2)) {
        for (const char* op : {"sum", "var", "softmax"}) {
          const NDArray wide = find_op(op).run({x.astype(DType::float32)}, {{"axes", axes}})[0];
          EXPECT_TRUE(
              agree(find_op(op).run({x}, {{"axes", axes}})[0], wide.astype(DType::bfloat16), {0x1p16, 0, false}))
              << op << " " << name;
        }
      }
    }
  }
}

TEST(CpuReductions, MultiplyFactorsWhosePartialProductsLeaveTheRange) {
  for (const auto& [dtype, large] : {std::pair(DType::float32, 0x1p100), std::pair(DType::float64, 0x1p900)}) {
    for (const std::int64_t each : {2, 40}) {
      const NDArray x = concat({full({each}, large, dtype), full({each}, 1 / large, dtype), full({1}, 3, dtype)});
      EXPECT_THAT(prod(x), Are({3}));
      EXPECT_THAT(prod(flip(x).copy()), Are({3}));
    }
  }
}

TEST(CpuReductions, MatchTheReferenceOnBroadcastViews) {
  for (const Shape& small : {Shape{}, Shape{35}, Shape{40, 1}}) {
    const NDArray x = broadcast_to(noise(small, DType::float32, 1), {40, 35});
    expect_as_reference(x, {{"broadcast", x}}, every_choice_of_axes(2));
  }
}

TEST(CpuReductions, MatchTheReferenceOnThreads) {
  for (const Shape& shape : {Shape{130, 1031}, Shape{44001, 3}}) {
    const NDArray x = noise(shape, DType::float32, 1);
    const NDArray transposed = on_reference([&] { return x.copy(Order::f); });
    expect_as_reference(x, {{"contiguous", x}, {"transposed", transposed}}, {0, 1, all()}, 4, on_threads);
  }
}

TEST(CpuReductions, RepeatBitForBitOnThreads) {
  const NDArray x = noise({1001, 333}, DType::float32, 1);
  with_threads(3, [&] {
    for (const Axes& axes : {Axes(0), Axes(all())}) {
      EXPECT_TRUE(agree(sum(x, axes), sum(x, axes)));
      EXPECT_TRUE(agree(var(x, axes), var(x, axes)));
    }
  });
}

TEST(CpuReductions, TreatNaNInfinitiesAndTiesAsTheReferenceDoes) {
  for (const DType dtype : float_dtypes) {
    // Whole numbers, so that most extremes are tied.
    const NDArray x = round(noise({37, 35}, dtype, 1));
    expect_as_reference(x);
    x(2, 34) = infinity;
    x(3, 0) = -infinity;
    x(4, range(5, 7)) = array({infinity, -infinity});
    x(5) = -infinity;
    x(6) = -0.0;
    expect_as_reference(x);
    x(0, 20) = x(36, 20) = x(36, 33) = nan;
    expect_as_reference(x);
  }
}

TEST(CpuReductions, NeitherOverflowNorUnderflowOnTheWay) {
  for (const auto& [dtype, scales] : {std::pair(DType::float32, std::array{8e37, 1e20, 1e-25, 1e-42}),
                                      std::pair(DType::float64, std::array{4e307, 1e160, 1e-170, 1e-320})}) {
    for (const double scale : scales) {
      const NDArray x = noise({9, 35}, dtype, 1) * scale;
      expect_as_reference(x, {{"contiguous", x}}, {0, 1, all()}, 4 * scale);
    }
  }
  EXPECT_FLOAT_EQ(norm2(array({3e30F, 4e30F})).item<float>(), 5e30F);
  EXPECT_DOUBLE_EQ(norm2(array({3e-200, 4e-200})).item<double>(), 5e-200);
  EXPECT_FLOAT_EQ(mean(full({100}, 3e38F)).item<float>(), 3e38F);
}

TEST(CpuReductions, GiveTheIdentityOrNaNForNoElements) {
  const NDArray nothing = zeros({0, 2});
  EXPECT_THAT(sum(nothing, 0), Are({0, 0}));
  EXPECT_THAT(norm2(nothing, 0), Are({0, 0}));
  EXPECT_THAT(mean(nothing, 0), Are({nan, nan}));
  EXPECT_THAT(var(nothing), Are({nan}));
  EXPECT_THAT(logsumexp(nothing, 0), Are({-infinity, -infinity}));
  EXPECT_EQ(softmax(nothing, 0).shape(), nothing.shape());
}

TEST(CpuReductions, KeepLongSumsAccurateAlongEveryAxis) {
  const NDArray pairs = broadcast_to(ones({2}), {1 << 25, 2});
  EXPECT_THAT(mean(pairs, 0), Are({1, 1}));
  // Adding these one by one is wrong in the third digit for float32, and in the eleventh for float64.
  constexpr std::int64_t count = 1'000'003;
  for (const DType dtype : float_dtypes) {
    const NDArray tenths = full({count, 2}, 0.1, dtype), rows = reshape(tenths, {2, count});
    const double total = tenths.at<double>(0, 0) * count;
    const auto exact = AreNear({total, total}, 16 * detail::epsilon(dtype) * total);
    for_each_simd_target([&] {
      EXPECT_THAT(sum(tenths, 0), exact);
      EXPECT_THAT(sum(rows, 1), exact);
      EXPECT_THAT(sum(flip(rows, 1), 1), exact);
    });
  }
}

TEST(CpuReductions, FindTheVarianceAroundALargeMean) {
  for_each_simd_target([] {
    for (const DType dtype : float_dtypes) {
      // Neighbours in float32, which cannot hold their mean.
      const NDArray x = reshape(broadcast_to(array({1e9, 1e9 + 64}, dtype), {2500, 2}).copy(), {5000, 1});
      const NDArray columns = broadcast_to(x, {5000, 9}).copy();
      EXPECT_THAT(var(x), AreNear({1024}, 1e-3));
      EXPECT_THAT(stddev(columns, 0), AreNear(std::vector<double>(9, 32), 1e-4));
      EXPECT_THAT(var(x, all(), {.correction = 1}), AreNear({1024.0 * 5000 / 4999}, 1e-3));
    }
  });
}

TEST(CpuReductions, FindExactlyNoVarianceInAConstantSlice) {
  for_each_simd_target([] {
    for (const double constant : {0.0, 1e-40, 0.1, 1e9 + 0.3, -3e38}) {
      for (const DType dtype : float_dtypes) {
        EXPECT_THAT(var(full({333, 3}, constant, dtype), 0), Are({0, 0, 0}));
        EXPECT_THAT(stddev(full({2, 333}, constant, dtype), 1), Are({0, 0}));
      }
    }
  });
}

TEST(CpuReductions, CountPositionsPastThirtyTwoBits) {
  constexpr std::int64_t rows = 1 << 11, columns = (1 << 20) + 1024;
  const NDArray last_is_largest = arange(rows, DType::float32);
  const NDArray x = broadcast_to(expand_dims(last_is_largest, 1), {rows, columns});
  static_assert((rows - 1) * columns > std::numeric_limits<std::int32_t>::max());
  EXPECT_EQ(argmax(x).item<std::int64_t>(), (rows - 1) * columns);
}

TEST(CpuReductions, ReadNothingPastTheEndOfAnArray) {
  for (const std::int64_t columns : {3, 10, 37}) {
    const FencedBuffer<float> numbers(33 * columns);
    const NDArray x = borrow(numbers.begin(), {33, columns});
    x.assign(noise(x.shape(), x.dtype(), 1));
    expect_as_reference(x, {{"fenced", x}}, every_choice_of_axes(2));
  }
}

}  // namespace
}  // namespace ndtape::test
