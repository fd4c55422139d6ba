// Checks the gradients of a small network on Fashion-MNIST, then trains it.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <vector>

#include <ndtape/ndtape.hpp>

#include "idx.hpp"
#include "progress_bar.hpp"

namespace nd = ndtape;
using nd::NDArray;

namespace {

constexpr std::int64_t pixels = idx::side * idx::side, hidden_units = 256, batch_size = 128;
constexpr int epochs = 8;
constexpr double peak_learning_rate = 2e-3;

/// Rows of pixels from 0 to 1, and their classes.
struct Data {
  NDArray images, labels;

  Data take(const NDArray& rows) const { return {nd::take(images, rows, 0), nd::take(labels, rows, 0)}; }
};

Data load(const char* folder, const char* split) {
  const auto [images, labels] = idx::read_examples(folder, split);
  return {nd::reshape(images, {-1, pixels}).astype(nd::DType::float32) / 255, labels.astype(nd::DType::int64)};
}

/// The weight and the bias of each of two layers.
std::vector<NDArray> new_parameters(std::int64_t hidden) {
  const auto weight = [](std::int64_t out, std::int64_t in) { return nd::random::normal({out, in}) / std::sqrt(in); };
  return {weight(hidden, pixels), nd::zeros({hidden}), weight(idx::classes, hidden), nd::zeros({idx::classes})};
}

NDArray logits(const std::vector<NDArray>& p, const NDArray& images) {
  return nd::linear(nd::relu(nd::linear(images, p[0], p[1])), p[2], p[3]);
}

NDArray loss(const std::vector<NDArray>& p, const Data& data) {
  return nd::loss::cross_entropy(logits(p, data.images), data.labels);
}

/// Holds the tape's gradients against numerical ones. A narrow network keeps that quick.
bool gradients_are_right(const Data& data) {
  const Data few = data.take(nd::arange(std::min<std::int64_t>(8, data.labels.size())));
  const auto f = [&](NDArray w1, NDArray b1, NDArray w2, NDArray b2) { return loss({w1, b1, w2, b2}, few); };
  const nd::GradCheck report = nd::check_gradients(f, new_parameters(8));
  fmt::print("{}\n", report);
  return report.ok();
}

std::vector<NDArray> train(const Data& data) {
  std::vector<NDArray> parameters = new_parameters(hidden_units);
  nd::optim::Adam adam(parameters);
  const std::int64_t count = data.labels.size(), batches = (count + batch_size - 1) / batch_size;
  for (int epoch = 0; epoch < epochs; ++epoch) {
    ProgressBar bar(fmt::format("epoch {}/{}", epoch + 1, epochs), batches);
    const NDArray order = nd::random::permutation(count);
    double total = 0;
    for (std::int64_t batch = 0; batch < batches; ++batch) {
      const double progress = static_cast<double>(epoch * batches + batch) / static_cast<double>(epochs * batches);
      adam.set_learning_rate(peak_learning_rate * (1 - progress));
      const Data examples = data.take(order(nd::range(batch * batch_size, (batch + 1) * batch_size)));
      total += adam.minimize([&] { return loss(parameters, examples); }).item<double>();
      bar.show(batch + 1, fmt::format("loss {:.4f}", total / static_cast<double>(batch + 1)));
    }
  }
  return parameters;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 2) throw std::runtime_error("give one argument at most: the folder of the four IDX files");
  const char* folder = argc == 2 ? argv[1] : "/usr/share/datasets/fashion-mnist";
  const Data training = load(folder, "train"), test = load(folder, "t10k");
  fmt::print("{} training and {} test images from {}\n", training.labels.size(), test.labels.size(), folder);
  if (!gradients_are_right(training)) return 1;

  const auto start = std::chrono::steady_clock::now();
  const std::vector<NDArray> parameters = train(training);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  const NDArray accuracy = nd::mean(nd::argmax(logits(parameters, test.images), 1) == test.labels);
  fmt::print("test accuracy {:.2f}% after {:.1f} s of training\n", 100 * accuracy, time.count());
  const nd::RuntimeInfo info = nd::runtime_info();
  fmt::print("ndtape {}; SIMD: {}; BLAS: {}; threads: {}\n", info.version, info.simd, info.blas, info.threads);
} catch (const std::exception& error) {
  fmt::print(stderr, "fashion_mnist: {}\n", error.what());
  return 1;
}
