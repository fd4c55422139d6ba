#include "compiler/grouping.hpp"

#include <algorithm>
#include <deque>
#include <ranges>
#include <unordered_map>

namespace ndtape::detail::compiling {
namespace {

using std::int64_t;
using Kind = Nest::Kind;

constexpr int64_t longest_unrolled = 16, most_unrolled = 64, most_instructions = 4096, most_cells = 512;
/// Stands for all that lies outside the plan. A step that may fail reads it, so that no write outside moves past one.
constexpr int outside = -2;

/// It has what fusing another step into it has to be checked against.
struct OpenGroup : Group {
  struct Touched {
    /// Each distinct cell, and whether it is written.
    std::vector<std::pair<Cell, bool>> cells;
    bool written = false, exclusive = false;
  };

  /// Groups run in the order of these.
  std::pair<int, int> position;
  bool takes_more = false;
  int64_t instructions = 0;
  /// How many kernels had been passed when it last grew.
  int kernels_passed = 0;
  std::unordered_map<int, Touched> touched = {};
};

/// The axes that are not unrolled, or a rank of -1 for a nest that needs one unrolled which is not.
Ints long_axes(const Nest& nest, bool unrolls) {
  Ints axes;
  int64_t unrolled = 1;
  for (int axis = nest.shape.rank() - 1; axis >= 0; --axis) {
    const int64_t size = nest.shape[axis];
    if (size == 1 || (unrolls && size <= longest_unrolled && unrolled * size <= most_unrolled)) {
      unrolled *= size;
      continue;
    }
    const bool folds = nest.kind == Kind::sum || nest.kind == Kind::max || nest.kind == Kind::min;
    if (nest.kind == Kind::cross ? axis == nest.axis : nest.reduces(axis) && !folds) return Ints::unknown();
    axes = joined({axis}, axes);
  }
  // A matrix product with a long side is the tuned kernel's.
  if (nest.kind == Kind::product && !axes.empty() && axes[-1] >= nest.shape.rank() - 2) return Ints::unknown();
  return axes;
}

Shape domain_of(const Member& member) {
  Shape domain;
  for (const int64_t axis : member.axes) domain.push_back(member.nest->shape.data()[axis]);
  return domain;
}

/// Notes the member's cells in the group, unless one of them would be read or written at another point of the domain
/// than the one that writes it.
bool try_to_touch(OpenGroup& group, const Member& member) {
  const Nest& nest = *member.nest;
  std::unordered_map<int, OpenGroup::Touched> changed;
  const auto touched = [&](int buffer) -> OpenGroup::Touched& {
    const auto before = group.touched.find(buffer);
    return changed.try_emplace(buffer, before != group.touched.end() ? before->second : OpenGroup::Touched())
        .first->second;
  };
  const auto add = [&](const Cell& operand, bool writes) {
    OpenGroup::Touched& all = touched(operand.buffer);
    if (all.exclusive) return false;
    // A buffer that is only read needs no list, once it is too long for any write to join.
    if (std::ssize(all.cells) > most_cells) return !writes && !all.written;
    all.written |= writes;
    for (const Cell& cell : member.cells(operand)) {
      bool is_new = true;
      for (auto& [other, is_written] : all.cells) {
        if (other.offset == cell.offset && other == cell) {
          is_new = false;
          is_written |= writes;
        } else if ((writes || is_written) && may_overlap(cell, other, group.domain)) {
          return false;
        }
      }
      if (is_new) all.cells.emplace_back(cell, writes);
    }
    return true;
  };
  if (member.folds()) {
    if (group.touched.contains(nest.output.buffer)) return false;
    touched(nest.output.buffer).exclusive = true;
  } else if (!add(nest.output, true)) {
    return false;
  }
  if (!std::ranges::all_of(nest.inputs, [&](const Cell& input) { return add(input, false); })) return false;
  for (auto& [buffer, all] : changed) group.touched[buffer] = std::move(all);
  return true;
}

bool try_to_join(OpenGroup& group, Member& member) {
  if (!group.takes_more || !std::ranges::is_permutation(group.domain, domain_of(member))) return false;
  const int64_t instructions = element_count(member.nest->shape) / element_count(group.domain);
  if (group.instructions + instructions > most_instructions) return false;
  // Axes of one size can be matched in several ways.
  constexpr int most_tries = 24;
  Member turned = member;
  for (int tries = 0; tries < most_tries; ++tries) {
    if (domain_of(turned) == group.domain && try_to_touch(group, turned)) {
      group.instructions += instructions;
      group.members.push_back(std::move(turned));
      return true;
    }
    if (!std::next_permutation(turned.axes.begin(), turned.axes.end())) break;
  }
  return false;
}

/// Takes the steps from the last to the first.
class Grouping {
 public:
  Grouping(const Trace& trace, GroupingStyle style) : trace_(trace), style_(style) {}

  void add(const Step& step) {
    Member member{&step, nest_of(step)};
    if (member.nest) member.axes = long_axes(*member.nest, style_.unrolls);
    if (member.nest && (member.axes.rank() < 0 || (style_.exact && !member.nest->is_exact()))) member.nest.reset();
    member.fills = member.nest && is_fill(step, trace_);

    std::vector<int> reads, writes;
    for (const Place& x : step.inputs) reads.push_back(x.buffer);
    for (const Place& y : step.outputs) {
      writes.push_back(y.buffer);
      if (trace_.buffers[y.buffer].is_external()) writes.push_back(outside);
    }
    if (!member.nest) (step.op->traits.has_effects ? writes : reads).push_back(outside);
    if (step.op->traits.advances_state) writes.push_back(reads[0]);
    OpenGroup* next = barrier_;
    for (const int buffer : reads) next = earlier(next, later_[buffer].writer);
    for (const int buffer : writes) next = earlier(next, later_[buffer].user);

    OpenGroup* const group = place(std::move(member), next);
    group->kernels_passed = kernels_passed_;
    for (const int buffer : reads) later_[buffer].user = earlier(later_[buffer].user, group);
    for (const int buffer : writes) later_[buffer] = {group, group};
    // A check has to come where the plan can be undone, and a custom op may touch anything.
    if (step.kind != Step::Kind::kernel || step.op->custom != nullptr || step.op->traits.reads_anything)
      barrier_ = group;
  }

  std::vector<Group> finish() && {
    std::ranges::sort(groups_, {}, &OpenGroup::position);
    std::vector<Group> ordered;
    for (Group& group : groups_) std::ranges::reverse(ordered.emplace_back(std::move(group)).members);
    return ordered;
  }

 private:
  /// The first groups that write a buffer and that use it at all, among those of later steps.
  struct Later {
    OpenGroup *writer = nullptr, *user = nullptr;
  };

  static OpenGroup* earlier(OpenGroup* a, OpenGroup* b) {
    return a == nullptr || (b != nullptr && b->position < a->position) ? b : a;
  }

  OpenGroup* open(Member member, int major) {
    OpenGroup& group = groups_.emplace_back();
    group.position = {major, -static_cast<int>(groups_.size())};
    if (member.nest && !member.fills) {
      group.domain = domain_of(member);
      group.takes_more = true;
      if (try_to_join(group, member)) {
        recent_.push_front(&group);
        if (recent_.size() > 16) recent_.pop_back();
        return &group;
      }
    }
    group.takes_more = false;
    group.members.push_back({member.step});
    return &group;
  }

  /// `next` is the first group that has to run after the step.
  OpenGroup* place(Member member, OpenGroup* next) {
    if (!member.nest) {
      ++kernels_passed_;
      return open(std::move(member), --front_);
    }
    const int next_major = next != nullptr ? next->position.first : 1;
    if (member.fills) {
      if (next == nullptr || !next->takes_more) return open(std::move(member), next_major);
      next->members.push_back(std::move(member));
      return next;
    }
    if (next != nullptr && try_to_join(*next, member)) return next;
    // Work on a few numbers waits as long as it can, or it would stand between loops that could be one. A loop does not
    // take in steps from beyond a kernel, whose inputs would then have to live on.
    const bool is_tiny =
        element_count(member.nest->shape) <= (style_.unrolls ? 0 : most_unrolled) || member.axes.empty();
    for (OpenGroup* group : recent_) {
      const bool suits = is_tiny ? group->position.first == next_major : group->kernels_passed == kernels_passed_;
      if (suits && group != next && earlier(group, next) == group && try_to_join(*group, member)) return group;
    }
    return open(std::move(member), is_tiny ? next_major : --front_);
  }

  const Trace& trace_;
  GroupingStyle style_;
  std::deque<OpenGroup> groups_;
  std::deque<OpenGroup*> recent_;
  std::unordered_map<int, Later> later_;
  OpenGroup* barrier_ = nullptr;
  int front_ = 0, kernels_passed_ = 0;
};

}  // namespace

std::vector<Group> group_steps(std::span<const Step* const> steps, const Trace& trace, GroupingStyle style) {
  Grouping grouping(trace, style);
  for (const Step* step : std::views::reverse(steps)) grouping.add(*step);
  return std::move(grouping).finish();
}

}  // namespace ndtape::detail::compiling
