#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <string>

#include "compiler/trace.hpp"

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

void merge_repeats(Trace& trace) {
  std::vector<int> same(trace.buffers.size()), writes(same.size());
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
    for (Place& input : step.inputs) input.buffer = same[input.buffer];
    const auto is_final = [&](const Place& y) {
      return !trace.buffers[y.buffer].written_in_place && !trace.buffers[y.buffer].required;
    };
    if (step.is_pure() && std::ranges::all_of(step.outputs, is_final)) {
      const Step& first = *seen.emplace(signature(step, writes), &step).first->second;
      for (std::size_t i = 0; i < step.outputs.size(); ++i) {
        if (!is_result[step.outputs[i].buffer]) same[step.outputs[i].buffer] = first.outputs[i].buffer;
      }
    }
    for (const Place& output : step.outputs) ++writes[output.buffer];
    if (step.op->traits.advances_state) ++writes[step.inputs[0].buffer];
    // A custom op may write to whatever it captures.
    if (step.op->custom != nullptr || step.kind == Step::Kind::control_flow) seen.clear();
  }
}

void drop_dead_steps(Trace& trace) {
  std::vector<bool> needed;
  for (const Buffer& buffer : trace.buffers) needed.push_back(buffer.is_external() || buffer.required);
  for (const Place& result : trace.results) {
    if (result.buffer >= 0) needed[result.buffer] = true;
  }
  for (Step& step : std::views::reverse(trace.steps)) {
    if (step.is_pure() &&
        std::ranges::none_of(step.outputs, [&](const Place& y) { return needed[y.buffer] && y.view.size > 0; })) {
      step.op = nullptr;
      continue;
    }
    for (const Place& input : step.inputs) needed[input.buffer] = true;
  }
  std::erase_if(trace.steps, [](const Step& step) { return step.op == nullptr; });
  for (std::size_t i = 0; i < needed.size(); ++i) {
    if (!needed[i]) trace.buffers[i].array = NDArray();
  }
}

}  // namespace

void simplify(Trace& trace) {
  merge_repeats(trace);
  drop_dead_steps(trace);
}

}  // namespace ndtape::detail::compiling
