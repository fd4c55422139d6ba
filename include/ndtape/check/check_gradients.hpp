#pragma once

#include <concepts>
#include <string>
#include <vector>

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/check/check_derivative.hpp"
#include "ndtape/check/grad_check.hpp"

namespace ndtape {
namespace detail {
/// `names` is what the report calls the inputs; by default "input 0" and so on.
GradCheck run_check(ArraysFunction f, const Arrays& inputs, const CheckOptions& options,
                    const std::vector<std::string>& names = {});
}  // namespace detail

/// Holds the tape's gradients of `f` at `inputs` against numerical ones, and names the op at fault where they differ.
/// `f` takes the arrays, or a std::vector of them, and returns one or several. It leaves the caller's arrays and
/// random state as they were.
template <class F>
GradCheck check_gradients(F&& f, const std::vector<NDArray>& inputs, const CheckOptions& options = {}) {
  return detail::run_check(detail::on_lists(f), inputs, options);
}

/// The same for a function of one array.
template <class F, std::derived_from<NDArray> Array>
GradCheck check_gradients(F&& f, const Array& input, const CheckOptions& options = {}) {
  return detail::run_check(detail::on_lists(f), {input}, options);
}

}  // namespace ndtape
