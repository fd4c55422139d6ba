// L-BFGS finds the rates of a predator-prey model from noisy counts, by differentiating through the solver.

#include <ndtape/ndtape.hpp>

namespace nd = ndtape;
using nd::NDArray;

/// The two populations at each of 40 steps of the classical Runge-Kutta method.
NDArray populations(const NDArray& rates) {
  const auto slope = [&](const NDArray& y) {
    return y * nd::stack({rates(0) - rates(1) * y(1), rates(2) * y(0) - rates(3)});
  };
  constexpr double h = 0.125;
  std::vector<NDArray> path{nd::array({2.0, 1.0})};
  for (int step = 0; step < 40; ++step) {
    const NDArray y = path.back();
    const NDArray k1 = slope(y), k2 = slope(y + h / 2 * k1), k3 = slope(y + h / 2 * k2), k4 = slope(y + h * k3);
    path.push_back(y + h / 6 * (k1 + 2 * (k2 + k3) + k4));
  }
  return nd::stack(path);
}

int main() {
  const NDArray truth = nd::array({1.1, 0.6, 0.4, 0.9}), exact = populations(truth);
  const NDArray counts = exact + nd::random::normal(exact.shape(), {.stddev = 0.02, .dtype = nd::DType::float64});
  const auto misfit = [&](const NDArray& rates) { return nd::loss::mse(populations(rates), counts); };

  const NDArray rates = nd::full({4}, 0.7);
  const nd::GradCheck report = nd::check_gradients(misfit, {rates});
  fmt::print("{}\n", report);

  const nd::optim::LBFGSResult result = nd::optim::LBFGS({rates}).minimize([&] { return misfit(rates); });
  fmt::print("{} iterations give the rates {:.3f}; the true ones are {:.3f}\n", result.iterations, rates, truth);
  return report.ok() && result.converged() && nd::allclose(rates, truth, {.atol = 0.02}) ? 0 : 1;
}
