#pragma once

#include <cstdint>
#include <optional>

#include "ndtape/solvers/arguments.hpp"

namespace ndtape {
namespace solvers {

struct OdeOptions {
  /// Whether to use the implicit method Radau IIA, and not the explicit one of Dormand and Prince.
  bool stiff = false;
  /// A step may err by atol + rtol · |y| in each element. By default rtol is 1e-8, or 1e-5 in float32, and atol is
  /// what rounding amounts to in that element.
  std::optional<double> rtol = {};
  NumberOrArray atol = {};
  /// Set it where the slope has a pulse that a longer step could miss.
  std::optional<double> max_step = {};
  /// How many steps it may try, besides one for each of the times.
  std::int64_t max_steps = 100'000;
};

}  // namespace solvers

namespace detail::solving {
NDArray integrate(Slope f, const NDArray& y0, const NDArray& times, const solvers::OdeOptions& options);
}

namespace solvers {

/// The solution of dy/dt = f(t, y) from y(times[0]) = y0 at each of the rising or falling `times`, along a new first
/// axis. It is differentiated by `y0`, the times and whatever `f` captures.
template <class F> NDArray odeint(F&& f, const NDArray& y0, const NDArray& times, const OdeOptions& options = {}) {
  return detail::solving::integrate([&](const NDArray& t, const NDArray& y) -> NDArray { return f(t, y); }, y0, times,
                                    options);
}

}  // namespace solvers
}  // namespace ndtape
