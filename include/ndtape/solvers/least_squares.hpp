#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>

#include "ndtape/solvers/arguments.hpp"

namespace ndtape {
namespace solvers {

/// What a residual r adds to the cost is scale² · ρ(z) / 2, with z = (r / scale)². All but the first resist outliers.
enum class Loss : std::uint8_t {
  /// ρ = z
  linear,
  /// ρ = z up to 1, and 2√z - 1 beyond
  huber,
  /// ρ = 2√(1 + z) - 2
  soft_l1,
  /// ρ = log(1 + z)
  cauchy,
};

struct LeastSquaresOptions {
  /// Bounds on the parameters, which the start must keep to. They may be infinite.
  NumberOrArray lower = {}, upper = {};
  Loss loss = Loss::linear;
  /// The size from which a robust loss takes a residual for an outlier.
  double loss_scale = 1;
  /// It stops once the Gauss-Newton step would change no parameter by more than this share, or rounding ends progress.
  double tolerance = 1e-12;
  std::int64_t max_iterations = 1000;
};

struct LeastSquaresResult {
  enum class Stop : std::uint8_t {
    converged,
    max_iterations,
    /// No step lowers the cost, yet this is no smooth minimum: there is a saddle, a kink, or the edge of the domain.
    no_descent,
    /// The residuals do not depend on some parameter here, as when its term has underflowed.
    no_effect,
  };

  bool converged() const noexcept { return stop == Stop::converged; }

  /// The covariance of the flattened parameters, variance · (JᵀJ)⁻¹, which takes no account of bounds. The residuals'
  /// variance is estimated from them unless it is given; give 1 if each was divided by its standard deviation.
  NDArray covariance(std::optional<double> variance = std::nullopt) const;

  /// The parameters, in the start's shape.
  NDArray x;
  /// At `x`: half the sum of the losses, what the function gives, and its Jacobian as a matrix.
  NDArray cost, residuals, jacobian;
  Stop stop;
  std::int64_t iterations, evaluations;
  Loss loss;
  double loss_scale;
};

/// Why it stopped, and where. fmt and streams print the same.
std::string to_string(const LeastSquaresResult& result);
std::ostream& operator<<(std::ostream& stream, const LeastSquaresResult& result);

}  // namespace solvers

namespace detail::solving {
solvers::LeastSquaresResult fit(Function f, const NDArray& start, const solvers::LeastSquaresOptions& options);
}

namespace solvers {

/// The x near `start` that minimises the sum of squares of `residuals(x)`, by a trust-region method. It is
/// differentiated by the bounds and by whatever the function captures.
template <class F>
LeastSquaresResult least_squares(F&& residuals, const NDArray& start, const LeastSquaresOptions& options = {}) {
  return detail::solving::fit([&](const NDArray& x) -> NDArray { return residuals(x); }, start, options);
}

}  // namespace solvers
}  // namespace ndtape

template <> struct fmt::formatter<ndtape::solvers::LeastSquaresResult> : ndtape::detail::ToStringFormatter {};
