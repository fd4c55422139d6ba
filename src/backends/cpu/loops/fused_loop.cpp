#include "backends/cpu/loops/fused_loop.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "backends/cpu/loops/tiles.hpp"
#include "backends/cpu/scratch.hpp"
#include "ndtape/core/pool.hpp"
#include "ndtape/core/storage.hpp"
#include "runtime/parallel.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;
using Kind = Instruction::Kind;
using Space = Location::Space;

constexpr int64_t line_bytes = 64;

bool is_finite(DType dtype, const void* x) {
  return dtype == DType::float32 ? std::isfinite(*static_cast<const float*>(x))
                                 : std::isfinite(*static_cast<const double*>(x));
}

}  // namespace

FusedLoop::FusedLoop(Instructions instructions) : program_(std::move(instructions)) {
  const std::vector<Instructions::Operand> operands = program_.operands;
  arrange(true);
  std::vector<MachineCode::Stretch> stretches;
  for (const Operation& operation : per_row_) {
    if (operation.dtype != DType::boolean) stretches.push_back({operation.instructions, operation.dtype});
  }
  if (!stretches.empty()) {
    code_ = MachineCode::generate(program_, stretches, scratch_used_);
    if (code_ == nullptr) {
      program_.operands = operands;
      arrange(false);
    }
  }
  for (std::size_t next = 0; Operation & operation : per_row_) {
    if (operation.dtype != DType::boolean) operation.code = code_->function(next++);
  }
  plan_walk();
}

bool FusedLoop::fits() const noexcept {
  return scratch_used_ + MachineCode::most_spilled_bytes <= static_cast<int64_t>(scratch_bytes);
}

void FusedLoop::arrange(bool encodes) {
  form_operations(encodes);
  const int64_t slots = std::max<int64_t>(assign_slots(), 1);
  int64_t slot_bytes = sizeof(Bits);
  if (!program_.domain.empty()) {
    // Long enough to pay for each call, and if it can be, short enough for all slots to stay in the first-level cache.
    constexpr int64_t cached_bytes = 24576, shortest = 128, longest = 1024, vector = 16;
    const int64_t item =
        item_size(std::ranges::max(program_.operands, {}, [](const auto& x) { return item_size(x.dtype); }).dtype);
    const int64_t room = static_cast<int64_t>(scratch_bytes) - MachineCode::most_spilled_bytes;
    const int64_t wanted = std::clamp(cached_bytes / slots / item, shortest, longest);
    const int64_t most = std::clamp((room / slots - line_bytes) / item, vector, wanted) / vector * vector;
    const int64_t lanes = program_.domain[-1], blocks = (lanes + most - 1) / most;
    block_ = ((lanes + blocks - 1) / blocks + vector - 1) / vector * vector;
    // An odd number of lines spreads the slots over the cache's sets.
    slot_bytes = ((block_ * item + line_bytes - 1) / line_bytes | 1) * line_bytes;
  }
  for (Instructions::Operand& x : program_.operands) {
    if (x.location.space == Space::scratch) x.location.offset *= slot_bytes;
  }
  scratch_used_ = slots * slot_bytes;
}

void FusedLoop::form_operations(bool encodes) {
  // The processor overlaps the turns of a short loop, which hides the latency of a chain.
  const std::size_t longest = program_.domain.empty() ? SIZE_MAX : 40;
  per_block_.clear();
  per_row_.clear();
  for (const Instruction& instruction : program_.per_block) per_block_.push_back({{instruction}});
  Operation open;
  // What can run before or after the open stretch does not end it.
  std::vector<Operation> after;
  std::vector<bool> is_pending(program_.operands.size()), is_read(is_pending.size());
  for (const Instruction& instruction : program_.per_row) {
    for (const int input : instruction.inputs) {
      if (input >= 0) is_read[input] = true;
    }
  }
  const auto close = [&] {
    for (const Instruction& instruction : open.instructions) is_pending[instruction.output] = false;
    if (!open.instructions.empty()) per_row_.push_back(std::exchange(open, {}));
    std::ranges::move(after, std::back_inserter(per_row_));
    after.clear();
  };
  for (const Instruction& instruction : program_.per_row) {
    const DType dtype = encodes ? MachineCode::lanes_of(program_, instruction, open.dtype) : DType::boolean;
    if (dtype != DType::boolean) {
      if (dtype != open.dtype || open.instructions.size() >= longest ||
          (instruction.kind == Kind::fold &&
           std::ranges::count(open.instructions, Kind::fold, &Instruction::kind) == MachineCode::most_folds))
        close();
      open.dtype = dtype;
      open.instructions.push_back(instruction);
      is_pending[instruction.output] = true;
    } else if (!is_read[instruction.output]) {
      after.push_back({{instruction}});
      if (open.instructions.empty()) close();
    } else {
      if (program_.operands[instruction.output].location.space == Space::stream ||
          std::ranges::any_of(instruction.inputs, [&](int input) { return input >= 0 && is_pending[input]; }))
        close();
      per_row_.push_back({{instruction}});
    }
  }
  close();
}

/// Numbers the slots of scratch memory, for the values that pass from one operation to another, and counts them.
int64_t FusedLoop::assign_slots() {
  std::vector<std::size_t> last_use(program_.operands.size());
  for (std::size_t i = 0; i < per_row_.size(); ++i) {
    for (const Instruction& instruction : per_row_[i].instructions) {
      for (const int input : instruction.inputs) {
        if (input >= 0) last_use[input] = i;
      }
    }
  }
  for (const int checked : program_.checked) last_use[checked] = per_row_.size();
  int64_t slots = 0;
  for (const Instruction& gather : program_.per_block)
    program_.operands[gather.output].location = {.space = Space::scratch, .offset = slots++};
  std::vector<int64_t> idle;
  std::vector<std::vector<int64_t>> released(per_row_.size() + 1);
  for (std::size_t i = 0; i < per_row_.size(); ++i) {
    for (const Instruction& instruction : per_row_[i].instructions) {
      Location& location = program_.operands[instruction.output].location;
      if (location.space != Space::nowhere || last_use[instruction.output] <= i) continue;
      if (idle.empty()) idle.push_back(slots++);
      location = {.space = Space::scratch, .offset = idle.back()};
      released[last_use[instruction.output]].push_back(idle.back());
      idle.pop_back();
    }
    idle.insert(idle.end(), released[i].begin(), released[i].end());
  }
  return slots;
}

void FusedLoop::plan_walk() {
  const int rank = program_.domain.rank();
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t step = axis + 1 < rank ? 1 : block_;
    Axis& added = axes_.emplace_back(Axis{(program_.domain[axis] + step - 1) / step, {}});
    for (const auto& stream : program_.streams) added.steps.push_back(stream.strides[axis] * step);
    visits_ *= added.size;
  }
  block_axis_ = program_.blocks_first ? 0 : axes_.size() - 1;
  if (program_.blocks_first) std::rotate(axes_.begin(), axes_.end() - 1, axes_.end());
  for (const auto& accumulator : program_.accumulators) totals_ += accumulator.count;

  // Only some operations touch memory, which would idle during the others.
  constexpr int64_t few_streams = 8, uncached_points = 1 << 17;
  if (rank == 0 || per_row_.size() < 2 || program_.blocks_first || std::ssize(program_.streams) > few_streams ||
      element_count(program_.domain) < uncached_points)
    return;
  for (int i = 0; i < std::ssize(program_.streams); ++i) {
    const auto& [buffer, offset, strides] = program_.streams[i];
    if (buffer >= 0 && strides[-1] <= 16 && std::ranges::all_of(strides, [](int64_t step) { return step > 0; }))
      fetched_.push_back(i);
  }
}

[[gnu::always_inline]] inline void FusedLoop::execute(const Operation& operation, char* const* streams, char* scratch,
                                                      int64_t count) const {
  const char* const constants = reinterpret_cast<const char*>(program_.constants.data());
  if (operation.code != nullptr) return operation.code(streams, scratch, constants, count);
  const Instruction& instruction = operation.instructions[0];
  const auto address = [&](int operand) {
    const Location& at = program_.operands[operand].location;
    return (at.space == Space::scratch  ? scratch
            : at.space == Space::stream ? streams[at.stream]
                                        : const_cast<char*>(constants)) +
           at.offset;
  };
  char* const output = address(instruction.output);
  char* inputs[max_run_inputs] = {};
  unsigned repeated = 0;
  for (int i = 0; i < max_run_inputs && instruction.inputs[i] >= 0; ++i) {
    inputs[i] = address(instruction.inputs[i]);
    if (program_.operands[instruction.inputs[i]].location.repeated) repeated |= 1U << i;
  }
  if (instruction.kind == Kind::run)
    return instruction.run->function(output, inputs[0], inputs[1], inputs[2], repeated, count);
  const DType dtype = program_.operands[instruction.inputs[0]].dtype;
  if (instruction.kind == Kind::fold)
    return fold_run(instruction.fold, dtype, *reinterpret_cast<double*>(output), inputs[0], count);
  const int64_t item = item_size(dtype);
  const bool gathers = instruction.kind == Kind::gather;
  copy_tile({output, 0, gathers ? item : instruction.stride}, {inputs[0], 0, gathers ? instruction.stride : item}, 1,
            count, item);
}

void FusedLoop::clear(double* totals) const {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  for (const auto& [reduction, first, count] : program_.accumulators)
    std::fill_n(totals + first, count, std::array{0.0, -infinity, infinity}[static_cast<int>(reduction.fold)]);
}

void FusedLoop::combine(double* totals, const double* more) const {
  for (const auto& [reduction, first, count] : program_.accumulators) {
    for (int64_t i = first; i < first + count; ++i) {
      if (reduction.fold == Fold::sum) {
        totals[i] += more[i];
      } else if (std::isnan(more[i]) || (reduction.fold == Fold::max ? more[i] > totals[i] : more[i] < totals[i])) {
        totals[i] = more[i];
      }
    }
  }
}

/// Visits blocks of rows. `totals` has room for two sets of accumulators: the second takes in the first now and then,
/// which keeps long sums accurate.
void FusedLoop::walk(char* const* buffers, double* totals, int64_t begin, int64_t end) const {
  char* const scratch = static_cast<char*>(thread_scratch());
  const std::size_t count = program_.streams.size();
  PoolVector<char*> streams(count);
  const Axis& inner = axes_.back();
  const int64_t period = std::max<int64_t>(1024, 64 * totals_ / block_);
  const bool is_blocked = totals_ > 0 && end - begin > period;
  const auto shares = static_cast<int64_t>(per_row_.size());
  clear(totals);
  if (is_blocked) clear(totals + totals_);
  for (int64_t visit = begin, gathered = -1, until_flush = period; visit < end;) {
    for (std::size_t i = 0; i < count; ++i) {
      const auto& stream = program_.streams[i];
      streams[i] = (stream.buffer >= 0 ? buffers[stream.buffer] : reinterpret_cast<char*>(totals)) + stream.offset;
    }
    int64_t block = 0, rest = visit;
    for (std::size_t axis = axes_.size(); axis-- > 0; rest /= axes_[axis].size) {
      const int64_t index = rest % axes_[axis].size;
      if (axis == block_axis_) block = index;
      for (std::size_t i = 0; i < count; ++i) streams[i] += index * axes_[axis].steps[i];
    }
    for (const int64_t last = std::min(end, visit - visit % inner.size + inner.size);;) {
      const int64_t lanes = std::min(block_, program_.domain.data()[axes_.size() - 1] - block * block_);
      if (std::exchange(gathered, block) != block) {
        for (const Operation& gather : per_block_) execute(gather, streams.data(), scratch, lanes);
      }
      const std::span<const int> fetched(fetched_.data(), visit + 3 < last ? fetched_.size() : 0);
      for (int64_t share = 0; const Operation& operation : per_row_) {
        for (const int i : fetched) {
          for (int64_t byte = share * line_bytes; byte < inner.steps[i]; byte += shares * line_bytes)
            __builtin_prefetch(streams[i] + 2 * inner.steps[i] + byte, 0, 2);
        }
        ++share;
        execute(operation, streams.data(), scratch, lanes);
      }
      if (is_blocked && --until_flush == 0) {
        combine(totals + totals_, totals);
        clear(totals);
        until_flush = period;
      }
      if (++visit == last) break;
      for (std::size_t i = 0; i < count; ++i) streams[i] += inner.steps[i];
      if (!program_.blocks_first) ++block;
    }
  }
  if (is_blocked) combine(totals, totals + totals_);
}

bool FusedLoop::write_totals(char* const* buffers, const double* totals) const {
  bool finite = true;
  for (const auto& [reduction, first, count] : program_.accumulators) {
    const Cell& cell = reduction.cell;
    Ints index = Ints::filled(program_.domain.rank(), 0);
    for (int64_t i = 0, offset = cell.offset; i < count; ++i) {
      const double total = totals[first + i] / reduction.divisor;
      finite &= reduction.fold != Fold::sum || std::isfinite(total);
      if (cell.buffer < 0) break;
      void* const to = buffers[cell.buffer] + offset;
      if (cell.dtype == DType::float64) *static_cast<double*>(to) = total;
      if (cell.dtype == DType::float32) *static_cast<float*>(to) = static_cast<float>(total);
      if (cell.dtype == DType::int64) *static_cast<int64_t*>(to) = static_cast<int64_t>(total);
      for (int axis = index.rank() - 1; axis >= 0; --axis) {
        const int64_t stride = cell.strides.data()[axis], size = program_.domain.data()[axis];
        offset += stride;
        if (stride != 0 && ++index.data()[axis] < size) break;
        offset -= stride * std::exchange(index.data()[axis], 0);
      }
    }
  }
  return finite;
}

bool FusedLoop::run(char* const* buffers) const {
  if (axes_.empty()) {
    char* const scratch = static_cast<char*>(thread_scratch());
    for (const Operation& operation : per_row_) execute(operation, buffers, scratch, 1);
    return std::ranges::all_of(program_.checked, [&](int checked) {
      return is_finite(program_.operands[checked].dtype, scratch + program_.operands[checked].location.offset);
    });
  }
  // Each task has accumulators of its own, which must not outweigh its work.
  constexpr int64_t cycles_for_a_thread = 30000;
  const int tasks = static_cast<int>(std::min<int64_t>(
      visits_, task_count(static_cast<int64_t>(program_.cycles), std::max(cycles_for_a_thread, 8 * totals_))));
  const int64_t each = totals_ > 0 ? 2 * totals_ + line_bytes / 8 : 0;
  const StorageRef memory(allocate_storage(static_cast<std::size_t>(tasks * each) * sizeof(double)));
  auto* const totals = static_cast<double*>(memory->data);
  if (tasks == 1) {
    walk(buffers, totals, 0, visits_);
  } else {
    run_tasks(tasks, [&](int task) {
      walk(buffers, totals + task * each, part_begin(visits_, tasks, task), part_begin(visits_, tasks, task + 1));
    });
  }
  for (int task = 1; task < tasks; ++task) combine(totals, totals + task * each);
  return write_totals(buffers, totals);
}

}  // namespace ndtape::detail::cpu
