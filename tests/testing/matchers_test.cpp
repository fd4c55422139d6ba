#include <cmath>
#include <set>

#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using testing::AllClose;
using testing::ArrayEq;
using ::testing::HasSubstr;
using ::testing::Not;

template <class Matcher> std::string explanation(const Matcher& matcher, const NDArray& actual) {
  ::testing::StringMatchResultListener listener;
  EXPECT_FALSE(::testing::ExplainMatchResult(matcher, actual, &listener));
  return listener.str();
}

TEST(AllClose, HasTolerancesByDtypeThatCanBeOverridden) {
  const NDArray x = array({1.0, 1000.0});
  EXPECT_THAT(x * (1 + 1e-8), AllClose(x));
  EXPECT_THAT(x * (1 + 1e-6), Not(AllClose(x)));
  EXPECT_THAT((x * (1 + 1e-6)).astype(DType::float32), AllClose(x));
  EXPECT_THAT((x * 1.0007).astype(DType::float16), AllClose(x));
  EXPECT_THAT(x * 1.01, AllClose(x, {.rtol = 0.02}));
  EXPECT_THAT(x + 0.5, AllClose(x, {.atol = 0.6}));
  EXPECT_THAT(scalar((std::int64_t{1} << 60) + 1), Not(AllClose(scalar(std::int64_t{1} << 60))));
}

TEST(AllClose, TakesNanForNanAndEachInfinityForItself) {
  const NDArray x = array({NAN, INFINITY, 1.0F});
  EXPECT_THAT(x, AllClose(x.copy()));
  for (const NDArray& other : {array({0.0F, INFINITY, 1.0F}), array({NAN, -INFINITY, 1.0F}), array({NAN, 1e38F, 1.0F}),
                               array({NAN, INFINITY, NAN})}) {
    EXPECT_THAT(other, Not(AllClose(x)));
  }
  EXPECT_THAT(scalar(std::complex<double>(1, 2)), Not(AllClose(scalar(1.0))));
}

TEST(AllClose, NeedsEqualShapesAndShowsTheWorstEntriesFirst) {
  EXPECT_THAT(explanation(AllClose(ones({2, 1})), ones({2})), HasSubstr("shape [2], not [2, 1]"));
  EXPECT_THAT(explanation(AllClose(ones({2})), NDArray()), HasSubstr("undefined"));
  EXPECT_EQ(explanation(AllClose(zeros({2, 2}), {.rtol = 0, .atol = 0.1}), array({{0.0, 0.5}, {0.0, -3.0}})),
            "where 2 of 4 entries differ by more than 0.1 + 0 · |expected|\n"
            "  [1, 1]  is -3  expected 0  off by 3\n"
            "  [0, 1]  is 0.5  expected 0  off by 0.5");
}

TEST(Matchers, CheckDtypesShapesAndExactValues) {
  EXPECT_THAT(ones({2}), ::testing::AllOf(ArrayEq(array({1.0F, 1.0F})), testing::HasShape({2}),
                                          testing::HasDType(DType::float32)));
  EXPECT_THAT(explanation(ArrayEq(array({1.0})), ones({1})), HasSubstr("float32, not float64"));
  EXPECT_THAT(explanation(ArrayEq(array({1.0})), array({1 + 1e-15})), HasSubstr("[0]"));
  EXPECT_THAT(explanation(testing::HasShape({3}), ones({2})), HasSubstr("[2]"));
}

TEST(Layouts, HoldTheSameValuesInDifferentMemory) {
  for (const NDArray& x : {counting({2, 3, 4}), counting({}), counting({0, 2}), counting({3}, DType::boolean),
                           counting({2, 2}, DType::complex64)}) {
    std::set<std::string> seen;
    for (const NDArray& other : testing::layouts(x)) {
      EXPECT_THAT(other, ArrayEq(x));
      EXPECT_FALSE(shares_storage(other, x));
      seen.insert(fmt::format("{} {}", other.strides(), detail::raw(other).offset));
    }
    EXPECT_TRUE(x.rank() < 3 || seen.size() == 6);
  }
}

}  // namespace
}  // namespace ndtape::test
