#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <string>

#include "compiler/scan_plan.hpp"
#include "ndtape/ops/chain_rule.hpp"
#include "runtime/replaced_kernels.hpp"

namespace ndtape::detail::compiling {
namespace {

/// Says everything that a step's outputs depend on, given how often each buffer has been written so far.
std::string signature(const Step& step, const std::vector<int>& writes) {
  std::string text = fmt::format("{} {} {} {}", step.op->name, static_cast<int>(step.backend), step.dtype,
                                 step.op->params->to_attrs(step.params.get()));
  for (const auto& [buffer, x] : step.inputs)
    text += fmt::format(" {}.{}+{} {} {} {}", buffer, writes[buffer], x.offset, x.dtype, x.shape, x.strides);
  return text;
}

bool is_one(const Place& x, const Trace& trace) {
  const Buffer& buffer = trace.buffers[x.buffer];
  if (buffer.kind != Buffer::Kind::constant || element_count(without_repeats(x.view).shape) != 1) return false;
  RawArray one = x.view;
  one.base = raw(buffer.array).base;
  return one.dtype == DType::float32 ? *one.data<float>() == 1
                                     : one.dtype == DType::float64 && *one.data<double>() == 1;
}

/// The input whose elements a step only copies as they lie; null for none. A gradient starts with a product by one.
const Place* copied_input(const Step& step, const Trace& trace) {
  const bool copies = step.op == &op_of<ops::Copy>() || step.op == &op_of<ops::StopGradient>();
  if (!copies && (step.op != &op_of<ops::ChainMultiply>() || !is_one(step.inputs[0], trace))) return nullptr;
  const Place& x = step.inputs.back();
  const bool is_same = x.view.contiguous && x.view.size == step.outputs[0].view.size &&
                       stays_as_it_is(trace, x.buffer) && !has_replaced_kernel(*step.op);
  return is_same ? &x : nullptr;
}

/// Plans a scan for the outputs that are needed, and has it name no other arrays.
void prune_scan(Step& step, Trace& trace, const std::vector<bool>& needed) {
  Mask wanted;
  for (const Place& y : step.outputs) wanted.push_back(needed[y.buffer]);
  step.scan = std::make_shared<const ScanPlan>(*scan_of(step)->body, std::move(wanted));
  const Place nothing = dense_place(0, {0}, DType::uint8);
  const auto forget = [&](Place& x) { x = {static_cast<int>(trace.buffers.size()) - 1, nothing.view}; };
  trace.buffers.push_back({Buffer::Kind::constant});
  for (std::size_t i = 0; i < step.inputs.size(); ++i) {
    if (!step.scan->reads(i)) forget(step.inputs[i]);
  }
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    if (!step.scan->writes(i)) forget(step.outputs[i]);
  }
}

}  // namespace

bool may_drop(const Step& step) {
  const ScanParams* scan = scan_of(step);
  return step.is_pure() && (scan == nullptr || !scan->body->has_effects);
}

void merge_repeats(Trace& trace) {
  std::vector<int> same(trace.buffers.size()), writes(same.size());
  std::vector<std::int64_t> shift(same.size());
  std::iota(same.begin(), same.end(), 0);
  std::map<std::string, int> numbers;
  for (const int i : std::vector(same)) {
    const Buffer& buffer = trace.buffers[i];
    if (buffer.kind == Buffer::Kind::constant && buffer.bytes <= 16)
      same[i] =
          numbers.emplace(std::string(static_cast<const char*>(raw(buffer.array).base), buffer.bytes), i).first->second;
  }
  // Two results must not come to share their memory.
  std::vector<bool> is_result(same.size());
  for (const Place& result : trace.results) {
    if (result.buffer >= 0) is_result[result.buffer] = true;
  }
  std::map<std::string, const Step*> seen;
  for (Step& step : trace.steps) {
    for (Place& input : step.inputs) {
      input.view.offset += shift[input.buffer];
      input.buffer = same[input.buffer];
    }
    const auto is_final = [&](const Place& y) {
      return !trace.buffers[y.buffer].written_in_place && !trace.buffers[y.buffer].required;
    };
    const bool may_merge = step.is_pure() && scan_of(step) == nullptr && std::ranges::all_of(step.outputs, is_final);
    const Place* source = may_merge ? copied_input(step, trace) : nullptr;
    if (source != nullptr && is_result[step.outputs[0].buffer]) {
      const Buffer& held = trace.buffers[source->buffer];
      if (held.kind == Buffer::Kind::temporary && held.bytes == trace.buffers[step.outputs[0].buffer].bytes &&
          !is_result[source->buffer]) {
        is_result[source->buffer] = true;
      } else {
        source = nullptr;
      }
    }
    if (source != nullptr) {
      same[step.outputs[0].buffer] = source->buffer;
      shift[step.outputs[0].buffer] = source->view.offset;
    } else if (may_merge) {
      const Step& first = *seen.emplace(signature(step, writes), &step).first->second;
      for (std::size_t i = 0; i < step.outputs.size(); ++i) {
        if (!is_result[step.outputs[i].buffer]) same[step.outputs[i].buffer] = first.outputs[i].buffer;
      }
    }
    for (const Place& output : step.outputs) ++writes[output.buffer];
    if (step.op->traits.advances_state) ++writes[step.inputs[0].buffer];
    // A custom op may write to whatever it captures.
    if (step.op->custom != nullptr || step.op->traits.reads_anything || step.kind == Step::Kind::control_flow)
      seen.clear();
  }
  for (Place& result : trace.results) {
    if (result.buffer >= 0 && trace.buffers[result.buffer].kind == Buffer::Kind::temporary)
      result.buffer = same[result.buffer];
  }
}

void drop_dead_steps(Trace& trace) {
  std::vector<bool> needed = kept_buffers(trace);
  for (Step& step : std::views::reverse(trace.steps)) {
    if (may_drop(step) &&
        std::ranges::none_of(step.outputs, [&](const Place& y) { return needed[y.buffer] && y.view.size > 0; })) {
      step.op = nullptr;
      continue;
    }
    if (scan_of(step) != nullptr && step.scan == nullptr) {
      prune_scan(step, trace, needed);
      needed.resize(trace.buffers.size());
    }
    for (const Place& input : step.inputs) needed[input.buffer] = true;
  }
  std::erase_if(trace.steps, [](const Step& step) { return step.op == nullptr; });
  for (std::size_t i = 0; i < needed.size(); ++i) {
    if (!needed[i]) trace.buffers[i].array = NDArray();
  }
}

}  // namespace ndtape::detail::compiling
