// A small transformer learns to sort sequences of digits.

#include <ndtape/ndtape.hpp>

namespace nd = ndtape;
namespace nn = ndtape::nn;
using nd::NDArray;

constexpr int digits = 10, length = 6, width = 32, steps = 600;

struct Sorter : nn::Layer<Sorter> {
  nn::Embedding tokens = child("tokens", nn::Embedding(digits, width));
  NDArray positions = parameter("positions", nd::random::normal({length, width}));
  nn::Sequential blocks =
      child("blocks", nn::Sequential{block(), block(), nn::LayerNorm(width), nn::Linear(width, digits)});

  static nn::TransformerEncoderLayer block() { return {width, 2, {.hidden = 2 * width, .norm_first = true}}; }

  /// The scores of each digit at each position.
  NDArray forward(const NDArray& sequences) const { return blocks(tokens(sequences) + positions); }
};

int main() {
  const Sorter model;
  const auto examples = [](int count) { return nd::random::integers(0, digits, {count, length}); };
  const auto loss = [&](const NDArray& x) {
    return nd::loss::cross_entropy(model(x), nd::sort(x), {.class_axis = -1});
  };

  const nd::GradCheck report = nd::check_gradients(loss, {examples(2)}, {.parameters = model.parameters()});
  fmt::print("{}\n", report);

  nd::optim::AdamW adam(model.parameters(), {.learning_rate = 5e-3});
  adam.set_schedule(nd::optim::warmup(30, nd::optim::cosine_decay(steps - 30)));
  adam.set_clipping({.norm = 1});
  for (int step = 1; step <= steps; ++step) {
    const NDArray value = adam.minimize([&] { return loss(examples(32)); });
    if (step % 100 == 0) fmt::print("step {}  loss {:.4f}\n", step, value);
  }

  const NDArray unseen = examples(1000), answers = nd::argmax(model(unseen), -1);
  const double right = nd::mean(nd::all(answers == nd::sort(unseen), 1)).item<double>();
  fmt::print("{} becomes {}, and {:.1f}% of new sequences are sorted\n", unseen(0), answers(0), 100 * right);
  return report.ok() && right > 0.9 ? 0 : 1;
}
