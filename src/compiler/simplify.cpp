#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <string>

#include "compiler/program.hpp"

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

void merge_repeats(Program& program) {
  std::vector<int> same(program.buffers.size()), writes(same.size());
  std::iota(same.begin(), same.end(), 0);
  std::map<std::string, int> numbers;
  for (const int i : std::vector(same)) {
    const Buffer& buffer = program.buffers[i];
    if (buffer.kind == Buffer::Kind::constant && buffer.bytes <= 16)
      same[i] =
          numbers.emplace(std::string(static_cast<const char*>(raw(buffer.array).base), buffer.bytes), i).first->second;
  }
  // Two results must not come to share their memory.
  std::vector<bool> is_result(same.size());
  for (const Place& result : program.results) {
    if (result.buffer >= 0) is_result[result.buffer] = true;
  }
  std::map<std::string, const Step*> seen;
  for (Step& step : program.steps) {
    for (Place& input : step.inputs) input.buffer = same[input.buffer];
    const auto is_final = [&](const Place& y) { return !program.buffers[y.buffer].written_in_place; };
    if (std::ranges::all_of(step.outputs, is_final)) {
      const Step& first = *seen.emplace(signature(step, writes), &step).first->second;
      for (std::size_t i = 0; i < step.outputs.size(); ++i) {
        if (!is_result[step.outputs[i].buffer]) same[step.outputs[i].buffer] = first.outputs[i].buffer;
      }
    }
    for (const Place& output : step.outputs) ++writes[output.buffer];
  }
}

void drop_dead_steps(Program& program) {
  std::vector<bool> needed;
  for (const Buffer& buffer : program.buffers) needed.push_back(buffer.is_external());
  for (const Place& result : program.results) {
    if (result.buffer >= 0) needed[result.buffer] = true;
  }
  for (Step& step : std::views::reverse(program.steps)) {
    if (std::ranges::none_of(step.outputs, [&](const Place& y) { return needed[y.buffer] && y.view.size > 0; })) {
      step.op = nullptr;
      continue;
    }
    for (const Place& input : step.inputs) needed[input.buffer] = true;
  }
  std::erase_if(program.steps, [](const Step& step) { return step.op == nullptr; });
  for (std::size_t i = 0; i < needed.size(); ++i) {
    if (!needed[i]) program.buffers[i].array = NDArray();
  }
}

}  // namespace

void simplify(Program& program) {
  merge_repeats(program);
  drop_dead_steps(program);
}

}  // namespace ndtape::detail::compiling
