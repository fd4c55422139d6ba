#include "ndtape/autodiff/transforms.hpp"

namespace ndtape {
namespace detail {

template TapeState* start_tape<>();
template void watch_arrays<>(TapeState&, std::span<const NDArray>);
template void differentiate<>(TapeState&, bool, Differentiation);

template Derived pull_back<>(std::string_view, ArraysFunction, const Arrays&, const NDArray&);

}  // namespace detail

std::vector<NDArray> Op::backward(const std::vector<NDArray>& inputs, const std::vector<NDArray>& upstream,
                                  const Attrs& attrs) const {
  Tape tape;
  const detail::Arguments x(name(), inputs, tape);
  const std::vector<NDArray> outputs = run(x.all(), attrs);
  if (upstream.size() != outputs.size()) {
    detail::fail(name(), "it has {} outputs, and was given {} upstream gradients", outputs.size(), upstream.size());
  }
  // An undefined upstream gradient stands for zeros here, since the output is then not used.
  std::vector<NDArray> used, seeds;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!upstream[i].defined()) continue;
    used.push_back(outputs[i]);
    seeds.push_back(upstream[i]);
  }
  return detail::on_behalf_of(name(), [&] { return x.widened(tape.gradients(used, x.watched(), seeds)); });
}

}  // namespace ndtape
