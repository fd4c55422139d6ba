#pragma once

// The innermost loops of element-wise ops. They all have one signature, so that one driver serves them and so that
// they can be chained block by block.

#include <cstdint>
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

struct SimdRun {
  std::string_view op;
  /// What the op computes in, and what it gives.
  DType dtype = DType::float32, result = DType::float32;
  Effort effort = Effort::light;
  RunFunction function = nullptr;
};

inline constexpr int arithmetic_run_count = 102;

/// The runs of float32 and float64 ops for the current SIMD target, in an order that all targets share.
/// That of `clip` takes its bounds as inputs.
std::span<const SimdRun, arithmetic_run_count> arithmetic_runs();

/// The run that copies elements of one dtype to those of another or of the same, or null.
const SimdRun* conversion_run(DType from, DType to);

/// The run of any op that has one, or null. The search is by name, so keep the answer.
const SimdRun* find_run(std::string_view op, DType dtype, DType result);

/// The function for second(first(a, b), c), or if `swapped` for second(c, first(a, b)). Only a few cheap ops pair, and
/// others give null.
RunFunction find_pair_run(const SimdRun& first, const SimdRun& second, bool swapped);

}  // namespace ndtape::detail::cpu
