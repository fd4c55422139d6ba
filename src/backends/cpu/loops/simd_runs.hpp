#pragma once

// The innermost loops of element-wise ops. They all have one signature, so that eager calls and fused loops
// share them.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "ndtape/core/dtype.hpp"

namespace ndtape::detail::cpu {

inline constexpr int max_run_inputs = 3;

/// Writes `count` adjacent results, at least one. Each input is as many adjacent elements or, where its bit in
/// `repeated` is set, a single one. Inputs that the op lacks are ignored. The output may be an input that is not
/// repeated, and overlaps no other.
using RunFunction = void (*)(void* out, const void* a, const void* b, const void* c, unsigned repeated,
                             std::int64_t count);

/// What an element costs, which decides how large an array has to be for threads.
enum class Effort : std::uint8_t { copy, light, heavy };

/// The fewest elements that are worth a thread.
constexpr std::int64_t grain_of(Effort effort) { return effort == Effort::heavy ? 1 << 14 : 1 << 16; }

/// Room for the attributes that a run takes as its last inputs, each in the type that it computes in.
using AttributeValues = std::array<std::uint64_t, max_run_inputs - 1>;

struct SimdRun {
  std::string_view op;
  /// What the op computes in, and what it gives.
  DType dtype = DType::float32, result = DType::float32;
  Effort effort = Effort::light;
  /// Whether input 0 is a boolean condition.
  bool selects = false;
  RunFunction function = nullptr;
  /// Reads the op's attributes, and returns how many there are. Null for an op without any.
  int (*read_attributes)(const void* params, AttributeValues& values) = nullptr;
  /// For operands that are all float16, and all bfloat16. Null for most ops.
  std::array<RunFunction, 2> on_halves = {};
};

/// The runs of one family of ops for the current SIMD target, in an order that all targets share.
using RunFamily = std::span<const SimdRun> (*)();

std::span<const SimdRun> arithmetic_runs();
std::span<const SimdRun> function_runs();
std::span<const SimdRun> integer_runs();
std::span<const SimdRun> complex_runs();

inline constexpr RunFamily run_families[] = {arithmetic_runs, function_runs, integer_runs, complex_runs};

/// The lists one after another.
template <std::size_t... Size> constexpr auto joined_runs(const std::array<SimdRun, Size>&... lists) {
  std::array<SimdRun, (Size + ...)> all;
  auto next = all.begin();
  ((next = std::copy(lists.begin(), lists.end(), next)), ...);
  return all;
}

/// `run`, with the array of numbers that `Read` makes of the op's attributes as its last inputs.
template <class Params, auto Read> constexpr SimdRun with_attributes(SimdRun run) {
  run.read_attributes = [](const void* params, AttributeValues& values) {
    const auto numbers = Read(*static_cast<const Params*>(params));
    for (std::size_t i = 0; i < numbers.size(); ++i) std::memcpy(&values[i], &numbers[i], sizeof(numbers[i]));
    return static_cast<int>(numbers.size());
  };
  return run;
}

/// The run that copies elements of one dtype to those of another or of the same. Every pair of real dtypes has one.
const SimdRun* conversion_run(DType from, DType to);

/// The run of any op that has one, or null. The search is by name, so keep the answer.
const SimdRun* find_run(std::string_view op, DType dtype, DType result);

}  // namespace ndtape::detail::cpu
