#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/core/ndarray.hpp"

namespace ndtape {

class Tape;

namespace detail {

class Recording;

/// Whether a tape of this thread is recording what is computed from `x`.
bool is_recorded(const NDArray& x);
/// Runs `work` with all of this thread's tapes paused.
void without_recording(FunctionRef<void()> work);
/// `tape.gradient(target, sources)` into a list of the caller's, which has an undefined array for each source. That of
/// a source which the target does not depend on stays so.
void gradients_into(Tape& tape, const NDArray& target, std::span<const NDArray> sources, std::span<NDArray> gradients);

}  // namespace detail

struct TapeOptions {
  /// Whether the tape goes on recording, and keeps what it saved, after `gradient`.
  bool reusable = false;
};

/// Records the ops that its thread runs on watched arrays, and on what comes of them, to compute gradients.
/// It does not see ops that run on other threads, or that ran before `watch`. Tapes nest, for higher derivatives.
class Tape {
 public:
  /// While one lives, its tape records nothing: results are constants, and an array that is written to keeps its place.
  class [[nodiscard]] Pause {
   public:
    ~Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

   private:
    friend Tape;
    explicit Pause(detail::Recording& recording) noexcept;
    detail::Recording& recording_;
  };

  explicit Tape(const TapeOptions& options = {});
  ~Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  /// Starts following a floating or complex array, and so every view of it.
  void watch(const NDArray& x);
  void watch(std::span<const NDArray> arrays);
  void watch(std::initializer_list<NDArray> arrays) { watch(std::span(arrays.begin(), arrays.size())); }

  /// Pauses the tape until the result, which must not outlive the tape, is destroyed.
  Pause pause();

  /// The gradient of sum(target · upstream), by default of sum(target). The source is a watched array, at the value
  /// that it had when watched, or a result computed from one. Unless the tape is reusable, this ends it.
  NDArray gradient(const NDArray& target, const NDArray& source, const NDArray& upstream = {});

  /// The same for several sources, in one pass.
  std::vector<NDArray> gradient(const NDArray& target, std::span<const NDArray> sources, const NDArray& upstream = {});
  std::vector<NDArray> gradient(const NDArray& target, std::initializer_list<NDArray> sources,
                                const NDArray& upstream = {}) {
    return gradient(target, std::span(sources.begin(), sources.size()), upstream);
  }

  /// The same for the sum over several targets. `upstream` is empty, or has an array for each target.
  std::vector<NDArray> gradients(const std::vector<NDArray>& targets, const std::vector<NDArray>& sources,
                                 const std::vector<NDArray>& upstream = {});

 private:
  friend void detail::gradients_into(Tape&, const NDArray&, std::span<const NDArray>, std::span<NDArray>);

  detail::Recording& usable(std::string_view caller) const;
  void differentiate(std::span<const NDArray> targets, std::span<const NDArray> sources,
                     std::span<const NDArray> upstream, std::span<NDArray> gradients, bool zeros_for_unused = true);

  detail::Recording* recording_;
  bool reusable_;
};

}  // namespace ndtape
