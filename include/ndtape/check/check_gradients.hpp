#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/check/grad_check.hpp"

namespace ndtape {

struct CheckOptions {
  /// The highest order of derivative to check, from 1 to 8.
  int order = 1;
  /// Arrays that the function captures, such as a model's weights, to check as if they were further inputs.
  std::vector<NDArray> parameters = {};
  /// For each input and then each parameter, a boolean array that picks the entries to check. Undefined picks all.
  std::vector<NDArray> masks = {};
  /// One central difference with this step, where otherwise steps are chosen for each entry.
  std::optional<double> step = {};
  /// An entry within atol + rtol · |gradient| is right. With a fixed step they default to 1e-5 and 1e-8.
  std::optional<double> rtol = {};
  std::optional<double> atol = {};
  bool stop_at_first_failure = false;
  /// How many entries to check one by one. By default it follows from the function's cost; the rest are checked
  /// together along random directions.
  std::optional<std::int64_t> max_entries = {};
  /// Gives every call the same random numbers and the same captured arrays, so that dropout and the like can be
  /// checked.
  bool replay = false;
  /// Chooses the upstream gradients and the directions.
  std::uint64_t seed = 0;
};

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

}  // namespace ndtape
