#include <array>
#include <span>

#include "ndtape/dispatch/op.hpp"
#include "ndtape/ops/ops.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using enum DType;
using testing::ElementsAre;

TEST(Creation, LiteralsKeepTheirTypeAndNesting) {
  EXPECT_THAT(array({{1, 2, 3}, {4, 5, 6}}), Are({2, 3}, {1, 2, 3, 4, 5, 6}));
  EXPECT_THAT(array({{{1.5}, {2.5}}}), Are({1, 2, 1}, {1.5, 2.5}));
  EXPECT_THAT(array({{{{{true, false}}}}}), Are({1, 1, 1, 1, 2}, {1, 0}));
  EXPECT_EQ(array({1}).dtype(), int32);
  EXPECT_EQ(array({1.0F}).dtype(), float32);
  EXPECT_EQ(array({1, 2}, bfloat16).dtype(), bfloat16);
  EXPECT_THAT(error_of([] { array({{1, 2}, {3}}); }), Says("array", "lengths 2 and 1"));
}

TEST(Creation, CopiesVectorsArraysAndSpans) {
  std::vector<float> numbers{1, 2, 3, 4};
  const NDArray x = array(numbers, {2, 2});
  numbers[0] = 9;
  EXPECT_THAT(x, Are({2, 2}, {1, 2, 3, 4}));
  EXPECT_THAT(array(std::span(numbers).first(2), int8), Are({2}, {9, 2}));
  EXPECT_THAT(array(std::array{7, 8}), Are({2}, {7, 8}));
  EXPECT_THAT(array(std::vector<bool>{true, false}).to_vector<bool>(), ElementsAre(true, false));
  EXPECT_THAT(array(std::vector<int>(), {0, 3}), Are({0, 3}, {}));
  EXPECT_THAT(error_of([&] { array(numbers, {3}); }), Says("array", "4 values do not fill [3]"));
}

TEST(Creation, DefaultsToFloat32UnlessGivenAValue) {
  for (const NDArray& x : {zeros({1}), ones({1}), empty({1}), eye(1), random::normal({1}), linspace(0.F, 1.F, 2)}) {
    EXPECT_EQ(x.dtype(), float32);
  }
  for (const NDArray& x : {full({1}, 0.1), scalar(0.1), arange(2.0), linspace(0, 1, 2)}) EXPECT_EQ(x.dtype(), float64);
  EXPECT_EQ(arange(2).dtype(), int32);
  EXPECT_EQ(arange(std::size_t{2}).dtype(), int64);
  EXPECT_TRUE(ArraySpec(empty_like(zeros({2, 1}, int8))) == ArraySpec({2, 1}, int8));
  EXPECT_THAT(ones_like(zeros({2})) - zeros_like(ones({2})), Are({1, 1}));
}

TEST(Creation, ArangeOfFloatsLeavesOutItsEnd) {
  EXPECT_EQ(arange(0.F, 0.3F, 0.1F).size(), 3);
  EXPECT_THAT(error_of([] { arange(0, 1, 0); }), Says("arange", "step is 0"));
  EXPECT_THAT(error_of([] { arange(std::nan("")); }), Says("arange", "no usable length"));
  EXPECT_THAT(error_of([] { arange(1e300); }), Says("arange", "no usable length"));
}

TEST(Creation, FortranOrderChangesOnlyTheStrides) {
  for (const NDArray& x : {zeros({2, 3, 4}, int8, Order::f), empty({2, 3, 4}, int8, Order::f)}) {
    EXPECT_EQ(x.shape(), Shape({2, 3, 4}));
    EXPECT_EQ(x.strides(), Strides({1, 2, 6}));
    EXPECT_FALSE(x.is_contiguous());
  }
  const NDArray x = counting({2, 3}).copy(Order::f);
  EXPECT_EQ(x.strides(), Strides({1, 2}));
  EXPECT_THAT(x, Are({0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(x.contiguous().strides(), Strides({3, 1}));
}

TEST(Creation, RankZeroHasOneElementAndAnEmptyShapeNone) {
  EXPECT_THAT(scalar(2.5) * 2, Are({}, {5}));
  EXPECT_THAT(zeros({}), Are({}, {0}));
  const NDArray nothing = transpose(zeros({3, 0, 2}));
  EXPECT_TRUE(nothing.is_contiguous());
  EXPECT_THAT(exp(nothing) + ones({3}), Are({2, 0, 3}, {}));
  EXPECT_THAT(sum(nothing, {0, 1}), Are({0, 0, 0}));
  EXPECT_THAT(nothing += 1, Are({}));
}

TEST(Creation, Rank64WorksAndRank65IsRefused) {
  Shape shape = Shape::filled(max_rank, 1);
  shape[0] = 2;
  shape[-1] = 3;
  const NDArray x = counting(shape);
  EXPECT_THAT(transpose(x) + 1, Are({1, 4, 2, 5, 3, 6}));
  EXPECT_THAT(sum(x), Are({15}));
  EXPECT_THAT(sum(x, 63), Are({3, 12}));
  EXPECT_THAT(flip(x)(ellipsis, 0), Are({5, 2}));
  EXPECT_THAT(x(std::vector<Index>(max_rank, -1)), Are({}, {5}));
  EXPECT_THAT(x(x > 3), Are({4, 5}));
  EXPECT_THAT(tile(x, {2}), Are({0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5}));
  EXPECT_THAT(matmul(x, ones({3})), Are({3, 12}));
  shape.push_back(1);
  EXPECT_THAT(error_of([&] { zeros(shape); }), Says("zeros", "64"));
  EXPECT_THAT(error_of([&] { reshape(x, shape); }), Says("reshape", "64"));
  EXPECT_THAT(error_of([&] { broadcast_to(scalar(1), shape); }), Says("broadcast_to", "64"));
  EXPECT_THAT(error_of([&] { expand_dims(x, 0); }), Says("expand_dims", "64"));
  EXPECT_THAT(error_of([&] { x(newaxis); }), Says("index", "64"));
  EXPECT_THAT(error_of([&] { stack({x, x}); }), Says("stack", "64"));
  EXPECT_THAT(error_of([&] { take(x, zeros({1, 1}, int64), 0); }), Says("take", "64"));
  EXPECT_THAT(error_of([&] { find_op("put").run({x, scalar(1), zeros({0, 0}, int64)}); }), Says("put", "64"));
}

TEST(Creation, AbsurdSizesAreRefused) {
  constexpr std::int64_t big = std::int64_t{1} << 32;
  const NDArray one = ones({1}), wide = broadcast_to(one, {big});
  float memory = 0;
  for (const Shape& shape : {Shape{-2}, Shape{big, big}, Shape{0, big, big}, Shape{INT64_MAX}, Shape{INT64_MIN, -1},
                             Shape::unknown(), Shape(std::vector{SIZE_MAX})}) {
    SCOPED_TRACE(to_string(shape));
    EXPECT_THAT(error_of([&] { zeros(shape); }), Says("zeros"));
    EXPECT_THAT(error_of([&] { empty(shape, float32, Order::f); }), Says("empty"));
    EXPECT_THAT(error_of([&] { random::normal(shape); }), Says("random_normal"));
    EXPECT_THAT(error_of([&] { broadcast_to(one, shape); }), Says("broadcast_to"));
    EXPECT_THAT(error_of([&] { reshape(zeros({0}), shape); }), Says("reshape"));
    EXPECT_THAT(error_of([&] { tile(ones({2}), shape); }), Says("tile"));
    EXPECT_THAT(error_of([&] { borrow(&memory, shape); }), Says("borrow"));
    EXPECT_THAT(error_of([&] { array(std::vector<int>(), shape); }), Says("array"));
  }
  EXPECT_THAT(error_of([] { zeros({big << 20}); }), Says("zeros", "cannot allocate"));
  EXPECT_THAT(error_of([] { eye(big); }), Says("eye", "too many"));
  EXPECT_THAT(error_of([] { eye(-1); }), Says("eye", "negative"));
  EXPECT_THAT(error_of([] { linspace(0, 1, -1); }), Says("linspace", "negative"));
  EXPECT_THAT(error_of([&] { wide + wide(all(), newaxis); }), Says("add", "too many"));
  EXPECT_THAT(error_of([&] { matmul(zeros({big, 0}), zeros({0, big})); }), Says("matmul", "too many"));
}

TEST(NDArray, HoldsMoreThanTwoToThe31Elements) {
  constexpr std::int64_t row = (std::int64_t{1} << 30) + 8;
  const NDArray x = zeros({2, row}, uint8), flat = flatten(x);
  x(1, -3) = 7;
  flat(array({2 * row - 1})) += 2;
  EXPECT_EQ(flat.at<int>(2 * row - 3), 7);
  EXPECT_THAT(flip(flat)(range(0, 3)), Are({2, 0, 7}));
  EXPECT_EQ(sum(x).item<int>(), 9);
  EXPECT_EQ(argmax(x).item<std::int64_t>(), 2 * row - 3);
}

TEST(NDArray, HandlesShareMemoryAndCopiesDoNot) {
  NDArray a = counting({2});
  const NDArray alias = a, duplicate = a.copy();
  a += 1;
  EXPECT_TRUE(shares_storage(a, a.contiguous()));
  EXPECT_FALSE(shares_storage(a, a.astype(float64)));
  a = zeros({3});
  EXPECT_THAT(alias, Are({1, 2}));
  EXPECT_THAT(duplicate, Are({0, 1}));
}

TEST(NDArray, AnUndefinedHandleIsRefusedEverywhere) {
  const NDArray missing, x = ones({2});
  const std::vector<std::pair<std::string, std::function<void()>>> uses{
      {"add", [&] { x + missing; }},
      {"add", [&] { missing += 1; }},
      {"exp", [&] { exp(in_place(missing)); }},
      {"sum", [&] { sum(missing); }},
      {"copy", [&] { missing.copy(Order::f); }},
      {"copy", [&] { missing.contiguous(); }},
      {"reshape", [&] { reshape(missing, {1}); }},
      {"concat",
       [&] {
         concat({x, missing});
       }},
      {"split", [&] { split(missing, 1); }},
      {"clip", [&] { clip(x, missing, none); }},
      {"index", [&] { missing(0); }},
      {"index", [&] { missing(x > 0); }},
      {"index", [&] { x(missing); }},
      {"assign", [&] { missing.assign(1); }},
      {"assign", [&] { x.assign(missing); }},
      {"item", [&] { missing.item<int>(); }},
      {"at", [&] { missing.at<int>(); }},
      {"to_vector", [&] { missing.to_vector<int>(); }},
      {"data", [&] { missing.data<float>(); }},
      {"accessor", [&] { missing.accessor<float, 0>(); }},
      {"empty_like", [&] { empty_like(missing); }},
      {"array_equal", [&] { array_equal(missing, x); }},
  };
  for (const auto& [name, use] : uses) EXPECT_THAT(error_of(use), Says(name, "undefined"));
  EXPECT_FALSE(shares_storage(missing, missing));
}

TEST(Elements, AreReadByIndexAndConverted) {
  const NDArray x = transpose(counting({2, 3}) + 0.5);
  EXPECT_EQ(x.at<double>(2, 0), 2.5);
  EXPECT_EQ(x.at<int>(-1, std::size_t{1}), 5);
  EXPECT_EQ(x.at<float>({0, 1}), 3.5F);
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_EQ(full({1, 1}, UINT64_MAX).item<std::uint64_t>(), UINT64_MAX);
  EXPECT_TRUE(x(0, 0) < 1);
  EXPECT_THAT(error_of([&] { x.at<int>(3, 0); }), Says("at", "index 3 is out of range for axis 0 of size 3"));
  EXPECT_THAT(error_of([&] { x.at<int>(0, -3); }), Says("at", "out of range"));
  EXPECT_THAT(error_of([&] { x.at<int>(0, SIZE_MAX); }), Says("at", "out of range"));
  EXPECT_THAT(error_of([&] { x.at<int>(0); }), Says("at", "[3, 2]"));
  EXPECT_THAT(error_of([&] { x.item<int>(); }), Says("item", "6 elements"));
  EXPECT_THAT(error_of([&] { static_cast<void>(static_cast<bool>(x > 0)); }), Says("bool", "6 elements"));
}

TEST(Elements, DataNeedsTheDtypeAndCOrder) {
  NDArray x = counting({2, 3}), row = x(1), spread = broadcast_to(x, {2, 2, 3});
  row.data<double>()[2] = -1;
  EXPECT_EQ(x.data<const double>()[5], -1);
  EXPECT_THAT(error_of([&] { x.data<float>(); }), Says("data", "float64, not float32"));
  EXPECT_THAT(error_of([&] { transpose(x).data<double>(); }), Says("data", "not C-contiguous"));
  EXPECT_THAT(error_of([&] { spread.data<const double>(); }), Says("data", "not C-contiguous"));
}

TEST(Elements, AnAccessorTakesAnyLayoutAndKeepsItAlive) {
  const NDArray x = counting({2, 3});
  const auto view = flip(transpose(x), 0).accessor<double, 2>();
  view(0, 1) = 50;
  EXPECT_THAT(x, Are({0, 1, 2, 3, 4, 50}));
  EXPECT_EQ(view.size(-1), 2);
  EXPECT_EQ(view.stride(0), -1);
  const auto kept = scalar(7).accessor<const int, 0>();
  EXPECT_EQ(scalar(8).item<int>() - kept(), 1);
  EXPECT_THAT(error_of([&] { view(3, 0); }), Says("accessor", "out of range"));
  EXPECT_THAT(error_of([&] { view(0, -1); }), Says("accessor", "out of range"));
  EXPECT_THAT(error_of([&] { view.size(2); }), Says("accessor", "out of range"));
  EXPECT_THAT(error_of([&] { x.accessor<double, 1>(); }), Says("accessor", "rank 1"));
  EXPECT_THAT(error_of([&] { broadcast_to(x, {2, 2, 3}).accessor<double, 3>(); }), Says("accessor", "broadcast"));
}

TEST(Shape, KeepsItsEntriesAsItOutgrowsItsInlineRoom) {
  Shape shape;
  std::vector<std::int64_t> expected;
  for (int rank = 1; rank <= 70; ++rank) {
    Shape grown = shape;
    grown.push_back(rank);
    shape = std::move(grown);
    expected.push_back(rank);
    ASSERT_THAT(shape, testing::ElementsAreArray(expected));
  }
  EXPECT_EQ(shape[-70], 1);
  EXPECT_THAT(error_of([&] { shape[70]; }), Says("Shape", "out of range"));
  EXPECT_EQ(to_string(Shape{2, -1}), "[2, -1]");
}

}  // namespace
}  // namespace ndtape::test
