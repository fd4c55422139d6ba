#include <utility>

#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/lineage.hpp"

namespace ndtape::detail {

constinit thread_local InterceptorStack interceptors;

namespace {

void recount() noexcept {
  InterceptorStack& stack = interceptors;
  stack.any_listening = stack.scoped = stack.answering = stack.needs_every_op = false;
  for_each_interceptor([&](const Interceptor& one) {
    stack.answering |= one.traits.answers;
    if (!one.listening()) return;
    stack.any_listening = true;
    stack.scoped |= one.traits.wants_scopes;
    stack.needs_every_op |= !one.traits.follows_plans;
  });
  stack.attended = stack.scoped || stack.answering;
  stack.needs_every_op |= stack.answering;
}

}  // namespace

void Interceptor::attach() noexcept {
  home_ = &interceptors;
  next_ = std::exchange(interceptors.top, this);
  serial_ = ++interceptors.last_serial;
  if (traits.claims) begin_claim();
  recount();
}

void Interceptor::detach() noexcept {
  if (!attached()) return;
  Interceptor** link = &interceptors.top;
  while (*link != nullptr && *link != this) link = &(*link)->next_;
  if (*link == this) {
    *link = next_;
    if (traits.claims) end_claim();
  }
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

void OpScope::enter(const OpDef& op, Phase phase) {
  for_each_listener([&](Interceptor& interceptor) {
    if (interceptor.traits.wants_scopes) interceptor.entered(op, phase);
  });
  told_up_to_ = interceptors.last_serial;
}

void OpScope::leave() const noexcept {
  for_each_listener([&](Interceptor& interceptor) {
    if (interceptor.traits.wants_scopes && interceptor.serial_ <= told_up_to_) interceptor.left();
  });
}

bool is_followed(const NDArray& x) {
  bool followed = false;
  for_each_listener([&](const Interceptor& interceptor) { followed = followed || interceptor.follows(x); });
  return followed;
}

bool is_recorded(const NDArray& x) {
  bool recorded = false;
  for_each_listener(
      [&](const Interceptor& one) { recorded = recorded || (one.traits.differentiates && one.follows(x)); });
  return recorded;
}

void without_recording(FunctionRef<void()> work) {
  struct Paused {
    Paused() { each_tape(&Interceptor::mute); }
    ~Paused() { each_tape(&Interceptor::unmute); }
    static void each_tape(void (Interceptor::*act)() noexcept) {
      for_each_interceptor([&](Interceptor& one) {
        if (one.traits.differentiates) (one.*act)();
      });
    }
  } const paused;
  work();
}

NDArray substituted(const NDArray& x) {
  if (!interceptors.answering || !x.defined()) return x;
  for (const Interceptor* one = interceptors.top; one != nullptr; one = one->next()) {
    if (const NDArray other = one->stand_in(x); other.defined()) return substituted(other);
  }
  return x;
}

NDArray set_aside(const NDArray& x, const Interceptor& keeper) {
  NDArray copy;
  {
    const Unobserved unobserved;
    copy = x.copy_out_of_workspace();
  }
  for_each_interceptor([&](Interceptor& other) {
    if (&other != &keeper) other.copied(x, copy);
  });
  return copy;
}

void announce_read(const NDArray& x) {
  if (passes_lineage_on()) note_raw_read(storage(x));
  for_each_listener([&](Interceptor& one) { one.before_read(x); });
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
