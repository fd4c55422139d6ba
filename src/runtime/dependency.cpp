#include "ndtape/core/dependency.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

namespace ndtape::detail {

constinit std::atomic<std::uint32_t> trace_clock{0};

namespace {

struct Watchers {
  std::mutex mutex;
  int spans = 0;
  /// The `outdated` flag of each plan that depends on an object.
  std::unordered_map<const Dependency*, std::vector<std::weak_ptr<std::atomic<bool>>>> flags;
};

// Never destroyed, because static arrays report to it.
Watchers& watchers() {
  static Watchers& only = *new Watchers;
  return only;
}

constinit thread_local TraceSpan* innermost = nullptr;

}  // namespace

TraceSpan::TraceSpan() : outdated(std::make_shared<std::atomic<bool>>(false)) {
  const std::lock_guard lock(watchers().mutex);
  ++watchers().spans;
  start_ = (trace_clock.load() + Dependency::tick) | Dependency::tracing;
  trace_clock.store(start_);
}

void TraceSpan::begin() noexcept {
  outer_ = innermost;
  innermost = this;
}

void TraceSpan::end() noexcept {
  if (std::exchange(ended_, true)) return;
  if (innermost == this) innermost = outer_;
  const std::lock_guard lock(watchers().mutex);
  if (--watchers().spans == 0) trace_clock.fetch_and(~Dependency::tracing);
}

bool TraceSpan::predates(const Dependency& object) const noexcept {
  // Another thread's trace may be setting `watched`.
  const std::uint32_t word = std::atomic_ref(object.word_).load(std::memory_order_relaxed);
  return static_cast<std::int32_t>((word | Dependency::tracing) - start_) < 0;
}

void Dependency::report_read(const NDArray* array) const noexcept {
  TraceSpan* span = innermost;
  if (span == nullptr) return;
  while (span->outer_ != nullptr) span = span->outer_;
  if (!span->predates(*this)) return;
  try {
    if (array != nullptr) span->read_older(*array);
    const std::lock_guard lock(watchers().mutex);
    auto& flags = watchers().flags[this];
    std::erase_if(flags, [&](const auto& flag) { return flag.expired() || flag.lock() == span->outdated; });
    flags.emplace_back(span->outdated);
    std::atomic_ref(word_).fetch_or(watched, std::memory_order_relaxed);
  } catch (const std::exception&) {
    // Out of memory, so the plan could not be told of a change.
    span->outdated->store(true);
  }
}

void Dependency::report_change() noexcept {
  if (innermost != nullptr && innermost->predates(*this)) innermost->changed_older();
  if ((word_ & watched) != 0) {
    const std::lock_guard lock(watchers().mutex);
    const auto entry = watchers().flags.find(this);
    for (const auto& flag : entry->second) {
      if (const auto outdated = flag.lock()) outdated->store(true);
    }
    watchers().flags.erase(entry);
  }
  word_ = now();
}

}  // namespace ndtape::detail
