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
  /// It has converged when no entry of the gradient is larger.
  double gradient_tolerance = 1e-8;
  /// It has also converged when a step lowers the loss by no more than this share of it.
  double loss_tolerance = 1e-12;
};

struct LBFGSResult {
  enum class Stop : std::uint8_t {
    small_gradient,
    small_change,
    max_iterations,
    /// No step along the gradient lowered the loss: it is at the limit of rounding, or the gradient is wrong.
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
/// the strong Wolfe conditions, and backs away from a loss that is not finite.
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
  NDArray steps_, changes_, count_;
};

}  // namespace ndtape::optim

template <> struct fmt::formatter<ndtape::optim::LBFGSResult> : ndtape::detail::ToStringFormatter {};
