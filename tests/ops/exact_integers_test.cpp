// Integers that a double cannot tell apart.

#include <limits>
#include <utility>

#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using std::int64_t;
using std::uint64_t;
using ::testing::ElementsAre;

constexpr int64_t big = int64_t{1} << 53, top = std::numeric_limits<int64_t>::max(), bottom = -top - 1;
constexpr uint64_t beyond = uint64_t{1} << 63, all_ones = ~uint64_t{0};

template <class A, class B> void expect_compared(const Operand& x, const Operand& y, A a, B b) {
  const auto truth = [](const NDArray& answer) { return answer.item<bool>(); };
  EXPECT_THAT(
      (std::vector{truth(x == y), truth(x != y), truth(x < y), truth(x <= y), truth(x > y), truth(x >= y),
                   truth(logical_xor(x, y))}),
      ElementsAre(std::cmp_equal(a, b), std::cmp_not_equal(a, b), std::cmp_less(a, b), std::cmp_less_equal(a, b),
                  std::cmp_greater(a, b), std::cmp_greater_equal(a, b), (a == 0) != (b == 0)))
      << a << " and " << b;
}

TEST(Integers, OfBothSignsCompareExactlyAsArraysAndAsNumbers) {
  for (const int64_t s : {bottom, int64_t{-1}, int64_t{0}, big, big + 1, top - 1, top}) {
    for (const uint64_t u : {uint64_t{0}, uint64_t{big + 1}, beyond - 1, beyond, all_ones}) {
      const NDArray signed_array = array({s}), unsigned_array = array({u});
      expect_compared(signed_array, unsigned_array, s, u);
      expect_compared(unsigned_array, signed_array, u, s);
      expect_compared(signed_array, u, s, u);
      expect_compared(s, unsigned_array, s, u);
      expect_compared(u, s, u, s);
    }
  }
}

TEST(Integers, CompareExactlyInGraphsAndPlans) {
  const NDArray s = array({big, top}), u = array({uint64_t{big + 1}, beyond});
  const auto f = compile([](const NDArray& a, const NDArray& b) { return a < b; });
  for (int run = 0; run < 3; ++run) EXPECT_THAT(f(s, u), Are({1, 1}));
  Graph graph;
  graph.name("y", graph.placeholder("s", {-1}, DType::int64) < graph.placeholder("u", {-1}, DType::uint64));
  EXPECT_THAT(
      testing::validate_graph(graph, {{"s", s}, {"u", u}}, {.expected = {{"y", array({true, true})}}, .order = 0}),
      testing::Passes());
}

TEST(Integers, AreToldApartBySearchesAndTestsOfEquality) {
  EXPECT_THAT(searchsorted(array({uint64_t{big}, uint64_t{big + 1}, beyond}), array({int64_t{-1}, big + 1, top})),
              Are({0, 1, 2}));
  EXPECT_FALSE(array_equal(array({uint64_t{big + 1}}), array({big})));
  EXPECT_FALSE(allclose(array({uint64_t{big + 1}}), array({big}), {.rtol = 0}));
  EXPECT_THAT(isclose(array({big + 1, big + 2, bottom}), array({big, big, top}), {.rtol = 0, .atol = 1}),
              Are({1, 0, 0}));
  EXPECT_THAT(error_of([] { clip(array({big}), big + 1, big); }), Says("clip", "is above max"));
}

TEST(Integers, AreCountedOutExactly) {
  EXPECT_THAT(linspace(big + 1, big + 7, 4, {.dtype = DType::int64}).to_vector<int64_t>(),
              ElementsAre(big + 1, big + 3, big + 5, big + 7));
  EXPECT_THAT(linspace(top, bottom, 3, {.dtype = DType::int64}).to_vector<int64_t>(), ElementsAre(top, -1, bottom));
  EXPECT_THAT(linspace(0, all_ones, 3, {.dtype = DType::uint64}).to_vector<uint64_t>(),
              ElementsAre(0, beyond - 1, all_ones));
  EXPECT_THAT(arange(bottom, top, top).to_vector<int64_t>(), ElementsAre(bottom, -1, top - 1));
}

}  // namespace
}  // namespace ndtape::test
