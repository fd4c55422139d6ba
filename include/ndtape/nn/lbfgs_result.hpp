#pragma once

// What L-BFGS is asked for, and what it reports.

#include <cstdint>
#include <iosfwd>
#include <string>

#include "ndtape/core/ndarray.hpp"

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
    /// No step lowers the loss, but its dtype is too narrow to tell whether this is a minimum.
    round_off,
  };

  bool converged() const noexcept { return stop == Stop::small_gradient || stop == Stop::small_change; }

  Stop stop;
  /// At the parameters as they are left.
  double loss;
  std::int64_t iterations, evaluations;
};

/// Why it stopped, and where. fmt and streams print the same.
inline std::string to_string(const LBFGSResult& result) {
  using Stop = LBFGSResult::Stop;
  const char* const cause = result.stop == Stop::small_gradient   ? "the gradient is small"
                            : result.stop == Stop::small_change   ? "the loss has stopped changing"
                            : result.stop == Stop::max_iterations ? "it reached max_iterations"
                            : result.stop == Stop::round_off      ? "round-off hides whether this is a minimum"
                                                                  : "no step lowers the loss";
  return fmt::format("{}: {} (loss {:.6g}, iterations {}, evaluations {})",
                     result.converged() ? "converged" : "not converged", cause, result.loss, result.iterations,
                     result.evaluations);
}

template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const LBFGSResult& result) {
  return stream << to_string(result);
}

}  // namespace ndtape::optim

template <> struct fmt::formatter<ndtape::optim::LBFGSResult> : ndtape::detail::ToStringFormatter {};
