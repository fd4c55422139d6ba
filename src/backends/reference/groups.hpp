#pragma once

#include "backends/reduction_loops.hpp"
#include "ndtape/core/function_ref.hpp"
#include "ndtape/dispatch/kernel.hpp"

namespace ndtape::detail::reference {

/// The elements that a reduction takes together, in C order, and the place for their result.
struct Group {
  std::int64_t size() const noexcept { return loop.size(); }

  /// Calls `f(x)` for each element.
  template <class T, class F> void for_each(const F& f) const {
    const std::int64_t stride = loop.axis(0).strides[0];
    for_each_run([&](const StridedLoop<2>::Bytes& at, std::int64_t count) {
      for (std::int64_t i = 0; i < count; ++i) f(element_at<const T>(input, at[0] + i * stride));
    });
  }

  /// Sets each element of an output that has the input's shape to `f(x)`.
  template <class T, class Out, class F> void map(const F& f) const {
    const StridedLoop<2>::Bytes strides = loop.axis(0).strides;
    for_each_run([&](const StridedLoop<2>::Bytes& at, std::int64_t count) {
      for (std::int64_t i = 0; i < count; ++i) {
        element_at<Out>(output, at[1] + i * strides[1]) = f(element_at<const T>(input, at[0] + i * strides[0]));
      }
    });
  }

  template <class Out> void set_result(Out value) const noexcept { element_at<Out>(output, 0) = value; }

  void for_each_run(FunctionRef<void(const StridedLoop<2>::Bytes&, std::int64_t)> f) const;

  const StridedLoop<2>& loop;
  char* input;
  char* output;
};

void for_each_group(const RawArray& input, const RawArray& output, const Axes& axes, FunctionRef<void(const Group&)> f);

}  // namespace ndtape::detail::reference
