#pragma once

#include <functional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/dispatch/op.hpp"

namespace ndtape {
namespace detail {
class Custom;
}

/// What a custom op's forward and backward get if their first parameter is an `OpContext&`.
class OpContext {
 public:
  /// The call's attributes, with the op's defaults for those not given.
  const Attrs& attrs() const noexcept { return attrs_; }

  /// In the forward: keeps an intermediate array for the backward. An op that does has no second derivative through it.
  void save(NDArray array) { saved_.push_back(std::move(array)); }
  /// The saved arrays, in the order of saving.
  const NDArray& saved(int index) const;

  /// In the backward: whether this input's gradient is wanted. If not, it may be returned as an undefined array.
  bool needs_gradient(int input) const;

 private:
  friend class detail::Custom;
  explicit OpContext(Attrs attrs) : attrs_(std::move(attrs)) {}

  Attrs attrs_;
  std::vector<NDArray> saved_;
  std::vector<bool> needed_;
};

struct CustomOpOptions {
  /// The outputs' shapes and dtypes from the inputs'. Each call is held to it, and `infer` needs it.
  std::function<std::vector<ArraySpec>(const std::vector<ArraySpec>& inputs, const Attrs& attrs)> shape_rule = {};
  /// The dtypes that the op computes in; by default any. Integer inputs beside floating ones are not held to them.
  std::vector<DType> dtypes = {};
  /// The op's attributes and their defaults. If there are any, a call may give no others.
  Attrs attrs = {};
};

namespace detail {

using ForwardFunction = std::function<Arrays(OpContext&, const Arrays& inputs)>;
using BackwardFunction =
    std::function<Arrays(OpContext&, const Arrays& upstream, const Arrays& outputs, const Arrays& inputs)>;

Op make_custom_op(std::string_view name, ForwardFunction forward, BackwardFunction backward,
                  const CustomOpOptions& options);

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
  NDArray operator()(const std::vector<NDArray>& inputs, const Attrs& attrs) const;
};

/// An op with a gradient of your own. `forward(inputs...)` returns the output, or a std::vector or tuple of outputs,
/// and is not recorded. `backward(upstream..., outputs..., inputs...)` returns a gradient for each input; written in
/// ops, it gives higher derivatives too. Both get C-contiguous arrays, and may take an `OpContext&` first, or each
/// group of arrays as a std::vector.
template <class Forward, class Backward>
  requires(!std::is_same_v<Backward, CustomOpOptions>)
CustomOp custom_op(std::string_view name, Forward forward, Backward backward, const CustomOpOptions& options = {}) {
  return CustomOp(detail::make_custom_op(name, detail::as_forward(std::move(forward)),
                                         detail::as_backward(std::move(backward)), options));
}

/// An op without a gradient. Asking for one through it is an error.
template <class Forward>
CustomOp custom_op(std::string_view name, Forward forward, const CustomOpOptions& options = {}) {
  return CustomOp(detail::make_custom_op(name, detail::as_forward(std::move(forward)), {}, options));
}

}  // namespace ndtape
