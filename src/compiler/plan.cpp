#include "compiler/plan.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "compiler/scan_plan.hpp"
#include "ndtape/dispatch/make_op.hpp"

namespace ndtape::detail::compiling {
namespace {

using std::int64_t;
using Kind = Buffer::Kind;

bool overlap(const Storage& a, const Storage& b) {
  const auto first = reinterpret_cast<std::uintptr_t>(a.data), second = reinterpret_cast<std::uintptr_t>(b.data);
  return first < second + b.bytes && second < first + a.bytes;
}

std::string name_of_loop(std::span<const Step> steps) {
  constexpr std::size_t most_names = 8;
  if (steps.size() == 1) return steps[0].op->name;
  std::vector<std::string_view> names;
  for (const Step& step : steps.first(std::min(steps.size(), most_names))) names.push_back(step.op->name);
  return fmt::format("fused({}{})", fmt::join(names, ", "),
                     steps.size() > most_names ? fmt::format(" and {} more", steps.size() - most_names) : "");
}

/// Hands out ranges of a block that grows as needed.
class Ranges {
 public:
  int64_t take(int64_t bytes) {
    auto best = free_.end();
    for (auto range = free_.begin(); range != free_.end(); ++range) {
      if (range->second >= bytes && (best == free_.end() || range->second < best->second)) best = range;
    }
    if (best == free_.end()) {
      const bool ends_free = !free_.empty() && free_.rbegin()->first + free_.rbegin()->second == size;
      best = ends_free ? std::prev(free_.end()) : free_.emplace(size, 0).first;
      size = best->first + (best->second = bytes);
    }
    const auto [offset, length] = *best;
    free_.erase(best);
    if (length > bytes) free_.emplace(offset + bytes, length - bytes);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (const auto after = free_.find(offset + bytes); after != free_.end()) {
      bytes += after->second;
      free_.erase(after);
    }
    const auto range = free_.emplace(offset, bytes).first;
    if (range != free_.begin() && std::prev(range)->first + std::prev(range)->second == offset) {
      std::prev(range)->second += bytes;
      free_.erase(range);
    }
  }

  int64_t size = 0;

 private:
  std::map<int64_t, int64_t> free_;
};

}  // namespace

Plan::Plan(Trace trace) : trace_(std::move(trace)) {
  merge_repeats(trace_);
  drop_dead_steps(trace_);
  prepare_for_fusion(trace_);
  drop_dead_steps(trace_);
  choose_layouts(trace_);
  fuse_epilogues(trace_);
  std::vector<Fused> fused = fuse(trace_);
  std::vector<Life> lives(trace_.buffers.size());
  for (int i = 0; i < std::ssize(trace_.steps); ++i) {
    for (const auto* places : {&trace_.steps[i].inputs, &trace_.steps[i].outputs}) {
      for (const Place& place : *places)
        lives[place.buffer] = {lives[place.buffer].first < 0 ? i : lives[place.buffer].first, i};
    }
  }
  for (const Place& result : trace_.results) {
    if (result.buffer < 0 || std::exchange(lives[result.buffer].is_result, true)) continue;
    if (!trace_.buffers[result.buffer].is_external()) returned_.push_back(result.buffer);
  }
  const std::vector<int> task_of_step = form_tasks(std::move(fused), lives);
  lay_out(lives, task_of_step);
  find_writes_to_undo();

  std::map<const void*, const Storage*> by_address;
  for (int i = 0; i < std::ssize(trace_.buffers); ++i) {
    const Buffer& buffer = trace_.buffers[i];
    if (buffer.is_external()) externals_.push_back(i);
    if (buffer.is_external()) bindings_.emplace_back(i, buffer.argument);
    // A body's captures are bound at each run.
    if (buffer.kind != Kind::captured || !buffer.array.defined()) continue;
    captures_booleans_ |= buffer.array.dtype() == DType::boolean;
    if (buffer.bytes > 0)
      captures_overlap_ |= !by_address.emplace(storage(buffer.array).data, &storage(buffer.array)).second;
  }
  const auto next_overlaps = [](const auto& a, const auto& b) { return overlap(*a.second, *b.second); };
  captures_overlap_ |= std::ranges::adjacent_find(by_address, next_overlaps) != by_address.end();
}

std::vector<int> Plan::form_tasks(std::vector<Fused> all, std::vector<Life>& lives) {
  std::vector<int> task_of_step;
  std::size_t handles = 0;
  for (Fused& fused : all) {
    const auto first = static_cast<int>(task_of_step.size());
    task_of_step.insert(task_of_step.end(), fused.steps, static_cast<int>(tasks_.size()));
    Task& task =
        tasks_.emplace_back(Task{std::span(trace_.steps).subspan(first, fused.steps), handles, std::move(fused.loop)});
    const Step& lead = task.steps[0];
    rounds_otherwise_ |= !fused.is_exact || (lead.scan != nullptr && lead.scan->step().rounds_otherwise());
    if (task.loop == nullptr) {
      handles += lead.inputs.size() + lead.outputs.size();
      continue;
    }
    task.fused = blank_op(name_of_loop(task.steps));
    for (const Step& step : task.steps) {
      const int buffer = step.outputs[0].buffer;
      Life& life = lives[buffer];
      if (trace_.buffers[buffer].kind != Kind::temporary || life.is_result || life.first < first ||
          life.last >= first + fused.steps || std::ranges::binary_search(fused.in_memory, buffer))
        continue;
      if (!std::exchange(life.is_unstored, true)) task.unstored.push_back(buffer);
    }
  }
  return task_of_step;
}

bool Plan::is_repeatable() const {
  const auto is_written = [&](int buffer) { return trace_.buffers[buffer].written_in_place; };
  return !trace_.has_unseen_writes && std::ranges::none_of(externals_, is_written);
}

void Plan::lay_out(const std::vector<Life>& lives, const std::vector<int>& task_of_step) {
  // Within a task, buffers are taken before any is given back.
  std::vector<std::tuple<int, bool, int>> events;
  for (int i = 0; i < std::ssize(lives); ++i) {
    if (trace_.buffers[i].kind != Kind::temporary || lives[i].first < 0 || lives[i].is_result || lives[i].is_unstored)
      continue;
    events.emplace_back(task_of_step[lives[i].first], false, i);
    events.emplace_back(task_of_step[lives[i].last], true, i);
  }
  std::ranges::sort(events);
  Ranges ranges;
  std::vector<int64_t> offsets(lives.size());
  for (const auto& [task, ends, buffer] : events) {
    const int64_t bytes = trace_.buffers[buffer].bytes / 64 * 64 + 64;
    if (ends) {
      ranges.give_back(offsets[buffer], bytes);
    } else {
      offsets_.emplace_back(buffer, offsets[buffer] = ranges.take(bytes));
    }
  }
  block_bytes_ = ranges.size;
}

void Plan::find_writes_to_undo() {
  const auto assumes = [](const Step& step) { return step.assumption >= 0; };
  const auto end = std::find_if(trace_.steps.rbegin(), trace_.steps.rend(), assumes).base();
  std::map<int, Undone> written;
  for (const Step& step : std::span(trace_.steps.begin(), end)) {
    for (const auto& [buffer, y] : step.outputs) {
      if (!trace_.buffers[buffer].is_external() || y.size == 0) continue;
      const Extent extent = extent_of(y);
      const Undone part{buffer, extent.begin * item_size(y.dtype), extent.end * item_size(y.dtype)};
      Undone& all = written.emplace(buffer, part).first->second;
      all = {buffer, std::min(all.begin, part.begin), std::max(all.end, part.end)};
    }
  }
  for (const auto& [buffer, part] : written) undone_.push_back(part);
}

const NDArray& Plan::external(int buffer, std::span<const NDArray> arguments) const noexcept {
  const Buffer& b = trace_.buffers[buffer];
  return b.argument >= 0 ? arguments[b.argument] : b.array;
}

bool Plan::is_safe_for(std::span<const NDArray> arguments) const noexcept {
  // Steps read booleans as 0 and 1, and only dispatch sees to that.
  const auto captures_foreign_booleans = [&](int buffer) {
    const NDArray& x = trace_.buffers[buffer].array;
    return x.dtype() == DType::boolean && has_foreign_booleans(whole_storage(x));
  };
  if (std::ranges::any_of(arguments, has_foreign_booleans) ||
      (captures_booleans_ && std::ranges::any_of(externals_, captures_foreign_booleans)))
    return false;
  // The arguments come first.
  for (auto a = externals_.begin(); a != externals_.end() && trace_.buffers[*a].argument >= 0; ++a) {
    const Storage& memory = storage(external(*a, arguments));
    if (std::any_of(a + 1, externals_.end(), [&](int b) { return overlap(memory, storage(external(b, arguments))); }))
      return false;
  }
  return !captures_overlap_;
}

void Plan::describe(PlanReport& report, const std::string& indent) const {
  report.bytes += block_bytes_;
  for (const Task& task : tasks_) {
    const Step& step = task.steps.back();
    const auto output = std::ranges::find_if(step.outputs, [](const Place& y) { return y.view.size > 0; });
    const RawArray& shown = (output != step.outputs.end() ? *output
                             : step.outputs.empty()       ? step.inputs[0]
                                                          : step.outputs[0])
                                .view;
    ++report.steps;
    report.lines.push_back(fmt::format(
        "{}{}  {} {}{}", indent, (task.fused != nullptr ? *task.fused : *step.op).name, shown.dtype, shown.shape,
        step.kind == Step::Kind::sizing_kernel ? ", and the rest is planned at this size" : ""));
    if (step.scan != nullptr) step.scan->step().describe(report, indent + "  ");
    if (step.control == nullptr) continue;
    for (const Body* body : {&step.control->first, &step.control->second}) {
      const bool is_first = body == &step.control->first;
      report.lines.push_back(fmt::format("{}  {}:", indent,
                                         step.control->is_loop ? (is_first ? "condition" : "body")
                                         : is_first            ? "if_true"
                                                               : "if_false"));
      body->plan->describe(report, indent + "    ");
    }
  }
}

}  // namespace ndtape::detail::compiling
