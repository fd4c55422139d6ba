// Checks and trains a convolutional network on Fashion-MNIST. Usage: fashion_cnn [FOLDER]

#include "images.hpp"

namespace nd = ndtape;
namespace nn = ndtape::nn;

int main(int argc, char** argv) try {
  const char* folder = argc > 1 ? argv[1] : images::usual_folder;
  const idx::Examples training = images::load(folder, "train"), test = images::load(folder, "t10k");
  const nn::MaxPool2d halve({.kernel = 2});
  const nn::Sequential model{nn::Conv2d(1, 16, 3, {.padding = 1}),
                             halve,
                             nn::BatchNorm(16),
                             nd::relu,  // 14 by 14
                             nn::Conv2d(16, 32, 3, {.padding = 1}),
                             halve,
                             nn::BatchNorm(32),
                             nd::relu,  // 7 by 7
                             nn::Flatten(),
                             nn::Linear(32 * 7 * 7, 128),
                             nd::relu,
                             nn::Dropout(0.1),
                             nn::Linear(128, idx::classes)};

  images::check(model, model.parameters(), training, 2);
  images::train(model, nd::optim::AdamW(model.parameters(), {.learning_rate = 2e-3}), training, 64, 2);
  model.eval();
  fmt::print("test accuracy {:.2f}%\n", images::accuracy(model, test, 250));
} catch (const std::exception& error) {
  fmt::print(stderr, "fashion_cnn: {}\n", error.what());
  return 1;
}
