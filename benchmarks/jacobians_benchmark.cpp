// The 2 by 12 Jacobians of 20,000 observations in bundle adjustment, on one thread: by compile(vmap(jacobian(f))), and
// by Eigen's forward-mode scalars compiled for this machine.

#include <cmath>
#include <vector>

#include <Eigen/Core>
#include <Eigen/Geometry>
#include <benchmark/benchmark.h>
#include <unsupported/Eigen/AutoDiff>

#include "ndtape/ndtape.hpp"

namespace {

using namespace ndtape;

constexpr std::int64_t observations = 20000;

/// A rotation vector, a shift, a focal length, two distortions and a point.
NDArray parameters() {
  const NDArray usual = array({0., 0., 0., 0., 0., 8., 5., 0., 0., 0., 0., 0.});
  return usual + random::Generator(1).normal({observations, 12}, DType::float64) / 2;
}

NDArray pixel(const NDArray& p) {
  const NDArray turn = p(range(0, 3)), point = p(range(9, 12)), angle = sqrt(sum(turn * turn)), axis = turn / angle;
  const NDArray along = axis * sum(axis * point);
  const NDArray seen = along + (point - along) * cos(angle) + cross(axis, point) * sin(angle) + p(range(3, 6));
  const NDArray flat = seen(range(0, 2)) / seen(2), r2 = sum(flat * flat);
  return p(6) * (1 + r2 * (p(7) + r2 * p(8))) * flat;
}

void eigen_jacobians(const double* all, double* jacobians) {
  using Dual = Eigen::AutoDiffScalar<Eigen::Matrix<double, 12, 1>>;
  using Vector = Eigen::Matrix<Dual, 3, 1>;
  for (std::int64_t n = 0; n < observations; ++n) {
    Eigen::Matrix<Dual, 12, 1> p;
    for (int i = 0; i < 12; ++i) p[i] = Dual(all[12 * n + i], 12, i);
    const Vector turn = p.head<3>(), point = p.tail<3>();
    const Dual angle = sqrt(turn.dot(turn)), cosine = cos(angle), sine = sin(angle);
    const Vector axis = turn / angle, along = axis * axis.dot(point);
    const Vector seen = along + (point - along) * cosine + axis.cross(point) * sine + p.segment<3>(3);
    const Eigen::Matrix<Dual, 2, 1> flat = seen.head<2>() / seen[2];
    const Dual r2 = flat.dot(flat), scale = p[6] * (1 + r2 * (p[7] + r2 * p[8]));
    for (std::int64_t row = 0; row < 2; ++row)
      Eigen::Map<Eigen::Matrix<double, 12, 1>>(jacobians + 24 * n + 12 * row) = Dual(scale * flat[row]).derivatives();
  }
}

void by_ndtape(benchmark::State& state) {
  set_num_threads(1);
  const NDArray p = parameters();
  const auto jacobians = compile(vmap(jacobian(pixel)));
  NDArray expected = empty({observations, 2, 12}, DType::float64);
  eigen_jacobians(p.data<double>(), expected.data<double>());
  if (!allclose(jacobians(p), expected, {.rtol = 1e-9, .atol = 1e-9})) state.SkipWithError("the two disagree");
  while (state.KeepRunning()) benchmark::DoNotOptimize(jacobians(p));
}

void by_eigen(benchmark::State& state) {
  const NDArray p = parameters();
  std::vector<double> jacobians(24 * observations);
  while (state.KeepRunning()) {
    eigen_jacobians(p.data<double>(), jacobians.data());
    benchmark::DoNotOptimize(jacobians.data());
    benchmark::ClobberMemory();
  }
}

BENCHMARK(by_ndtape)->Unit(benchmark::kMicrosecond);
BENCHMARK(by_eigen)->Unit(benchmark::kMicrosecond);

}  // namespace

BENCHMARK_MAIN();
