#pragma once

#include <mutex>
#include <optional>
#include <span>

#include "compiler/fusion.hpp"
#include "ndtape/core/pool.hpp"
#include "ndtape/graph/plan_cache.hpp"

namespace ndtape::detail::compiling {

/// What a run shares with the runs of its control flow's bodies.
struct RunState {
  /// The draws so far from a generator, in case they have to be taken back.
  struct Draws {
    char* state;
    std::uint64_t before, count = 0;
  };

  PoolVector<Draws> draws;
  std::int64_t iterations = 0;
};

/// A trace with its loops fused and its temporaries laid out in one block of memory. Threads share it.
class Plan {
 public:
  explicit Plan(Trace trace);

  const Guards& guards() const noexcept { return trace_.guards; }
  const Assumptions& assumptions() const noexcept { return trace_.assumptions; }
  /// Whether no two of the arguments and the captured arrays overlap, beyond arguments that share a storage.
  bool is_safe_for(std::span<const NDArray> arguments) const noexcept;

  /// Whether it may round otherwise than its steps do one by one; and whether running it once more changes nothing.
  bool rounds_otherwise() const noexcept { return rounds_otherwise_; }
  bool is_repeatable() const;

  /// Where an assumption fails, it undoes its writes and draws, gives nothing, and puts in `found` what it has seen.
  std::optional<PoolVector<NDArray>> run(std::span<const NDArray> arguments, Assumptions& found) const;

  /// Memory for one run's temporaries.
  StorageRef new_block() const { return StorageRef(allocate_storage(static_cast<std::size_t>(block_bytes_))); }

  /// Adds its steps and its memory.
  void describe(PlanReport& report, const std::string& indent) const;

  class Execution;

 private:
  /// The handles that kernels are given, which each run points at its own memory.
  struct Frame {
    std::vector<NDArray> handles;
    std::vector<const NDArray*> pointers;
    std::vector<char*> buffers;
  };
  /// One step, or several as a loop.
  struct Task {
    std::span<const Step> steps;
    std::size_t first_handle = 0;
    std::unique_ptr<const cpu::FusedLoop> loop = {};
    /// What a profiler calls a loop.
    std::shared_ptr<const OpDef> fused = {};
    /// The temporaries that a loop never stores.
    std::vector<int> unstored = {};
  };
  /// The steps from the first that uses a buffer to the last.
  struct Life {
    int first = -1, last = -1;
    bool is_result = false, is_unstored = false;
  };
  /// Bytes outside the plan that it writes before its last assumption has held.
  struct Undone {
    int buffer;
    std::int64_t begin, end;
  };

  std::vector<int> form_tasks(std::vector<Fused> all, std::vector<Life>& lives);
  void lay_out(const std::vector<Life>& lives, const std::vector<int>& task_of_step);
  void find_writes_to_undo();
  const NDArray& external(int buffer, std::span<const NDArray> arguments) const noexcept;
  PoolVector<NDArray> make_results(std::span<const NDArray> arguments, Frame& frame) const;

  Trace trace_;
  std::vector<Task> tasks_;
  std::vector<int> externals_, returned_;
  /// The temporaries that lie in the block, and where.
  std::vector<std::pair<int, std::int64_t>> offsets_;
  /// Each external buffer with its argument, or -1.
  std::vector<std::pair<int, int>> bindings_;
  std::vector<Undone> undone_;
  std::int64_t block_bytes_ = 0;
  bool captures_overlap_ = false, captures_booleans_ = false, rounds_otherwise_ = false;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Frame>> idle_frames_;
};

/// A plan with memory to run in, once or many times.
class Plan::Execution {
 public:
  Execution(const Plan& plan, RunState& state);
  ~Execution();
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;

  /// For a body of control flow: where its arguments are, and which of the step's inputs its captures are.
  void bind(std::span<char* const> arguments, std::span<const int> captures, std::span<char* const> inputs = {}) {
    auto capture = captures.begin();
    for (const auto& [buffer, argument] : plan_.bindings_)
      frame_->buffers[buffer] = argument >= 0 ? arguments[argument] : inputs[*capture++];
  }
  /// False where an assumption has failed.
  bool run();

 private:
  friend Plan;

  bool run_task(const Task& task);
  void run_loop(const Task& task);
  void run_unfused(const Task& task);
  bool run_step(const Step& step, const Call& call);
  bool holds(const Step& step, std::string seen);
  bool take_outputs(const Step& step, const Call& call, std::span<const NDArray> outputs);

  const Plan& plan_;
  RunState& state_;
  std::unique_ptr<Frame> frame_;
  StorageRef block_;
  Assumptions* found_ = nullptr;
};

/// Runs a `cond` or a loop, given the first element of each of the step's inputs and outputs.
void run_control_flow(const Step& step, std::span<char* const> inputs, std::span<char* const> outputs, RunState& state);

/// Throws the error of a step as the program's own call would have.
[[noreturn]] void rethrow_from(const Step& step, const Error& error);

}  // namespace ndtape::detail::compiling
