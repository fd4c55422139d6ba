// Finds a mistake in the hand-written Jacobian of a pinhole camera with radial distortion. No tensor is involved.

#include <ndtape/interop/eigen.hpp>

namespace nd = ndtape;
using Point = Eigen::Vector3d;

constexpr double focal_length = 800, distortion = -0.2;

/// The pixel at which the camera sees a point.
Eigen::Vector2d project(const Point& p) {
  const Eigen::Vector2d u = p.head<2>() / p.z();
  return focal_length * (1 + distortion * u.squaredNorm()) * u;
}

/// With `mistake`, the derivative of 1 / z has lost its minus sign.
Eigen::Matrix<double, 2, 3> jacobian(const Point& p, bool mistake) {
  const Eigen::Vector2d u = p.head<2>() / p.z();
  Eigen::Matrix<double, 2, 3> du_dp;
  du_dp << Eigen::Matrix2d::Identity() / p.z(), (mistake ? 1 : -1) * u / p.z();
  const Eigen::Matrix2d dpixel_du =
      (1 + distortion * u.squaredNorm()) * Eigen::Matrix2d::Identity() + 2 * distortion * u * u.transpose();
  return focal_length * dpixel_du * du_dp;
}

int main() {
  const auto check = [](bool mistake) {
    return nd::check_derivative(
        project, [=](const Point& p) { return jacobian(p, mistake); }, Point(0.4, -0.3, 2));
  };
  const nd::GradCheck broken = check(true), mended = check(false);
  fmt::print("With the mistake:\n{}\n\nWithout it:\n{}\n", broken, mended);
  return broken.count(nd::Verdict::wrong) == 2 && mended.ok() ? 0 : 1;
}
