#include "ndtape/autodiff/tape.hpp"

#include "autodiff/backward_pass.hpp"
#include "ndtape/dispatch/substitution.hpp"
#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/creation.hpp"
#include "ndtape/ops/views.hpp"
#include "runtime/arena.hpp"

namespace ndtape {
namespace {

using detail::fail;
using detail::Recording;

constexpr std::string_view gradient_name = "Tape::gradient";

/// Refuses an array whose elements are not independent numbers.
void check_differentiable(std::string_view caller, const NDArray& x, std::string_view what, std::size_t index) {
  if (!x.defined() || !detail::has_data(detail::storage(x))) {
    detail::require_data(caller, x, fmt::format("{} {}", what, index));
  }
  if (!detail::is_inexact(x.dtype())) {
    fail(caller, "{} {} is {}, and only floating and complex arrays have gradients", what, index, x.dtype());
  }
  if (!x.is_contiguous() && detail::is_broadcast(detail::raw(x))) {
    fail(caller, "{} {} is a broadcast view, whose elements share memory; copy() it first", what, index);
  }
  if (detail::storage(x).self_overlapping)
    fail(caller, "{} {} lies in borrowed memory whose strides overlap", what, index);
}

/// The upstream gradient in the target's shape and dtype.
NDArray seed(const NDArray& target, const NDArray& upstream) {
  detail::require_data(gradient_name, target, "the target");
  if (!upstream.defined()) {
    if (is_complex(target.dtype()))
      fail(gradient_name, "the target is complex; make it real, or give an upstream gradient");
    NDArray one = detail::from_scalar(1, target.dtype());
    return target.rank() == 0 ? std::move(one) : broadcast_to(one, target.shape());
  }
  detail::require_data(gradient_name, upstream, "the upstream gradient");
  if (upstream.shape() != target.shape()) {
    fail(gradient_name, "the upstream gradient has shape {}, and the target has {}", upstream.shape(), target.shape());
  }
  if (is_complex(upstream.dtype()) && !is_complex(target.dtype())) {
    fail(gradient_name, "the upstream gradient is {}, and the target is {}", upstream.dtype(), target.dtype());
  }
  return detail::ops::in_dtype(upstream, target.dtype());
}

/// Hides a backward pass from its own tape, and afterwards ends a tape that is not reusable.
class BackwardScope {
 public:
  BackwardScope(Recording& recording, bool reusable) noexcept : recording_(recording), reusable_(reusable) {
    recording.mute();
    recording.in_backward = true;
  }
  ~BackwardScope() {
    recording_.in_backward = false;
    recording_.unmute();
    if (!reusable_) recording_.finish();
  }

 private:
  Recording& recording_;
  bool reusable_;
};

template <class F> void for_each_recording(const F& f) {
  detail::for_each_interceptor([&](detail::Interceptor& interceptor) {
    if (auto* recording = dynamic_cast<Recording*>(&interceptor)) f(*recording);
  });
}

}  // namespace

bool detail::is_recorded(const NDArray& x) {
  bool recorded = false;
  for_each_recording([&](const Recording& recording) { recorded |= recording.listening() && recording.follows(x); });
  return recorded;
}

void detail::without_recording(FunctionRef<void()> work) {
  struct Muted {
    Muted() {
      for_each_recording([](Recording& recording) { recording.mute(); });
    }
    ~Muted() {
      for_each_recording([](Recording& recording) { recording.unmute(); });
    }
  } const muted;
  work();
}

void detail::gradients_into(Tape& tape, const NDArray& target, std::span<const NDArray> sources,
                            std::span<NDArray> gradients) {
  tape.differentiate({&target, 1}, sources, {}, gradients, false);
}

Tape::Pause::Pause(Recording& recording) noexcept : recording_(recording) { recording.mute(); }
Tape::Pause::~Pause() { recording_.unmute(); }

Tape::Tape(const TapeOptions& options) : recording_(new Recording), reusable_(options.reusable) {
  recording_->attach();
}

Tape::~Tape() { recording_->dispose(); }

Recording& Tape::usable(std::string_view caller) const {
  if (!recording_->at_home()) fail(caller, "a tape belongs to the thread that made it");
  if (!recording_->attached())
    fail(caller, "gradient() has ended this tape; make it with {{.reusable = true}} to ask again");
  if (recording_->in_backward) fail(caller, "this tape is in the middle of its backward pass");
  return *recording_;
}

void Tape::watch(const NDArray& x) { watch(std::span(&x, 1)); }

void Tape::watch(std::span<const NDArray> arrays) {
  Recording& recording = usable("Tape::watch");
  for (std::size_t i = 0; i < arrays.size(); ++i) check_differentiable("Tape::watch", arrays[i], "array", i);
  for (const NDArray& x : arrays) recording.watch(detail::substituted(x));
}

Tape::Pause Tape::pause() { return Pause(usable("Tape::pause")); }

void Tape::differentiate(std::span<const NDArray> targets, std::span<const NDArray> sources,
                         std::span<const NDArray> upstream, std::span<NDArray> gradients, bool zeros_for_unused) {
  Recording& recording = usable(gradient_name);
  std::vector<NDArray> stand_ins;
  if (detail::substitution != nullptr) {
    for (const NDArray& x : sources) stand_ins.push_back(detail::substituted(x));
    sources = stand_ins;
  }
  for (std::size_t i = 0; i < sources.size(); ++i) {
    check_differentiable(gradient_name, sources[i], "source", i);
    if (recording.follows(sources[i])) continue;
    fail(gradient_name, "source {} ({} {}) was never watched; call watch() on it before it is used", i,
         sources[i].dtype(), sources[i].shape());
  }
  detail::PoolVector<NDArray> seeds;
  {
    const Pause paused(recording);
    for (std::size_t i = 0; i < targets.size(); ++i)
      seeds.push_back(seed(targets[i], upstream.empty() ? NDArray() : upstream[i]));
  }
  const BackwardScope scope(recording, reusable_);
  recording.check_snapshots();
  detail::BackwardPass(recording, sources, targets, !reusable_).run(seeds, gradients);
  seeds.clear();
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined()) {
      if (zeros_for_unused) gradients[i] = zeros(sources[i].shape(), sources[i].dtype());
    } else if (!detail::owns_alone(gradients[i])) {
      gradients[i] = gradients[i].copy();
    }
  }
}

NDArray Tape::gradient(const NDArray& target, const NDArray& source, const NDArray& upstream) {
  NDArray result;
  differentiate({&target, 1}, {&source, 1}, {&upstream, 1}, {&result, 1});
  return result;
}

std::vector<NDArray> Tape::gradient(const NDArray& target, std::span<const NDArray> sources, const NDArray& upstream) {
  std::vector<NDArray> results(sources.size());
  differentiate({&target, 1}, sources, {&upstream, 1}, results);
  return results;
}

std::vector<NDArray> Tape::gradients(const std::vector<NDArray>& targets, const std::vector<NDArray>& sources,
                                     const std::vector<NDArray>& upstream) {
  if (!upstream.empty() && upstream.size() != targets.size()) {
    fail(gradient_name, "there are {} targets and {} upstream gradients", targets.size(), upstream.size());
  }
  std::vector<NDArray> results(sources.size());
  differentiate(targets, sources, upstream, results);
  return results;
}

}  // namespace ndtape
