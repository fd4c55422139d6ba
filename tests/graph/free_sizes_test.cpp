#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using X = const NDArray&;
using Function = std::function<NDArray(X)>;
using ::testing::HasSubstr;

Graph built(const Function& f) {
  Graph graph;
  graph.name("y", f(graph.placeholder("x", {-1, 2}, DType::float64)));
  return graph;
}

Graph recorded(const Function& f, std::int64_t batch = 1) {
  const NDArray x = sin(counting({batch, 2}));
  Recorder recorder;
  recorder.input("x", x, {-1, 2});
  recorder.output("y", f(x));
  return recorder.finish();
}

void expect_same_at_five_rows(const Graph& graph, const Function& f) {
  const NDArray x = cos(counting({5, 2}));
  EXPECT_THAT(graph["y"].eval({{"x", x}}), testing::AllClose(f(x.copy())));
}

TEST(FreeSizes, AreNeverReadAsNumbers) {
  const std::vector<Function> readers{
      [](X x) { return sum(x) / x.shape()[0]; },
      [](X x) { return sum(x) / (x * 2).size(); },
      [](X x) { return sum(x) / transpose(x).shape()[-1]; },
      [](X x) { return sum(x) / *Shape(x.shape()).begin(); },
      [](X x) { return sum(x) / x(x > 0).shape()[0]; },
      [](X x) { return x + random::normal(x.shape()); },
      [](X x) { return random::permutation(x); },
  };
  for (const Function& f : readers) {
    EXPECT_THAT(error_of([&] { built(f); }), HasSubstr("shape_of")) << &f - readers.data();
    EXPECT_THAT(error_of([&] { recorded(f); }), HasSubstr("shape_of")) << &f - readers.data();
  }
}

TEST(FreeSizes, LeaveTheOthersAndWholeShapesToBeUsed) {
  const std::vector<Function> functions{
      [](X x) { return sum(x) / x.shape()[1]; },
      [](X x) {
        return einsum("ij,ij->i", {x, x}) + var(x, 1) + sum(split(x, 2, 1)[0], 1) + norm2(x(x > 0));
      },
      [](X x) { return reshape(flatten(x) * 2, x.shape()); },
      [](X x) { return cumsum(broadcast_to(sum(x, 0), x.shape()), 0); },
      [](X x) { return nn::Flatten()(expand_dims(x, 1)); },
      [](X x) { return x / shape_of(x)(0); },
  };
  for (const Function& f : functions) {
    SCOPED_TRACE(&f - functions.data());
    expect_same_at_five_rows(built(f), f);
    expect_same_at_five_rows(recorded(f), f);
  }
  EXPECT_EQ(built([](X x) { return x * 2; })["y"].shape(), (Shape{-1, 2}));
}

TEST(FreeSizes, AreFollowedThroughARecordingsWritesAndGradients) {
  const NDArray w = array({0.5, -1.0});
  const std::vector<Function> functions{
      [](X x) { return cumsum(ones(x.shape(), DType::float64), 0); },
      [](X x) { return zeros(x.shape(), DType::float64).assign(sum(x, 0)); },
      [](X x) { return (x * 2).assign(x(range(0, 1))); },
      [&](X x) { return grad([&](X v) { return mean(square(x * v + v)); })(w); },
      [&](X x) { return grad([&](X v) { return mean(sin(v * w), 0); })(x); },
      [&](X x) {
        return grad([&](X v) { return tanh(matmul(x, v)); })(counting({2, 2}));
      },
  };
  for (const Function& f : functions) {
    SCOPED_TRACE(&f - functions.data());
    for (const std::int64_t batch : {1, 3}) expect_same_at_five_rows(recorded(f, batch), f);
  }
}

TEST(FreeSizes, RefuseAGradientThatWouldHoldForOneSize) {
  const std::vector<Function> functions{
      [](X x) { return x(-1) * x(0); },
      [](X x) { return loss::cross_entropy(x, argmax(x, 1)); },
  };
  for (const Function& f : functions) EXPECT_THAT(error_of([&] { recorded(grad(f)); }), HasSubstr("shape_of"));
}

TEST(FreeSizes, AreNumbersAgainAfterTheRecording) {
  const NDArray x = ones({3, 2});
  Recorder recorder;
  recorder.input("x", x, {-1, 2});
  const Shape& shape = x.shape();
  recorder.finish();
  EXPECT_EQ(shape[0], 3);
  EXPECT_EQ(x.size(), 6);
}

}  // namespace
}  // namespace ndtape::test
