#include <utility>

#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/lineage.hpp"
#include "runtime/arena.hpp"

namespace ndtape::detail {

constinit thread_local InterceptorStack interceptors;

namespace {

void recount() noexcept {
  InterceptorStack& stack = interceptors;
  stack.any_listening = stack.scoped = stack.answering = stack.needs_every_op = stack.transforming = false;
  for_each_interceptor([&](const Interceptor& one) {
    stack.answering |= one.traits.answers;
    if (!one.listening()) return;
    stack.any_listening = true;
    stack.scoped |= one.traits.wants_scopes;
    stack.transforming |= one.traits.transforms;
    stack.needs_every_op |= !one.traits.follows_plans;
  });
  stack.attended = stack.scoped || stack.answering;
  stack.needs_every_op |= stack.answering;
}

/// Pauses the tapes while it lives.
struct Paused {
  explicit Paused(bool forward_mode_too) : all(forward_mode_too) { each(&Interceptor::mute); }
  ~Paused() { each(&Interceptor::unmute); }
  void each(void (Interceptor::*act)() noexcept) const {
    for_each_interceptor([&](Interceptor& one) {
      if (one.traits.differentiates && (all || !one.traits.transforms)) (one.*act)();
    });
  }

  bool all;
};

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
  NDArray concealed;
  const NDArray* known = &x;
  for_each_listener([&](const Interceptor& one) {
    recorded = recorded || (one.traits.differentiates && one.follows(*known));
    if (is_example(*known) && one.conceals(storage(*known))) known = &(concealed = one.concealed_by(*known));
  });
  return recorded;
}

bool is_example_in_use(const Storage& storage) noexcept {
  bool in_use = false;
  for_each_interceptor([&](const Interceptor& one) {
    in_use = in_use || ((one.listening() || interceptors.recording_bodies > 0) && one.conceals(storage));
  });
  return in_use;
}

void without_recording(FunctionRef<void()> work) {
  const Paused paused(true);
  work();
}

void without_tapes(FunctionRef<void()> work) {
  const Paused paused(false);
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
  if (is_example(x)) {
    // Its vmap copies the elements, when it hears of this.
    const OutsideWorkspaces outside;
    copy = allocate(raw(x).shape, x.dtype());
  } else {
    const Unobserved unobserved;
    copy = x.copy_out_of_workspace();
  }
  for (Interceptor* other = interceptors.top; other != nullptr; other = other->next()) {
    if (other != &keeper) other->copied(x, copy);
    if (other->conceals(storage(x))) break;
  }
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

Beneath::Beneath(const Interceptor& lowest) noexcept : first_(lowest.serial_), last_(interceptors.last_serial) {
  change(1);
}

void Beneath::change(int by) const noexcept {
  for_each_interceptor([&](Interceptor& one) {
    if (one.serial_ >= first_ && one.serial_ <= last_ && !one.traits.follows_plans) one.muted_ += by;
  });
  recount();
}

void announce_write(const NDArray& x, bool through_pointer) {
  for_each_interceptor([&](Interceptor& interceptor) { interceptor.before_write(x, through_pointer); });
  Storage& memory = storage(x);
  memory.version.store(memory.version.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  if (through_pointer) memory.exposed.store(true, std::memory_order_relaxed);
}

}  // namespace ndtape::detail
