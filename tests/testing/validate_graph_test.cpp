#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using Arg = const NDArray&;
using ::testing::AllOf;
using ::testing::HasSubstr;
using testing::validate_graph;

TEST(ValidateGraph, PassesASoundGraphAndLeavesItsStateAlone) {
  Graph graph;
  const Variable total = graph.variable("total", scalar(1.0));
  graph.name("y", graph.assign(total, total * graph.placeholder("x", {}, DType::float64)));
  const testing::Validation result = validate_graph(graph, {{"x", scalar(3.0)}}, {.expected = {{"y", scalar(3.0)}}});
  EXPECT_THAT(to_string(result),
              AllOf(HasSubstr("passed"), HasSubstr("a save and a load"), HasSubstr("gradients to order 1")));
  EXPECT_THAT(graph.get("total"), Are({1}));
}

TEST(ValidateGraph, FindsEachKindOfFault) {
  int calls = 0;
  Graph graph;
  const Variable x = graph.variable("x", array({1.0, 2.0}));
  graph.name("wrong_rule", custom_op("doubled", exp, [](Arg g, Arg y, Arg) { return g * y * 2; })(x));
  graph.name("unsteady", custom_op("counting", [&](Arg v) { return v * ++calls; })(x));
  graph.name("unfed", x + graph.placeholder("p", {}));
  const auto report = [&](const testing::ValidateGraphOptions& options) {
    const testing::Validation result = validate_graph(graph, {}, options);
    EXPECT_FALSE(result.ok());
    return to_string(result);
  };
  EXPECT_THAT(report({.expected = {{"x", array({1.0, 3.0})}}}),
              AllOf(HasSubstr("\"x\" differs from the expected"), HasSubstr("[1]  is 2")));
  EXPECT_THAT(report({.gradients_of = {"wrong_rule"}}), HasSubstr("culprit  doubled"));
  EXPECT_THAT(report({.gradients_of = {"unsteady"}, .order = 0}), HasSubstr("after a save and a load"));
  EXPECT_THAT(report({}), HasSubstr("\"p\" needs a feed"));
}

}  // namespace
}  // namespace ndtape::test
