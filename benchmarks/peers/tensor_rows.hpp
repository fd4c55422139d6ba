#pragma once

// The rows of the two libraries that have gradients. `L` spells what they name differently; the rest is found by the
// arguments' namespace.

#include <cstdint>
#include <vector>

#include "rows.hpp"

namespace peers {

template <class L> class TensorRows {
  using Array = typename L::Array;
  using Arrays = std::vector<Array>;
  using Sizes = std::vector<std::int64_t>;
  using In = const Array&;

 public:
  static void add() {
    add_arithmetic();
    add_convolutions();
    add_training();
  }

 private:
  template <class F> static void row(const std::string& name, const Sizes& first, const Sizes& second, F f) {
    add_row(name, L::name, [=](benchmark::State& state) {
      const Array a = L::normal(first), b = L::normal(second);
      time(state, [&] { return f(a, b); });
    });
  }

  static void add_arithmetic() {
    const Sizes square{2048, 2048};
    row("add_16", {16}, {16}, [](In a, In b) { return a + b; });
    row("sum_16", {16}, {}, [](In a, In) { return sum(a); });
    row("matmul_4", {4, 4}, {4, 4}, [](In a, In b) { return matmul(a, b); });
    row("add", square, square, [](In a, In b) { return a + b; });
    row("add_row", square, {2048}, [](In a, In b) { return a + b; });
    row("add_short_rows", {1000000, 3}, {3}, [](In a, In b) { return a + b; });
    row("add_transposed", square, square, [](In a, In b) { return a + swapaxes(b, 0, 1); });
    row("exp", square, {}, [](In a, In) { return exp(a); });
    row("tanh", square, {}, [](In a, In) { return tanh(a); });
    row("sum", square, {}, [](In a, In) { return sum(a); });
    row("sum_axis_0", square, {}, [](In a, In) { return sum(a, 0); });
    row("sum_middle_axis", {200, 101, 200}, {}, [](In a, In) { return sum(a, 1); });
    row("softmax", square, {}, [](In a, In) { return softmax(a, 1); });
    const auto polynomial = [](In a, In b) { return ((a * b + 2) * a - b) * (a + b) - 1; };
    row("polynomial", square, square, polynomial);
    row("polynomial_compiled", square, square, L::compiled(polynomial));
    row("matmul_batched_8", {4096, 8, 8}, {4096, 8, 8}, [](In a, In b) { return matmul(a, b); });
    for (const std::int64_t n : {256, 1024})
      row("matmul_" + std::to_string(n), {n, n}, {n, n}, [](In a, In b) { return matmul(a, b); });
  }

  /// Forward and backward.
  static void convolution(const std::string& name, const Sizes& x, const Sizes& weight, int stride, int groups) {
    add_row(name, L::name, [=](benchmark::State& state) {
      const Arrays p{L::parameter(x), L::parameter(weight)};
      time(state, [&] { return L::gradients(p, [&] { return sum(L::conv(p[0], p[1], stride, groups)); }); });
    });
  }

  static void add_convolutions() {
    convolution("conv_3x3", {4, 64, 56, 56}, {64, 64, 3, 3}, 1, 1);
    convolution("conv_strided", {4, 64, 56, 56}, {128, 64, 3, 3}, 2, 1);
    convolution("conv_depthwise", {8, 128, 28, 28}, {128, 1, 3, 3}, 1, 128);
    convolution("conv_1x1", {8, 128, 28, 28}, {128, 128, 1, 1}, 1, 1);
  }

  /// A step of Adam on the mean square of what `model(parameters, x)` gives.
  template <class Model>
  static void training(const std::string& name, const Sizes& x, const std::vector<Sizes>& shapes, Model model,
                       bool compiled = false) {
    add_row(name, L::name, [=](benchmark::State& state) {
      Arrays p;
      for (const Sizes& shape : shapes) p.push_back(L::parameter(shape));
      const Array input = L::normal(x);
      const auto step = L::stepper(p, [&](In batch) { return mean(square(model(p, batch))); });
      const auto planned = L::compiled(step);
      time(state, [&] { return compiled ? planned(input) : step(input); });
    });
  }

  static void add_training() {
    const auto mlp = [](const Arrays& p, In x) {
      return linear(relu(linear(relu(linear(x, p[0], p[1])), p[2], p[3])), p[4], p[5]);
    };
    const std::vector<Sizes> tiny{{32, 8}, {32}, {32, 32}, {32}, {4, 32}, {4}};
    training("train_tiny_mlp", {16, 8}, tiny, mlp);
    training("train_tiny_mlp_compiled", {16, 8}, tiny, mlp, true);
    training("train_mlp", {128, 784}, {{256, 784}, {256}, {128, 256}, {128}, {10, 128}, {10}}, mlp);
    training("train_cnn", {64, 1, 28, 28}, {{32, 1, 3, 3}, {64, 32, 3, 3}, {10, 3136}}, [](const Arrays& p, Array x) {
      for (int layer = 0; layer < 2; ++layer) x = L::halved(relu(L::conv(x, p[layer], 1, 1)));
      return linear(reshape(x, {64, -1}), p[2]);
    });
    const std::vector<Sizes> block{{256, 256},  {256, 256},  {256, 256}, {256, 256},
                                   {1024, 256}, {256, 1024}, {256},      {256}};
    training("train_transformer", {8, 128, 256}, block, [](const Arrays& p, In x) {
      const Array normed = L::norm(x, p[6], p[7]);
      const auto heads = [&](int i) { return swapaxes(reshape(linear(normed, p[i]), {8, 128, 4, 64}), 1, 2); };
      const Array mixed =
          x + linear(reshape(swapaxes(L::attend(heads(0), heads(1), heads(2)), 1, 2), {8, 128, 256}), p[3]);
      return mixed + linear(gelu(linear(L::norm(mixed, p[6], p[7]), p[4])), p[5]);
    });
  }
};

}  // namespace peers
