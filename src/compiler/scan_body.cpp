#include "compiler/scan_body.hpp"

#include <algorithm>
#include <ranges>

#include "compiler/plan_tracer.hpp"

namespace ndtape::detail {
namespace compiling {
namespace {

using std::int64_t;
using Kind = Buffer::Kind;

template <class F> void for_each_place(Trace& trace, const F& f) {
  for (Step& step : trace.steps) {
    for (Place& x : step.inputs) f(x);
    for (Place& y : step.outputs) f(y);
  }
  for (Place& y : trace.results) f(y);
}

/// Draws the states for all steps at once, and has the body take its own from a further input. So the gradient, which
/// runs the body again, gets the same numbers.
NDArray hoist_draws(ScanBody& body, int generator, const Scanned& scan) {
  Buffer& buffer = body.trace.buffers[generator];
  const NDArray state = whole_storage(buffer.array);
  buffer = {.kind = Kind::argument, .argument = body.states + body.inputs++};
  int64_t numbers = 0;
  for (Step& step : body.trace.steps) {
    if (!step.op->traits.advances_state || step.inputs[0].buffer != generator) continue;
    Place from{generator, step.outputs[0].view};
    from.view.offset = std::exchange(numbers, numbers + from.view.size);
    step = copy_step(from, step.outputs[0], false);
  }
  const NDArray states = next_states(state, {scan.steps, numbers / 2});
  return scan.settings.reverse ? flip(states, 0) : states;
}

/// Makes arguments of the parts of captured storages that the body uses, and gives those parts.
Arrays hoist_captures(ScanBody& body) {
  std::vector<Extent> used(body.trace.buffers.size());
  for_each_place(body.trace, [&](const Place& x) {
    const Extent part = extent_of(x.view);
    Extent& all = used[x.buffer];
    if (x.view.size > 0)
      all = all.begin == all.end ? part : Extent{std::min(all.begin, part.begin), std::max(all.end, part.end)};
  });
  for_each_place(body.trace, [&](Place& x) {
    if (body.trace.buffers[x.buffer].kind == Kind::captured && x.view.size > 0) x.view.offset -= used[x.buffer].begin;
  });
  Arrays parts;
  for (std::size_t i = 0; i < used.size(); ++i) {
    Buffer& buffer = body.trace.buffers[i];
    if (buffer.kind != Kind::captured) continue;
    const NDArray& part =
        parts.emplace_back(restrided(buffer.array, {{used[i].end - used[i].begin}, {1}, used[i].begin}));
    buffer = {.kind = Kind::argument, .bytes = part.size() * item_size(part.dtype()), .argument = body.arguments()};
    ++body.captures;
  }
  return parts;
}

/// Whether it changes nothing outside itself, but for drawing from generators.
bool is_pure(const Trace& trace) {
  for (const Step& step : trace.steps) {
    if (std::ranges::any_of(step.outputs, [&](const Place& y) { return trace.buffers[y.buffer].is_external(); }))
      return false;
    const auto is_generator = [&](const Place& x) {
      return trace.buffers[x.buffer].is_external() && trace.buffers[x.buffer].drawn_from;
    };
    if (!step.op->traits.advances_state && std::ranges::any_of(step.inputs, is_generator)) return false;
  }
  return true;
}

void note_kinds_of_steps(ScanBody& body) {
  for (const Step& step : body.trace.steps) {
    const ScanParams* inner = scan_of(step);
    body.has_control_flow |= step.control != nullptr || (inner != nullptr && inner->body->has_control_flow);
    // Its draws are taken outside it.
    body.has_effects |= !may_drop(step) && !step.op->traits.advances_state;
  }
}

}  // namespace

Mask ScanBody::reached_from(Mask& given, bool by_slopes) const {
  for (;;) {
    Mask reached, found;
    for (const Buffer& buffer : trace.buffers) reached.push_back(buffer.argument >= 0 && given[buffer.argument]);
    for (const Step& step : trace.steps) {
      if ((by_slopes && step.op->flat) ||
          std::ranges::none_of(step.inputs, [&](const Place& x) { return reached[x.buffer]; }))
        continue;
      for (const Place& y : step.outputs) reached[y.buffer] = !by_slopes || is_inexact(y.view.dtype);
    }
    for (const Place& y : trace.results) found.push_back(reached[y.buffer]);
    bool settled = true;
    for (int i = 0; i < states; ++i) {
      settled &= given[i] || !found[i];
      found[i] = given[i] = given[i] || found[i];
    }
    if (settled) return found;
  }
}

Mask ScanBody::needed_for(Mask& wanted) const {
  for (;;) {
    Mask needed, found(static_cast<std::size_t>(arguments()));
    for (const Buffer& buffer : trace.buffers) needed.push_back(buffer.required);
    for (int i = 0; i < results(); ++i) {
      if (wanted[i]) needed[trace.results[i].buffer] = true;
    }
    for (const Step& step : std::views::reverse(trace.steps)) {
      if (may_drop(step) && std::ranges::none_of(step.outputs, [&](const Place& y) { return needed[y.buffer]; }))
        continue;
      for (const Place& x : step.inputs) needed[x.buffer] = true;
    }
    for (std::size_t i = 0; i < needed.size(); ++i) {
      if (needed[i] && trace.buffers[i].argument >= 0) found[trace.buffers[i].argument] = true;
    }
    bool settled = true;
    for (int i = 0; i < states; ++i) {
      settled &= wanted[i] || !found[i];
      found[i] = wanted[i] = wanted[i] || found[i];
    }
    if (settled) return found;
  }
}

Arrays ScanBody::replay(const Arrays& arguments) const {
  Arrays buffers;
  for (const Buffer& buffer : trace.buffers) {
    // A constant is copied, so that a tracer takes it for the function's own.
    buffers.push_back(buffer.argument >= 0            ? arguments[buffer.argument].contiguous()
                      : buffer.kind == Kind::constant ? unseen_copy(raw(whole_storage(buffer.array)))
                                                      : NDArray());
  }
  const auto view_of = [&](const Place& x) {
    return restrided(buffers[x.buffer], {x.view.shape, x.view.strides, x.view.offset + raw(buffers[x.buffer]).offset});
  };
  for (const Step& step : trace.steps) {
    const BackendScope backend(step.backend);
    Arrays inputs, outputs;
    for (const Place& x : step.inputs) inputs.push_back(view_of(x));
    if (step.op == &op_of<ops::Copy>()) inputs[0] = broadcast_to(inputs[0], step.outputs[0].view.shape);
    if (step.in_place) {
      for (const Place& y : step.outputs) outputs.push_back(view_of(y));
      perform({*step.op, operands_of(inputs), step.params.get(), outputs, step.op == &op_of<ops::Copy>()});
      continue;
    }
    const ScanParams* inner = scan_of(step);
    outputs =
        inner != nullptr ? apply_scan(*inner, inputs) : dispatch_all(*step.op, operands_of(inputs), step.params.get());
    for (std::size_t i = 0; i < outputs.size(); ++i) buffers[step.outputs[i].buffer] = std::move(outputs[i]);
  }
  Arrays values;
  for (const Place& y : trace.results) values.push_back(view_of(y));
  return values;
}

}  // namespace compiling

std::optional<Arrays> scan_as_op(const Scanned& scan) {
  using namespace compiling;
  Arrays arguments;
  for (const NDArray& x : scan.state) arguments.push_back(allocate(x.shape(), x.dtype()));
  for (const NDArray& x : scan.inputs) arguments.push_back(allocate(sub_shape(x.shape(), 1, x.rank()), x.dtype()));
  const auto step = [&](Arrays x) {
    // The body may write to its state.
    for (std::size_t i = 0; i < scan.state.size(); ++i) x[i] = x[i].copy();
    Arrays results = scan.body(x);
    check_next_state(scan.state, results);
    return results;
  };
  std::optional<Trace> trace = PlanTracer::record(step, arguments);
  if (!trace || !is_pure(*trace) || trace->results.empty()) return std::nullopt;
  trace->exact = scan.settings.exact;
  const auto body = std::make_shared<ScanBody>(
      ScanBody{std::move(*trace), static_cast<int>(scan.state.size()), static_cast<int>(scan.inputs.size())});
  note_kinds_of_steps(*body);

  Arrays arrays = joined_arrays(scan.state, scan.inputs);
  const auto is_transformed = [](const NDArray& x) { return x.defined() && is_followed(x); };
  const auto captures_transformed = [&](const Buffer& x) {
    return x.kind == Kind::captured && is_transformed(x.array);
  };
  // Draws are about to become an input, which a vmap would follow.
  if (body->has_control_flow &&
      (std::ranges::any_of(arrays, is_transformed) || std::ranges::any_of(body->trace.buffers, captures_transformed) ||
       (interceptors.transforming && std::ranges::any_of(body->trace.buffers, &Buffer::drawn_from))))
    return std::nullopt;
  for (int i = 0; i < std::ssize(body->trace.buffers); ++i) {
    const Buffer& buffer = body->trace.buffers[i];
    if (buffer.kind == Kind::captured && buffer.drawn_from) arrays.push_back(hoist_draws(*body, i, scan));
  }
  arrays = joined_arrays(std::move(arrays), hoist_captures(*body));
  return apply_scan({body, scan.steps, scan.settings.reverse}, arrays);
}

}  // namespace ndtape::detail
