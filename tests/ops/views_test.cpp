#include <climits>

#include "ndtape/ops/ops.hpp"
#include "support/arrays.hpp"
#include "support/samples.hpp"

namespace ndtape::test {
namespace {

TEST(Reshape, IsAViewExactlyWhereNumPysIs) {
  for (const ReshapeSample& sample : reshape_samples()) {
    const NDArray base = counting(sample.shape);
    const NDArray view = broadcast_to(permute(base(sample.index), sample.order), sample.broadcast);
    const NDArray y = reshape(view, sample.reshaped.shape());
    EXPECT_THAT(y, Are(sample.reshaped.shape(), values(sample.reshaped))) << sample.label;
    EXPECT_EQ(shares_storage(y, base), sample.is_view) << sample.label;
  }
}

TEST(Views, WriteThroughToTheirArray) {
  const std::vector<std::pair<std::function<NDArray(const NDArray&)>, std::vector<double>>> views{
      {[](const NDArray& x) {
         return reshape(x, {3, -1});
       },
       {1, 2, 3, 4, 5, 6}},
      {[](const NDArray& x) { return flatten(x); }, {1, 2, 3, 4, 5, 6}},
      {[](const NDArray& x) { return transpose(x); }, {1, 3, 5, 2, 4, 6}},
      {[](const NDArray& x) {
         return permute(x, {1, 0});
       },
       {1, 3, 5, 2, 4, 6}},
      {[](const NDArray& x) { return swapaxes(x, -1, 0); }, {1, 3, 5, 2, 4, 6}},
      {[](const NDArray& x) {
         return expand_dims(x, {0, 2});
       },
       {1, 2, 3, 4, 5, 6}},
      {[](const NDArray& x) { return squeeze(x(range(1, 2))); }, {0, 0, 0, 1, 2, 3}},
      {[](const NDArray& x) { return flip(x, 1); }, {3, 2, 1, 6, 5, 4}},
      {[](const NDArray& x) { return diagonal(x, {.offset = 1}); }, {0, 1, 0, 0, 0, 2}},
      {[](const NDArray& x) {
         return slice(x, {1, 1}, {1, -1});
       },
       {0, 0, 0, 0, 1, 2}},
      {[](const NDArray& x) {
         return strided_slice(x, {0, 2}, {1, 0}, {1, -2}, {.end_mask = 2});
       },
       {2, 0, 1, 0, 0, 0}},
      {[](const NDArray& x) { return split(x, 3, 1)[2]; }, {0, 0, 1, 0, 0, 2}},
      {[](const NDArray& x) { return split(x, {1}, 1)[1]; }, {0, 1, 2, 0, 3, 4}},
  };
  for (const auto& [view_of, expected] : views) {
    const NDArray x = zeros({2, 3}), view = view_of(x);
    view.assign(counting(view.shape()) + 1);
    EXPECT_THAT(x, Are(expected));
  }
}

TEST(Views, FlattenReadsInEitherOrder) {
  const NDArray x = counting({2, 3}).copy(Order::f);
  EXPECT_THAT(flatten(x, Order::f), Are({6}, {0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(shares_storage(flatten(x, Order::f), x));
  EXPECT_THAT(flatten(x), Are({6}, {0, 1, 2, 3, 4, 5}));
  EXPECT_THAT(flatten(zeros({2, 0})), Are({0}, {}));
}

TEST(Views, TileCopiesEvenWhereItRepeatsNothing) {
  const NDArray x = counting({2});
  EXPECT_FALSE(shares_storage(tile(x, {1}), x));
}

TEST(Views, SurviveExtremeOffsetsAndAxes) {
  const NDArray x = counting({2, 3});
  for (const std::int64_t extreme : {INT64_MIN, INT64_MAX}) {
    EXPECT_THAT(diagonal(x, {.offset = extreme}), Are({0}, {}));
    EXPECT_THAT(eye(2, {.offset = extreme}), Are({0, 0, 0, 0}));
    EXPECT_EQ(split(x, {extreme}).size(), 2);
    EXPECT_THAT(error_of([&] { split(x, extreme); }), Says("split", "does not divide"));
    EXPECT_THAT(error_of([] { split(zeros({0}), 1 << 30); }), Says("split", "limit"));
    EXPECT_THAT(error_of([&] { slice(x, {1, 1}, {1, extreme}); }), Says("slice", "overruns"));
    EXPECT_THAT(error_of([&] { slice(x, {extreme, 0}, {1, 1}); }), Says("slice", "overruns"));
    EXPECT_THAT(error_of([&] { flip(x, extreme); }), Says("flip", "out of range"));
    EXPECT_THAT(error_of([&] { permute(x, {0, extreme}); }), Says("permute", "out of range"));
  }
  EXPECT_THAT(error_of([&] { swapaxes(x, INT_MIN, INT_MAX); }), Says("swapaxes", "out of range"));
  EXPECT_THAT(error_of([&] { sum(x, SIZE_MAX); }), Says("sum", "out of range"));
}

}  // namespace
}  // namespace ndtape::test
