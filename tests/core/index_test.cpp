#include "ndtape/ops/ops.hpp"
#include "support/arrays.hpp"
#include "support/samples.hpp"

namespace ndtape::test {
namespace {

TEST(Index, ReadsWhatNumPyReads) {
  for (const IndexSample& sample : index_samples()) {
    SCOPED_TRACE(sample.label);
    for (const NDArray& x : {counting(sample.shape), flip(flip(counting(sample.shape)).copy(Order::f))}) {
      NDArray chosen;
      const std::string error = error_of([&] { chosen = x(sample.index); });
      if (!sample.chosen.defined()) {
        EXPECT_THAT(error, Says("index"));
        continue;
      }
      EXPECT_THAT(chosen, Are(sample.chosen.shape(), values(sample.chosen))) << error;
      EXPECT_NE(shares_storage(chosen, x), sample.has_array);
    }
  }
}

TEST(Index, WritesWhereNumPyReads) {
  for (const IndexSample& sample : index_samples()) {
    if (!sample.chosen.defined()) continue;
    SCOPED_TRACE(sample.label);
    const NDArray assigned = counting(sample.shape), added = assigned.copy(Order::f);
    std::vector<double> after_assigning = values(assigned), after_adding = after_assigning;
    double next = 1000;
    for (const std::size_t position : sample.chosen.to_vector<std::size_t>()) {
      after_assigning[position] = next++;
      after_adding[position] = static_cast<double>(position) + 0.5;
    }
    assigned(sample.index) = counting(sample.chosen.shape()) + 1000;
    added(sample.index) += 0.5;
    EXPECT_THAT(assigned, Are(after_assigning));
    EXPECT_THAT(added, Are(after_adding));
  }
}

TEST(Index, TakesItsEntriesAsArguments) {
  const NDArray x = counting({2, 3, 2});
  EXPECT_THAT(x(1, range(none, none, -2), newaxis, std::size_t{0}), Are({2, 1}, {10, 6}));
  EXPECT_THAT(x(ellipsis, -1)(all(), range(1, none)), Are({2, 2}, {3, 5, 9, 11}));
  EXPECT_THAT(x(array({1, 0}), all(), 1), Are({2, 3}, {7, 9, 11, 1, 3, 5}));
  EXPECT_THAT(x(0, 0)(x(x < 2).astype(DType::uint8)), Are({0, 1}));
  EXPECT_EQ(x().shape(), x.shape());
}

TEST(Index, SurvivesExtremeBoundsAndSteps) {
  const NDArray x = counting({3, 2})(all(), 1);
  EXPECT_THAT(x(range(INT64_MIN, INT64_MAX)), Are({1, 3, 5}));
  EXPECT_THAT(x(range(INT64_MAX, INT64_MIN, -1)), Are({5, 3, 1}));
  EXPECT_THAT(x(range(none, none, INT64_MAX)), Are({1}));
  EXPECT_THAT(flip(x(range(none, none, INT64_MIN))), Are({5}));
  EXPECT_THAT(error_of([&] { x(range(0, 1, 0)); }), Says("index", "step"));
  EXPECT_THAT(error_of([&] { x(INT64_MIN); }), Says("index", "out of range"));
  EXPECT_THAT(error_of([&] { x(SIZE_MAX); }), Says("index", "out of range"));
  EXPECT_THAT(error_of([&] { x(array({SIZE_MAX})); }), Says("index", "out of range"));
  EXPECT_THAT(error_of([&] { x(array({INT64_MIN})); }), Says("index", "out of range"));
}

TEST(Index, SaysWhatIsWrong) {
  const NDArray x = counting({2, 3});
  EXPECT_EQ(error_of([&] { x(0, 3); }), "index: index 3 is out of range for axis 1 of size 3");
  EXPECT_EQ(error_of([&] { x(0, array({3})); }), "index: index 3 is out of range for axis 1 of size 3");
  EXPECT_EQ(error_of([&] { x(newaxis, array({-3})); }), "index: index -3 is out of range for axis 0 of size 2");
  EXPECT_THAT(error_of([&] { x(0, 0, 0); }), Says("index", "[2, 3]"));
  EXPECT_THAT(error_of([&] { x(ellipsis, ellipsis); }), Says("index", "ellipsis"));
  EXPECT_THAT(error_of([&] { x(ones({3}, DType::boolean)); }), Says("index", "mask of shape [3] does not fit [2, 3]"));
  EXPECT_THAT(error_of([&] { x(array({1.0})); }), Says("index", "integers"));
  EXPECT_THAT(error_of([&] { x(array({0, 1}), array({0, 1, 2})); }), Says("index", "[2] with [3]"));
}

TEST(Index, IsCheckedEvenWhereTheResultIsEmpty) {
  EXPECT_THAT(error_of([] { zeros({0, 0})(array({0})); }), Says("index", "out of range"));
  EXPECT_THAT(error_of([] { zeros({3, 0})(array({3})); }), Says("index", "out of range"));
  EXPECT_THAT(error_of([] { take(zeros({0, 0}), array({0}), 1); }), Says("take", "out of range"));
}

TEST(Selection, WritesGoToTheIndexedArray) {
  const NDArray x = counting({5}, DType::int32);
  x(x > 2) = -1;
  EXPECT_THAT(x, Are({0, 1, 2, -1, -1}));
  x(array({0, 0, 1})) += array({10, 20, 30});
  EXPECT_THAT(x, Are({20, 31, 2, -1, -1}));
  x(array({0, 1})) = x(array({1, 0}));
  x(x < 0).assign(array({2.9, 4.0}));
  x(x < 5) <<= 1;
  EXPECT_THAT(x, Are({31, 20, 4, 4, 8}));
}

TEST(Selection, MayBeItsOwnIndex) {
  const NDArray x = array({1, 2, 0});
  x(x) = array({10, 20, 30});
  EXPECT_THAT(x, Are({30, 10, 20}));
}

TEST(Selection, OnceNamedIsAnOrdinaryCopy) {
  const NDArray x = counting({3});
  auto chosen = x(x > 0);
  chosen += 10;
  chosen(0) = 7;
  EXPECT_THAT(chosen, Are({7, 12}));
  chosen = zeros({4});
  EXPECT_THAT(chosen, Are({0, 0, 0, 0}));
  EXPECT_THAT(-x(x > 0), Are({-1, -2}));
  EXPECT_THAT(x, Are({0, 1, 2}));
}

TEST(Selection, AFailedWriteChangesNothing) {
  const NDArray x = counting({3}, DType::int8);
  EXPECT_THAT(error_of([&] { x(array({0, 3})) = 9; }), Says("index", "out of range"));
  EXPECT_THAT(error_of([&] { x(x > 0) = ones({3}); }), Says("assign", "[3] to [2]"));
  EXPECT_THAT(error_of([&] { x(x > 0) += 0.5; }), Says("add", "int8"));
  EXPECT_THAT(error_of([&] { broadcast_to(x, {2, 3})(array({0})) = 9; }), Says("assign", "broadcast"));
  EXPECT_THAT(x, Are({0, 1, 2}));
}

}  // namespace
}  // namespace ndtape::test
