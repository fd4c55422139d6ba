#include "compiler/scan_plan.hpp"

#include "backends/dense.hpp"

namespace ndtape::detail::compiling {
namespace {

using std::int64_t;

/// The body, which copies each wanted result to a further argument.
Trace writing_results(const ScanBody& body, const Mask& wanted) {
  Trace trace = body.trace;
  const std::vector<Place> results = std::exchange(trace.results, {});
  for (int i = 0; i < body.results(); ++i) {
    if (wanted[i]) copy_to_argument(trace, results[i], body.arguments() + i);
  }
  return trace;
}

/// An argument that moves from step to step.
struct Moving {
  std::size_t argument;
  int64_t bytes;
};

}  // namespace

ScanPlan::ScanPlan(const ScanBody& body, Mask wanted)
    : wanted_(std::move(wanted)), needed_(body.needed_for(wanted_)), plan_(writing_results(body, wanted_)) {}

void ScanPlan::run(const Call& call) const {
  const auto& [body, steps, reverse] = *static_cast<const ScanParams*>(call.params);
  const std::size_t states = body->states, first_result = body->arguments();
  PoolVector<char*> at(first_result + wanted_.size());
  PoolVector<Moving> moving;
  PoolVector<NDArray> held;
  const auto walk = [&](std::size_t argument, const RawArray& x) {
    const int64_t bytes = x.strides[0] * item_size(x.dtype);
    at[argument] = x.bytes() + (reverse && x.size > 0 ? (steps - 1) * bytes : 0);
    if (x.size > 0) moving.push_back({argument, reverse ? -bytes : bytes});
  };
  for (std::size_t i = 0; i < first_result; ++i) {
    if (!needed_[i]) continue;
    const RawArray& x = raw(call.inputs[static_cast<int>(i)]);
    if (i < states) {
      // A step reads the state in one place and writes the next in another, so that the last lands in the output.
      const RawArray &spare = raw(held.emplace_back(allocate(x.shape, x.dtype))), &output = raw(call.outputs[i]);
      const RawArray& first = steps % 2 == 0 ? output : spare;
      if (x.size > 0) copy_elements(first, x);
      at[i] = first.bytes();
      at[first_result + i] = (steps % 2 == 0 ? spare : output).bytes();
    } else if (i < states + body->inputs) {
      const int rank = x.shape.rank();
      const bool has_dense_entries = is_c_contiguous({sub_shape(x.shape, 1, rank), sub_shape(x.strides, 1, rank)});
      walk(i, has_dense_entries ? x : raw(held.emplace_back(unseen_copy(x))));
    } else {
      at[i] = (x.contiguous ? x : raw(held.emplace_back(unseen_copy(x)))).bytes();
    }
  }
  for (std::size_t i = states; i < wanted_.size(); ++i) {
    if (wanted_[i]) walk(first_result + i, raw(call.outputs[i]));
  }

  RunState state;
  Plan::Execution execution(plan_, state);
  for (int64_t step = 0; step < steps; ++step) {
    execution.bind(at, {});
    execution.run();
    if (step + 1 == steps) break;
    for (std::size_t i = 0; i < states; ++i) std::swap(at[i], at[first_result + i]);
    for (const auto& [argument, bytes] : moving) at[argument] += bytes;
  }
}

}  // namespace ndtape::detail::compiling
