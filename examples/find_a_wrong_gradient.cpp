// Plants a bug in a custom op's backward, hides the op in a small network, and lets the checker find it.

#include <ndtape/ndtape.hpp>

namespace nd = ndtape;
using nd::NDArray;

/// x³, with a backward that claims a slope of `factor` · x².
nd::CustomOp cube(double factor) {
  return nd::custom_op(
      "cube", [](const NDArray& x) { return x * x * x; },
      [=](const NDArray& upstream, const NDArray& /*output*/, const NDArray& x) { return upstream * factor * x * x; });
}

nd::GradCheck check_network(const nd::CustomOp& activation) {
  nd::random::seed(1);
  const NDArray w = nd::random::normal({4, 4});
  const auto network = [&](const NDArray& x) {
    return nd::softmax(nd::matmul(activation(nd::tanh(nd::matmul(x, w))), w));
  };
  return nd::check_gradients(network, {nd::random::normal({3, 4})});
}

int main() {
  const nd::GradCheck broken = check_network(cube(2)), mended = check_network(cube(3));
  fmt::print("With 2x² as the slope of x³:\n{}\n\nWith 3x²:\n{}\n", broken, mended);
  return broken.culprit() == "cube" && mended.ok() ? 0 : 1;
}
