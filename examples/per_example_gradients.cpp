// A gradient for each example, as private training and influence measures need. The longest ones find the wrong labels.

#include <ndtape/ndtape.hpp>

namespace nd = ndtape;
using nd::NDArray;

int main() {
  constexpr std::int64_t count = 500, wrong = 5;
  const NDArray x = nd::random::normal({count, 8}), scores = nd::matmul(x, nd::linspace(-1.F, 1.F, 8));
  const NDArray labels = nd::sign(scores), flipped = nd::topk(nd::abs(scores), wrong).indices;
  labels(flipped) *= -1;

  const auto loss = [](const NDArray& w, const NDArray& features, const NDArray& label) {
    return nd::softplus(-label * nd::sum(features * w));
  };
  const auto by_weights = [&](const NDArray& w, const NDArray& features, const NDArray& label) {
    return nd::grad([&](const NDArray& v) { return loss(v, features, label); })(w);
  };
  const auto gradients = nd::compile(nd::vmap(by_weights, {.axes = {nd::none, 0, 0}}));

  // No example may pull harder than 1.
  const NDArray w = nd::zeros({8});
  for (int step = 0; step < 200; ++step) {
    const NDArray each = gradients(w, x, labels);
    w -= 2 * nd::mean(each / nd::maximum(nd::norm2(each, 1, {.keepdims = true}), 1), 0);
  }
  const NDArray pull = nd::norm2(gradients(w, x, labels), 1);
  const NDArray suspects = nd::sort(nd::topk(pull, wrong).indices, 0);
  fmt::print("longest gradients {}\nwrong labels      {}\n", suspects, nd::sort(flipped, 0));
  return nd::array_equal(suspects, nd::sort(flipped, 0)) ? 0 : 1;
}
