#include "backends/cpu/loops/instructions.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <utility>

#include "backends/cpu/loops/machine_code.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;
using Value = LoopProgram::Value;
using Space = Location::Space;

std::vector<bool> needed_values(const LoopProgram& program) {
  std::vector<bool> needed(program.values.size());
  for (const auto& store : program.stores) needed[store.value] = true;
  for (const auto& reduction : program.reductions) needed[reduction.value] = true;
  for (std::size_t i = needed.size(); i-- > 0;) {
    for (const int input : program.values[i].inputs) {
      if (needed[i] && input >= 0) needed[input] = true;
    }
  }
  return needed;
}

/// Keeps these axes, in this order.
void keep_axes(Shape& sizes, const Ints& axes) {
  Shape kept;
  for (const int64_t axis : axes) kept.push_back(sizes.data()[axis]);
  sizes = std::move(kept);
}

class Selection {
 public:
  explicit Selection(LoopProgram program) : program_(std::move(program)), needed_(needed_values(program_)) {
    for (std::size_t i = 0; i < needed_.size(); ++i) {
      if (needed_[i] && program_.values[i].kind == Value::Kind::load) moved_.push_back(&program_.values[i].cell);
    }
    for (auto& store : program_.stores) moved_.push_back(&store.cell);
    cells_ = moved_;
    for (auto& reduction : program_.reductions) cells_.push_back(&reduction.cell);
    while (merge_two_axes()) {
    }
    choose_lanes();
    select();
  }

  Instructions result;

 private:
  int rank() const { return program_.domain.rank(); }

  /// Puts `last` at the end, and drops `dropped`.
  void rearrange(int last, int dropped) {
    Ints order;
    for (int axis = 0; axis < rank(); ++axis) {
      if (axis != last && axis != dropped) order.push_back(axis);
    }
    if (last >= 0) order.push_back(last);
    keep_axes(program_.domain, order);
    for (Cell* cell : cells_) keep_axes(cell->strides, order);
  }

  bool merge_two_axes() {
    for (int outer = 0; outer < rank(); ++outer) {
      for (int inner = 0; inner < rank(); ++inner) {
        const auto follows = [&](const Cell* x) {
          return x->strides[outer] == x->strides[inner] * program_.domain[inner];
        };
        if (outer == inner || !std::ranges::all_of(cells_, follows)) continue;
        program_.domain[inner] *= program_.domain[outer];
        rearrange(-1, outer);
        return true;
      }
    }
    return false;
  }

  static bool is_strided(const Cell& x, int lanes) {
    return x.strides[lanes] != 0 && x.strides[lanes] != item_size(x.dtype);
  }
  int64_t distinct_elements(const Cell& x) const {
    int64_t count = 1;
    for (int axis = 0; axis < rank(); ++axis) count *= x.strides[axis] != 0 ? program_.domain[axis] : 1;
    return count;
  }

  /// `lanes` is -1 without a domain.
  double cycles_with(int lanes) const {
    constexpr int64_t usual_block = 256, cached_bytes = 1 << 14;
    const int64_t length = lanes < 0 ? 1 : program_.domain[lanes];
    const auto points = static_cast<double>(element_count(program_.domain));
    double per_block = lanes < 0 ? 10 : 30, per_point = 0, once = lanes < 0 ? 0 : 60;
    for (std::size_t i = 0; i < needed_.size(); ++i) {
      const SimdRun* run = needed_[i] ? program_.values[i].run : nullptr;
      if (run == nullptr) continue;
      const bool is_encoded = MachineCode::encodes(*run), is_heavy = run->effort == Effort::heavy;
      per_block += is_encoded ? 1 : is_heavy ? 40 : 15;
      per_point += static_cast<double>(item_size(run->dtype)) * (is_heavy ? 0.2 : is_encoded ? 0.008 : 0.02);
    }
    for (const Cell* x : lanes < 0 ? std::span<Cell* const>() : moved_) {
      const int64_t bytes = distinct_elements(*x) * item_size(x->dtype);
      once += static_cast<double>(bytes) * (bytes > cached_bytes ? 0.05 : 0.01);
      per_block += 1;
      if (!is_strided(*x, lanes)) continue;
      const double share = distinct_elements(*x) == length ? static_cast<double>(length) / points : 1;
      per_block += 10 * share;
      per_point += (std::abs(x->strides[lanes]) < 1024 ? 1 : 3) * share;
    }
    for (const auto& reduction : lanes < 0 ? std::span<const LoopProgram::Reduction>() : program_.reductions) {
      per_block += reduction.cell.strides[lanes] == 0 ? 15 : 2;
      per_point += 0.1;
      once += 4 * static_cast<double>(distinct_elements(reduction.cell));
    }
    return once + points * (per_point + per_block / static_cast<double>(std::min(length, usual_block)));
  }

  void choose_lanes() {
    int lanes = rank() - 1;
    result.cycles = cycles_with(lanes);
    for (int axis = 0; axis + 1 < rank(); ++axis) {
      if (const double cycles = cycles_with(axis); cycles < result.cycles) {
        result.cycles = cycles;
        lanes = axis;
      }
    }
    rearrange(lanes, -1);
    result.domain = program_.domain;
    result.blocks_first = rank() > 1 && std::ranges::any_of(moved_, [](Cell* x) { return is_strided(*x, -1); });
  }

  int operand(DType dtype, const Location& location = {}) {
    result.operands.push_back({dtype, location});
    return static_cast<int>(result.operands.size()) - 1;
  }

  int in_memory(const Cell& x) {
    if (rank() == 0) return operand(x.dtype, {Space::stream, false, x.buffer, x.offset});
    // Machine code has 32 bits for an offset.
    const auto serves = [&](const Instructions::Stream& stream) {
      return stream.buffer == x.buffer && stream.strides == x.strides && std::abs(stream.offset - x.offset) < 1 << 30;
    };
    const auto stream = static_cast<int>(std::ranges::find_if(result.streams, serves) - result.streams.begin());
    if (stream == std::ssize(result.streams)) result.streams.push_back({x.buffer, x.offset, x.strides});
    return operand(x.dtype, {Space::stream, x.strides[-1] == 0, stream, x.offset - result.streams[stream].offset});
  }

  int run(const SimdRun& function, int output, const std::array<int, max_run_inputs>& inputs) {
    result.per_row.push_back({Instruction::Kind::run, &function, output, inputs});
    return output;
  }
  int converted(int from, DType dtype, int to = -1) {
    return run(*conversion_run(result.operands[from].dtype, dtype), to >= 0 ? to : operand(dtype), {from, -1, -1});
  }
  /// An operand with an element in each lane.
  int spread(int x) { return result.operands[x].location.repeated ? converted(x, result.operands[x].dtype) : x; }

  int load(const Cell& x, bool is_overwritten) {
    const int held = in_memory(x);
    if (rank() > 0 && is_strided(x, -1)) {
      const int copy = operand(x.dtype);
      (rank() > 1 && distinct_elements(x) == program_.domain[-1] ? result.per_block : result.per_row)
          .push_back({Instruction::Kind::gather, nullptr, copy, {held, -1, -1}, x.strides[-1]});
      return copy;
    }
    // Machine code reads booleans only from scratch memory, which has room for a whole last vector.
    return is_overwritten || x.dtype == DType::boolean ? converted(held, x.dtype) : held;
  }

  void store(const Cell& x, int value) {
    if (rank() == 0 || !is_strided(x, -1)) return void(converted(value, x.dtype, in_memory(x)));
    const int from = spread(value);
    result.per_row.push_back({Instruction::Kind::scatter, nullptr, in_memory(x), {from, -1, -1}, x.strides[-1]});
  }

  void reduce(const LoopProgram::Reduction& reduction, int value) {
    if (rank() == 0) return result.checked.push_back(converted(value, result.operands[value].dtype));
    const int64_t first =
        result.accumulators.empty() ? 0 : result.accumulators.back().first + result.accumulators.back().count;
    Cell total{-1, first * 8, reduction.cell.strides, DType::float64};
    int64_t count = 1;
    for (int axis = rank() - 1; axis >= 0; --axis) {
      if (total.strides[axis] != 0) total.strides[axis] = 8 * std::exchange(count, count * program_.domain[axis]);
    }
    result.accumulators.push_back({reduction, first, count});
    if (total.strides[-1] == 0) {
      const int from = spread(value);
      result.per_row.push_back({Instruction::Kind::fold, nullptr, in_memory(total), {from, -1, -1}, 0, reduction.fold});
      return;
    }
    if (result.operands[value].dtype != DType::float64) value = converted(value, DType::float64);
    const std::string_view op = std::array{"add", "maximum", "minimum"}[static_cast<int>(reduction.fold)];
    run(*find_run(op, DType::float64, DType::float64), in_memory(total), {in_memory(total), value, -1});
  }

  int evaluate(const Value& value, int output) {
    if (value.kind == Value::Kind::load) return load(value.cell, false);
    if (value.kind == Value::Kind::constant) {
      result.constants.push_back(value.bits);
      const int64_t offset = (std::ssize(result.constants) - 1) * static_cast<int64_t>(sizeof(Bits));
      const int constant = operand(value.dtype, {Space::constants, true, 0, offset});
      return value.dtype == DType::boolean ? spread(constant) : constant;
    }
    std::array<int, max_run_inputs> inputs = value.inputs;
    for (int& input : inputs) input = input < 0 ? input : operand_of_[input];
    return run(*value.run, output >= 0 ? output : operand(value.dtype), inputs);
  }

  void select() {
    const std::vector<Value>& values = program_.values;
    std::multimap<int, const Cell*> stores;
    std::multimap<int, const LoopProgram::Reduction*> reductions;
    std::set<std::pair<int, int64_t>> overwritten;
    for (const auto& [cell, value] : program_.stores) {
      stores.emplace(value, &cell);
      overwritten.emplace(cell.buffer, cell.offset);
    }
    for (const auto& reduction : program_.reductions) reductions.emplace(reduction.value, &reduction);

    operand_of_.assign(values.size(), -1);
    for (int i = 0; i < std::ssize(values); ++i) {
      const Cell& cell = values[i].cell;
      if (needed_[i] && values[i].kind == Value::Kind::load && overwritten.contains({cell.buffer, cell.offset}))
        operand_of_[i] = load(cell, true);
    }
    for (int i = 0; i < std::ssize(values); ++i) {
      if (!needed_[i]) continue;
      auto [next, end] = stores.equal_range(i);
      // A result is computed straight into the first cell that is to hold it.
      const bool is_direct = next != end && values[i].kind == Value::Kind::run && values[i].dtype != DType::boolean &&
                             (rank() == 0 || !is_strided(*next->second, -1));
      if (operand_of_[i] < 0) operand_of_[i] = evaluate(values[i], is_direct ? in_memory(*next++->second) : -1);
      for (; next != end; ++next) store(*next->second, operand_of_[i]);
      for (auto [one, last] = reductions.equal_range(i); one != last; ++one) reduce(*one->second, operand_of_[i]);
    }
  }

  LoopProgram program_;
  std::vector<bool> needed_;
  /// The cells that are loaded or stored, and those with the reductions' too.
  std::vector<Cell*> moved_, cells_;
  std::vector<int> operand_of_;
};

}  // namespace

Instructions select_instructions(LoopProgram program) { return Selection(std::move(program)).result; }

}  // namespace ndtape::detail::cpu
