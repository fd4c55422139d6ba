// The Jacobians that bundle adjustment needs: one function for one observation, and vmap for all of them. Gauss-Newton
// steps with them find points in space from their pixels in three cameras.

#include <ndtape/ndtape.hpp>

namespace nd = ndtape;
using nd::NDArray, nd::range;

/// Where a camera sees a point. The camera is a rotation vector, a shift and a focal length.
NDArray project(const NDArray& camera, const NDArray& point) {
  const NDArray turn = camera(range(0, 3)), angle = nd::sqrt(nd::sum(turn * turn)), axis = turn / angle;
  const NDArray along = axis * nd::sum(axis * point);
  const NDArray seen =
      along + (point - along) * nd::cos(angle) + nd::cross(axis, point) * nd::sin(angle) + camera(range(3, 6));
  return camera(6) * seen(range(0, 2)) / seen(2);
}

int main() {
  const NDArray cameras = nd::array({{0.1, 0.0, 0.0, -2.0, 0.0, 9.0, 500.0},
                                     {0.0, 0.4, 0.0, 0.0, 1.0, 8.0, 500.0},
                                     {0.0, -0.3, 0.2, 2.0, 0.0, 9.0, 650.0}});
  const auto pixels_of = [&](const NDArray& point) {
    return nd::flatten(nd::vmap(project, {.axes = {0, nd::none}})(cameras, point));
  };
  const NDArray truth = nd::random::normal({2000, 3}, nd::DType::float64), pixels = nd::vmap(pixels_of)(truth);

  const auto improve = nd::compile(nd::vmap([&](const NDArray& point, const NDArray& measured) {
    const auto [predicted, j] = nd::value_and_jacobian(pixels_of)(point);
    const NDArray jt = nd::transpose(j);
    return point + nd::linalg::solve(nd::matmul(jt, j), nd::matmul(jt, measured - predicted));
  }));
  NDArray points = nd::zeros_like(truth);
  for (int step = 1; step <= 6; ++step) {
    points = improve(points, pixels);
    fmt::print("step {}: the worst coordinate is off by {:.1e}\n", step, nd::normmax(points - truth).item<double>());
  }
  return nd::allclose(points, truth) ? 0 : 1;
}
