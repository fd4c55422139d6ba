#pragma once

// What the examples that train layers on Fashion-MNIST share.

#include <stdexcept>

#include <ndtape/ndtape.hpp>

#include "idx.hpp"
#include "progress_bar.hpp"

namespace images {

namespace nd = ndtape;

inline constexpr const char* usual_folder = "/usr/share/datasets/fashion-mnist";

/// Images [N, 1, 28, 28] from 0 to 1, and their classes.
inline idx::Examples load(const char* folder, const char* split) {
  const auto [pixels, labels] = idx::read_examples(folder, split);
  return {nd::expand_dims(pixels, 1).astype(nd::DType::float32) / 255, labels.astype(nd::DType::int64)};
}

/// Checks the gradients of a classifier's parameters on a few images.
template <class Model>
void check(const Model& model, const std::vector<nd::NDArray>& parameters, const idx::Examples& data,
           std::int64_t count) {
  const nd::Range few = nd::range(0, count);
  const auto loss = [&] { return nd::loss::cross_entropy(model(data.images(few)), data.labels(few)); };
  const nd::GradCheck report = nd::check_gradients(loss, {}, {.parameters = parameters, .replay = true});
  fmt::print("{}\n", report);
  if (!report.ok()) throw std::runtime_error("the gradients are wrong");
}

template <class Model>
void train(const Model& model, nd::optim::Optimizer&& optimizer, const idx::Examples& data, std::int64_t batch_size,
           int epochs) {
  nd::nn::Batches batches({data.images, data.labels}, {.size = batch_size, .drop_last = true});
  optimizer.set_schedule(nd::optim::cosine_decay(epochs * batches.size()));
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    ProgressBar bar(fmt::format("epoch {}/{}", epoch, epochs), batches.size());
    double total = 0;
    int done = 0;
    for (const std::vector<nd::NDArray>& batch : batches) {
      const nd::NDArray loss = optimizer.minimize([&] { return nd::loss::cross_entropy(model(batch[0]), batch[1]); });
      total += loss.item<double>();
      ++done;
      bar.show(done, fmt::format("loss {:.4f}", total / done));
    }
  }
}

/// As a percentage.
template <class Model> double accuracy(const Model& model, const idx::Examples& data, std::int64_t batch_size) {
  nd::nn::Batches batches({data.images, data.labels}, {.size = batch_size, .shuffle = false, .drop_last = true});
  nd::NDArray right = nd::scalar(0.0);
  for (const std::vector<nd::NDArray>& batch : batches) right += nd::mean(nd::argmax(model(batch[0]), 1) == batch[1]);
  return (100 * right / batches.size()).item<double>();
}

}  // namespace images
