#pragma once

#include <chrono>
#include <string>
#include <unordered_map>
#include <vector>

#include "ndtape/check/profiler.hpp"
#include "ndtape/dispatch/interceptor.hpp"

namespace ndtape::detail {

/// What a Profiler has measured, and the interceptor that measures it.
class Profile final : public Interceptor {
 public:
  using Clock = std::chrono::steady_clock;

  struct Event {
    const ProfileRow* row;
    Phase phase;
    /// Since the profiler began.
    Clock::duration start;
    /// With its parts.
    Clock::duration length;
    std::string arrays;
  };

  explicit Profile(const ProfilerOptions& given)
      : Interceptor({.wants_scopes = true, .follows_plans = true}), options(given) {}

  void clear() noexcept;

  const ProfilerOptions options;
  /// By name, since custom ops come and go.
  std::unordered_map<std::string, ProfileRow> rows;
  std::vector<Event> events;
  std::int64_t dropped_events = 0;

 private:
  /// An op or a rule that is running.
  struct Frame {
    const OpDef* op;
    Phase phase;
    Clock::time_point start = {};
    /// Time that other rows have.
    Clock::duration parts = {};
    /// Time spent on the log and the trace.
    Clock::duration overhead = {};
    std::int64_t bytes = 0;
    /// Not so for an op that failed, or was only noted in a graph.
    bool counts = false;
    std::string arrays = {};
  };

  void entered(const OpDef& op, Phase phase) override;
  void ran(const Call& call) override;
  void gave_gradient(const Backward& backward, int input, const NDArray& gradient) override;
  void left() noexcept override;

  /// Null where what is heard is not for the innermost frame.
  Frame* own_frame(Phase phase);
  bool describes() const noexcept { return options.log != nullptr || events.size() < options.trace_events; }
  void record(Frame& frame, Clock::time_point end);

  const Clock::time_point began_ = Clock::now();
  std::vector<Frame> frames_;
  /// Scopes that are open within a rule, and have no frames.
  int within_rule_ = 0;
};

inline const char* name_of(Phase phase) { return phase == Phase::forward ? "forward" : "backward"; }

}  // namespace ndtape::detail
