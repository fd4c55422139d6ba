#include "ndtape/autodiff/tape.hpp"
#include "ndtape/dispatch/tape_hooks.hpp"
#include "ndtape/ops/applying.hpp"

namespace ndtape::detail::ops {

void gradients_of_equivalent(Backward& backward, FunctionRef<Arrays(const Arrays&)> equivalent) {
  // Copies keep apart two inputs that share their storage.
  Arrays inputs, sources, targets, upstream;
  for (int i = 0; i < backward.num_inputs(); ++i) {
    inputs.push_back(backward.needs(i) ? backward.input(i).copy() : backward.input(i));
    if (backward.needs(i)) sources.push_back(inputs.back());
  }
  Tape tape;
  tape.watch(sources);
  const Arrays outputs = equivalent(inputs);
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (!backward.upstream(i).defined()) continue;
    targets.push_back(outputs[i]);
    upstream.push_back(backward.upstream(i));
  }
  Arrays gradients = tape.gradients(targets, sources, upstream);
  for (int i = 0, next = 0; i < backward.num_inputs(); ++i) {
    if (backward.needs(i)) backward.add(i, std::move(gradients[next++]));
  }
}

}  // namespace ndtape::detail::ops
