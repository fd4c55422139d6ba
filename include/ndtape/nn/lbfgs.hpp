#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/core/named_arrays.hpp"

namespace ndtape::optim {

struct LBFGSOptions {
  /// How many past steps shape the next.
  int history = 10;
  /// For each call of `minimize`.
  std::int64_t max_iterations = 200;
  /// It has converged when the gradient g is this small beside the Hessian H and the loss: √(g · H⁻¹ · g / 2|loss|).
  double gradient_tolerance = 1e-8;
  /// It has also converged when, by its second derivatives, the loss can fall by no more than this share of it.
  double loss_tolerance = 1e-12;
};

struct LBFGSResult {
  enum class Stop : std::uint8_t {
    small_gradient,
    small_change,
    max_iterations,
    /// No step lowers the loss, yet it is not at a smooth minimum: there is a kink or a plateau, or the gradient is
    /// wrong.
    no_descent,
  };

  bool converged() const noexcept { return stop == Stop::small_gradient || stop == Stop::small_change; }

  Stop stop;
  /// At the parameters as they are left.
  double loss;
  std::int64_t iterations, evaluations;
};

/// Why it stopped, and where. fmt and streams print the same.
std::string to_string(const LBFGSResult& result);
std::ostream& operator<<(std::ostream& stream, const LBFGSResult& result);

/// The limited-memory quasi-Newton method, for smooth losses that are the same at every call. Its line search keeps to
/// the strong Wolfe conditions, and backs away from a loss that is not finite. Where progress ends, second derivatives
/// decide whether that is a minimum, in a way that no choice of units affects, and otherwise give a step of Newton's
/// method.
class LBFGS {
 public:
  /// The parameters are real, and are written to in place.
  explicit LBFGS(const std::vector<NDArray>& parameters, const LBFGSOptions& options = {});
  LBFGS(LBFGS&&) = default;
  LBFGS& operator=(LBFGS&&) = default;

  /// Iterates until one of the options stops it. Another call goes on from there. If `loss` throws, the parameters are
  /// left at the last step that was accepted.
  template <class Loss> LBFGSResult minimize(Loss&& loss) {
    return run([&]() -> NDArray { return loss(); });
  }

  /// The optimiser's own arrays, for a checkpoint.
  NamedArrays state() const { return {{"steps", steps_}, {"changes", changes_}, {"count", count_}}; }

 private:
  LBFGSResult run(detail::FunctionRef<NDArray()> loss);
  NDArray direction(const NDArray& gradient) const;

  std::vector<NDArray> parameters_;
  LBFGSOptions options_;
  /// The latest steps and the changes of the gradient over them, in a ring of rows, and how many there have been.
  /// The count is -1 once Newton's method has taken over.
  NDArray steps_, changes_, count_;
};

}  // namespace ndtape::optim

template <> struct fmt::formatter<ndtape::optim::LBFGSResult> : ndtape::detail::ToStringFormatter {};
