#include "ndtape/ops/lists.hpp"

#include "ndtape/graph/control_flow.hpp"
#include "ndtape/graph/graph.hpp"
#include "ndtape/minimal.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using namespace detail::ops;

ArraySpec any_doubles() { return {Shape::unknown(), DType::float64}; }

TEST(Lists, LeaveTheListThatTheyCameFromAsItWas) {
  const NDArray list = list_unstack(counting({20}));
  EXPECT_THAT(list_get(list_set(list, -2, scalar(50.0)), 18, any_doubles()), Are({50}));
  EXPECT_TRUE(array_equal(list_stack(list, any_doubles()), counting({20})));
}

TEST(Lists, InsertEraseScatterAndSplit) {
  const NDArray list = list_unstack(counting({3}));
  EXPECT_THAT(list_stack(list_insert(list, 1, scalar(7.0)), any_doubles()), Are({0, 7, 1, 2}));
  EXPECT_THAT(list_stack(list_erase(list, 0), any_doubles()), Are({1, 2}));
  EXPECT_THAT(list_stack(list_scatter(list, array({4, 0}), array({8.0, 9.0})), {{}, DType::float64}),
              Are({9, 1, 2, 0, 8}));
  EXPECT_THAT(list_gather(list, array({2, 0}), any_doubles()), Are({2, 0}));
  EXPECT_THAT(list_get(list_split(counting({5}), scalar(2)), -1, any_doubles()), Are({4}));
  EXPECT_THAT(list_concat(list_erase(list_split(counting({5}), array({2, 0, 3})), 0), any_doubles()), Are({2, 3, 4}));
  EXPECT_EQ(list_stack(scalar(0), {{2}, DType::float64}).shape(), (Shape{0, 2}));
}

TEST(Lists, RefuseWhatTheyDoNotHold) {
  const NDArray list = list_unstack(counting({3}));
  EXPECT_THAT(error_of([&] { return list_get(list, 3, any_doubles()); }), Says("list_get", "out of range"));
  EXPECT_THAT(error_of([&] { return list_get(scalar(2), 1, any_doubles()); }), Says("list_get", "not set"));
  EXPECT_THAT(error_of([&] { return list_get(list, 0, {{}, DType::int8}); }), Says("list_get", "not int8"));
  EXPECT_THAT(error_of([&] { return list_length(scalar(std::int64_t{1} << 40)); }), Says("list_length", "elements"));
  EXPECT_THAT(error_of([&] { return list_split(counting({5}), array({2, 2})); }), Says("list_split", "add up to 4"));
}

TEST(Lists, CarryGradientsThroughALoopOfAGraph) {
  Graph graph;
  const Variable x = graph.placeholder("x", {-1}, DType::float64);
  const NDArray items = list_unstack(x);
  const std::vector<NDArray> last =
      while_loop([&](const NDArray& i, const NDArray&) { return i < list_length(items); },
                 [&](const NDArray& i, const NDArray& squares) {
                   return std::vector{i + 1, list_append(squares, square(list_get(items, i, any_doubles())))};
                 },
                 {scalar(std::int64_t{0}), scalar(std::int64_t{0})});
  graph.name("y", list_stack(last[1], any_doubles()));
  EXPECT_THAT(graph["y"].eval({{"x", counting({4})}}), Are({0, 1, 4, 9}));
  EXPECT_THAT(graph.gradients("y", {{"x", counting({4})}}).at("x"), Are({0, 2, 4, 6}));
}

}  // namespace
}  // namespace ndtape::test
