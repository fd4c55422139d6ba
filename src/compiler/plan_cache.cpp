#include "ndtape/graph/plan_cache.hpp"

#include <algorithm>
#include <cstring>
#include <list>
#include <mutex>
#include <ostream>

#include "compiler/plan.hpp"
#include "compiler/plan_tracer.hpp"
#include "ndtape/graph/branching.hpp"
#include "ndtape/ops/random.hpp"
#include "runtime/one_off_work.hpp"
#include "runtime/replaced_kernels.hpp"

namespace ndtape {
namespace detail {
namespace {

using compiling::Assumptions;
using compiling::Plan;
using Key = PoolVector<std::int64_t>;

Key key_of(std::span<const NDArray> arguments) {
  Key key;
  key.reserve(4 + 16 * arguments.size());
  key.insert(key.end(), {static_cast<std::int64_t>(current_backend), kernel_replacements(), loop_limit(),
                         reinterpret_cast<std::intptr_t>(&random::default_generator())});
  for (const NDArray& x : arguments) {
    key.push_back(x.defined() ? x.rank() : -1);
    if (!x.defined()) continue;
    const NDArray* first =
        &*std::ranges::find_if(arguments, [&](const NDArray& other) { return shares_storage(other, x); });
    key.insert(key.end(), {static_cast<std::int64_t>(x.dtype()), storage(x).read_only, first - arguments.data(),
                           raw(x).offset - raw(*first).offset});
    key.insert(key.end(), x.shape().begin(), x.shape().end());
    key.insert(key.end(), x.strides().begin(), x.strides().end());
  }
  return key;
}

PoolVector<NDArray> pooled(Arrays arrays) {
  return {std::move_iterator(arrays.begin()), std::move_iterator(arrays.end())};
}

/// Why a call has to run op by op whatever the function is; empty where it need not.
std::string_view obstacle_to(std::span<const NDArray> arguments) {
  if (interceptors.needs_every_op || is_compiling())
    return "a tape, a trace, a guard or the checker has to see each op";
  const auto lacks_data = [](const NDArray& x) { return x.defined() && !has_data(x); };
  return std::ranges::any_of(arguments, lacks_data) ? "an argument has no elements" : "";
}

/// Undoes, when it is destroyed, what the thread has written to arrays that are older than it.
class Rehearsal final : public Interceptor {
 public:
  /// It holds the arguments from the start, so that a trace does not take them for kept.
  explicit Rehearsal(std::span<const NDArray> arguments) {
    for (const NDArray& x : arguments) {
      if (x.defined()) backups_[x].first = Internals::storage(x);
    }
    mute();
    attach();
  }
  ~Rehearsal() override {
    for (std::int32_t i = 0; i < backups_.size(); ++i) {
      const auto& [memory, before] = backups_.at(i);
      if (before.size() > 0) std::memcpy(memory->data, raw(before).bytes(), memory->bytes);
    }
  }

 private:
  void before_write(const NDArray& x, bool) override {
    if (made_.contains(storage(x)) || backups_[x].second.size() > 0) return;
    const auto bytes = static_cast<std::int64_t>(storage(x).bytes);
    const OutsideWorkspaces outside;
    backups_[x] = {Internals::storage(x), from_elements(storage(x).data, {bytes}, DType::uint8)};
  }

  NewStorages made_;
  ValueTable<std::pair<StorageRef, NDArray>> backups_;
};

}  // namespace

class PlanCache::Plans {
 public:
  explicit Plans(Use use) : use_(use) {}

  PoolVector<NDArray> run(ArraysFunction f, std::span<const NDArray> arguments) {
    const auto as_it_is = [&] { return pooled(f({arguments.begin(), arguments.end()})); };
    if (!obstacle_to(arguments).empty()) return as_it_is();
    const Key key = key_of(arguments);
    for (Assumptions found;;) {
      const auto [plan, traces] = choose(key, found);
      if (plan == nullptr) {
        // A cache's first calls lead to a plan. If calls without one go on, they are worth keeping memory for.
        const OneOffWork one_off(calls_without_plan_++ < 4);
        return traces ? first_run(trace(f, arguments, key), arguments) : as_it_is();
      }
      if (!plan->is_safe_for(arguments)) return as_it_is();
      if (std::optional<PoolVector<NDArray>> results = plan->run(arguments, found)) return std::move(*results);
    }
  }

  PlanReport explain(ArraysFunction f, std::span<const NDArray> arguments) {
    PlanReport report{.reason = std::string(obstacle_to(arguments))};
    if (!report.reason.empty()) return report;
    const Key key = key_of(arguments);
    std::shared_ptr<const Plan> plan = choose(key, {}).plan;
    // What a first call makes and keeps is captured from the second on.
    for (int attempt = 0; attempt < 2 && plan == nullptr; ++attempt) {
      const Rehearsal rehearsal(arguments);
      Outcome outcome = trace(f, arguments, key);
      plan = std::move(outcome.plan);
      report.reason = std::move(outcome.reason);
    }
    if (plan != nullptr && !plan->is_safe_for(arguments))
      report.reason = "its arguments or the arrays that it captures overlap, or hold foreign booleans";
    report.compiled = report.reason.empty();
    if (report.compiled) plan->describe(report, "");
    return report;
  }

 private:
  /// The plans for one layout of the arguments. A trace costs as much as many calls, so where traces keep coming, for
  /// whatever reason, the calls between them run as they are, and twice as many each time.
  struct Entry {
    static constexpr int free_traces = 8, most_doublings = 12, replays_for_a_trace = 16;

    Key key;
    std::vector<std::shared_ptr<const Plan>> plans = {};
    /// The traces that replays have not paid for, and the calls to wait before the next.
    int traces = 0, replays = 0, wait = 0;
  };
  struct Choice {
    std::shared_ptr<const Plan> plan;
    bool traces = false;
  };
  struct Outcome {
    Arrays results;
    std::shared_ptr<const Plan> plan;
    std::string reason;
  };

  /// The plan's results rather than the trace's, where they may differ in rounding, so that every call gives the same.
  static PoolVector<NDArray> first_run(Outcome outcome, std::span<const NDArray> arguments) {
    if (const Plan* plan = outcome.plan.get();
        plan != nullptr && plan->rounds_otherwise() && plan->is_repeatable() && plan->is_safe_for(arguments)) {
      Assumptions found;
      if (std::optional<PoolVector<NDArray>> results = plan->run(arguments, found)) return std::move(*results);
    }
    return pooled(std::move(outcome.results));
  }

  /// Those that were used last come first. The mutex must be held.
  Entry& entry_for(const Key& key) {
    if (const auto found = std::ranges::find(entries_, key, &Entry::key); found != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, found);
    } else {
      entries_.push_front({.key = key, .wait = use_ == Use::graph ? 1 : 0});
      if (entries_.size() > (use_ == Use::graph ? 8 : 64)) entries_.pop_back();
    }
    return entries_.front();
  }

  /// A plan whose guards hold, and whose assumptions start with those that a run has found.
  Choice choose(const Key& key, const Assumptions& found) {
    const std::lock_guard lock(mutex_);
    Entry& entry = entry_for(key);
    std::erase_if(entry.plans, [](const auto& plan) { return plan->guards().are_broken(); });
    const auto plan = std::ranges::find_if(entry.plans, [&](const auto& candidate) {
      return candidate->guards().settings_hold() &&
             std::ranges::mismatch(found, candidate->assumptions()).in1 == found.end();
    });
    if (plan == entry.plans.end()) {
      // The plans that were tried on the way here have not paid for anything.
      if (!found.empty()) entry.replays = 0;
      return {nullptr, std::exchange(entry.wait, std::max(entry.wait - 1, 0)) == 0};
    }
    if (found.empty() && ++entry.replays == Entry::replays_for_a_trace) {
      entry.traces = std::max(entry.traces - 1, 0);
      entry.replays = 0;
      entry.wait /= 2;
    }
    std::rotate(entry.plans.begin(), plan, plan + 1);
    return {entry.plans.front()};
  }

  Outcome trace(ArraysFunction f, std::span<const NDArray> arguments, const Key& key) {
    constexpr std::size_t most_plans = 32;
    compiling::Traced traced = compiling::PlanTracer::trace(f, arguments, use_ == Use::graph);
    const auto plan = traced.trace ? std::make_shared<const Plan>(std::move(*traced.trace)) : nullptr;
    // The plan's memory takes the place of what the trace has left in the allocator's cache.
    if (plan != nullptr) plan->new_block();
    const std::lock_guard lock(mutex_);
    Entry& entry = entry_for(key);
    entry.traces = std::min(entry.traces + 1, Entry::free_traces + Entry::most_doublings);
    entry.wait = entry.traces > Entry::free_traces ? 1 << (entry.traces - Entry::free_traces) : 0;
    if (plan != nullptr) entry.plans.insert(entry.plans.begin(), plan);
    if (entry.plans.size() > most_plans) entry.plans.pop_back();
    return {std::move(traced.results), plan, std::move(traced.reason)};
  }

  Use use_;
  std::mutex mutex_;
  std::list<Entry> entries_;
  std::atomic<std::int64_t> calls_without_plan_ = 0;
};

PlanCache::PlanCache(Use use) : plans_(std::make_unique<Plans>(use)) {}
PlanCache::~PlanCache() = default;

PoolVector<NDArray> PlanCache::run(ArraysFunction f, std::span<const NDArray> arguments) {
  return plans_->run(f, arguments);
}

PlanReport PlanCache::explain(ArraysFunction f, std::span<const NDArray> arguments) {
  return plans_->explain(f, arguments);
}

}  // namespace detail

std::string to_string(const PlanReport& report) {
  if (!report.compiled) return "no plan, because " + report.reason;
  std::string text =
      fmt::format("{} step{}, {} bytes of scratch memory", report.steps, report.steps == 1 ? "" : "s", report.bytes);
  for (const std::string& line : report.lines) text += "\n  " + line;
  return text;
}

std::ostream& operator<<(std::ostream& stream, const PlanReport& report) { return stream << to_string(report); }

}  // namespace ndtape
