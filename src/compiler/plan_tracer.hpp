#pragma once

// The tracer's target for a plan. The function runs in full, with all of its writes, so whatever a plan could not
// repeat only means that there is none. The bodies of control flow are traced dry, by a tracer of their own: their
// kernels do not run, and the plans that come of them run in their place.

#include <optional>
#include <span>
#include <unordered_set>

#include "compiler/trace.hpp"
#include "ndtape/dispatch/guards.hpp"
#include "ndtape/dispatch/value_table.hpp"
#include "ndtape/graph/tracer.hpp"

namespace ndtape::detail::compiling {

struct Traced {
  Arrays results;
  /// Missing where no plan can stand for the function, and then the reason.
  std::optional<Trace> trace;
  std::string reason;
};

class PlanTracer final : private TraceSpan, public Tracer, private PlanGuards {
 public:
  /// Unless `may_read`, it refuses a function that itself reads elements which can change.
  static Traced trace(ArraysFunction f, std::span<const NDArray> arguments, bool may_read);

  /// Traces a function dry, and takes every array from outside it to vary. Nothing where it cannot be.
  static std::optional<Trace> record(ArraysFunction f, const Arrays& arguments);

  ~PlanTracer() override { stop(); }

 private:
  /// These end a dry trace. They are no Errors, so that they pass through dispatch as they are.
  struct CannotTraceDry {};
  struct WritesOuterConstant {
    NDArray array;
  };

  struct Known {
    bool varies = false;
    /// Set at its first use in a step.
    int buffer = -1;
    /// It is captured, and taken for a constant for as long as its version stays.
    bool folded = false;
  };
  /// A body of control flow before its captures have their places in the step.
  struct TracedBody {
    Trace trace;
    std::vector<ArraySpec> results;
    /// Whether it writes to its arguments, or returns memory that it captures and writes to.
    bool aliases_writes = false;
  };

  /// The function that is compiled, a body of its control flow, or a body that `record` is given.
  enum class Subject : std::uint8_t { function, body, recorded_body };

  PlanTracer(std::span<const NDArray> arguments, bool may_read, PlanTracer* outer, Subject subject);
  bool is_dry() const noexcept { return subject_ != Subject::function; }
  void end_body(std::string_view caller);
  void stop() noexcept;
  void give_up(std::string reason);
  std::string fault_after(const Arrays& results, std::span<const std::int32_t> references);

  bool varies(const NDArray& x) override;
  void add(const Call& call) override;
  void read(const NDArray& x, Reader reader) override;
  void lost_to_another_thread() override;
  bool lets_run(const Call& call) override;
  void left() noexcept override;
  void before_write(const NDArray& x, bool through_pointer) override;
  std::optional<Arrays> answer_cond(const Branches& branches) override;
  std::optional<Arrays> answer_loop(const Loop& loop) override;

  void read_older(const NDArray& handle) override;
  void changed_older() noexcept override;

  void read_setting(std::shared_ptr<const bool> setting) override;
  void changed_setting() override { changed_state_ = true; }
  void expect_constant(const NDArray& x) override;
  void require_computed(const NDArray& x) override;
  void at_node(std::string name) override;

  PlanTracer& root() noexcept { return outer_ != nullptr ? outer_->root() : *this; }
  void count_while_alive(const NDArray& x, bool varying);
  void forget_results(const Arrays& results);
  int add_buffer(const NDArray& x, Buffer buffer);
  Place place_of(const NDArray& x);
  Place place_of_constant(const NDArray& x);
  void make_temporary(const NDArray& constant);
  Step& add_step(Step step);
  void assume(Step& step, std::string seen);

  bool may_hold_control_flow();
  std::optional<TracedBody> trace_body(ArraysFunction f, const Arrays& arguments);
  std::optional<TracedBody> trace_body_once(ArraysFunction f, const Arrays& arguments);
  std::optional<Arrays> add_control_flow(ControlFlow control, std::array<TracedBody, 2> bodies, Arrays inputs,
                                         Arrays outputs);

  NewStorages made_;
  PlanTracer* const outer_;
  PlanGuards* const outer_guards_;
  const bool may_read_;
  const Subject subject_;
  Arrays arguments_;
  Trace trace_;
  ValueTable<Known> known_;
  ValueTable<Place, Identity::contents> constants_;
  ValueTable<bool, Identity::contents> checked_;
  /// The storages that the function has come to through handles that are older than the trace.
  ValueTable<bool> reached_;
  std::unordered_set<const bool*> settings_;
  /// Each storage that the function has made holds one of these while it lives, which shows whether it has kept any.
  std::shared_ptr<int> constants_alive_ = std::make_shared<int>(), temporaries_alive_ = std::make_shared<int>();
  std::shared_ptr<const std::string> node_;
  /// Why there can be no plan; empty while there can.
  std::string reason_;
  int failed_bodies_ = 0;
  bool changed_state_ = false, captures_argument_ = false, in_kernel_ = false, kernel_failed_ = false;
};

}  // namespace ndtape::detail::compiling
