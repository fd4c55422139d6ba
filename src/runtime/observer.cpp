#include "runtime/observer.hpp"

#include <utility>

namespace ndtape::detail {

constinit thread_local ThreadObservers observers;

namespace {

void recount() noexcept {
  observers.any_listening = observers.scoped = false;
  for_each_listener([](const Observer& observer) {
    observers.any_listening = true;
    observers.scoped |= observer.wants_scopes();
  });
}

}  // namespace

void Observer::attach() noexcept {
  home_ = &observers;
  next_ = std::exchange(observers.first, this);
  serial_ = ++observers.last_serial;
  recount();
}

void Observer::detach() noexcept {
  if (!attached()) return;
  Observer** link = &observers.first;
  while (*link != nullptr && *link != this) link = &(*link)->next_;
  if (*link == this) *link = next_;
  serial_ = 0;
  recount();
}

void Observer::dispose() noexcept {
  if (attached() && !at_home()) {
    abandoned_.store(true, std::memory_order_relaxed);
  } else {
    delete this;
  }
}

bool Observer::at_home() const noexcept { return home_ == &observers; }

void Observer::mute() noexcept {
  ++muted_;
  recount();
}

void Observer::unmute() noexcept {
  --muted_;
  recount();
}

bool Observer::listening() const noexcept { return muted_ == 0 && serial_ > observers.hidden_up_to; }

void OpScope::enter(const OpDef& op, Phase phase) {
  for_each_listener([&](Observer& observer) {
    if (observer.wants_scopes()) observer.entered(op, phase);
  });
  told_up_to_ = observers.last_serial;
}

void OpScope::leave() const noexcept {
  for_each_listener([&](Observer& observer) {
    if (observer.wants_scopes() && observer.serial_ <= told_up_to_) observer.left();
  });
}

bool is_followed(const NDArray& x) {
  bool followed = false;
  for_each_listener([&](const Observer& observer) { followed = followed || observer.follows(x); });
  return followed;
}

Unobserved::Unobserved() noexcept : outer_(std::exchange(observers.hidden_up_to, observers.last_serial)) { recount(); }

Unobserved::~Unobserved() {
  observers.hidden_up_to = outer_;
  recount();
}

void announce_write(const NDArray& x, bool through_pointer) {
  for_each_observer([&](Observer& observer) { observer.before_write(x, through_pointer); });
  Storage& memory = storage(x);
  memory.version.store(memory.version.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  if (through_pointer) memory.exposed.store(true, std::memory_order_relaxed);
}

}  // namespace ndtape::detail
