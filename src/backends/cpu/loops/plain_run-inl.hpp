// The run of a function of single elements, which the compiler vectorises. Compiled once per target: include it after
// hwy/foreach_target.h.
#if defined(NDTAPE_KERNELS_CPU_PLAIN_RUN_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef NDTAPE_KERNELS_CPU_PLAIN_RUN_INL_HPP
#undef NDTAPE_KERNELS_CPU_PLAIN_RUN_INL_HPP
#else
#define NDTAPE_KERNELS_CPU_PLAIN_RUN_INL_HPP
#endif

#include <cstdint>
#include <utility>

#include <hwy/highway.h>

#include "backends/cpu/loops/elementwise.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {

using std::int64_t;
/// How booleans are held here, as loops over `bool` are not vectorised.
using Byte = std::uint8_t;

template <auto Function> struct PlainRun;

template <class Out, class... In, Out (*Function)(In...)> struct PlainRun<Function> {
  template <std::size_t... I>
  static HWY_INLINE void loop(Out* out, const void* const* given, int64_t count, std::index_sequence<I...>) {
    const void* const inputs[] = {given[I]...};
    // The output is an input or apart from it, so no element depends on another.
#if HWY_COMPILER_GCC_ACTUAL
#pragma GCC ivdep
#endif
    for (int64_t i = 0; i < count; ++i) out[i] = Function(static_cast<const In*>(inputs[I])[i]...);
  }

  static void run(void* out, const void* a, const void* b, const void* c, unsigned repeated, int64_t count) {
    const void* const inputs[] = {a, b, c};
    if (repeated % (1U << sizeof...(In)) != 0)
      return run_on_copies(run, out, inputs, {sizeof(Out), sizeof(In)...}, repeated, count);
    loop(static_cast<Out*>(out), inputs, count, std::index_sequence_for<In...>());
  }
};

template <auto Function> inline constexpr RunFunction plain_run = PlainRun<Function>::run;

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
