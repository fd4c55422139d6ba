#pragma once

#include <atomic>
#include <cstdint>

#include "ndtape/core/ndarray.hpp"

namespace ndtape::detail {

class Backward;
struct Call;
struct OpDef;

/// Whether an op itself runs, or its gradient rule.
enum class Phase : std::uint8_t { forward, backward };

/// Something that the door tells about the ops of one thread, such as a tape.
class Interceptor {
 public:
  /// Scopes slow every op a little, so only an interceptor that asks for them is told of them.
  explicit Interceptor(bool wants_scopes = false) noexcept : wants_scopes_(wants_scopes) {}
  Interceptor(const Interceptor&) = delete;
  Interceptor& operator=(const Interceptor&) = delete;
  virtual ~Interceptor() { detach(); }

  /// An op has run. Those that a composite op is made of are reported before it.
  virtual void ran(const Call&) {}
  /// Whether the interceptor traces what is computed from `x`. A write that involves such an array reaches it as the
  /// op, into a new array, and then as a copy in place.
  virtual bool follows(const NDArray&) const { return false; }
  /// Whether `ran` may refuse a result. Every write then reaches it in those two steps, so that a refusal changes
  /// nothing.
  virtual bool vets_results() const { return false; }
  /// The program is about to read elements itself.
  virtual void before_read(const NDArray&) {}

  /// Around an op, with its casts, its parts and its `ran`, or around a gradient rule. They nest, and pair up even when
  /// an exception passes.
  virtual void entered(const OpDef&, Phase) {}
  virtual void left() noexcept {}
  /// Within a rule's scope: it hands over an input's gradient, and the tape has added that to what it had.
  virtual void gave_gradient(const Backward&, int /*input*/, const NDArray& /*gradient*/) {}
  virtual void added_gradient() {}

  // These reach an interceptor even while it is not listening.

  /// Elements are about to change: through an op, or at any time from now on through a pointer.
  virtual void before_write(const NDArray&, bool /*through_pointer*/) {}
  /// Another interceptor has set a copy aside, to use in place of the original.
  virtual void copied(const NDArray& /*original*/, const NDArray& /*copy*/) {}

  /// Starts and stops observing the calling thread.
  void attach() noexcept;
  void detach() noexcept;
  /// These nest.
  void mute() noexcept;
  void unmute() noexcept;

  /// Deletes an interceptor that `new` made. Another thread cannot unlink one, so it abandons it: that one must then
  /// mute itself at the next thing that it hears.
  void dispose() noexcept;
  bool abandoned() const noexcept { return abandoned_.load(std::memory_order_relaxed); }
  /// Whether this is the thread that it attached to.
  bool at_home() const noexcept;

  bool attached() const noexcept { return serial_ != 0; }
  bool listening() const noexcept;
  bool wants_scopes() const noexcept { return wants_scopes_; }
  Interceptor* next() const noexcept { return next_; }

 private:
  friend class OpScope;

  const void* home_ = nullptr;
  Interceptor* next_ = nullptr;
  std::uint64_t serial_ = 0;
  int muted_ = 0;
  bool wants_scopes_;
  std::atomic<bool> abandoned_{false};
};

struct InterceptorStack {
  /// The latest to attach.
  Interceptor* first = nullptr;
  bool any_listening = false;
  /// Whether one that listens wants scopes.
  bool scoped = false;
  std::uint64_t last_serial = 0;
  /// Interceptors that attached no later than this do not listen.
  std::uint64_t hidden_up_to = 0;
};

extern constinit thread_local InterceptorStack interceptors;

template <class F> void for_each_interceptor(const F& f) {
  for (Interceptor* interceptor = interceptors.first; interceptor != nullptr; interceptor = interceptor->next())
    f(*interceptor);
}

template <class F> void for_each_listener(const F& f) {
  for_each_interceptor([&](Interceptor& interceptor) {
    if (interceptor.listening()) f(interceptor);
  });
}

/// Tells the interceptors that want scopes of one, while it lives.
class OpScope {
 public:
  OpScope(const OpDef& op, Phase phase) {
    if (interceptors.scoped) [[unlikely]]
      enter(op, phase);
  }
  ~OpScope() {
    if (told_up_to_ != 0) [[unlikely]]
      leave();
  }
  OpScope(const OpScope&) = delete;
  OpScope& operator=(const OpScope&) = delete;

 private:
  void enter(const OpDef& op, Phase phase);
  void leave() const noexcept;

  /// Interceptors that attached after this did not see the scope begin.
  std::uint64_t told_up_to_ = 0;
};

/// Whether a listening interceptor follows `x`.
bool is_followed(const NDArray& x);

/// Stops the thread's present interceptors from listening until the scope ends. Later ones listen as usual.
class Unobserved {
 public:
  Unobserved() noexcept;
  ~Unobserved();
  Unobserved(const Unobserved&) = delete;
  Unobserved& operator=(const Unobserved&) = delete;

 private:
  std::uint64_t outer_;
};

/// Tells every interceptor that `x` is about to change, and marks it as changed.
void announce_write(const NDArray& x, bool through_pointer);

}  // namespace ndtape::detail
