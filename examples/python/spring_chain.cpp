// A Python extension module with a C++ function and its gradient. hang_a_chain.py minimises it with SciPy.

#include <utility>

#include <ndtape/interop/pybind11.hpp>
#include <ndtape/minimal.hpp>

namespace nd = ndtape;

namespace {

/// The energy of unit weights at these heights, on springs between two ends at height 0.
nd::NDArray energy(const nd::NDArray& heights, double stiffness) {
  const nd::NDArray end = nd::zeros({1}, heights.dtype());
  const nd::NDArray stretch = nd::concat({heights, end}) - nd::concat({end, heights});
  return stiffness / 2 * nd::sum(nd::square(stretch)) + nd::sum(heights);
}

std::pair<double, nd::NDArray> energy_and_gradient(const nd::NDArray& heights, double stiffness) {
  const auto [value, gradient] =
      nd::value_and_grad([&](const nd::NDArray& h) { return energy(h, stiffness); })(heights);
  return {value.item<double>(), gradient};
}

}  // namespace

PYBIND11_MODULE(spring_chain, module) {
  module.def("energy_and_gradient", energy_and_gradient, pybind11::arg("heights"), pybind11::arg("stiffness"),
             pybind11::call_guard<pybind11::gil_scoped_release>());
}
