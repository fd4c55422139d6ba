#pragma once

// What the tracer notes for a plan: steps on regions of numbered buffers. Views are just layouts here, and a write in
// place is a step whose output lies in a buffer that existed before.

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ndtape/dispatch/op_def.hpp"

namespace ndtape::detail::compiling {

class Plan;
class ScanPlan;

struct Buffer {
  enum class Kind : std::uint8_t { argument, captured, constant, temporary };

  bool is_external() const noexcept { return kind == Kind::argument || kind == Kind::captured; }

  Kind kind;
  std::int64_t bytes = 0;
  /// Holds the storage of a captured array or a constant.
  NDArray array = {};
  /// The first argument that lies in it. Offsets then count from that argument's first element.
  int argument = -1;
  bool written_in_place = false;
  /// It holds a generator's state, which draws move on.
  bool drawn_from = false;
  /// The step that makes it is neither dropped nor merged with a repeat.
  bool required = false;
};

/// An array in a buffer. Its `base` is not set.
struct Place {
  int buffer;
  RawArray view;
};

/// A branch, or a loop's condition or body. Its plan's arguments are the loop's state and then its own results.
struct Body {
  std::shared_ptr<const Plan> plan;
  /// For each array that it captures, that array's place among the step's inputs.
  std::vector<int> captures;
};

/// A `cond`, whose first input is its predicate; or a loop, which works in place on its first outputs.
struct ControlFlow {
  bool is_loop = false, limited = false;
  /// The true and the false branch, or the condition and the body.
  Body first = {}, second = {};
  /// The step's further outputs are the captured regions that it writes to.
  std::size_t results = 0;
};

struct Step {
  enum class Kind : std::uint8_t {
    kernel,
    /// A kernel that sizes its own outputs.
    sizing_kernel,
    custom_op,
    control_flow,
    /// It compares its input with what that held when the function read it.
    check,
  };

  /// Whether it may be dropped or merged.
  bool is_pure() const noexcept { return kind == Kind::kernel && !op->traits.has_effects && op->custom == nullptr; }

  Kind kind;
  const OpDef* op;
  OwnedParams params = {};
  Backend backend = Backend::cpu;
  /// What chooses the kernel.
  DType dtype = DType::float32;
  std::vector<Place> inputs = {}, outputs = {};
  bool in_place = false;
  /// Its place among the trace's assumptions, if it makes one.
  int assumption = -1;
  std::shared_ptr<const ControlFlow> control = {};
  /// Of a scan, once it is known which of its outputs are needed.
  std::shared_ptr<const ScanPlan> scan = {};
  /// Runs in place of the op's kernel, where there is one.
  std::function<void(const KernelCall&)> kernel = {};
  /// For an error: the op that the program called, and the graph node that it belongs to.
  const OpDef* called = nullptr;
  std::shared_ptr<const std::string> node = {};
};

/// What is checked before a plan runs.
struct Guards {
  struct Setting {
    std::shared_ptr<const bool> setting;
    bool value;
  };
  struct Folded {
    NDArray array;
    std::uint64_t version;
  };

  /// Whether the plan will never hold again.
  bool are_broken() const noexcept {
    for (const auto& [array, version] : folded) {
      if (version_of(array) != version) return true;
    }
    return outdated->load(std::memory_order_acquire);
  }
  bool settings_hold() const noexcept {
    for (const auto& [setting, value] : settings) {
      if (*setting != value) return false;
    }
    return true;
  }

  std::vector<Setting> settings;
  std::vector<Folded> folded;
  /// Set once a handle or another object that the function read has been assigned, moved or destroyed.
  std::shared_ptr<const std::atomic<bool>> outdated;
};

/// Values and sizes that depend on data, in the order in which a run comes to them. The steps after each hold for that
/// one only, so a run that finds another is undone, and left to the plan for what it has found.
using Assumptions = std::vector<std::string>;

/// The elements, and the shapes and dtypes, as assumptions.
std::string elements_as_text(const RawArray& x);
std::string specs_as_text(std::span<const NDArray> arrays);

struct Trace {
  /// Adds a buffer that holds the whole storage of `x`, which nothing else may change.
  int add_constant(NDArray x) {
    buffers.push_back({Buffer::Kind::constant, static_cast<std::int64_t>(storage(x).bytes), std::move(x)});
    return static_cast<int>(buffers.size()) - 1;
  }
  int add_temporary(std::int64_t bytes) {
    buffers.push_back({Buffer::Kind::temporary, bytes});
    return static_cast<int>(buffers.size()) - 1;
  }

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  /// An undefined result has the buffer -1.
  std::vector<Place> results;
  Guards guards;
  Assumptions assumptions;
  /// Those of the steps' ops that are in no table.
  std::vector<std::shared_ptr<const OpDef>> own_ops;
  /// Whether its plan has to give the very bits that its steps give one by one.
  bool exact = false;
  /// Whether a step may write to captured arrays that it does not name, as a custom op may.
  bool has_unseen_writes = false;
};

/// A C-contiguous array at the start of a buffer.
Place dense_place(int buffer, const Shape& shape, DType dtype);
Step copy_step(Place from, Place to, bool in_place);
/// The steps that write each part of a `concat` in its place.
std::vector<Step> join_by_copies(const Step& join, Trace& trace);
/// Adds a buffer for an argument of this number, and a step that copies a result to it.
void copy_to_argument(Trace& trace, const Place& result, int argument);

/// For each buffer, whether its contents matter once the steps have run.
std::vector<bool> kept_buffers(const Trace& trace);
/// Whether nothing writes to a buffer once it has been made.
bool stays_as_it_is(const Trace& trace, int buffer);
/// Whether a step need not run if nothing reads its outputs.
bool may_drop(const Step& step);

/// Drops copies that nothing can tell from their sources, and the steps that repeat an earlier one.
void merge_repeats(Trace& trace);
/// Drops the steps, and the outputs of scans, that no result, no write outside and no effect needs.
void drop_dead_steps(Trace& trace);
void prepare_for_fusion(Trace& trace);
void choose_layouts(Trace& trace);
void fuse_epilogues(Trace& trace);

/// A C-contiguous copy outside any workspace, which no interceptor sees being made.
NDArray unseen_copy(const RawArray& x);

}  // namespace ndtape::detail::compiling
