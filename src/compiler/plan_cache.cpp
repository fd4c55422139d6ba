#include "compiler/plan_cache.hpp"

#include <algorithm>

#include "compiler/executable.hpp"
#include "compiler/tracer.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/substitution.hpp"
#include "ndtape/ops/random.hpp"
#include "runtime/arena.hpp"
#include "runtime/replaced_kernels.hpp"

namespace ndtape::detail {
namespace {

PoolVector<std::int64_t> key_of(std::span<const NDArray> arguments) {
  PoolVector<std::int64_t> key;
  key.reserve(3 + 16 * arguments.size());
  key.insert(key.end(), {static_cast<std::int64_t>(current_backend), kernel_replacements(),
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

}  // namespace

void PlanCache::remember(Entry entry) {
  const std::size_t most = use_ == Use::graph ? 8 : 64;
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [&](const Entry& other) { return other.plan == nullptr && other.key == entry.key; });
  entries_.push_front(std::move(entry));
  if (entries_.size() > most) entries_.pop_back();
}

Arrays PlanCache::trace(ArraysFunction f, std::span<const NDArray> arguments, Key key, bool is_first) {
  const OutsideWorkspaces outside;
  compiling::Trace traced = compiling::trace(f, arguments);
  // What the first call made and kept is captured from the second on.
  const bool again = traced.program && traced.keeps_arrays && is_first;
  remember({std::move(key),
            traced.program && !again ? std::make_shared<compiling::Executable>(std::move(*traced.program)) : nullptr,
            again});
  return std::move(traced.results);
}

PoolVector<NDArray> PlanCache::run(ArraysFunction f, std::span<const NDArray> arguments) {
  const auto as_it_is = [&] { return pooled(f({arguments.begin(), arguments.end()})); };
  // Tapes, profilers and graphs have to see each op.
  if (interceptors.any_listening || substitution != nullptr ||
      std::ranges::any_of(arguments, [](const NDArray& x) { return x.defined() && !has_data(storage(x)); })) {
    return as_it_is();
  }
  Key key = key_of(arguments);
  std::shared_ptr<const compiling::Executable> plan;
  std::unique_lock lock(mutex_);
  const auto entry = std::ranges::find_if(
      entries_, [&](const Entry& e) { return e.key == key && (e.plan == nullptr || e.plan->guards_hold()); });
  const bool is_first = entry == entries_.end(), traces = is_first ? use_ == Use::function : entry->provisional;
  if (!is_first) {
    entries_.splice(entries_.begin(), entries_, entry);
    plan = entry->plan;
  }
  lock.unlock();
  if (is_first && !traces) remember({key, nullptr, true});
  if (!traces && (plan == nullptr || !plan->is_safe_for(arguments))) return as_it_is();
  if (use_ == Use::function)
    return traces ? pooled(trace(f, arguments, std::move(key), is_first)) : plan->run(arguments);
  try {
    return traces ? pooled(trace(f, arguments, key, false)) : plan->run(arguments);
  } catch (const Error&) {
    // The run has written nothing, so it can start again, and name the node if it fails too.
    if (traces) remember({std::move(key), nullptr, false});
  }
  return as_it_is();
}

std::shared_ptr<PlanCache> new_plan_cache() { return std::make_shared<PlanCache>(PlanCache::Use::function); }

PoolVector<NDArray> run_compiled(PlanCache& plans, ArraysFunction f, std::span<const NDArray> arguments) {
  return plans.run(f, arguments);
}

}  // namespace ndtape::detail
