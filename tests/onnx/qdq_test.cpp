// Models in the QDQ form run on the integer kernels. Scales are powers of two, so plain loops in double say exactly
// what every run must give.

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>

#include "ndtape/ndtape.hpp"
#include "onnx/models.hpp"
#include "support/arrays.hpp"
#include "support/profiles.hpp"
#include "support/simd_targets.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test::onnx {
namespace {

using std::int64_t;
using ::testing::HasSubstr;
using Numbers = std::vector<double>;

constexpr int uint8_type = 2, int8_type = 3, int32_type = 6;

Text integers(const Text& name, const Integers& shape, int type, const Integers& values) {
  return field(5, numbers(1, shape) + number(2, type) + field(8, name) + numbers(5, values));
}

Integers draws(int64_t count, int64_t least, int64_t most) {
  std::minstd_rand generator(static_cast<unsigned>(count));
  Integers all(count);
  for (int64_t& x : all) x = least + static_cast<int64_t>(generator() / 8) % (most - least + 1);
  return all;
}

/// A value of a model, as [examples, channels, rows, columns], and what it holds.
struct Tensor {
  double& at(int64_t n, int64_t c, int64_t i, int64_t j) {
    return cells[((n * shape[1] + c) * shape[2] + i) * shape[3] + j];
  }
  bool has(int64_t i, int64_t j) const { return i >= 0 && i < shape[2] && j >= 0 && j < shape[3]; }
  void fill(const std::function<double(int64_t, int64_t, int64_t, int64_t)>& f) {
    const int64_t plane = shape[2] * shape[3];
    for (int64_t i = 0; i < shape[0] * shape[1] * plane; ++i)
      cells.push_back(f(i / plane / shape[1], i / plane % shape[1], i % plane / shape[3], i % shape[3]));
  }

  Text name;
  Integers shape;
  Numbers cells = {};
};

struct Layer {
  int64_t outputs, kernel = 1, stride = 1, padding = 0, dilation = 1, groups = 1;
  int weight_type = int8_type;
  /// Added to the middle of the weights' range to give their zero point.
  int64_t skew = 0;
  bool per_channel = true, biased = true;
};

/// Writes a model and computes its values.
class Network {
 public:
  explicit Network(const Integers& shape, int activations = uint8_type) : type(activations), x{"x", shape} {
    for (const int64_t i : draws(shape[0] * shape[1] * shape[2] * shape[3], -140, 140))
      x.cells.push_back(static_cast<double>(i));
  }

  Tensor quantized(Tensor y, double scale) {
    const Text name = fresh(), s = name + "s", z = name + "z";
    const int64_t zero = type == int8_type ? -7 : 121;
    parts += floats(s, {}, {static_cast<float>(scale)}) + integers(z, {}, type, {zero}) +
             node("QuantizeLinear", {y.name, s, z}, {name + "q"}) +
             node("DequantizeLinear", {name + "q", s, z}, {name});
    for (double& cell : y.cells) cell = std::clamp(std::nearbyint(cell / scale), -121., 134.) * scale;
    y.name = name;
    return y;
  }

  /// Of an input in steps of 1. The result is too.
  Tensor conv(Tensor in, const Layer& l) {
    const Text name = fresh();
    const int64_t inputs = in.shape[1] / l.groups, terms = inputs * l.kernel * l.kernel;
    const int64_t middle = l.weight_type == int8_type ? 0 : 128, zero = middle + l.skew;
    const Integers weight = draws(l.outputs * terms, middle - 128, middle + 127), bias = draws(l.outputs, -3000, 3000);
    std::vector<float> scales(l.per_channel ? l.outputs : 1);
    for (int i = 0; i < std::ssize(scales); ++i) scales[i] = std::ldexp(1.F, -6 - i % 3 - std::ilogb(terms) / 2);
    const Integers each = l.per_channel ? Integers{l.outputs} : Integers{};
    const Text axis = int_attribute("axis", 0);
    parts += integers(name + "w", {l.outputs, inputs, l.kernel, l.kernel}, l.weight_type, weight) +
             floats(name + "s", each, scales) +
             integers(name + "z", each, l.weight_type, Integers(scales.size(), zero)) +
             node("DequantizeLinear", {name + "w", name + "s", name + "z"}, {name + "f"}, axis) +
             integers(name + "b", {l.outputs}, int32_type, bias) +
             node("DequantizeLinear", {name + "b", name + "s"}, {name + "c"}, axis) +
             node("Conv", {in.name, name + "f", l.biased ? name + "c" : ""}, {name},
                  ints_attribute("strides", {l.stride, l.stride}) + ints_attribute("pads", Integers(4, l.padding)) +
                      ints_attribute("dilations", {l.dilation, l.dilation}) + int_attribute("group", l.groups));
    Tensor y{name, windowed(in, l)};
    y.fill([&](int64_t n, int64_t c, int64_t row, int64_t column) {
      double sum = l.biased ? static_cast<double>(bias[c]) : 0;
      for (int64_t t = 0; t < terms; ++t) {
        const int64_t i = row * l.stride - l.padding + t / l.kernel % l.kernel * l.dilation;
        const int64_t j = column * l.stride - l.padding + t % l.kernel * l.dilation;
        const int64_t source = c / (l.outputs / l.groups) * inputs + t / l.kernel / l.kernel;
        if (in.has(i, j)) sum += in.at(n, source, i, j) * static_cast<double>(weight[c * terms + t] - zero);
      }
      return sum * scales[l.per_channel ? c : 0];
    });
    return quantized(y, 1);
  }

  Tensor max_pool(Tensor in) {
    Tensor y{fresh(), windowed(in, {in.shape[1], 3, 2, 1})};
    parts += node("MaxPool", {in.name}, {y.name},
                  ints_attribute("kernel_shape", {3, 3}) + ints_attribute("strides", {2, 2}) +
                      ints_attribute("pads", {1, 1, 1, 1}));
    y.fill([&](int64_t n, int64_t c, int64_t row, int64_t column) {
      double best = -HUGE_VAL;
      for (int64_t t = 0; t < 9; ++t) {
        const int64_t i = 2 * row - 1 + t / 3, j = 2 * column - 1 + t % 3;
        if (in.has(i, j)) best = std::max(best, in.at(n, c, i, j));
      }
      return best;
    });
    return y;
  }

  Tensor sum(const Tensor& a, Tensor b) {
    const Text name = fresh();
    parts += node("Add", {a.name, b.name}, {name});
    std::ranges::transform(a.cells, b.cells, b.cells.begin(), std::plus());
    return {name, b.shape, b.cells};
  }

  /// The runs are op by op, traced and planned.
  void expect(const Tensor& y, int64_t convolutions) const {
    const Graph graph = graph_of(x.shape, parts + node("Identity", {y.name}, {"y"}));
    const NamedArrays feeds{{"x", reshape(array(x.cells), Shape(x.shape)).astype(DType::float32)}};
    for (int run = 0; run < 3; ++run) {
      NDArray found;
      EXPECT_EQ(calls_of("requantized_conv", [&] { found = graph["y"].eval(feeds); }), convolutions);
      EXPECT_TRUE(found.to_vector<double>() == y.cells) << "run " << run;
    }
    EXPECT_TRUE(graph.explain({"y"}, feeds).compiled);
  }

  int type;
  Tensor x;
  Text parts;

 private:
  static Integers windowed(const Tensor& in, const Layer& l) {
    const auto size = [&](int axis) {
      return (in.shape[axis] + 2 * l.padding - (l.kernel - 1) * l.dilation - 1) / l.stride + 1;
    };
    return {in.shape[0], l.outputs, size(2), size(3)};
  }
  Text fresh() { return fmt::format("v{}", count_++); }

  int count_ = 0;
};

TEST(QdqConv, IsExactForAllWindowsOnEveryTarget) {
  const std::vector<std::pair<Integers, std::vector<Layer>>> cases{
      {{2, 3, 19, 37}, {{16, 5, 2, 2}, {16, 3, 1, 1, 1, 16}, {24}, {9, 1, 2}}},
      {{1, 5, 23, 70}, {{9, 3, 1, 1}, {9, 3, 2, 1, 1, 9}, {10, 2, 1, 3, 2}}},
      {{2, 3, 20, 18},
       {{70, 3, 1, 1, 1, 1, uint8_type, -128},
        {70, 3, 1, 1, 1, 70, int8_type, 127},
        {64, 1, 1, 0, 1, 1, int8_type, 9},
        {17, 2, 2, 0, 1, 1, uint8_type, -3}}},
      {{1, 2, 7, 7}, {{80}, {80, 3, 1, 0, 1, 80}, {100, 3}, {100, 2, 1, 2, 2, 100}, {40, 1, 1, 1}, {3, 3}}},
      {{2, 4, 6, 5},
       {{.outputs = 12, .weight_type = uint8_type, .per_channel = false},
        {.outputs = 8, .kernel = 3, .padding = 1, .skew = 5},
        {.outputs = 16, .biased = false},
        {.outputs = 8, .groups = 2},
        {8, 1, 20}}},
  };
  for (const auto& [shape, layers] : cases) {
    for (const int type : {uint8_type, int8_type}) {
      SCOPED_TRACE(fmt::format("{} of type {}", Shape(shape), type));
      Network net(shape, type);
      Tensor y = net.quantized(net.x, 1);
      for (const Layer& layer : layers) y = net.conv(y, layer);
      for_each_simd_target([&, count = std::ssize(layers)] { net.expect(y, count); });
    }
  }
}

TEST(QdqConv, TakesAnActivationWithOtherUsersAndPoolsItsBytes) {
  for (const int type : {uint8_type, int8_type}) {
    Network net({2, 3, 10, 13}, type);
    const Tensor x = net.quantized(net.max_pool(net.conv(net.quantized(net.x, 1), {72})), 1);
    const Tensor left = net.conv(x, {72}), right = net.conv(x, {72, 3, 1, 1, 1, 72});
    const Tensor y = net.max_pool(net.quantized(net.sum(net.sum(left, x), right), 4));
    for_each_simd_target([&] { net.expect(y, 3); });
  }
}

TEST(QdqConv, PlansOneSpatialAxis) {
  // Output channel c is c times the difference of neighbours, of which the first is padding.
  Integers differences;
  Numbers expected;
  for (int c = 0; c < 10; ++c) {
    differences.insert(differences.end(), {-c, c});
    expected.insert(expected.end(), {1. * c, 3. * c, -2. * c});
  }
  const Text parts =
      floats("s", {}, {1}) + uint8s("z", {}, {100}) + integers("wq", {10, 1, 2}, int8_type, differences) +
      node("QuantizeLinear", {"x", "s", "z"}, {"xq"}) + node("DequantizeLinear", {"xq", "s", "z"}, {"xf"}) +
      node("DequantizeLinear", {"wq", "s"}, {"w"}) + node("Conv", {"xf", "w"}, {"p"}, ints_attribute("pads", {1, 0})) +
      node("QuantizeLinear", {"p", "s", "z"}, {"yq"}) + node("DequantizeLinear", {"yq", "s", "z"}, {"y"});
  const Graph graph = graph_of({1, 1, 3}, parts);
  const auto run = [&] {
    EXPECT_THAT(graph["y"].eval({{"x", reshape(array({1.F, 4.F, 2.F}), {1, 1, 3})}}), Are(expected));
  };
  for (int i = 0; i < 3; ++i) EXPECT_EQ(calls_of("requantized_conv", run), 1);
}

TEST(QdqConv, MayChangeTheTypeOfItsActivations) {
  Network net({1, 4, 5, 5});
  const Tensor x = net.quantized(net.x, 1);
  net.type = int8_type;
  net.expect(net.conv(net.conv(x, {8, 3}), {8}), 1);
}

// In the models below x is in steps of 1/2, and the weight [[1, -2], [3, 4]] has scales of 1/4 and 1/2 along an axis.

const NamedArrays row{{"x", array({{1.1F, -3.F}})}};
const Text activation = floats("xs", {}, {0.5}) + uint8s("xz", {}, {10}) +
                        node("QuantizeLinear", {"x", "xs", "xz"}, {"xq"}) +
                        node("DequantizeLinear", {"xq", "xs", "xz"}, {"xf"});

Text weight(int axis) {
  return integers("wq", {2, 2}, int8_type, {1, -2, 3, 4}) + floats("ws", {2}, {0.25, 0.5}) +
         node("DequantizeLinear", {"wq", "ws"}, {"w"}, int_attribute("axis", axis));
}

Text bias(const std::vector<float>& scales = {0.125, 0.25}, const Integers& steps = {8, 4}, int64_t zero = 0) {
  return integers("bq", {2}, int32_type, steps) + floats("bs", {2}, scales) +
         integers("bz", {2}, int32_type, {zero, zero}) +
         node("DequantizeLinear", {"bq", "bs", "bz"}, {"b"}, int_attribute("axis", 0));
}

/// In steps of 1/4, from -8.
Text result(const Text& from = "p") {
  return floats("ys", {}, {0.25}) + uint8s("yz", {}, {32}) + node("QuantizeLinear", {from, "ys", "yz"}, {"yq"}) +
         node("DequantizeLinear", {"yq", "ys", "yz"}, {"y"});
}

const Text gemm = node("Gemm", {"xf", "w", "b"}, {"p"}), matmul = node("MatMul", {"xf", "w"}, {"p"});
const Text layer = activation + weight(1) + bias() + gemm + result();

void expect_run(const Graph& graph, const NamedArrays& feeds, const Numbers& y, int64_t integer_products,
                const Text& name = "y") {
  for (int run = 0; run < 3; ++run) {
    NDArray found;
    EXPECT_EQ(calls_of("quantized_matmul", [&] { found = graph[name].eval(feeds); }), integer_products);
    EXPECT_EQ(found.to_vector<double>(), y);
  }
}

void expect_row(const Text& parts, const Numbers& y, int64_t integer_products) {
  for (const int64_t rows : {1, -1}) expect_run(graph_of({rows, 2}, activation + parts), row, y, integer_products);
}

TEST(QdqMatrixProducts, MultiplyIntegers) {
  expect_row(weight(1) + matmul + result(), {-2, -7}, 1);
  expect_row(weight(1) + bias() + gemm + result(), {-1, -6}, 1);
  expect_row(weight(1) + bias() + matmul + node("Add", {"b", "p"}, {"t"}) + result("t"), {-1, -6}, 1);
  expect_row(weight(0) + bias() + node("Gemm", {"xf", "w", "b"}, {"p"}, int_attribute("transB", 1)) + result(),
             {2.75, -3.5}, 1);
  expect_row(weight(1) + bias({0.125, 0.25}, {24, 4}) + gemm + node("Relu", {"p"}, {"t"}) + result("t"), {1, 0}, 1);
}

TEST(QdqMatrixProducts, TakeTwoActivationsAndAWeightWithOtherUsers) {
  const Text turned = node("Transpose", {"xq"}, {"tq"}) + node("DequantizeLinear", {"tq", "xs", "xz"}, {"t"});
  expect_row(turned + node("MatMul", {"xf", "t"}, {"p"}) + result(), {10}, 1);
  const Text first = node("MatMul", {"xf", "w"}, {"h"}) + node("QuantizeLinear", {"h", "xs", "xz"}, {"hq"}) +
                     node("DequantizeLinear", {"hq", "xs", "xz"}, {"hf"});
  // The first result saturates, to [-2, -5].
  expect_row(weight(1) + first + node("MatMul", {"hf", "w"}, {"p"}) + result(), {-4.25, -8}, 2);
}

TEST(QdqMatrixProducts, StayInFloatsWhereIntegersWouldGiveSomethingElse) {
  expect_row(weight(0) + matmul + result(), {-4.25, -6.5}, 0);
  expect_row(weight(1) + bias({0.125, 0.5}) + gemm + result(), {-1, -5}, 0);
  expect_row(weight(1) + bias({0.125, 0.25}, {8, 4}, 2) + gemm + result(), {-1.25, -6.5}, 0);
  expect_row(weight(1) + bias({0.125, 0.25}, {-2147483647, 4}) + gemm + result(), {-8, -6}, 0);
  expect_row(weight(1) + floats("b", {2}, {1, 2}) + gemm + result(), {-1, -5}, 0);
  expect_row(weight(1) + node("Gemm", {"xf", "w"}, {"p"}, float_attribute("alpha", 0.5)) + result(), {-1, -3.5}, 0);
  const Text by_column = floats("ys", {2}, {0.25, 2}) + node("Neg", {"ys"}, {"n"}) +
                         node("QuantizeLinear", {"p", "n"}, {"yq"}) + node("DequantizeLinear", {"yq", "n"}, {"y"});
  expect_row(weight(1) + matmul + by_column, {-2, -8}, 0);
}

TEST(QdqMatrixProducts, LeaveShapesThatDoNotFitToTheNode) {
  EXPECT_THAT(error_of([] { graph_of({-1, -1}, layer)["y"].eval({{"x", ones({1, 3})}}); }), HasSubstr("linear: "));
}

TEST(QdqModels, UseWhatIsFedAndGiveWhatIsAskedFor) {
  const Graph graph = graph_of({1, 2}, layer);
  const auto with = [](const Text& name, const NDArray& value) {
    return NamedArrays{{"x", row.at("x")}, {name, value}};
  };
  expect_run(graph, with("xq", array({{14, 10}}).astype(DType::uint8)), {1.5, -1}, 1);
  expect_run(graph, with("xf", array({{0.25F, 0.F}})), {1, 0.75}, 0);
  expect_run(graph, with("w", array({{1.F, 0.F}, {0.F, 1.F}})), {2, -2}, 0);
  expect_run(graph, with("p", array({{3.F, 4.F}})), {3, 4}, 0);
  expect_run(graph, with("yq", array({{33, 34}}).astype(DType::uint8)), {0.25, 0.5}, 0);
  expect_run(graph, row, {28, 8}, 1, "yq");
  EXPECT_EQ(calls_of("quantized_matmul", [&] { EXPECT_THAT(graph.run({"y", "p"}, row).at("p"), Are({-1, -6})); }), 0);
  EXPECT_EQ(calls_of("quantized_matmul", [&] { EXPECT_THAT(graph.run({"y", "xf"}, row).at("xf"), Are({1, -3})); }), 1);
}

TEST(QdqModels, FollowAScaleThatIsFedOrSet) {
  Graph graph = graph_of(
      {1, 2}, activation + weight(1) + matmul + result("p") + node("Add", {"y", "xf"}, {"sum"}) + output("sum"));
  expect_run(graph, row, {-1, -10}, 1, "sum");
  // In steps of 2, x is [2, -4].
  expect_run(graph, {{"x", row.at("x")}, {"xs", scalar(2.F)}}, {-0.5, -12}, 0, "sum");
  graph.set("xs", scalar(2.F));
  expect_run(graph, row, {-0.5, -12}, 1, "sum");
}

TEST(QdqModels, KeepTheirStraightThroughGradients) {
  for (const Text& other : {Text(), node("Sign", {"xf"}, {"sign"})}) {
    const Text sum = other.empty() ? node("Identity", {"y"}, {"z"}) : node("Add", {"y", "sign"}, {"z"});
    const Graph graph = graph_of({1, 2}, fmt::format("{}{}{}{}", layer, other, sum, output("z")));
    const auto f = [&](const NDArray& x) { return ndtape::sum(graph["z"].eval({{"x", x}})); };
    const NDArray x = row.at("x");
    for (int run = 0; run < 3; ++run) {
      EXPECT_EQ(f(x).item<float>(), -7);
      EXPECT_THAT(graph.gradients("z", row).at("x"), Are({-0.75, 2.75}));
      EXPECT_THAT(graph.gradients("z", row, {.with_respect_to = {"xf"}}).at("xf"), Are({-0.75, 2.75}));
      EXPECT_THAT(graph.gradients("z", row, {.with_respect_to = {"w"}}).at("w"), Are({1, 1, -3, -3}));
      EXPECT_THAT(graph.gradients("z", row, {.with_respect_to = {"p"}}).at("p"), Are({1, 1}));
    }
    EXPECT_THAT(grad(compile(f))(x), Are({-0.75, 2.75}));
    EXPECT_THAT(grad(checkpoint(f))(x), Are({-0.75, 2.75}));
    EXPECT_THAT(jacobian(f, {.mode = Mode::forward})(x), Are({-0.75, 2.75}));
    EXPECT_THAT(vmap(f)(stack({x, x * 0})), Are({-7, 2}));
    EXPECT_THAT(grad([&](const NDArray& all) { return ndtape::sum(vmap(f)(all)); })(stack({x})), Are({-0.75, 2.75}));
  }
}

TEST(QdqModels, MultiplyIntegersInABranchAndAfterSaving) {
  const Text branches = graph_attribute("then_branch", layer + output("y")) +
                        graph_attribute("else_branch", node("Identity", {"x"}, {"same"}) + output("same"));
  const Graph branching = imported(
      model(input("x", {1, 2}) + input("c", {}, bool_type) + node("If", {"c"}, {"r"}, branches) + output("r"), 21));
  const auto run = [&] { EXPECT_THAT(branching["r"].eval({{"x", row.at("x")}, {"c", scalar(true)}}), Are({-1, -6})); };
  EXPECT_EQ(calls_of("quantized_matmul", run), 1);
  // A profiler does not see into a branch that is being traced.
  run();
  EXPECT_EQ(calls_of("quantized_matmul", run), 1);

  const TemporaryFolder folder;
  graph_of({1, 2}, layer).save(folder / "model.ndtape");
  expect_run(Graph::load(folder / "model.ndtape"), row, {-1, -6}, 1);
  export_onnx(folder / "model.onnx", graph_of({1, 2}, layer));
  EXPECT_THAT(import_onnx(folder / "model.onnx")["y"].eval(row), Are({-1, -6}));
}

}  // namespace
}  // namespace ndtape::test::onnx
