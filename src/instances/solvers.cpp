// The entry points of the solvers, which check what they are given and put derivatives on what they find.

#include <ostream>

#include "ndtape/autodiff/checkpoint.hpp"
#include "ndtape/solvers/root.hpp"
#include "ndtape/solvers/step_control.hpp"
#include "ndtape/solvers/trust_region.hpp"

namespace ndtape {
namespace detail::solving {
namespace {

using solvers::LeastSquaresResult;
using solvers::Loss;

NDArray defined_result(std::string_view caller, NDArray value) {
  require_data(caller, value, "the function's result");
  return value;
}

/// Residuals whose squares are the losses. Each factor is smooth through 0.
NDArray robust(const NDArray& r, Loss loss, double scale) {
  if (loss == Loss::linear) return r;
  const NDArray u = r / scale;
  if (loss == Loss::soft_l1) return r * sqrt(2 / (hypot(u, 1) + 1));
  if (loss == Loss::huber) {
    const NDArray inlier = abs(u) <= 1;
    return where(inlier, r, sign(u) * sqrt(2 * where(inlier, 1, abs(u)) - 1) * scale);
  }
  const NDArray small = abs(u) < 0.01, z = square(where(small, u, 0));
  return where(small, r * sqrt(1 - z * (1. / 2 - z * (1. / 3 - z / 4))),
               sign(u) * sqrt(log1p(square(where(small, 1, u)))) * scale);
}

/// The unknowns for a function that is real if they are, whatever it returns.
Unknowns fitted_unknowns(const NDArray& start, Function f) {
  Unknowns unknowns = unknowns_like("least_squares", start);
  const NDArray first = unrecorded([&] { return defined_result("least_squares", f(start.astype(unknowns.dtype))); });
  if (first.size() == 0 || !is_inexact(first.dtype()))
    fail("least_squares", "the residuals are {} {}, and must be floating or complex", first.dtype(), first.shape());
  unknowns.widen_for(real(first));
  return unknowns;
}

}  // namespace

LeastSquaresResult fit(Function f, const NDArray& start, const solvers::LeastSquaresOptions& options) {
  constexpr std::string_view caller = "least_squares";
  if (!(options.loss_scale > 0) || std::isinf(options.loss_scale))
    fail(caller, "loss_scale is {}, and must be positive and finite", options.loss_scale);
  if (!(options.tolerance >= 0) || options.max_iterations < 0)
    fail(caller, "tolerance and max_iterations must be 0 or more");
  const Unknowns unknowns = fitted_unknowns(start, f);
  const auto bound = [&](std::string_view name, const NDArray& given, double otherwise) {
    if (given.defined() && is_complex(unknowns.dtype)) fail(caller, "complex parameters can have no bounds");
    return unknowns.spread(caller, name, given.defined() ? given : scalar(otherwise));
  };
  const NDArray lower = bound("lower", options.lower.values, -HUGE_VAL),
                upper = bound("upper", options.upper.values, HUGE_VAL);
  NDArray x = stop_gradient(unknowns.to_vector(start));
  if (const NDArray outside = (x < lower) | (x > upper); any(outside)) {
    const auto i = argmax(outside).item<std::int64_t>();
    fail(caller, "parameter {} starts at {}, outside its bounds [{}, {}]", i, number(x(i)), number(lower(i)),
         number(upper(i)));
  }

  const auto plain = [&](const NDArray& v) {
    return as_real_vector(defined_result(caller, f(unknowns.from_vector(v))));
  };
  const auto residuals = [&](const NDArray& v) { return robust(plain(v), options.loss, options.loss_scale); };
  LeastSquaresResult result{{}, {}, {}, {}, {}, 0, 0, options.loss, options.loss_scale};
  without_recording([&] {
    TrustRegion search(caller, residuals, x, lower, upper);
    const bool ended = search.descend(options.tolerance, options.max_iterations);
    result.stop = ended ? search.verdict() : LeastSquaresResult::Stop::max_iterations;
    result.iterations = search.iterations;
    result.evaluations = search.evaluations;
    x = search.solution();
  });

  if (derivative_order() > 0 && derivative_order(sum(plain(x)) + sum(lower) + sum(upper)) > 0) {
    if (!result.converged()) fail(caller, "a fit that has not converged has no derivative");
    const NDArray at_lower = x <= lower, at_upper = x >= upper;
    const auto stationarity = [&](const NDArray& v) {
      const NDArray slopes = grad([&](const NDArray& w) { return square(residuals(w)); })(v);
      return where(at_lower, v - lower, where(at_upper, v - upper, slopes));
    };
    x = with_implicit_derivatives(caller, stationarity, x);
  }
  result.x = unknowns.from_vector(x);
  result.residuals = f(result.x.copy());
  result.cost = sum(square(robust(as_real_vector(result.residuals), options.loss, options.loss_scale))) / 2;
  result.jacobian = jacobian(plain)(x);
  return result;
}

solvers::RootResult find_root(Function f, const NDArray& start, const solvers::RootOptions& options) {
  constexpr std::string_view caller = "root";
  if (options.max_iterations < 0) fail(caller, "max_iterations is {}, and must be 0 or more", options.max_iterations);
  Unknowns unknowns = unknowns_like(caller, start);
  unknowns.widen_for(unrecorded([&] { return defined_result(caller, f(start.astype(unknowns.dtype))); }));
  const auto equation = [&](const NDArray& v) {
    const NDArray value = defined_result(caller, f(unknowns.from_vector(v)));
    if (value.size() != start.size() || !is_inexact(value.dtype())) {
      fail(caller, "the function gives {} {}, and must give a floating value for each of the {} unknowns",
           value.dtype(), value.shape(), start.size());
    }
    return as_real_vector(is_complex(unknowns.dtype) ? ops::in_dtype(value, unknowns.dtype) : value);
  };

  solvers::RootResult result = unrecorded([&] {
    TrustRegion search(caller, equation, unknowns.to_vector(start), {}, {});
    // The sizes of the equations' terms change on the way, so a search that stalls goes on with new weights.
    for (std::int64_t before = -1; before < search.iterations;) {
      before = search.iterations;
      search.balance_equations();
      if (!search.descend(0, options.max_iterations)) break;
      if (search.is_at_root()) return solvers::RootResult{search.solution(), search.iterations, search.evaluations};
    }
    fail(caller, "{} after {} iterations, where the largest residual is {:.3g}; there may be no root near the start",
         search.iterations < options.max_iterations ? "no step helps" : "it reached max_iterations", search.iterations,
         number(normmax(equation(search.solution()))));
  });
  result.x = unknowns.from_vector(with_implicit_derivatives(caller, equation, result.x));
  return result;
}

NDArray integrate(Slope f, const NDArray& y0, const NDArray& times, const solvers::OdeOptions& options) {
  constexpr std::string_view caller = "odeint";
  require_data(caller, times, "the times");
  if (times.rank() != 1 || times.size() == 0 || is_complex(times.dtype()))
    fail(caller, "the times are {} {}, and must be a real vector of one or more", times.dtype(), times.shape());
  const NDArray t = times.astype(DType::float64), gaps = t(range(1, none)) - t(range(0, -1));
  if (!all_finite(t) || !all_finite(t(-1) - t(0)) || (any(gaps > 0) && any(gaps < 0)))
    fail(caller, "the times must be finite, and all rise or all fall");

  Unknowns unknowns = unknowns_like(caller, y0);
  const auto checked = [&](const NDArray& now, const NDArray& y) {
    const NDArray value = defined_result(caller, f(now.astype(real_dtype(unknowns.dtype)), y));
    if (value.shape() != y.shape() && value.rank() > 0)
      fail(caller, "the slope has shape {}, and the state has {}", value.shape(), y.shape());
    return value.shape() == y.shape() ? value : broadcast_to(value, y.shape());
  };
  unknowns.widen_for(unrecorded([&] { return checked(t(0), y0.astype(unknowns.dtype)); }));
  // The function may return an array that it writes to again.
  const auto slope = [&](const NDArray& now, const NDArray& v) {
    const NDArray value = checked(now, unknowns.from_vector(v));
    return unknowns.to_vector(owns_alone(value) ? value : value.copy());
  };

  const double rounding = epsilon(unknowns.dtype);
  const NDArray& atol = options.atol.values;
  const Stepping stepping{options.stiff, options.rtol.value_or(rounding < 1e-10 ? 1e-8 : 1e-5),
                          atol.defined() ? stop_gradient(unknowns.spread(caller, "atol", atol)) : NDArray(),
                          options.max_step.value_or(HUGE_VAL), options.max_steps};
  if (!(stepping.rtol >= rounding && stepping.rtol < 1))
    fail(caller, "rtol is {}, and must be from {:.2g} to 1 in {}", stepping.rtol, rounding, unknowns.dtype);
  if (!(stepping.max_step > 0) || stepping.max_steps < 0 || (atol.defined() && any(atol < 0)))
    fail(caller, "max_step must be positive, and atol and max_steps 0 or more");

  const NDArray start = unknowns.to_vector(y0).copy();
  const auto is_own = [&](const Storage& memory) { return &memory == &storage(start) || &memory == &storage(t); };
  CaptureFinder finder(is_own);
  if (derivative_order() > 0) finder.attach();
  NDArray states = unrecorded([&] { return stop_gradient(follow(slope, start, t, stepping, nullptr)); });
  finder.detach();

  Arrays varying;
  for (std::int32_t i = 0; i < finder.found.size(); ++i) {
    const NDArray& captured = finder.found.at(i).whole;
    if (is_inexact(captured.dtype()) && derivative_order(captured) > 0) varying.push_back(captured);
  }
  if (!varying.empty() || derivative_order(start) > 0 || derivative_order(t) > 0) {
    // Derivatives take steps of their own. The values stay those that there are without them.
    Neighbour neighbour(slope, stepping, std::move(varying));
    const NDArray followed = follow(slope, start, t, stepping, &neighbour);
    states = states + (followed - stop_gradient(followed));
  }
  return Unknowns{joined({times.size()}, unknowns.shape), unknowns.dtype}.from_vector(flatten(states));
}

}  // namespace detail::solving

namespace solvers {

NDArray LeastSquaresResult::covariance(std::optional<double> variance) const {
  using namespace detail;
  constexpr std::string_view caller = "covariance";
  require_data(caller, jacobian, "the Jacobian");
  const std::int64_t m = jacobian.shape()[0], n = jacobian.shape()[1];
  if (variance && !(*variance >= 0)) fail(caller, "the variance is {}, and must be 0 or more", *variance);
  if (m < n + (variance ? 0 : 1)) fail(caller, "{} residuals are too few for {} parameters", m, n);
  const NDArray wide = jacobian.astype(DType::float64), lengths = norm2(stop_gradient(wide), 0);
  const NDArray unit = wide / where(lengths > 0, lengths, 1);
  if (solving::DampedSystem(stop_gradient(unit), epsilon(jacobian.dtype())).rank < n)
    fail(caller, "the residuals do not determine every parameter: the Jacobian's columns are dependent");

  // Huber's estimate, the mean square of the losses' slopes over the square of their mean curvature. For the linear
  // loss it is the usual one.
  const auto losses = [&](const NDArray& r) { return square(solving::robust(r, loss, loss_scale)) / 2; };
  const NDArray r = solving::as_real_vector(residuals).astype(DType::float64);
  const NDArray deviation =
      variance ? scalar(std::sqrt(*variance))
               : norm2(grad(losses)(r)) / std::sqrt(static_cast<double>(m - n)) / mean(grad(grad(losses))(r));
  if (!solving::all_finite(deviation) || solving::number(deviation) < 0)
    fail(caller, "too many residuals lie beyond loss_scale to estimate their variance");
  const NDArray root = linalg::solve_triangular(linalg::qr(unit).r, eye(n, DType::float64), {.upper = true}) *
                       ops::as_column(deviation / lengths);
  return matmul(root, transpose(root)).astype(jacobian.dtype());
}

std::string to_string(const LeastSquaresResult& result) {
  constexpr std::string_view causes[] = {"converged", "not converged: it reached max_iterations",
                                         "not converged: no step lowers the cost",
                                         "not converged: some parameter has no effect here"};
  return fmt::format("{} (cost {:.6g}, iterations {}, evaluations {})", causes[static_cast<int>(result.stop)],
                     result.cost.item<double>(), result.iterations, result.evaluations);
}

std::ostream& operator<<(std::ostream& stream, const LeastSquaresResult& result) { return stream << to_string(result); }

}  // namespace solvers
}  // namespace ndtape
