#include "ndtape/interop/span.hpp"

#include "ndtape/minimal.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

TEST(Span, SharesMemoryBothWays) {
  std::vector<int> numbers{1, 2, 3, 4};
  const NDArray x = from_span(std::span(numbers), {2, 2}), row = x(1);
  x *= 2;
  to_span<int>(row)[0] = 0;
  EXPECT_THAT(numbers, testing::ElementsAre(2, 4, 0, 8));
  EXPECT_EQ(to_span<const int>(x).size(), 4);
  EXPECT_EQ(from_span(std::span<float>()).shape(), Shape({0}));
}

TEST(Span, RefusesWhatDoesNotFit) {
  const double fixed[] = {1, 2, 3};
  const NDArray x = from_span(std::span(fixed)), turned = flip(x);
  EXPECT_THAT(error_of([&] { to_span<double>(x); }), Says("to_span", "read-only"));
  EXPECT_THAT(error_of([&] { to_span<const double>(turned); }), Says("to_span", "not C-contiguous"));
  EXPECT_THAT(error_of([&] { from_span(std::span(fixed), {2, 2}); }), Says("from_span", "3 values do not fill [2, 2]"));
}

TEST(Span, TwoArraysOverOneMemoryOverlapAsViewsDo) {
  std::vector<double> numbers{1, 2, 3, 4};
  from_span(std::span(numbers).subspan(1)) += from_span(std::span(numbers).first(3));
  EXPECT_THAT(numbers, testing::ElementsAre(1, 3, 5, 7));
}

}  // namespace
}  // namespace ndtape::test
