#include "compiler/lowering.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <set>
#include <tuple>

namespace ndtape::detail::compiling {
namespace {

using cpu::Bits;
using cpu::Fold;
using cpu::LoopProgram;
using cpu::SimdRun;
using std::int64_t;
using Kind = Nest::Kind;
using Value = LoopProgram::Value;
using RunInputs = std::array<int, cpu::max_run_inputs>;

struct CellOrder {
  bool operator()(const Cell& a, const Cell& b) const {
    if (a.buffer != b.buffer || a.offset != b.offset)
      return std::tie(a.buffer, a.offset) < std::tie(b.buffer, b.offset);
    return std::ranges::lexicographical_compare(a.strides, b.strides);
  }
};

/// Makes each value once, and none that a constant settles.
class Values {
 public:
  Values(std::vector<Value>& values, bool exact) : values_(values), exact_(exact) {}

  DType dtype_of(int value) const { return values_[value].dtype; }

  int add(Value value) {
    values_.push_back(std::move(value));
    return static_cast<int>(values_.size()) - 1;
  }

  int constant(DType dtype, const void* element) {
    Bits bits{};
    std::memcpy(bits.data(), element, static_cast<std::size_t>(item_size(dtype)));
    const auto [known, is_new] = constants_.try_emplace({dtype, bits});
    return is_new ? known->second = add({Value::Kind::constant, dtype, bits}) : known->second;
  }
  int number(double x, DType dtype) { return converted(constant(DType::float64, &x), dtype); }

  int converted(int x, DType dtype) { return apply(*cpu::conversion_run(dtype_of(x), dtype), {x, -1, -1}); }
  int apply(std::string_view op, int a, int b) {
    const SimdRun*& run = runs_[{op, dtype_of(a)}];
    if (run == nullptr) run = cpu::find_run(op, dtype_of(a), dtype_of(a));
    return apply(*run, {a, b, -1});
  }

  int apply(const SimdRun& run, const RunInputs& inputs) {
    if (run.effort == cpu::Effort::copy) return inputs[0];
    if (std::ranges::all_of(inputs, [&](int x) { return x < 0 || values_[x].kind == Value::Kind::constant; })) {
      const auto element = [&](int i) { return inputs[i] < 0 ? nullptr : values_[inputs[i]].bits.data(); };
      Bits result{};
      run.function(result.data(), element(0), element(1), element(2), 0, 1);
      return constant(run.result, result.data());
    }
    if (const int simpler = simplified(run.op, inputs); simpler >= 0) return simpler;
    const auto [known, is_new] = applied_.try_emplace({&run, inputs});
    return is_new ? known->second = add({Value::Kind::run, run.result, {}, {}, &run, inputs}) : known->second;
  }

 private:
  /// NaN for anything but a float32, float64 or boolean constant.
  double known_number(int x) const {
    if (x < 0 || values_[x].kind != Value::Kind::constant) return NAN;
    const std::uint64_t bits = values_[x].bits[0];
    if (dtype_of(x) == DType::float32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    if (dtype_of(x) == DType::float64) return std::bit_cast<double>(bits);
    return dtype_of(x) == DType::boolean ? static_cast<double>(bits) : NAN;
  }

  /// -1 where there is no simpler value.
  int simplified(std::string_view op, const RunInputs& inputs) {
    const auto [x, y, z] = inputs;
    const double a = known_number(x), b = known_number(y);
    if (op == "where") return y == z || a == 1 ? y : a == 0 ? z : -1;
    if ((op == "bitwise_or" || op == "logical_or") && (a == 0 || b == 0)) return a == 0 ? y : x;
    if (op == "multiply") return a == 1 ? y : b == 1 ? x : -1;
    if (op == "divide") {
      int exponent = 0;
      const bool has_exact_inverse = std::abs(std::frexp(b, &exponent)) == 0.5 && std::abs(exponent) < 100;
      return has_exact_inverse ? apply("multiply", x, number(1 / b, dtype_of(y))) : -1;
    }
    const bool divides = op == "chain_divide", is_guarded = op == "guarded_multiply";
    if (!divides && !is_guarded && op != "chain_multiply") return -1;
    if (a == 0) return number(0, dtype_of(x));
    if (is_guarded) return std::abs(known_number(z)) > 0 ? apply("chain_multiply", x, y) : -1;
    // A tame slope needs no guard. Only the sign of a zero gradient can differ.
    const bool is_plain = std::abs(a) > 0 || (!exact_ && b > 0 && std::isfinite(b));
    return is_plain ? apply(divides ? "divide" : "multiply", x, y) : -1;
  }

  std::vector<Value>& values_;
  bool exact_;
  std::map<std::pair<DType, Bits>, int> constants_;
  std::map<std::pair<const SimdRun*, RunInputs>, int> applied_;
  std::map<std::pair<std::string_view, DType>, const SimdRun*> runs_;
};

class Lowering {
 public:
  Lowering(const Group& group, const Trace& trace, FunctionRef<bool(int)> is_used_later)
      : trace_(trace), is_used_later_(is_used_later), values_(result_.program.values, trace.exact) {
    result_.program.domain = group.domain;
    for (const Member& member : group.members) add(member);
  }

  std::optional<Lowered> finish() && {
    LoopProgram& program = result_.program;
    for (const auto& [dtype, total] : checks_)
      program.reductions.push_back({{-1, 0, Strides::filled(program.domain.rank(), 0), dtype}, total});
    const bool has_sums = std::ranges::count(program.reductions, Fold::sum, &LoopProgram::Reduction::fold) > 0;
    std::map<int, int64_t> stored_bytes;
    for (const auto& [cell, content] : contents_) {
      if (!content.is_written || !is_used_later_(cell.buffer)) continue;
      if (content.is_loaded && has_sums) return std::nullopt;
      program.stores.push_back({cell, content.value});
      stored_bytes[cell.buffer] += element_count(program.domain) * item_size(cell.dtype);
      in_memory_.insert(cell.buffer);
    }
    for (const auto& [buffer, fill] : fills_) {
      if (is_used_later_(buffer) && stored_bytes[buffer] < trace_.buffers[buffer].bytes)
        result_.fills.push_back(fill.first);
    }
    result_.in_memory.assign(in_memory_.begin(), in_memory_.end());
    return std::move(result_);
  }

 private:
  struct Content {
    int value = -1;
    bool is_loaded = false, is_written = false;
  };

  int read(const Cell& cell) {
    Content& content = contents_[cell];
    if (content.value >= 0) return content.value;
    if (const auto fill = fills_.find(cell.buffer); fill != fills_.end()) return content.value = fill->second.second;
    const Buffer& buffer = trace_.buffers[cell.buffer];
    if (buffer.kind == Buffer::Kind::constant && std::ranges::count(cell.strides, 0) == cell.strides.rank())
      return content.value = values_.constant(cell.dtype, static_cast<char*>(raw(buffer.array).base) + cell.offset);
    in_memory_.insert(cell.buffer);
    content.is_loaded = true;
    return content.value = values_.add({Value::Kind::load, cell.dtype, {}, cell});
  }

  void write(const Cell& cell, int value) {
    Content& content = contents_[cell];
    content.value = values_.converted(value, cell.dtype);
    content.is_written = true;
  }

  /// An overflow on the way to `value` would show in the sum of all such values.
  int checked(int value) {
    const auto [total, is_first] = checks_.emplace(values_.dtype_of(value), value);
    if (!is_first) total->second = values_.apply("add", total->second, value);
    return value;
  }

  void add(const Member& member) {
    const Nest& nest = *member.nest;
    if (member.fills) {
      const Cell& x = nest.inputs[0];
      const int value = read({x.buffer, x.offset, Strides::filled(result_.program.domain.rank(), 0), x.dtype});
      fills_[nest.output.buffer] = {member.step, value};
      return;
    }
    const std::vector<Cell> outputs = member.cells(nest.output);
    std::vector<std::vector<Cell>> inputs;
    for (const Cell& input : nest.inputs) inputs.push_back(member.cells(input));
    if (nest.kind == Kind::cross) return add_cross(member, outputs, inputs[0], inputs[1]);
    if (nest.kind != Kind::map) return add_reduction(member, outputs, inputs);
    for (std::size_t point = 0; point < outputs.size(); ++point) {
      RunInputs given{-1, -1, -1};
      auto* next = given.begin();
      for (const std::vector<Cell>& input : inputs) *next++ = read(input[point]);
      for (int i = 0; i < nest.attribute_count; ++i) *next++ = values_.constant(nest.run->dtype, &nest.attributes[i]);
      write(outputs[point], values_.apply(*nest.run, given));
    }
  }

  void add_cross(const Member& member, const std::vector<Cell>& outputs, const std::vector<Cell>& a,
                 const std::vector<Cell>& b) {
    const Nest& nest = *member.nest;
    int64_t step = 1;
    for (int axis = nest.axis + 1; axis < nest.shape.rank(); ++axis)
      step *= member.is_unrolled(axis) ? nest.shape[axis] : 1;
    for (int64_t point = 0; point < std::ssize(outputs); ++point) {
      const int64_t own = point / step % 3;
      const auto component = [&](const std::vector<Cell>& x, int later) {
        return values_.converted(read(x[point + ((own + later) % 3 - own) * step]), DType::float64);
      };
      const auto product = [&](int i, int j) {
        const int left = component(a, i);
        return values_.apply("multiply", left, component(b, j));
      };
      const int first = product(1, 2);
      write(outputs[point], checked(values_.apply("subtract", first, product(2, 1))));
    }
  }

  int term(const Nest& nest, const std::vector<std::vector<Cell>>& inputs, std::size_t point) {
    const int x = read(inputs[0][point]);
    if (nest.kind == Kind::product) return values_.apply("multiply", x, read(inputs[1][point]));
    if (values_.dtype_of(x) == DType::boolean) return nest.is_exact() ? x : values_.converted(x, DType::float64);
    if (!nest.is_exact()) return x;
    const DType dtype = values_.dtype_of(x);
    return values_.apply(*cpu::find_run("not_equal", dtype, DType::boolean), {x, values_.number(0, dtype), -1});
  }

  void add_reduction(const Member& member, const std::vector<Cell>& outputs,
                     const std::vector<std::vector<Cell>>& inputs) {
    const Nest& nest = *member.nest;
    const std::string_view op =
        std::array{"", "add", "maximum", "minimum", "logical_or", "logical_and", "add"}[static_cast<int>(nest.kind)];
    std::map<Cell, std::vector<int>, CellOrder> all_terms;
    for (std::size_t point = 0; point < outputs.size(); ++point)
      all_terms[outputs[point]].push_back(term(nest, inputs, point));
    for (auto& [cell, terms] : all_terms) {
      const std::size_t count = terms.size();
      for (std::size_t width = 1; width < count; width *= 2) {
        for (std::size_t i = 0; i + width < count; i += 2 * width)
          terms[i] = values_.apply(op, terms[i], terms[i + width]);
      }
      int total = terms[0];
      if (member.folds()) {
        if (!is_used_later_(cell.buffer)) continue;
        const Fold fold = nest.kind == Kind::sum ? Fold::sum : nest.kind == Kind::max ? Fold::max : Fold::min;
        result_.program.reductions.push_back({cell, total, fold, nest.divisor});
        in_memory_.insert(cell.buffer);
        continue;
      }
      // A sum of two overflows only where its result does.
      const std::size_t safe = nest.kind == Kind::sum && nest.divisor == 1 ? 2 : 1;
      if (op == "add" && count > safe && is_floating(cell.dtype)) checked(total);
      if (nest.divisor != 1) total = values_.apply("divide", total, values_.number(nest.divisor, cell.dtype));
      write(cell, total);
    }
  }

  const Trace& trace_;
  FunctionRef<bool(int)> is_used_later_;
  Lowered result_;
  Values values_;
  std::map<Cell, Content, CellOrder> contents_;
  /// The step and the value.
  std::map<int, std::pair<const Step*, int>> fills_;
  std::map<DType, int> checks_;
  std::set<int> in_memory_;
};

}  // namespace

std::optional<Lowered> lower(const Group& group, const Trace& trace, FunctionRef<bool(int)> is_used_later) {
  return Lowering(group, trace, is_used_later).finish();
}

}  // namespace ndtape::detail::compiling
