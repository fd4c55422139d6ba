#pragma once

#include "ndtape/ops/failures.hpp"
#include "ndtape/ops/matrices.hpp"

namespace ndtape {

namespace detail::ops {

struct LinearSystem : OnInexact {
  static constexpr Arity arity{2};
  template <class P> static Shape shape(Inputs in, const P&) {
    return solution_shape(MatrixShape::square(in[0]), in[1]);
  }
  static constexpr Saves saves{.inputs = InputSet::only(0), .outputs = true};

  template <class P> static Arrays batch(const Batch& b, const P& p) { return solve_each(b, &p); }

  /// From a solver for the adjoint system, and the part of a matrix that the op reads.
  template <class Solve, class Part>
  static void add_gradients(Backward& backward, const Solve& solve, const Part& part) {
    const bool vector = backward.layout(1).shape.rank() == 1;
    const auto matrices = [&](const NDArray& x) { return vector ? as_column(x) : x; };
    const NDArray g = solve(adjoint(backward.input(0)), matrices(backward.upstream(0)));
    if (backward.needs(0)) backward.add(0, part(-matmul(g, adjoint(matrices(backward.output(0))))));
    backward.add(1, vector ? squeeze(g, -1) : g);
  }
};

struct Solve : LinearSystem {
  static constexpr std::string_view name = "solve";
  static void gradients(Backward& backward, const Params&) {
    const auto solve = [](const NDArray& a, const NDArray& b) { return apply<Solve>(a, b); };
    add_gradients(backward, solve, [](const NDArray& g) { return g; });
  }
};

struct SolveTriangular : LinearSystem {
  static constexpr std::string_view name = "solve_triangular";
  using Params = TriangularParams;
  static void gradients(Backward& backward, const Params& p) {
    const int skipped = p.unit_diagonal ? 1 : 0;
    add_gradients(
        backward,
        [&](const NDArray& a, const NDArray& b) {
          return apply_with<SolveTriangular>({{!p.upper, p.unit_diagonal}}, a, b);
        },
        [&](const NDArray& g) { return p.upper ? triu(g, skipped) : tril(g, -skipped); });
  }
};

struct Inv : OnSquareMatrices {
  static constexpr std::string_view name = "inv";
  static NDArray compose(Inputs in, const Params&) {
    return apply<Solve>(in[0], eye(in[0].shape()[-1], in[0].dtype()));
  }
};

using LinearSystemOps = OpList<Solve, SolveTriangular, Inv>;

inline NDArray solve_or_throw(const NDArray& a, const NDArray& b) { return apply<Solve>(a, b); }
NDArray solve_or_nan(const NDArray& a, const NDArray& b);
inline NDArray inv_or_throw(const NDArray& a) { return apply<Inv>(a); }
NDArray inv_or_nan(const NDArray& a);

}  // namespace detail::ops

namespace linalg {

/// `solve(a, b, FailureOptions = {})`: the x for which a · x = b. It fails for a matrix that is singular to the
/// precision of its dtype.
inline constexpr detail::ops::Fallible solve{detail::ops::solve_or_throw, detail::ops::solve_or_nan};

/// The same, reading only one triangle of `a`.
inline NDArray solve_triangular(const NDArray& a, const NDArray& b, const TriangularOptions& options = {}) {
  return detail::apply_with<detail::ops::SolveTriangular>({options}, a, b);
}

/// `inv(a, FailureOptions = {})`: the inverse matrix. It fails where `solve` does.
inline constexpr detail::ops::Fallible inv{detail::ops::inv_or_throw, detail::ops::inv_or_nan};

}  // namespace linalg
}  // namespace ndtape
