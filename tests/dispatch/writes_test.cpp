#include <random>

#include "ndtape/dispatch/op.hpp"
#include "ndtape/ops/ops.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using enum DType;

TEST(Assign, BroadcastsAndConverts) {
  const NDArray x = zeros({2, 3}, int32);
  x.assign(array({1.9, 2.0, -3.5}));
  x(all(), 0) = array({{{7, 8}}});
  x(1, 1) = 0;
  EXPECT_THAT(x, Are({7, 2, -3, 8, 0, -3}));
  EXPECT_EQ(x.dtype(), int32);
}

TEST(Update, EachOperatorWritesInPlace) {
  const NDArray x = array({12, -7}), y = array({3.0, 5.0}, float16);
  EXPECT_THAT(x += 2, Are({14, -5}));
  EXPECT_THAT(x -= array({1, 2}, int64), Are({13, -7}));
  EXPECT_THAT(x *= 2, Are({26, -14}));
  EXPECT_THAT(x %= 15, Are({11, 1}));
  EXPECT_THAT(x <<= 2, Are({44, 4}));
  EXPECT_THAT(x >>= 1, Are({22, 2}));
  EXPECT_THAT(x |= 3, Are({23, 3}));
  EXPECT_THAT(x &= 6, Are({6, 2}));
  EXPECT_THAT(x ^= 3, Are({5, 1}));
  EXPECT_THAT(y /= array({2.0}), Are({1.5, 2.5}));
  EXPECT_EQ(y.dtype(), float16);
}

TEST(Update, OverlappingOperandsActAsIfCopiedFirst) {
  std::mt19937 engine(1);
  const auto below = [&](std::int64_t count) { return static_cast<std::int64_t>(engine() % count); };
  for (int trial = 0; trial < 300; ++trial) {
    const std::int64_t side = trial % 100 == 0 ? 300 : 1 + below(9);
    const NDArray base = counting({side + 2, side + 2});
    const auto window = [&] {
      const NDArray view = slice(base, {below(3), below(3)}, {side, side});
      const NDArray turned = below(3) == 0 ? transpose(view) : view;
      return below(3) == 0 ? flip(turned, below(2)) : turned;
    };
    const NDArray target = window(), source = trial % 5 == 0 ? window()(below(side)) : window();
    const std::vector<double> old = values(target), given = values(source);
    std::vector<double> expected(old.size());
    for (std::size_t i = 0; i < old.size(); ++i) expected[i] = (trial % 2 == 0 ? 0 : old[i]) + given[i % given.size()];
    ASSERT_EQ(values(trial % 2 == 0 ? target.assign(source) : target += source), expected) << "trial " << trial;
  }
}

TEST(Update, AFailureLeavesTheTargetAsItWas) {
  const NDArray x = counting({3}, int32);
  EXPECT_THAT(error_of([&] { x += 0.5; }), Says("add", "float64 to an array of int32"));
  EXPECT_THAT(error_of([&] { x /= 2; }), Says("divide", "float64 to an array of int32"));
  EXPECT_THAT(error_of([&] { x += ones({2, 3}, int32); }), Says("add", "[2, 3]"));
  EXPECT_THAT(error_of([&] { x *= ones({2}, int32); }), Says("multiply", "[3] with [2]"));
  EXPECT_THAT(error_of([&] { x.assign(ones({2, 3})); }), Says("assign", "[2, 3] to [3]"));
  EXPECT_THAT(error_of([&] { broadcast_to(x, {2, 3}) += 1; }), Says("add", "broadcast view"));
  EXPECT_THAT(error_of([&] { sqrt(in_place(x)); }), Says("sqrt", "int32"));
  EXPECT_THAT(error_of([&] { find_op("put").run_into({x}, {x, scalar(9), array({0, 5})}); }), Says("put", "index 5"));
  EXPECT_THAT(error_of([&] { find_op("take").run_into({x}, {x + 1, array({0, 1, 5})}); }), Says("take", "index 5"));
  EXPECT_THAT(error_of([&] {
                find_op("split").run_into({x, x(0)}, {ones({6}, int32)}, {{"count", 2}});
              }),
              Says("split", "shape"));
  EXPECT_THAT(x, Are({0, 1, 2}));
}

TEST(InPlace, WritesTheResultOverAnyOperand) {
  const NDArray x = counting({2, 2});
  EXPECT_TRUE(shares_storage(square(in_place(x)), x));
  subtract(10, in_place(x(all(), 1)));
  EXPECT_THAT(x, Are({0, 9, 4, 1}));
  where(x > 3, -x, in_place(x));
  EXPECT_THAT(x, Are({0, -9, -4, 1}));
  clip(in_place(x), -5, none);
  clip(in_place(x), none, array({-1, 0}));
  EXPECT_THAT(x, Are({-1, -5, -4, 0}));
  less(in_place(x), transpose(x));
  EXPECT_THAT(x, Are({0, 1, 0, 0}));
}

TEST(InPlace, TwoDestinationsAreRefused) {
  const NDArray a = ones({2}), b = ones({2});
  EXPECT_THAT(error_of([&] { add(in_place(a), in_place(b)); }), Says("add", "in_place"));
  EXPECT_THAT(concat({a, b}), Are({1, 1, 1, 1}));
}

TEST(RunInto, AnOutputMayBeAnInput) {
  const NDArray x = counting({2, 2});
  find_op("matmul").run_into({x}, {x, x});
  EXPECT_THAT(x, Are({2, 3, 6, 11}));
  find_op("transpose").run_into({x}, {x});
  EXPECT_THAT(x, Are({2, 6, 3, 11}));
  find_op("sum").run_into({x(1)}, {x}, {{"axes", 1}});
  EXPECT_THAT(x, Are({2, 6, 8, 14}));
  find_op("split").run_into({x(range(1, 2)), x(range(0, 1))}, {x}, {{"count", 2}});
  EXPECT_THAT(x, Are({8, 14, 2, 6}));
}

TEST(RunInto, RefusesOutputsOfTheWrongShapeOrNumber) {
  const NDArray x = ones({2});
  EXPECT_THAT(error_of([&] { find_op("exp").run_into({zeros({2, 2})}, {x}); }), Says("exp", "[2, 2]"));
  EXPECT_THAT(error_of([&] { find_op("exp").run_into({x, x}, {x}); }), Says("exp", "not 2"));
  EXPECT_THAT(error_of([&] { find_op("exp").run_into({}, {x}); }), Says("exp", "not 0"));
  EXPECT_THAT(error_of([&] { find_op("argwhere").run_into({zeros({1, 1}, int64)}, {x}); }), Says("argwhere", "[2, 1]"));
}

}  // namespace
}  // namespace ndtape::test
