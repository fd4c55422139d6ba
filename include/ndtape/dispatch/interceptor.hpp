#pragma once

// Each thread has one stack of interceptors, and dispatch offers every call to it. An interceptor may answer a call in
// the kernel's place, or watch it run. Tapes, forward mode, vmap, tracers, substitutions, the profiler and the guards
// are all interceptors.

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/core/ndarray.hpp"

namespace ndtape::detail {

class Backward;
struct Call;
struct OpDef;
class PlanGuards;

using Arrays = std::vector<NDArray>;
using ArraysFunction = FunctionRef<Arrays(const Arrays&)>;

/// A call of an op as the program made it, before promotion.
struct Request {
  const OpDef& op;
  std::span<const Operand> operands;
  const void* params;
  /// The arrays that the outputs are to be written over, if any.
  std::span<const NDArray> targets = {};
  /// It is an assignment, which converts to its target's dtype whatever that is.
  bool assigns = false;
};

/// All that a kernel or a custom op gives.
struct Outputs {
  /// The outputs, and after them what a custom op's forward saved for its backward.
  Arrays arrays;
  std::size_t outputs;
};

/// Dispatches it, and gives the outputs unless it has targets.
Arrays perform(const Request& request);

/// A call of `cond`.
struct Branches {
  const NDArray& predicate;
  FunctionRef<Arrays()> if_true, if_false;
};

/// A call of `while_loop`.
struct Loop {
  ArraysFunction condition, body;
  const Arrays& state;
  /// Whether its iterations count towards `loop_limit()`.
  bool limited = false;
};

/// Whether an op itself runs, or its gradient rule.
enum class Phase : std::uint8_t { forward, backward };

struct InterceptorTraits {
  /// It is asked to `answer`, and for stand-ins, even while it is not listening.
  bool answers = false;
  /// It is told of scopes and asked about kernels, which slows every op a little.
  bool wants_scopes = false;
  /// It is a tape or forward mode, so `without_recording` pauses it.
  bool differentiates = false;
  /// It claims the arrays that it follows, to learn of work on other threads. See lineage.hpp.
  bool claims = false;
  /// Every write reaches it as the op, into a new array, and then as a copy in place, so that `ran` can refuse a result
  /// before anything has changed.
  bool vets_results = false;
  /// Hearing of a plan's steps is enough for it, so compiled functions need not run op by op.
  bool follows_plans = false;
  /// It meets a call with calls of its own, which only older interceptors hear. It is told after those.
  bool transforms = false;
};

class Interceptor {
 public:
  explicit Interceptor(InterceptorTraits given = {}) noexcept : traits(given) {}
  Interceptor(const Interceptor&) = delete;
  Interceptor& operator=(const Interceptor&) = delete;
  virtual ~Interceptor() { detach(); }

  /// The outputs of a call that it takes over, which then goes no further.
  virtual std::optional<Arrays> answer(const Request&) { return std::nullopt; }
  virtual std::optional<Arrays> answer_cond(const Branches&) { return std::nullopt; }
  virtual std::optional<Arrays> answer_loop(const Loop&) { return std::nullopt; }
  /// The array to use in place of `x`, in element reads and tapes as well as in ops; undefined for `x` itself.
  virtual NDArray stand_in(const NDArray&) const { return {}; }

  /// A kernel or a custom op's forward is about to run, unless this says false. Its outputs then hold zeros.
  virtual bool lets_run(const Call&) { return true; }
  /// The outputs of a kernel or a custom op that it has run in its own way; none for a write.
  virtual std::optional<Outputs> run_instead(const Call&) { return std::nullopt; }
  /// Whether a storage stands for one of its examples. Older interceptors hear of no call that involves one.
  virtual bool conceals(const Storage&) const { return false; }
  /// What older interceptors know in place of an array that it conceals.
  virtual NDArray concealed_by(const NDArray&) const { return {}; }
  /// An op has run. Those that a composite op is made of are reported before it.
  virtual void ran(const Call&) {}
  /// Whether it traces what is computed from `x`. A write that involves such an array reaches it in the two steps of
  /// `vets_results`, unless the op updates its first input and needs neither that nor its output for its gradient.
  virtual bool follows(const NDArray&) const { return false; }
  /// The program is about to read elements itself, or control flow is about to read its predicate.
  virtual void before_read(const NDArray&) {}
  virtual void before_branch(const NDArray& predicate) { before_read(predicate); }
  /// The shape of `x` with its free sizes marked; null where it knows of none.
  virtual const Shape* marked_shape(const NDArray&) { return nullptr; }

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

  /// Goes on the calling thread's stack, and comes off it.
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
  Interceptor* next() const noexcept { return next_; }

  const InterceptorTraits traits;

 private:
  friend class Beneath;
  friend class OpScope;

  int muted_ = 0;
  std::atomic<bool> abandoned_{false};
  const void* home_ = nullptr;
  Interceptor* next_ = nullptr;
  std::uint64_t serial_ = 0;
};

struct InterceptorStack {
  /// The latest to attach.
  Interceptor* top = nullptr;
  bool any_listening = false;
  /// Whether one that listens wants scopes, one answers, and either of those.
  bool scoped = false, answering = false, attended = false;
  /// Whether one that listens transforms.
  bool transforming = false;
  /// How deep the thread is in traces that run no kernel, and take every array from outside as an input.
  int recording_bodies = 0;
  /// Whether one answers, or listens and cannot follow plans.
  bool needs_every_op = false;
  /// Whether a recorder has met a free size, and is now within a composite op, whose parts hold for one size only.
  bool records_free_sizes = false, in_recorded_composite = false;
  /// How deep the thread is in code that takes care of free sizes, and so may read them.
  int handling_free_sizes = 0;
  std::uint64_t last_serial = 0;
  /// Interceptors that attached no later than this do not listen.
  std::uint64_t hidden_up_to = 0;
  /// The lineage of the arrays that its interceptors claim, and how many of them do.
  std::uint64_t claim = 0;
  int claimants = 0;
  /// Of the plan that is being traced; null for none.
  PlanGuards* guards = nullptr;
};

extern constinit thread_local InterceptorStack interceptors;

inline bool Interceptor::listening() const noexcept { return muted_ == 0 && serial_ > interceptors.hidden_up_to; }

template <class F> void for_each_interceptor(const F& f) {
  for (Interceptor* one = interceptors.top; one != nullptr; one = one->next()) f(*one);
}

template <class F> void for_each_listener(const F& f) {
  for_each_interceptor([&](Interceptor& one) {
    if (one.listening()) f(one);
  });
}

inline bool is_example(const NDArray& x) noexcept { return x.defined() && storage(x).kind == Storage::Kind::example; }

/// Whether a listening interceptor follows `x`; and whether a tape or forward mode does.
bool is_followed(const NDArray& x);
bool is_recorded(const NDArray& x);

/// The free sizes of an array that is being recorded, which `shape()` does not mark within an op.
inline FreeSizes recorded_free_sizes(const NDArray& x) {
  FreeSizes free;
  if (!storage(x).has_free_sizes.load(std::memory_order_relaxed)) [[likely]]
    return free;
  for_each_listener([&](Interceptor& one) {
    if (const Shape* shape = one.marked_shape(x)) free = shape->free_sizes();
  });
  return free;
}

/// Runs `work` with all of this thread's tapes paused, and forward mode too.
void without_recording(FunctionRef<void()> work);
/// The same with forward mode going on.
void without_tapes(FunctionRef<void()> work);

/// The array that stands in for `x`, or `x` itself.
NDArray substituted(const NDArray& x);

/// Tells the interceptors that the program is about to read the elements of `x`.
void announce_read(const NDArray& x);
/// Tells every interceptor that `x` is about to change, and marks it as changed.
void announce_write(const NDArray& x, bool through_pointer);

/// A copy outside any workspace, which reaches the other interceptors through `copied` alone.
NDArray set_aside(const NDArray& x, const Interceptor& keeper);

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

/// Stops an interceptor and all later ones from listening until the scope ends, but for profilers.
class Beneath {
 public:
  explicit Beneath(const Interceptor& lowest) noexcept;
  ~Beneath() { change(-1); }
  Beneath(const Beneath&) = delete;
  Beneath& operator=(const Beneath&) = delete;

 private:
  void change(int by) const noexcept;

  std::uint64_t first_, last_;
};

/// While one lives, the thread reads free sizes as they are: -1 in a graph, and the example's in a recording. It is for
/// code that takes care of -1, or that runs again at each run of the graph, as an op does.
class HandlingFreeSizes {
 public:
  HandlingFreeSizes() noexcept { ++interceptors.handling_free_sizes; }
  ~HandlingFreeSizes() { --interceptors.handling_free_sizes; }
  HandlingFreeSizes(const HandlingFreeSizes&) = delete;
  HandlingFreeSizes& operator=(const HandlingFreeSizes&) = delete;
};

}  // namespace ndtape::detail
