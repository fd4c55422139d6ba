// Unrolling and fused reductions do not always pay. So each group is also grouped again without them, and the way with
// the fewest estimated cycles is taken.

#include "compiler/fusion.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "compiler/lowering.hpp"

namespace ndtape::detail::compiling {
namespace {

using IsUsedLater = FunctionRef<bool(int)>;

/// One way to run some steps.
struct Way {
  struct Task {
    std::vector<const Step*> steps;
    std::optional<cpu::Instructions> instructions = {};
    std::vector<int> in_memory = {};
    bool is_exact = true;
  };

  /// The last to run comes first.
  std::vector<Task> tasks;
  double cycles = 0;
};

template <class F> void for_each_buffer(const Group& group, const F& f) {
  for (const Member& member : group.members) {
    for (const auto* places : {&member.step->inputs, &member.step->outputs}) {
      for (const Place& place : *places) f(place.buffer);
    }
  }
}

/// On the scale of `Instructions::cycles`.
double kernel_cycles(const Step& step) {
  constexpr std::int64_t cached_bytes = 1 << 14, short_row = 16;
  const std::optional<Nest> nest = nest_of(step);
  if (!nest) return 0;
  double cycles = 80, per_point = nest->run != nullptr && nest->run->effort == cpu::Effort::heavy ? 0.2 : 0.02;
  per_point *= static_cast<double>(item_size(step.dtype));
  bool is_one_run = nest->kind == Nest::Kind::map;
  for (const auto* places : {&step.inputs, &step.outputs}) {
    for (const auto& [buffer, x] : *places) {
      const std::int64_t count = element_count(without_repeats(x).shape), bytes = count * item_size(x.dtype);
      cycles += static_cast<double>(bytes) * (bytes > cached_bytes ? 0.05 : 0.01);
      is_one_run &= count == 1 || (x.contiguous && x.shape == nest->shape);
    }
  }
  if (!is_one_run) {
    cycles += 300;
    per_point += nest->shape.empty() || nest->shape[-1] <= short_row ? 1.2 : 0.1;
  }
  return cycles + per_point * static_cast<double>(element_count(nest->shape));
}

Way by_kernels(const Group& group) {
  Way way;
  for (const Member& member : std::views::reverse(group.members)) {
    way.tasks.push_back({{member.step}});
    way.cycles += kernel_cycles(*member.step);
  }
  return way;
}

std::optional<Way> as_one_loop(const Group& group, const Trace& trace, IsUsedLater is_used_later) {
  // The kernels of single steps are tuned for every layout, and lose only by the cost of their call.
  constexpr std::int64_t longest_lone_map = 256;
  const std::optional<Nest>& first = group.members[0].nest;
  if (!first ||
      (group.members.size() == 1 && (first->kind != Nest::Kind::map || element_count(first->shape) > longest_lone_map)))
    return std::nullopt;
  std::optional<Lowered> lowered = lower(group, trace, is_used_later);
  if (!lowered) return std::nullopt;
  Way way{{{{}, cpu::select_instructions(std::move(lowered->program)), std::move(lowered->in_memory)}}};
  way.cycles = way.tasks[0].instructions->cycles;
  for (const Member& member : group.members) {
    way.tasks[0].steps.push_back(member.step);
    way.tasks[0].is_exact &= member.nest->is_exact();
  }
  for (const Step* fill : lowered->fills) {
    way.tasks.push_back({{fill}});
    way.cycles += kernel_cycles(*fill);
  }
  return way;
}

Way best_way(const Group& group, const Trace& trace, GroupingStyle style, IsUsedLater is_used_later);

Way regrouped(const Group& whole, const Trace& trace, GroupingStyle style, IsUsedLater is_used_later) {
  std::vector<const Step*> steps;
  for (const Member& member : whole.members) steps.push_back(member.step);
  const std::vector<Group> groups = group_steps(steps, trace, style);
  std::unordered_set<int> used;
  Way way;
  for (const Group& group : std::views::reverse(groups)) {
    Way part =
        best_way(group, trace, style, [&](int buffer) { return used.contains(buffer) || is_used_later(buffer); });
    std::ranges::move(part.tasks, std::back_inserter(way.tasks));
    way.cycles += part.cycles;
    for_each_buffer(group, [&](int buffer) { used.insert(buffer); });
  }
  return way;
}

Way best_way(const Group& group, const Trace& trace, GroupingStyle style, IsUsedLater is_used_later) {
  Way best = by_kernels(group);
  if (!group.members[0].nest) return best;
  const auto consider = [&](std::optional<Way> way) {
    if (way && way->cycles < best.cycles) best = std::move(*way);
  };
  consider(as_one_loop(group, trace, is_used_later));
  const auto is_unrolled = [&](const Member& member) {
    return !member.fills && element_count(member.nest->shape) > element_count(group.domain);
  };
  if (style.unrolls && std::ranges::any_of(group.members, is_unrolled)) {
    consider(regrouped(group, trace, {false, style.exact}, is_used_later));
  } else if (!std::ranges::all_of(group.members, [](const Member& member) { return member.nest->is_exact(); })) {
    consider(regrouped(group, trace, {false, true}, is_used_later));
  }
  return best;
}

}  // namespace

std::vector<Fused> fuse(Trace& trace) {
  std::vector<const Step*> given;
  for (const Step& step : trace.steps) given.push_back(&step);
  std::vector<bool> used = kept_buffers(trace);
  const GroupingStyle style{true, trace.exact};
  const std::vector<Group> groups = group_steps(given, trace, style);
  std::vector<Way::Task> tasks;
  for (const Group& group : std::views::reverse(groups)) {
    Way way = best_way(group, trace, style, [&](int buffer) -> bool { return used[buffer]; });
    std::ranges::move(way.tasks, std::back_inserter(tasks));
    for_each_buffer(group, [&](int buffer) { used[buffer] = true; });
  }

  std::vector<Step> steps;
  std::vector<Fused> fused;
  for (Way::Task& task : std::views::reverse(tasks)) {
    for (const Step* step : task.steps) steps.push_back(*step);
    auto loop = task.instructions ? std::make_unique<const cpu::FusedLoop>(std::move(*task.instructions)) : nullptr;
    if (loop != nullptr && loop->fits()) {
      fused.push_back({static_cast<int>(task.steps.size()), std::move(loop), std::move(task.in_memory), task.is_exact});
    } else {
      fused.resize(fused.size() + task.steps.size());
    }
  }
  trace.steps = std::move(steps);
  return fused;
}

}  // namespace ndtape::detail::compiling
