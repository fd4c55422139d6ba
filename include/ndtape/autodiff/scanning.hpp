#pragma once

// `scan` on ordinary arrays. It is a plain loop, unless its body is recorded once and the whole becomes one op.

#include <cmath>
#include <optional>
#include <utility>

#include "ndtape/core/compiled_once.hpp"
#include "ndtape/dispatch/guards.hpp"
#include "ndtape/dispatch/op.hpp"
#include "ndtape/ops/indexing.hpp"
#include "ndtape/ops/joining.hpp"

namespace ndtape::detail {

struct ScanSettings {
  bool reverse = false;
  /// A tape keeps the states of few steps, and computes the others again.
  bool checkpoint = false;
  /// It becomes one op outside a plan too.
  bool as_op = false;
  /// Its plan keeps the order of every sum.
  bool exact = false;
};

struct Scanned {
  /// From the states and an entry of each input, to the next states and the outputs.
  ArraysFunction body;
  const Arrays &state, &inputs;
  std::int64_t steps;
  ScanSettings settings = {};
};

/// The last states and the stacked outputs; nothing where the body cannot be recorded. The compiler defines it.
std::optional<Arrays> scan_as_op(const Scanned& scan);

template <class = CompiledOnce> Arrays run_scan(const Scanned& scan);
extern template Arrays run_scan<>(const Scanned&);

inline Arrays joined_arrays(Arrays first, const Arrays& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline void check_next_state(const Arrays& state, const Arrays& results) {
  for (std::size_t i = 0; i < state.size(); ++i) {
    if (ArraySpec(results[i]) == ArraySpec(state[i])) continue;
    fail("scan", "array {} of the state is {} {}, and becomes {} {}", i, state[i].dtype(), state[i].shape(),
         results[i].dtype(), results[i].shape());
  }
}

inline Arrays scan_step_by_step(const Scanned& scan) {
  Arrays state, stacked;
  for (const NDArray& x : scan.state) state.push_back(x.copy());
  for (std::int64_t step = 0; step < scan.steps; ++step) {
    const std::int64_t at = scan.settings.reverse ? scan.steps - 1 - step : step;
    for (const NDArray& x : scan.inputs) state.push_back(x(at));
    state = scan.body(state);
    check_next_state(scan.state, state);
    const std::span<const NDArray> outputs = std::span(state).subspan(scan.state.size());
    for (const NDArray& y : outputs.first(step == 0 ? outputs.size() : 0))
      stacked.push_back(zeros(joined({scan.steps}, y.shape()), y.dtype()));
    if (outputs.size() != stacked.size())
      fail("scan", "one step gives {} outputs, and another {}", stacked.size(), outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const NDArray place = stacked[i](at);
      if (ArraySpec(place) != ArraySpec(outputs[i])) {
        fail("scan", "output {} is {} {} in one step, and {} {} in another", i, place.dtype(), place.shape(),
             outputs[i].dtype(), outputs[i].shape());
      }
      place.assign(outputs[i]);
    }
    state.resize(scan.state.size());
    // The body may write to its state.
    for (NDArray& x : state) {
      if (!owns_alone(x)) x = x.copy();
    }
  }
  return joined_arrays(std::move(state), stacked);
}

/// A scan of scans. The gradient of the outer one computes each of its steps again, so only one inner scan's states are
/// ever kept.
inline Arrays scan_in_stretches(const Scanned& scan) {
  const ScanSettings settings{.reverse = scan.settings.reverse, .as_op = true, .exact = scan.settings.exact};
  const auto length = static_cast<std::int64_t>(std::sqrt(static_cast<double>(scan.steps)));
  const std::int64_t count = scan.steps / length, whole = count * length, states = std::ssize(scan.state);
  const auto stretch = [&](const Arrays& x) {
    const Arrays state(x.begin(), x.begin() + states), inputs(x.begin() + states, x.end());
    return run_scan({scan.body, state, inputs, length, settings});
  };
  Arrays state = scan.state, parts[2];
  for (const bool is_rest : {settings.reverse, !settings.reverse}) {
    if (is_rest && whole == scan.steps) continue;
    Arrays inputs;
    for (const NDArray& x : scan.inputs) {
      inputs.push_back(is_rest
                           ? x(range(whole, none))
                           : reshape(x(range(0, whole)), joined({count, length}, sub_shape(x.shape(), 1, x.rank()))));
    }
    Arrays results = is_rest ? run_scan({scan.body, state, inputs, scan.steps - whole, settings})
                             : run_scan({stretch, state, inputs, count, settings});
    parts[is_rest].assign(results.begin() + states, results.end());
    state.assign(results.begin(), results.begin() + states);
  }
  for (std::size_t i = 0; i < parts[0].size(); ++i) {
    const NDArray y = reshape(parts[0][i], joined({whole}, sub_shape(parts[0][i].shape(), 2, parts[0][i].rank())));
    state.push_back(whole == scan.steps ? y : concat({y, parts[1][i]}));
  }
  return state;
}

template <class> Arrays run_scan(const Scanned& scan) {
  bool taped = false, op_by_op = false;
  for_each_listener([&](const Interceptor& one) {
    taped |= one.traits.differentiates && !one.traits.transforms;
    op_by_op |= one.traits.vets_results;
  });
  if (scan.settings.checkpoint && taped && !op_by_op && scan.steps > 3) return scan_in_stretches(scan);
  if (scan.steps == 0 || (!op_by_op && (scan.settings.as_op || is_compiling()))) {
    if (std::optional<Arrays> results = scan_as_op(scan)) return std::move(*results);
  }
  if (scan.steps == 0) fail("scan", "there are no steps, and the shapes of the outputs cannot be known without one");
  return scan_step_by_step(scan);
}

/// The length of the first axis, which the inputs must share.
inline std::int64_t steps_of(const std::vector<ArraySpec>& inputs) {
  if (inputs.empty()) refuse("it needs an input to count its steps by, such as arange(steps)");
  std::int64_t steps = unknown_size;
  for (const ArraySpec& x : inputs) {
    if (x.shape.rank() == 0) refuse("an input of rank 0 has no axis to go through");
    const std::int64_t size = x.shape.rank() < 0 ? unknown_size : x.shape[0];
    if (!sizes_agree(size, steps)) refuse("one input has {} steps, and another {}", steps, size);
    steps = std::max(steps, size);
  }
  return steps;
}

}  // namespace ndtape::detail
