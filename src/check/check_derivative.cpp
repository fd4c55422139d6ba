#include "ndtape/check/check_derivative.hpp"

#include "check/check.hpp"

namespace ndtape::detail {
namespace {

constexpr std::string_view caller = "check_derivative";

/// Without the axes of size 1, so that a row, a column and a list are alike.
Shape squeezed(const Shape& shape) {
  Shape kept;
  for (const std::int64_t size : shape) {
    if (size != 1) kept.push_back(size);
  }
  return kept;
}

NDArray real_values(const NDArray& x, std::string_view what) {
  require_data(caller, x, what);
  if (is_complex(x.dtype()))
    fail(caller, "{} is {}; pass its real and imaginary parts as real numbers", what, x.dtype());
  return is_inexact(x.dtype()) ? x : x.astype(DType::float64);
}

void check_shape(const Shape& given, const Shape& y, const Shape& x) {
  const Shape wanted = joined(squeezed(y), squeezed(x));
  const bool rows_end_to_end =
      given.rank() == 1 && squeezed(y).rank() == 1 && squeezed(x).rank() == 1 && given[0] == element_count(wanted);
  if (squeezed(given) == wanted || rows_end_to_end) return;
  const bool transposed = wanted.rank() == 2 && squeezed(given) == Shape{wanted[1], wanted[0]};
  fail(caller, "the derivative has shape {}, and must have {} for outputs of shape {} and an x of shape {}{}", given,
       wanted, y, x, transposed ? "; it looks transposed" : "");
}

}  // namespace

GradCheck run_derivative_check(ArrayFunction f, ArrayFunction derivative, const NDArray& x,
                               const CheckOptions& options) {
  if (options.order != 1)
    fail(caller, "order is {}; to check a Hessian, give the gradient as the function", options.order);
  if (!options.parameters.empty()) fail(caller, "parameters are for check_gradients; put what is to vary in x");
  Sandbox sandbox;
  Problem problem;
  problem.inputs = {real_values(x, "x")};
  problem.names = {"x"};
  problem.function = [&](const Arrays& at) {
    return sandbox.run(options.replay, [&] { return Arrays{real_values(f(at[0]), "the function's result")}; });
  };
  problem.jacobian = [&](const Arrays& at, const Arrays& y) {
    const Arrays given =
        sandbox.run(options.replay, [&] { return Arrays{real_values(derivative(at[0]), "the derivative")}; });
    if (y[0].size() == 0 && x.size() > 0) fail(caller, "the function has no outputs");
    check_shape(given[0].shape(), y[0].shape(), x.shape());
    return reals_of(given[0]);
  };
  return checking::check(std::move(problem), options, sandbox);
}

}  // namespace ndtape::detail
