#pragma once

// Element-wise kernels of plain loops: one small function per op and dtype, under one driver.

#include <array>
#include <cstdint>
#include <utility>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/dispatch/kernel.hpp"
#include "runtime/strided_loop.hpp"

namespace ndtape::detail {

/// `count` elements of an output (0) and its inputs (1 on), each `strides` bytes apart.
struct Run {
  static constexpr int max_arrays = 4;

  template <class T> T& at(int array, std::int64_t index) const noexcept {
    return element_at<T>(data[array], index * strides[array]);
  }

  std::array<char*, max_arrays> data;
  std::array<std::int64_t, max_arrays> strides;
  std::int64_t count;
};

/// Covers the output, which comes first, with runs. Unless the backend is `reference`, threads share a large one.
void for_each_run(std::initializer_list<const RawArray*> arrays, FunctionRef<void(Run)> f);
void for_each_run(const KernelCall& call, FunctionRef<void(Run)> f);

template <class... In, class F, int... Position>
void map_run(Run run, const F& f, std::integer_sequence<int, Position...>) {
  using Out = decltype(f(In{}...));
  for (std::int64_t i = 0; i < run.count; ++i) run.at<Out>(0, i) = f(run.at<const In>(Position + 1, i)...);
}

/// Sets each element of the output to `f` of the inputs' elements, which have the types `In`.
template <class... In, class F> void map_elements(const KernelCall& call, const F& f) {
  for_each_run(call, [&](Run run) { map_run<In...>(run, f, std::make_integer_sequence<int, sizeof...(In)>()); });
}

}  // namespace ndtape::detail
