// Runs of two cheap ops at once. Alone, each spends its time on storing a result that the next one loads again.
// This file is compiled without contraction into fused multiply-adds, so a pair rounds as its two ops do.

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/loops/simd_runs.hpp"
#include "backends/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/pair_runs.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/loops/functions-inl.hpp"
#include "backends/cpu/loops/run_of-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

/// The ops that pair. Only the second of a pair can be a subtraction with its operands swapped, which follows them.
constexpr std::array<std::string_view, 4> names{"add", "multiply", "relu", "subtract"};
constexpr std::size_t second_count = names.size() + 1;

template <class T> struct Pairs {
  using F = Functions<T>;
  using V = typename F::V;

  template <std::size_t Op> static HWY_INLINE V one(V a, V b) {
    if (Op == 0) return F::add(a, b);
    if (Op == 1) return F::multiply(a, b);
    if (Op == 2) return F::relu(a);
    return Op == 3 ? F::subtract(a, b) : F::subtract(b, a);
  }
  template <std::size_t Pair> static HWY_INLINE V both(V a, V b, V c) {
    return one<Pair % second_count>(one<Pair / second_count>(a, b), c);
  }

  template <std::size_t... Pair> static RunFunction at(std::size_t pair, std::index_sequence<Pair...>) {
    static constexpr std::array functions{RunOf<T, both<Pair>>::named("").function...};
    return functions[pair];
  }
};

RunFunction pair_run(const SimdRun& first, const SimdRun& second, bool swapped) {
  const auto index_of = [](const SimdRun& run) {
    return static_cast<std::size_t>(std::ranges::find(names, run.op) - names.begin());
  };
  const std::size_t i = index_of(first), j = index_of(second);
  if (i == names.size() || j == names.size() || first.dtype != second.dtype || !is_floating(first.dtype))
    return nullptr;
  const std::size_t pair = i * second_count + j + (swapped && second.op == "subtract" ? 1 : 0);
  constexpr auto all = std::make_index_sequence<names.size() * second_count>();
  return first.dtype == DType::float32 ? Pairs<float>::at(pair, all) : Pairs<double>::at(pair, all);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(pair_run);

RunFunction find_pair_run(const SimdRun& first, const SimdRun& second, bool swapped) {
  return HWY_DYNAMIC_DISPATCH(pair_run)(first, second, swapped);
}

}  // namespace ndtape::detail::cpu
#endif
