#pragma once

// What a factorisation does with the matrices of a batch that it cannot factor. The forms that give NaN are defined in
// src/backends/table_matrices.cpp.

#include <cstdint>

#include "ndtape/core/ndarray.hpp"

namespace ndtape {

namespace linalg {

enum class Failure : std::uint8_t { error, nan };

struct FailureOptions {
  /// With `nan`, a matrix that fails gives NaN and gets no gradient, and the call takes up to twice as long.
  Failure on_failure = Failure::error;
};

}  // namespace linalg

namespace detail::ops {

/// A function with optional FailureOptions. Unlike overloads or a default argument, it can be passed by name as a
/// function of arrays alone, as in `grad(linalg::inv)`.
template <class Result, class... Operands> struct Fallible {
  using Function = Result (*)(const Operands&...);

  Result operator()(const Operands&... operands) const { return or_throw(operands...); }
  Result operator()(const Operands&... operands, const linalg::FailureOptions& options) const {
    return (options.on_failure == linalg::Failure::nan ? or_nan : or_throw)(operands...);
  }
  constexpr operator Function() const { return or_throw; }

  Function or_throw, or_nan;
};
template <class Result, class... Operands>
Fallible(Result (*)(const Operands&...), Result (*)(const Operands&...)) -> Fallible<Result, Operands...>;

}  // namespace detail::ops
}  // namespace ndtape
