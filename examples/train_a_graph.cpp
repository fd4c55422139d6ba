// Builds a classifier as a graph, checks its gradients, trains it, saves it, and runs the saved copy.

#include <filesystem>

#include <ndtape/ndtape.hpp>

namespace nd = ndtape;
using nd::NDArray;

NDArray dense(nd::Graph& graph, const char* name, const NDArray& x, std::int64_t width) {
  const nd::Graph::Scope scope = graph.scope(name);
  const nd::Variable weight = graph.variable("weight", {width, x.shape()[-1]}, nd::init::xavier_uniform());
  return nd::linear(x, weight, graph.variable("bias", {width}, nd::init::constant(0)));
}

/// Points in a square, labelled by whether they lie inside a circle.
nd::NamedArrays batch(std::int64_t size) {
  const NDArray points = nd::random::uniform({size, 2}, {.low = -1, .high = 1});
  return {{"points", points}, {"labels", nd::norm2(points, 1) < 0.8}};
}

int main() {
  nd::Graph graph;
  const nd::Variable points = graph.placeholder("points", {-1, 2});
  const nd::Variable labels = graph.placeholder("labels", {-1}, nd::DType::int64);
  const NDArray logits = dense(graph, "output", nd::tanh(dense(graph, "hidden", points, 16)), 2);
  graph.name("loss", nd::loss::cross_entropy(logits, labels));
  graph.name("accuracy", nd::mean(nd::argmax(logits, 1) == labels));
  graph.mark_loss("loss");

  const nd::GradCheck report = nd::check_gradients(graph, "loss", batch(8));
  fmt::print("{}\n\n{}\n\n", graph, report);

  nd::optim::Adam adam(graph.parameters(), {.learning_rate = 0.02});
  for (int step = 0; step < 1000; ++step) adam.minimize([&] { return graph.loss(batch(128)); });

  const char* const path = "circle.ndtape";
  graph.save(path);
  const auto accuracy = nd::Graph::load(path)["accuracy"].eval(batch(10'000)).item<double>();
  std::filesystem::remove(path);
  fmt::print("the reloaded graph labels {:.1f}% of new points rightly\n", 100 * accuracy);
  return report.ok() && accuracy > 0.95 ? 0 : 1;
}
