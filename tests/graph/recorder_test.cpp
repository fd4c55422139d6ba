#include "ndtape/testing.hpp"
#include "support/gradients.hpp"
#include "support/random_program.hpp"

namespace ndtape::test {
namespace {

using Arg = const NDArray&;
using testing::AllClose;

Graph recorded(const std::function<NDArray(Arg)>& f, Arg x, const Shape& shape) {
  Recorder recorder;
  recorder.input("x", x, shape);
  recorder.output("y", f(x));
  return recorder.finish();
}

/// Records on one row, and holds the graph against the function on three.
void expect_same_at_another_batch_size(const std::function<NDArray(Arg)>& f) {
  const Graph graph = recorded(f, sin(counting({1, 4})), {-1, 4});
  const NDArray other = cos(counting({3, 4}));
  EXPECT_THAT(graph["y"].eval({{"x", other}}), AllClose(f(other.copy())));
  EXPECT_THAT(graph.gradients("y", {{"x", other}}).at("x"), AllClose(grad(f)(other)));
}

TEST(Recorder, KeepsDeclaredDimensionsFree) {
  expect_same_at_another_batch_size([](Arg x) { return mean(relu(linear(x, counting({2, 4}), ones({2})))); });
  expect_same_at_another_batch_size([](Arg x) { return loss::cross_entropy(x, argmax(x, 1)); });
  expect_same_at_another_batch_size([](Arg x) { return x(range(0, 1)) * 10 + x(-1) + sum(x); });
  expect_same_at_another_batch_size([](Arg x) { return split(x, 2, 1)[1] * reshape(transpose(x), {-1})(1); });
  expect_same_at_another_batch_size([](Arg x) { return reshape(x, flip(shape_of(x))) + sum(x(x > 0)); });
}

TEST(Recorder, FollowsWritesThroughViews) {
  expect_same_at_another_batch_size([](Arg x) {
    const NDArray y = x * 2, column = y(all(), 0), before = square(y);
    y(-1) = 7;
    transpose(y)(range(0, 2)) *= column;
    y(y < 0) = -1;
    y += before;
    return y * column(all(), newaxis);
  });
}

TEST(Recorder, FollowsValuesIntoAnArrayThatWasAConstant) {
  const auto f = [](Arg x) {
    NDArray buffer = ones({2, 2}, DType::float64);
    buffer(0) = x;
    buffer(1, 1) += x(0);
    return buffer;
  };
  EXPECT_THAT(recorded(f, array({1.0, 2.0}), {2})["y"].eval({{"x", array({5.0, 6.0})}}), Are({5, 6, 1, 6}));
}

TEST(Recorder, TracesAViewFromBeforeTheRecording) {
  const NDArray memory = counting({2, 2}), x = memory(0), last = x(-1), other_row = memory(1);
  const auto f = [&](Arg) { return last * other_row; };
  EXPECT_THAT(recorded(f, x, {2})["y"].eval({{"x", array({0.0, 10.0})}}), Are({20, 30}));
  EXPECT_THAT(error_of([&] { recorded(f, x, {-1}); }), ::testing::HasSubstr("cannot be traced"));
}

TEST(Recorder, GivesWhatRandomProgramsGive) {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    const auto f = [&](Arg x) { return RandomProgram(seed, {x(0), x(1)}).run(); };
    const NDArray other = cos(counting({2, 3, 4}));
    EXPECT_THAT(recorded(f, sin(counting({2, 3, 4})), {2, 3, 4})["y"].eval({{"x", other}}), AllClose(f(other.copy())))
        << seed;
  }
}

TEST(Recorder, RecordsABackwardPass) {
  const auto f = [](Arg x) {
    const NDArray y = exp(x);
    NDArray z = y * y(0);
    y.assign(0);
    return z;
  };
  const NDArray other = array({0.5, -1.0});
  EXPECT_THAT(recorded(grad(f), array({1.0, 2.0}), {2})["y"].eval({{"x", other}}), AllClose(grad(f)(other)));
}

TEST(Recorder, MakesVariablesOfDeclaredArraysAndDropsWhatNoOutputNeeds) {
  const NDArray x = scalar(1.0), w = array({2.0}), c = array({3.0});
  Recorder recorder;
  recorder.input("x", x);
  recorder.variable("w", w);
  exp(x * c);
  recorder.output("y", x * w + c * 2);
  const Graph graph = recorder.finish();
  EXPECT_EQ(graph.variables().size(), 5U) << graph;
  EXPECT_THAT(graph.gradients("y", {{"x", scalar(4.0)}}).at("w"), Are({4}));
  EXPECT_THAT(error_of([&] { recorder.output("z", x); }), Says("Recorder::output", "finish()"));
}

TEST(Recorder, DrawsAfreshAtEachRun) {
  const Graph graph = recorded([](Arg x) { return x * random::normal({3}); }, ones({3}), {3});
  random::seed(5);
  const NDArray first = random::normal({3}), second = random::normal({3});
  random::seed(5);
  for (const NDArray& expected : {first, second}) EXPECT_THAT(graph["y"].eval({{"x", ones({3})}}), AllClose(expected));
  EXPECT_THAT(testing::validate_graph(graph, {{"x", ones({3})}}), testing::Passes());
}

TEST(Recorder, RecordsACustomOpAsOneNode) {
  const auto op = custom_op("raw", [](Arg x) { return scalar(x.item<double>() * 2); });
  EXPECT_THAT(recorded(op, scalar(1.0), {})["y"].eval({{"x", scalar(4.0)}}), Are({8}));
}

TEST(Recorder, ReportsAReadOfWhatDependsOnAnInput) {
  const NDArray x = scalar(1.0), constant = scalar(2.0);
  Recorder recorder;
  recorder.input("x", x);
  EXPECT_EQ((constant * 2).item<double>(), 4);
  EXPECT_THAT(error_of([&] { (void)static_cast<bool>(x > 0); }), Says("Recorder", "freeze"));
  EXPECT_THAT(error_of([&] { (x * 2).data<double>(); }), Says("Recorder", "freeze"));
  EXPECT_THAT(error_of([&] {
                cond(
                    x > 0, [&] { return x; }, [&] { return -x; });
              }),
              Says("cond", "freeze"));
  EXPECT_THAT(error_of([&] { recorder.input("again", x); }), Says("Recorder::input", "already recorded"));
  EXPECT_THAT(error_of([&] { recorder.input("c", constant, {3}); }), Says("Recorder::input", "[3]"));
  EXPECT_THAT(error_of([] { const Recorder second; }), Says("Recorder", "already recording"));
}

}  // namespace
}  // namespace ndtape::test
