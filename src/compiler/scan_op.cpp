// A scan as one op. Its gradient, its forward rule and its batch rule are each a scan of the transformed body.

#include <algorithm>

#include "compiler/scan_plan.hpp"
#include "ndtape/autodiff/batching.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/make_op.hpp"

namespace ndtape::detail::compiling {
namespace {

/// The entries from `begin` up to `end` that the mask has.
Arrays among(const Arrays& arrays, const Mask& mask, int begin, int end) {
  Arrays chosen;
  for (int i = begin; i < end; ++i) {
    if (mask[i]) chosen.push_back(arrays[i]);
  }
  return chosen;
}

Arrays between(const Arrays& arrays, int begin, int end) { return {arrays.begin() + begin, arrays.begin() + end}; }

NDArray or_zeros_like(const NDArray& x, const NDArray& like) {
  return x.defined() ? x : zeros(raw(like).shape, like.dtype());
}

Arrays scan_again(const ScanParams& p, ArraysFunction body, const Arrays& state, const Arrays& inputs, bool reverse) {
  return run_scan({body, state, inputs, p.steps, {.reverse = reverse, .as_op = true, .exact = p.body->trace.exact}});
}

/// For each state, another that the body hands it on to unchanged, as a leapfrog scheme does; or -1. Going backwards,
/// that one's last value is this one's present, so only one of the two needs its history.
std::vector<int> heirs_of_states(const ScanBody& body) {
  std::vector<int> heirs(static_cast<std::size_t>(body.states), -1);
  for (const Step& step : body.trace.steps) {
    if (step.op != &op_of<ops::Copy>() || !stays_as_it_is(body.trace, step.outputs[0].buffer)) continue;
    const auto& [state, from] = step.inputs[0];
    const auto is_copy = [&](const Place& y) {
      return y.buffer == step.outputs[0].buffer && static_cast<const Layout&>(y.view) == step.outputs[0].view;
    };
    const auto heir = static_cast<int>(std::ranges::find_if(body.trace.results, is_copy) - body.trace.results.begin());
    if (state < body.states && heir < body.states && heir != state && from.contiguous &&
        from.shape == body.trace.results[state].view.shape && heirs[heir] < 0 && std::ranges::count(heirs, state) == 0)
      heirs[state] = heir;
  }
  return heirs;
}

/// Goes back through the steps with the gradients of the states and the captures for a state, and runs each step again.
void add_scan_gradients(Backward& backward, const ScanParams& p) {
  const ScanBody& body = *p.body;
  if (!body.keeps_states) refuse("an input was computed on another thread, where the tape could not see");
  const int states = body.states, scanned = states + body.inputs, all = body.arguments();
  Mask active;
  for (int i = 0; i < all; ++i) active.push_back(backward.needs(i));
  Mask targets = body.reached_from(active, true);
  Arrays given, state, inputs;
  for (int i = 0; i < all; ++i) given.push_back(backward.input(i));
  for (int i = 0; i < states; ++i) {
    inputs.push_back(backward.output(body.results() - states + i));
    if (active[i]) state.push_back(or_zeros_like(backward.upstream(i), given[i]));
  }
  const auto carried = std::ssize(state);
  for (const NDArray& x : among(given, active, scanned, all)) state.push_back(or_zeros_like({}, x));
  const auto gradients_carried = std::ssize(state);
  const std::vector<int> heirs = heirs_of_states(body);
  for (const int heir : heirs) {
    if (heir >= 0) state.push_back(backward.output(heir));
  }
  inputs = joined_arrays(std::move(inputs), between(given, states, scanned));
  for (int i = states; i < body.results(); ++i) {
    targets[i] = targets[i] && backward.upstream(i).defined();
    if (targets[i]) inputs.push_back(backward.upstream(i));
  }

  const auto step = [&](const Arrays& x) {
    const auto own = x.begin() + std::ssize(state);
    Arrays arguments = joined_arrays({own, own + scanned}, between(given, scanned, all));
    Arrays inherited;
    for (int i = 0; i < states; ++i) {
      if (heirs[i] < 0) continue;
      arguments[i] = x[gradients_carried + std::ssize(inherited)];
      inherited.push_back(own[heirs[i]]);
    }
    for (int i = 0; i < all; ++i) {
      if (active[i]) arguments[i] = arguments[i].copy();
    }
    const Arrays sources =
        joined_arrays(joined_arrays(among(arguments, active, 0, states), among(arguments, active, scanned, all)),
                      among(arguments, active, states, scanned));
    Tape tape;
    tape.watch(sources);
    const Arrays results = among(body.replay(arguments), targets, 0, body.results());
    Arrays gradients =
        tape.gradients(results, sources, joined_arrays({x.begin(), x.begin() + carried}, {own + scanned, x.end()}));
    for (auto i = carried; i < gradients_carried; ++i) gradients[i] = x[i] + gradients[i];
    gradients.insert(gradients.begin() + gradients_carried, inherited.begin(), inherited.end());
    return gradients;
  };
  Arrays gradients = scan_again(p, step, state, inputs, !p.reverse);
  gradients.erase(gradients.begin() + gradients_carried, gradients.begin() + std::ssize(state));
  auto next = gradients.begin();
  for (const auto& [begin, end] : {std::pair{0, states}, {scanned, all}, {states, scanned}}) {
    for (int i = begin; i < end; ++i) {
      if (active[i]) backward.add(i, std::move(*next++));
    }
  }
}

/// The states' tangents are further states, and the inputs' further inputs.
Arrays scan_tangents(const Call& call, const Arrays& tangents) {
  const ScanParams& p = as<ScanParams>(call.params);
  const ScanBody& body = *p.body;
  const int states = body.states, scanned = states + body.inputs;
  const Arrays given = ops::arrays_of(call.inputs);
  Mask active;
  for (const NDArray& t : tangents) active.push_back(t.defined());
  const Mask moving = body.reached_from(active, true);
  Arrays state = between(given, 0, states);
  for (int i = 0; i < states; ++i) {
    if (active[i]) state.push_back(or_zeros_like(tangents[i], given[i]));
  }
  const Arrays inputs = joined_arrays(between(given, states, scanned), among(tangents, active, states, scanned));

  const auto step = [&](const Arrays& x) {
    Arrays arguments = given, slopes = tangents;
    auto next = x.begin();
    for (const auto& [begin, end] : {std::pair{0, states}, {states, scanned}}) {
      for (int i = begin; i < end; ++i) arguments[i] = *next++;
      for (int i = begin; i < end; ++i) slopes[i] = active[i] ? *next++ : NDArray();
    }
    const Pushed pushed = push_forward(
        "scan", [&](const Arrays& at) { return body.replay(at); }, arguments, slopes);
    Arrays results = between(pushed.values, 0, states);
    for (int i = 0; i < body.results(); ++i) {
      if (moving[i]) results.push_back(or_zeros_like(pushed.tangents[i], pushed.values[i]));
    }
    return results;
  };
  const Arrays found = scan_again(p, step, state, inputs, p.reverse);
  Arrays results;
  for (auto next = found.begin() + states; const bool moves : moving) results.push_back(moves ? *next++ : NDArray());
  return results;
}

/// The examples are the first axis of the states, and the second of the inputs and the outputs.
Arrays scan_batch(const Batch& b, const ScanParams& p) {
  const ScanBody& body = *p.body;
  const int states = body.states, scanned = states + body.inputs;
  Mask batched = b.batched;
  const Mask differs = body.reached_from(batched, false);
  Arrays state, inputs;
  for (int i = 0; i < states; ++i) state.push_back(batched[i] ? b.all(i) : b.inputs[i]);
  for (int i = states; i < scanned; ++i) inputs.push_back(batched[i] ? swapaxes(b.inputs[i], 0, 1) : b.inputs[i]);
  const auto step = [&](const Arrays& x) {
    Examples examples{b.count};
    Batching batching(examples);
    Arrays arguments = joined_arrays(x, between(b.inputs, scanned, b.size()));
    for (int i = 0; i < b.size(); ++i) {
      if (batched[i]) arguments[i] = batching.example_of(arguments[i]);
    }
    Arrays results = body.replay(arguments);
    for (int i = 0; i < body.results(); ++i) {
      if (differs[i]) results[i] = batching.stacked(results[i]);
    }
    return results;
  };
  Arrays results = scan_again(p, step, state, inputs, p.reverse);
  for (int i = 0; i < body.results(); ++i) {
    NDArray& y = results[i];
    y = !differs[i] ? broadcast_to(y, joined({b.count}, y.shape())) : i < states ? y : swapaxes(y, 0, 1);
  }
  return results;
}

template <bool ReadsAnything> struct Scan : Definition {
  static constexpr std::string_view name = "scan";
  static constexpr Arity arity{1, Arity::any};
  static constexpr InputSet promoted{};
  static constexpr Traits traits{.reads_anything = ReadsAnything};
  static constexpr Saves saves{.inputs = InputSet::all(), .outputs = true};
  using Params = ScanParams;

  static DType result_type(DType, const Params& p, int output) { return p.body->trace.results[output].view.dtype; }
  static std::vector<Shape> shapes(Inputs, const Params& p) {
    std::vector<Shape> all;
    for (const Place& y : p.body->trace.results)
      all.push_back(std::ssize(all) < p.body->states ? y.view.shape : joined({p.steps}, y.view.shape));
    return all;
  }
  static void kernel(const KernelCall& call) {
    const Unobserved unobserved;
    const OutsideWorkspaces outside;
    const ScanBody& body = *params<Params>(call).body;
    ScanPlan(body, Mask(body.trace.results.size(), true)).run(call_of(call));
  }
  static void gradients(Backward& backward, const Params& p) { add_scan_gradients(backward, p); }
  static Arrays tangents(const Call& call, const Arrays& given) { return scan_tangents(call, given); }
  static Arrays batch(const Batch& b, const Params& p) { return scan_batch(b, p); }
};

std::shared_ptr<const ScanBody> keeping_states(ScanBody body) {
  body.keeps_states = true;
  // The arguments have the first buffers.
  for (int i = 0; i < body.states; ++i) {
    const RawArray& next = body.trace.results[i].view;
    body.trace.results.push_back(dense_place(i, next.shape, next.dtype));
  }
  return std::make_shared<const ScanBody>(std::move(body));
}

}  // namespace

const ScanParams* scan_of(const Step& step) {
  return step.op->params == &params_type<ScanParams> ? static_cast<const ScanParams*>(step.params.get()) : nullptr;
}

Arrays apply_scan(ScanParams params, const Arrays& arrays) {
  const std::size_t count = params.body->trace.results.size();
  bool taped = false;
  for_each_listener([&](const Interceptor& one) {
    if (one.traits.differentiates && !one.traits.transforms)
      taped |= std::ranges::any_of(arrays, [&](const NDArray& x) { return one.follows(substituted(x)); });
  });
  if (taped && !params.body->keeps_states) params.body = keeping_states(*params.body);
  const OpDef& op = params.body->trace.has_unseen_writes ? private_op<Scan<true>>() : private_op<Scan<false>>();
  Arrays results = dispatch_all(op, operands_of(arrays), &params);
  results.resize(count);
  return results;
}

}  // namespace ndtape::detail::compiling
