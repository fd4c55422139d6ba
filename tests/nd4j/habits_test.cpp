// What users of ND4J and SameDiff do with arrays, ops and graphs, in ndtape's spelling.

#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using testing::AllClose, testing::Passes;

NDArray drawn(const Shape& shape) { return random::normal(shape, DType::float64); }

class Nd4j : public ::testing::Test {
 protected:
  Nd4j() { random::seed(12345); }
  Graph graph;
};

TEST_F(Nd4j, ReductionsInsideALossOfLargeValuesNeedNoTunedTolerance) {
  for (const char* op :
       {"mean", "sum", "stddev", "min", "max", "var", "prod", "norm1", "norm2", "normmax", "argmax", "argmin"}) {
    for (const int axis : {0, 1, 2}) {
      Graph g;
      const NDArray reduced =
          find_op(op).run({g.placeholder("in", {-1, 4, 5}, DType::float64) * 2}, {{"axes", axis}})[0];
      const NDArray label = g.variable("label", sum(drawn({3, 4, 5}), axis) * 1000);
      g.mark_loss(g.name("loss", mean(square(label - (reduced + 1.0)))).name());
      EXPECT_THAT(testing::validate_graph(g, {{"in", drawn({3, 4, 5}) * 1000}}), Passes()) << op << axis;
    }
  }
}

TEST_F(Nd4j, BothOperandsBroadcastAndReversedFormsSwapThem) {
  const auto all_six = [](NDArray a, NDArray b) { return std::vector{a + b, a - b, a * b, a / b, b - a, b / a}; };
  for (const auto& [a, b] : {std::pair<Shape, Shape>{{3, 1}, {1, 4}}, {{3, 1, 5}, {1, 4, 1}}, {{1, 6}, {3, 2, 2, 1}}})
    EXPECT_THAT(check_gradients(all_six, {drawn(a) * 100, drawn(b) * 100}), Passes());
  for (const DType dtype : {DType::float64, DType::float16, DType::int32})
    EXPECT_THAT(stack({8 - full({}, 2, dtype), 8 / full({}, 2, dtype)}), Are({6, 4}));
}

TEST_F(Nd4j, ViewsOfEveryLayoutAreDifferentiated) {
  const auto spreads = [](NDArray x) {
    const NDArray views[] = {expand_dims(x, 1), slice(x, {1, 2}, {2, -1}), flatten(x, Order::f),
                             strided_slice(x, {0, 3}, {0, 0}, {1, -2}, {.end_mask = 1})};
    return stack({stddev(views[0], all(), {.correction = 1}), stddev(views[1]), stddev(views[2]), stddev(views[3])});
  };
  for (const NDArray& x : testing::layouts(drawn({3, 4}))) EXPECT_THAT(check_gradients(spreads, {x}), Passes());
  EXPECT_THAT(error_of([] { slice(ones({3, 4}), {1, 1}, {3, 4}); }), Says("slice", "overruns"));
}

TEST_F(Nd4j, OneLineConveniencesHaveASpelling) {
  const NDArray x = counting({2, 2}), v = array({10.0, 100.0});
  EXPECT_THAT(x * v, Are({0, 100, 20, 300}));
  EXPECT_THAT(x * v(all(), newaxis), Are({0, 10, 200, 300}));
  EXPECT_THAT(x * (1 - x), Are({0, 0, -2, -6}));
  EXPECT_THAT(where(abs(x) < 2, v, x), Are({10, 100, 2, 3}));
  EXPECT_THAT(take(x, array({1, 0}), 1), Are({1, 0, 3, 2}));
  EXPECT_THAT(x(range(1, 2), range(0, 1)), Are({2}));
  clip(in_place(x), 1, 2);
  EXPECT_THAT(x, Are({1, 1, 2, 2}));
}

TEST_F(Nd4j, OpsRunByNameIntoGivenArrays) {
  const NDArray x = full({2}, 4.5), out = empty({7});
  find_op("add").run_into({x}, {x, full({2}, 2.0)});
  find_op("floor").run_into({x}, {x});
  EXPECT_THAT(x, Are({6, 6}));
  find_op("pad_by").run_into({out}, {ones({5}), array({{1, 1}})}, {{"value", 10}});
  EXPECT_THAT(out, Are({10, 1, 1, 1, 1, 1, 10}));
  EXPECT_EQ(find_op("merge_max").infer({ones({5, 2}, DType::float32, Order::f), ones({5, 2})})[0].shape, (Shape{5, 2}));
  EXPECT_THAT(find_op("norm1").backward({array({{-1.0, 2.0}, {3.0, -4.0}})}, {array({5.0, 7.0})}, {{"axes", 0}})[0],
              Are({-5, 7, 5, -7}));
  EXPECT_THAT(error_of([&] { find_op("add").run_into({out}, {x, x}); }), Says("add", "shape"));
}

TEST_F(Nd4j, ABadConvolutionIsRefusedAsTheGraphIsBuilt) {
  const NDArray in = graph.variable("in", zeros({3, 3, 28})),
                weight = permute(graph.variable("w", zeros({2, 3, 4})), {2, 1, 0});
  EXPECT_THAT(error_of([&] { conv1d(in, weight, {}, {.stride = 0, .padding = -1}); }), Says("conv1d", "padding is -1"));
  EXPECT_EQ(conv1d(in, weight).shape(), (Shape{3, 4, 27}));
}

TEST_F(Nd4j, NetworkOpsValidateInAGraph) {
  const NDArray x = counting({3, 4}) + 1, w = drawn({4, 2}), b = drawn({2}), gain = drawn({4});
  const Variable in = graph.variable("in", x);
  const auto [means, variances] = moments(in, 0);
  graph.name("moments", means + variances);
  graph.name("layer", relu_layer(in, graph.variable("w", w), graph.variable("b", b)));
  graph.name("normed", layer_norm(in, graph.variable("gain", gain), {}, {.epsilon = 0}));
  graph.name("padded", pad(in(0), graph.constant("widths", array({{1, 0}})), {.value = 10}));
  const NamedArrays expected{{"moments", array({5.0, 6.0, 7.0, 8.0}) + 32.0 / 3},
                             {"layer", maximum(matmul(x, w) + b, 0)},
                             {"normed", tile(array({-3.0, -1.0, 1.0, 3.0}) / std::sqrt(5) * gain, {3, 1})},
                             {"padded", array({10.0, 1.0, 2.0, 3.0, 4.0})}};
  EXPECT_THAT(testing::validate_graph(graph, {}, {.expected = expected}), Passes());
}

TEST_F(Nd4j, ASwitchRunsOneBranch) {
  const auto [no, yes] = switch_on(graph.placeholder("x", {2}), graph.placeholder("b", {}, DType::boolean));
  const Variable merged = merge(no + 1, yes + 10);
  EXPECT_THAT(merged.eval({{"x", zeros({2})}, {"b", scalar(true)}}), Are({10, 10}));
  EXPECT_THAT(merged.eval({{"x", zeros({2})}, {"b", scalar(false)}}), Are({1, 1}));
}

TEST_F(Nd4j, AnArrayFromAClosedWorkspaceIsRefused) {
  Workspace workspace("WS");
  NDArray x;
  {
    const auto scope = workspace.open();
    x = zeros({10});
    EXPECT_THAT(sum(x + 1), Are({10}));
  }
  EXPECT_THAT(error_of([&] { x + 1; }), Says("add", "WS"));
}

TEST_F(Nd4j, TheLastStepFollowsTheMaskWithTimeOnTheLastAxis) {
  EXPECT_THAT(last_time_step(counting({2, 2, 3}), array({{1, 1, 0}, {1, 0, 1}}), {.time_axis = 2}), Are({1, 4, 8, 11}));
}

// The gradients below are derived by hand, for z before the activation.

struct Nd4jGradients : Nd4j {
  template <class F> NDArray slope(const F& f, const NDArray& upstream = {}) const {
    Tape tape;
    tape.watch(z);
    return tape.gradient(f(z), z, upstream);
  }

  const NDArray z = drawn({3, 4}), labels = softmax(drawn({3, 4})), weights = array({0.5, 1.0, 2.0, 3.0});
  const NDArray rows = array({{1.0}, {0.0}, {1.0}}), p = sigmoid(z);
};

TEST_F(Nd4jGradients, OfWeightedMulticlassCrossEntropy) {
  const loss::ClassOptions options{.mask = rows(all(), 0), .reduction = Reduction::sum, .class_weights = weights};
  const NDArray weighted = labels * weights;
  EXPECT_THAT(slope([&](NDArray x) { return loss::cross_entropy(x, labels, options); }),
              AllClose((softmax(z) * sum(weighted, 1, {.keepdims = true}) - weighted) * rows));
  loss::ClassOptions of_probabilities = options;
  of_probabilities.from_probabilities = true;
  EXPECT_THAT(slope([&](NDArray x) { return loss::cross_entropy(sigmoid(x), labels, of_probabilities); }),
              AllClose(-weighted * (1 - p) * rows));
}

TEST_F(Nd4jGradients, OfClippedBinaryCrossEntropyWithAMaskForEachOutput) {
  const NDArray mask = drawn({3, 4}) > 0;
  const loss::BinaryOptions options{
      .weights = weights, .mask = mask, .reduction = Reduction::sum, .from_probabilities = true};
  EXPECT_THAT(slope([&](NDArray x) { return loss::binary_cross_entropy(sigmoid(x), labels, options); }),
              AllClose((p - labels) * weights * mask));
}

TEST_F(Nd4jGradients, OfTheSquaredLogarithmicAndTheAbsoluteError) {
  EXPECT_THAT(
      slope([&](NDArray x) { return loss::msle(sigmoid(x), labels, {.weights = weights, .mask = rows, .axes = 1}); }),
      AllClose(2.0 / 4 / (p + 1) * log((p + 1) / (labels + 1)) * weights * p * (1 - p) * rows));
  EXPECT_THAT(slope([&](NDArray x) {
                return loss::l1(x, labels, {.weights = weights, .reduction = Reduction::mean_by_weight});
              }),
              AllClose(sign(z - labels) * weights / (3 * 6.5)));
}

TEST_F(Nd4jGradients, OfBatchNorm) {
  const nn::BatchNorm layer(4, {}, {.dtype = DType::float64});
  layer.weight().assign(weights);
  const NDArray g = drawn({3, 4}), centred = z - mean(z, 0), scale = pow(var(z, 0) + 1e-5, -0.5),
                by_normed = g * weights;
  const NDArray by_variance = sum(by_normed * centred, 0) * -0.5 * pow(scale, 3), by_mean = -sum(by_normed, 0) * scale;
  Tape tape;
  tape.watch({z, layer.weight(), layer.bias()});
  const std::vector<NDArray> found = tape.gradient(layer(z), {z, layer.weight(), layer.bias()}, g);
  EXPECT_THAT(found[0], AllClose(by_normed * scale + centred * by_variance * (2.0 / 3) + by_mean / 3));
  EXPECT_THAT(found[1], AllClose(sum(g * centred * scale, 0)));
  EXPECT_THAT(found[2], AllClose(sum(g, 0)));
}

TEST_F(Nd4jGradients, OfTheElementwiseMultiplicationLayer) {
  const nn::ElementwiseMultiplication layer(4, sigmoid, {.dtype = DType::float64});
  layer.weight().assign(weights);
  const NDArray y = sigmoid(z * weights), g = drawn({3, 4}), delta = g * y * (1 - y);
  Tape tape;
  tape.watch({z, layer.weight(), layer.bias()});
  const std::vector<NDArray> found = tape.gradient(layer(z), {z, layer.weight(), layer.bias()}, g);
  EXPECT_THAT(found[0], AllClose(delta * weights));
  EXPECT_THAT(found[1], AllClose(sum(z * delta, 0)));
  EXPECT_THAT(found[2], AllClose(sum(delta, 0)));
}

}  // namespace
}  // namespace ndtape::test
