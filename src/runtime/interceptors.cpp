#include <utility>

#include "ndtape/dispatch/interceptor.hpp"

namespace ndtape::detail {

constinit thread_local InterceptorStack interceptors;

namespace {

void recount() noexcept {
  interceptors.any_listening = interceptors.scoped = false;
  for_each_listener([](const Interceptor& interceptor) {
    interceptors.any_listening = true;
    interceptors.scoped |= interceptor.wants_scopes();
  });
}

}  // namespace

void Interceptor::attach() noexcept {
  home_ = &interceptors;
  next_ = std::exchange(interceptors.first, this);
  serial_ = ++interceptors.last_serial;
  recount();
}

void Interceptor::detach() noexcept {
  if (!attached()) return;
  Interceptor** link = &interceptors.first;
  while (*link != nullptr && *link != this) link = &(*link)->next_;
  if (*link == this) *link = next_;
  serial_ = 0;
  recount();
}

void Interceptor::dispose() noexcept {
  if (attached() && !at_home()) {
    abandoned_.store(true, std::memory_order_relaxed);
  } else {
    delete this;
  }
}

bool Interceptor::at_home() const noexcept { return home_ == &interceptors; }

void Interceptor::mute() noexcept {
  ++muted_;
  recount();
}

void Interceptor::unmute() noexcept {
  --muted_;
  recount();
}

bool Interceptor::listening() const noexcept { return muted_ == 0 && serial_ > interceptors.hidden_up_to; }

void OpScope::enter(const OpDef& op, Phase phase) {
  for_each_listener([&](Interceptor& interceptor) {
    if (interceptor.wants_scopes()) interceptor.entered(op, phase);
  });
  told_up_to_ = interceptors.last_serial;
}

void OpScope::leave() const noexcept {
  for_each_listener([&](Interceptor& interceptor) {
    if (interceptor.wants_scopes() && interceptor.serial_ <= told_up_to_) interceptor.left();
  });
}

bool is_followed(const NDArray& x) {
  bool followed = false;
  for_each_listener([&](const Interceptor& interceptor) { followed = followed || interceptor.follows(x); });
  return followed;
}

Unobserved::Unobserved() noexcept : outer_(std::exchange(interceptors.hidden_up_to, interceptors.last_serial)) {
  recount();
}

Unobserved::~Unobserved() {
  interceptors.hidden_up_to = outer_;
  recount();
}

void announce_write(const NDArray& x, bool through_pointer) {
  for_each_interceptor([&](Interceptor& interceptor) { interceptor.before_write(x, through_pointer); });
  Storage& memory = storage(x);
  memory.version.store(memory.version.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  if (through_pointer) memory.exposed.store(true, std::memory_order_relaxed);
}

}  // namespace ndtape::detail
