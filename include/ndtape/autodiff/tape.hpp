#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "ndtape/autodiff/backward_pass.hpp"
#include "ndtape/core/compiled_once.hpp"
#include "ndtape/ops/views.hpp"

namespace ndtape {
namespace detail {

/// Refuses an array whose elements are not independent numbers.
inline void check_differentiable(std::string_view caller, const NDArray& x, std::string_view what, std::size_t index) {
  if (!has_data(x)) {
    require_data(caller, x, fmt::format("{} {}", what, index));
  }
  if (!is_inexact(x.dtype())) {
    fail(caller, "{} {} is {}, and only floating and complex arrays have gradients", what, index, x.dtype());
  }
  if (!x.is_contiguous() && is_broadcast(raw(x))) {
    fail(caller, "{} {} is a broadcast view, whose elements share memory; copy() it first", what, index);
  }
  if (storage(x).self_overlapping) fail(caller, "{} {} lies in borrowed memory whose strides overlap", what, index);
}

/// The upstream gradient in the target's shape and dtype.
inline NDArray seed_for(const NDArray& target, const NDArray& upstream) {
  require_data("Tape::gradient", target, "the target");
  if (!upstream.defined()) {
    if (is_complex(target.dtype()))
      fail("Tape::gradient", "the target is complex; make it real, or give an upstream gradient");
    NDArray one = from_scalar(1, target.dtype());
    return target.rank() == 0 ? std::move(one) : broadcast_to(one, target.shape());
  }
  require_data("Tape::gradient", upstream, "the upstream gradient");
  if (upstream.shape() != target.shape()) {
    fail("Tape::gradient", "the upstream gradient has shape {}, and the target has {}", upstream.shape(),
         target.shape());
  }
  if (is_complex(upstream.dtype()) && !is_complex(target.dtype())) {
    fail("Tape::gradient", "the upstream gradient is {}, and the target is {}", upstream.dtype(), target.dtype());
  }
  return ops::in_dtype(upstream, target.dtype());
}

template <class = CompiledOnce> TapeState* start_tape() {
  auto* tape = new TapeState;
  tape->attach();
  return tape;
}

template <class = CompiledOnce> void watch_arrays(TapeState& tape, std::span<const NDArray> arrays) {
  for (std::size_t i = 0; i < arrays.size(); ++i) check_differentiable("Tape::watch", arrays[i], "array", i);
  for (const NDArray& x : arrays) interceptors.answering ? tape.watch(substituted(x)) : tape.watch(x);
}

struct Differentiation {
  std::span<const NDArray> targets, sources, upstream;
  /// Undefined arrays, one for each source.
  std::span<NDArray> gradients;
  /// Otherwise the gradient of a source that no target depends on stays undefined.
  bool zeros_for_unused = true;
};

template <class = CompiledOnce> void differentiate(TapeState& tape, bool reusable, Differentiation wanted) {
  auto& [targets, sources, upstream, gradients, zeros_for_unused] = wanted;
  Arrays stand_ins;
  if (interceptors.answering) {
    for (const NDArray& x : sources) stand_ins.push_back(substituted(x));
    sources = stand_ins;
  }
  for (std::size_t i = 0; i < sources.size(); ++i) {
    check_differentiable("Tape::gradient", sources[i], "source", i);
    if (tape.follows(sources[i])) continue;
    fail("Tape::gradient", "source {} ({} {}) was never watched; call watch() on it before it is used", i,
         sources[i].dtype(), sources[i].shape());
  }
  // The pass is hidden from its own tape. Once it has begun, it ends a tape that is not reusable.
  struct Hidden {
    ~Hidden() {
      const bool ends = std::exchange(tape.in_backward, false) && !reusable;
      tape.unmute();
      if (ends) tape.finish();
    }
    TapeState& tape;
    bool reusable;
  } const hidden{tape, reusable};
  tape.mute();
  PoolVector<NDArray> seeds;
  for (std::size_t i = 0; i < targets.size(); ++i)
    seeds.push_back(seed_for(targets[i], upstream.empty() ? NDArray() : upstream[i]));
  tape.in_backward = true;
  tape.check_snapshots();
  BackwardPass(tape, sources, targets, !reusable).run(seeds, gradients);
  seeds.clear();
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined()) {
      if (zeros_for_unused) gradients[i] = zeros(sources[i].shape(), sources[i].dtype());
    } else if (!owns_alone(gradients[i])) {
      gradients[i] = gradients[i].copy();
    }
  }
}

extern template TapeState* start_tape<>();
extern template void watch_arrays<>(TapeState&, std::span<const NDArray>);
extern template void differentiate<>(TapeState&, bool, Differentiation);

}  // namespace detail

struct TapeOptions {
  /// Whether the tape goes on recording, and keeps what it saved, after `gradient`.
  bool reusable = false;
};

/// Records the ops that its thread runs on watched arrays, and on what comes of them, to compute gradients.
/// What ran before `watch` is a constant to it, and a gradient through work on another thread is an error. Tapes nest,
/// for higher derivatives.
class Tape {
 public:
  /// While one lives, its tape records nothing: results are constants, and an array that is written to keeps its place.
  class [[nodiscard]] Pause {
   public:
    ~Pause() { state_.unmute(); }
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

   private:
    friend Tape;
    explicit Pause(detail::TapeState& state) noexcept : state_(state) { state.mute(); }
    detail::TapeState& state_;
  };

  explicit Tape(const TapeOptions& options = {}) : state_(detail::start_tape()), reusable_(options.reusable) {}
  ~Tape() { state_->dispose(); }
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  /// Starts following a floating or complex array, and so every view of it, at its present value.
  void watch(const NDArray& x) { watch(std::span(&x, 1)); }
  void watch(std::span<const NDArray> arrays) { detail::watch_arrays(usable("Tape::watch"), arrays); }
  void watch(std::initializer_list<NDArray> arrays) { watch(std::span(arrays.begin(), arrays.size())); }

  /// Pauses the tape until the result, which must not outlive the tape, is destroyed.
  Pause pause() { return Pause(usable("Tape::pause")); }

  /// The gradient of sum(target · upstream), by default of sum(target). The source is a watched array, at the value
  /// that it had when watched, or a result computed from one. Unless the tape is reusable, this ends it.
  NDArray gradient(const NDArray& target, const NDArray& source, const NDArray& upstream = {}) {
    NDArray result;
    differentiate_on(*this, {{&target, 1}, {&source, 1}, {&upstream, 1}, {&result, 1}});
    return result;
  }

  /// The same for several sources, in one pass.
  std::vector<NDArray> gradient(const NDArray& target, std::span<const NDArray> sources, const NDArray& upstream = {}) {
    std::vector<NDArray> results(sources.size());
    differentiate_on(*this, {{&target, 1}, sources, {&upstream, 1}, results});
    return results;
  }
  std::vector<NDArray> gradient(const NDArray& target, std::initializer_list<NDArray> sources,
                                const NDArray& upstream = {}) {
    return gradient(target, std::span(sources.begin(), sources.size()), upstream);
  }

  /// The same for the sum over several targets. `upstream` is empty, or has an array for each target.
  std::vector<NDArray> gradients(const std::vector<NDArray>& targets, const std::vector<NDArray>& sources,
                                 const std::vector<NDArray>& upstream = {}) {
    if (!upstream.empty() && upstream.size() != targets.size())
      detail::fail("Tape::gradient", "there are {} targets and {} upstream gradients", targets.size(), upstream.size());
    std::vector<NDArray> results(sources.size());
    differentiate_on(*this, {targets, sources, upstream, results});
    return results;
  }

 private:
  friend void differentiate_on(Tape& tape, const detail::Differentiation& wanted) {
    detail::differentiate(tape.usable("Tape::gradient"), tape.reusable_, wanted);
  }

  detail::TapeState& usable(std::string_view caller) const {
    if (!state_->at_home()) detail::fail(caller, "a tape belongs to the thread that made it");
    if (!state_->attached())
      detail::fail(caller, "gradient() has ended this tape; make it with {{.reusable = true}} to ask again");
    if (state_->in_backward) detail::fail(caller, "this tape is in the middle of its backward pass");
    return *state_;
  }

  detail::TapeState* state_;
  bool reusable_;
};

namespace detail {

/// `tape.gradient(target, sources)` into a list of the caller's, which has an undefined array for each source. That of
/// a source which the target does not depend on stays so.
inline void gradients_into(Tape& tape, const NDArray& target, std::span<const NDArray> sources,
                           std::span<NDArray> gradients) {
  differentiate_on(tape, {{&target, 1}, sources, {}, gradients, false});
}

}  // namespace detail

inline void detail::add_gradients_of(Backward& backward, ArraysFunction equivalent) {
  // Copies keep apart two inputs that share their storage.
  Arrays inputs, sources, targets, upstream;
  for (int i = 0; i < backward.num_inputs(); ++i) {
    inputs.push_back(backward.needs(i) ? backward.input(i).copy() : backward.input(i));
    if (backward.needs(i)) sources.push_back(inputs.back());
  }
  Tape tape;
  tape.watch(sources);
  const Arrays outputs = equivalent(inputs);
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (!backward.upstream(i).defined()) continue;
    targets.push_back(nth(outputs, i));
    upstream.push_back(backward.upstream(i));
  }
  Arrays gradients = tape.gradients(targets, sources, upstream);
  for (int i = 0, next = 0; i < backward.num_inputs(); ++i) {
    if (backward.needs(i)) backward.add(i, std::move(nth(gradients, next++)));
  }
}

}  // namespace ndtape
