#pragma once

#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/autodiff/custom_body.hpp"

namespace ndtape {
namespace detail {

/// A generic lambda is only tried on a std::vector where it takes no arrays, since its body might not compile for one.
template <class F> constexpr bool takes_no_context() {
  if constexpr (array_counts<F>() != 0)
    return true;
  else
    return std::is_invocable_v<F&, Arrays&>;
}

template <class F> ForwardFunction as_forward(F f) {
  return [f = std::move(f)]([[maybe_unused]] OpContext& context, const Arrays& inputs) mutable {
    if constexpr (takes_no_context<F>()) {
      return call_with(f, inputs);
    } else {
      return call_with(f, inputs, context);
    }
  };
}

template <class F> BackwardFunction as_backward(F f) {
  return [f = std::move(f)]([[maybe_unused]] OpContext& context, const Arrays& g, const Arrays& y,
                            const Arrays& x) mutable {
    [[maybe_unused]] const auto in_a_row = [&] {
      Arrays arrays = g;
      for (const Arrays* more : {&y, &x}) arrays.insert(arrays.end(), more->begin(), more->end());
      return arrays;
    };
    if constexpr (array_counts<F>() != 0) {
      return call_with(f, in_a_row());
    } else if constexpr (array_counts<F, OpContext>() != 0) {
      return call_with(f, in_a_row(), context);
    } else if constexpr (std::is_invocable_v<F&, const Arrays&, const Arrays&, const Arrays&>) {
      return as_arrays(f(g, y, x));
    } else {
      return as_arrays(f(context, g, y, x));
    }
  };
}

}  // namespace detail

/// An op made by `custom_op`. Call one with a single output like a function; `run` gives any number of outputs.
class CustomOp : public Op {
 public:
  explicit CustomOp(const Op& op) : Op(op) {}

  template <class... Inputs>
    requires(std::is_base_of_v<NDArray, Inputs> && ...)
  NDArray operator()(const Inputs&... inputs) const {
    return (*this)(std::vector<NDArray>{inputs...}, {});
  }
  NDArray operator()(const std::vector<NDArray>& inputs, const Attrs& attrs) const {
    std::vector<NDArray> outputs = run(inputs, attrs);
    if (outputs.size() != 1) detail::fail(name(), "it has {} outputs; call run() to get them", outputs.size());
    return std::move(outputs[0]);
  }
};

/// An op with a gradient of your own. `forward(inputs...)` returns the output, or a std::vector or tuple of outputs,
/// and is not recorded. `backward(upstream..., outputs..., inputs...)` returns a gradient for each input; written in
/// ops, it gives higher derivatives too. Both get C-contiguous arrays, and may take an `OpContext&` first, or each
/// group of arrays as a std::vector.
template <class Forward, class Backward>
  requires(!std::is_same_v<Backward, CustomOpOptions>)
CustomOp custom_op(std::string_view name, Forward forward, Backward backward, const CustomOpOptions& options = {}) {
  return CustomOp(detail::make_custom_op(
      name, detail::as_forward(std::move(forward)), detail::as_backward(std::move(backward)), options,
      std::is_empty_v<Forward> && std::is_empty_v<Backward> && !options.shape_rule && !options.forward_rule));
}

/// An op without a gradient. Asking for one through it is an error.
template <class Forward>
CustomOp custom_op(std::string_view name, Forward forward, const CustomOpOptions& options = {}) {
  return CustomOp(detail::make_custom_op(name, detail::as_forward(std::move(forward)), {}, options,
                                         std::is_empty_v<Forward> && !options.shape_rule && !options.forward_rule));
}

}  // namespace ndtape
