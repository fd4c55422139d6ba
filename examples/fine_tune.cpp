// Imports an ONNX classifier of 28 by 28 images, gives it a new head, fine-tunes it on Fashion-MNIST and exports it.
// Usage: fine_tune MODEL.onnx FEATURES OUT.onnx [FOLDER]
// FEATURES names the value that the head is to take; `ndtape inspect --full MODEL.onnx` lists them all.

#include "images.hpp"

namespace nd = ndtape;
using nd::NDArray;

int main(int argc, char** argv) try {
  if (argc < 4) throw std::runtime_error("usage: fine_tune MODEL.onnx FEATURES OUT.onnx [FOLDER]");
  const char* folder = argc > 4 ? argv[4] : images::usual_folder;
  const idx::Examples training = images::load(folder, "train"), test = images::load(folder, "t10k");

  // Only what the features need is imported, so the old head is left behind.
  nd::Graph graph = nd::import_onnx(argv[1], {.outputs = {argv[2]}});
  const std::string input = graph.inputs().at(0).name();
  // Many exported models fix their batch size.
  const std::int64_t fixed = nd::ArraySpec(graph[input]).shape[0], batch = fixed > 0 ? fixed : 50;
  const NDArray features = nd::nn::Flatten()(graph[argv[2]]);
  const nd::nn::Linear head(nd::Variable(features).eval({{input, test.images(nd::range(0, batch))}}).shape()[1],
                            idx::classes);
  {
    const auto scope = graph.scope("head");
    graph.mark_output(graph.name("scores", head(features)).name());
  }
  const nd::GraphFunction model = graph.function({input}, {"head/scores"});

  images::check(model, graph.parameters(), training, batch);
  images::train(model, nd::optim::Adam(head.parameters(), {.learning_rate = 2e-3}), training, batch, 1);
  fmt::print("test accuracy {:.2f}% with the new head alone\n", images::accuracy(model, test, batch));
  images::train(model, nd::optim::Adam(graph.parameters()), training, batch, 1);

  nd::export_onnx(argv[3], graph, {.outputs = {"head/scores"}});
  const nd::GraphFunction reloaded = nd::import_onnx(argv[3]).function({input}, {"head/scores"});
  fmt::print("test accuracy {:.2f}% with every weight trained, as exported to {}\n",
             images::accuracy(reloaded, test, batch), argv[3]);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "fine_tune: {}\n", error.what());
  return 1;
}
