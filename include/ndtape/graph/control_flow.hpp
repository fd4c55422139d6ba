#pragma once

// A graph is differentiated by running it under a tape, so control flow needs no gradient rules.

#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/graph/variable.hpp"

namespace ndtape {
namespace detail {

Arrays run_cond(const NDArray& predicate, FunctionRef<Arrays()> if_true, FunctionRef<Arrays()> if_false);
Arrays run_while(ArraysFunction condition, ArraysFunction body, Arrays state);

}  // namespace detail

/// In a graph: `x` on the branch that the one boolean in `predicate` chooses, the false one first. The other branch has
/// no value, and nothing that depends on it runs.
std::pair<Variable, Variable> switch_on(const NDArray& x, const NDArray& predicate);

/// In a graph: whichever of these branches has a value.
Variable merge(const std::vector<NDArray>& branches);
inline Variable merge(const NDArray& a, const NDArray& b) { return merge(std::vector{a, b}); }

/// `if_true()` or `if_false()`, by the one boolean in `predicate`. Each returns an array, or each several, which come
/// back as a std::vector. For a graph's predicate both are called now, to build them, and one runs later.
template <class IfTrue, class IfFalse> auto cond(const NDArray& predicate, IfTrue&& if_true, IfFalse&& if_false) {
  std::vector<NDArray> results = detail::run_cond(
      predicate, [&] { return detail::as_arrays(if_true()); }, [&] { return detail::as_arrays(if_false()); });
  if constexpr (std::is_base_of_v<NDArray, std::remove_cvref_t<decltype(if_true())>>) {
    return NDArray(std::move(results[0]));
  } else {
    return results;
  }
}

/// Replaces `state` with `body(state)` while `condition(state)`, one boolean, holds. Both take the arrays one by one or
/// as a std::vector. In a graph they are called now to build the loop, and again if the body changes a shape.
template <class Condition, class Body>
std::vector<NDArray> while_loop(Condition&& condition, Body&& body, const std::vector<NDArray>& state) {
  return detail::run_while(detail::on_lists(condition), detail::on_lists(body), state);
}

/// Sets, for the whole process, how many iterations the loops of a graph may take together in one run. It stops a
/// model that would never end. The default is ten million.
void set_loop_limit(std::int64_t iterations);
std::int64_t loop_limit();

}  // namespace ndtape
