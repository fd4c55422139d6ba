// The optimisers' steps. Each takes a rate and a count of steps, and then the tensors, their gradients and their
// states, each kind together. It gives the new tensors, and then the new states.

#include "exchange/onnx/mappings.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

/// `update` is given one tensor, its regularised gradient and its state, and gives the new tensor and state.
Arrays for_each_tensor(SourceNode& n, FunctionRef<Arrays(const Arrays&)> update) {
  const double decay = n.attrs.real("norm_coefficient", 0);
  const int count = n.outputs / 2;
  if (n.outputs % 2 != 0 || std::ssize(n.inputs) != 2 + n.outputs + count)
    refuse("its {} inputs do not fit its {} outputs", n.inputs.size(), n.outputs);
  Arrays outputs(static_cast<std::size_t>(n.outputs));
  for (int i = 0; i < count; ++i) {
    const NDArray& x = n[2 + i];
    const Arrays updated = update({x, n[2 + count + i] + decay * x, n[2 + 2 * count + i]});
    outputs[i] = in_dtype(updated[0], x.dtype());
    outputs[count + i] = in_dtype(updated[1], x.dtype());
  }
  return outputs;
}

Arrays map_adagrad(SourceNode& n) {
  const NDArray rate = n[0] / (1 + n[1] * n.attrs.real("decay_factor", 0));
  const double epsilon = n.attrs.real("epsilon", 1e-6);
  return for_each_tensor(n, [&](const Arrays& x) {
    const NDArray squares = x[2] + square(x[1]);
    return Arrays{x[0] - rate * x[1] / (sqrt(squares) + epsilon), squares};
  });
}

Arrays map_momentum(SourceNode& n) {
  const double alpha = n.attrs.real("alpha");
  const bool nesterov = n.attrs.choice("mode", {"standard", "nesterov"}) == 1;
  const NDArray beta = where(n[1] > 0, n.attrs.real("beta"), 1.0);
  return for_each_tensor(n, [&](const Arrays& x) {
    const NDArray velocity = alpha * x[2] + beta * x[1];
    return Arrays{x[0] - n[0] * (nesterov ? x[1] + alpha * velocity : velocity), velocity};
  });
}

}  // namespace

const Family& training_mappings() {
  static const auto& family =
      *new Family{{"Adagrad", rounded_once<map_adagrad, 2>}, {"Momentum", rounded_once<map_momentum, 2>}};
  return family;
}

}  // namespace ndtape::detail::importing::onnx
