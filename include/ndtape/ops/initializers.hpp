#pragma once

// Functions from a shape and a dtype to a variable's first value. Fans are those of a weight of [out, in, kernel...].

#include <cmath>
#include <string_view>

#include "ndtape/ops/decompositions.hpp"
#include "ndtape/ops/extrema.hpp"
#include "ndtape/ops/piecewise.hpp"
#include "ndtape/ops/random.hpp"

namespace ndtape {
namespace detail {

/// The inputs (axis 1) or outputs (axis 0) that each unit of a weight has.
inline double fan(std::string_view caller, const Shape& shape, int axis) {
  if (shape.rank() < 2) fail(caller, "a weight needs two axes or more, and this one has shape {}", shape);
  double count = static_cast<double>(shape[axis]);
  for (int kernel = 2; kernel < shape.rank(); ++kernel) count *= static_cast<double>(shape[kernel]);
  return count < 1 ? 1 : count;
}

inline NDArray truncated_normal(const Shape& shape, DType dtype, double stddev) {
  return on_behalf_of("truncated_normal", [&] {
    if (!(stddev >= 0)) refuse("stddev is {}, and must be 0 or more", stddev);
    const NDArray x = random::normal(shape, dtype);
    for (NDArray outside = abs(x) > 2; any(outside); outside = abs(x) > 2)
      x(outside) = random::normal({sum(outside).item<std::int64_t>()}, dtype);
    return x * stddev;
  });
}
inline NDArray orthogonal(const Shape& shape, DType dtype, double gain) {
  fan("orthogonal", shape, 1);
  const std::int64_t rows = shape[0], columns = element_count(sub_shape(shape, 1, shape.rank()));
  const NDArray x = random::normal({rows, columns}, dtype);
  return reshape((rows < columns ? transpose(linalg::qr(transpose(x)).q) : linalg::qr(x).q) * gain, shape);
}

}  // namespace detail

namespace init {

/// One value everywhere.
inline auto constant(double value) {
  return [=](const Shape& shape, DType dtype) { return full(shape, value, dtype); };
}

/// Uniform in [low, high).
inline auto uniform(double low, double high) {
  return [=](const Shape& shape, DType dtype) { return random::uniform(shape, {low, high, dtype}); };
}

/// Normal about 0.
inline auto normal(double stddev) {
  return [=](const Shape& shape, DType dtype) { return random::normal(shape, {0, stddev, dtype}); };
}

/// The same, with the values beyond two deviations drawn again.
inline auto truncated_normal(double stddev) {
  return [=](const Shape& shape, DType dtype) { return detail::truncated_normal(shape, dtype, stddev); };
}

/// A random matrix of [out, all other axes] whose rows, or its columns if they are fewer, are orthogonal.
inline auto orthogonal(double gain = 1) {
  return [=](const Shape& shape, DType dtype) { return detail::orthogonal(shape, dtype, gain); };
}

/// Uniform with a variance of gain² · 2 / (fan in + fan out), after Glorot and Bengio (2010).
inline auto xavier_uniform(double gain = 1) {
  return [=](const Shape& shape, DType dtype) {
    const double bound =
        gain * std::sqrt(6 / (detail::fan("xavier_uniform", shape, 0) + detail::fan("xavier_uniform", shape, 1)));
    return random::uniform(shape, {-bound, bound, dtype});
  };
}

/// Normal with that variance.
inline auto xavier_normal(double gain = 1) {
  return [=](const Shape& shape, DType dtype) {
    const double fans = detail::fan("xavier_normal", shape, 0) + detail::fan("xavier_normal", shape, 1);
    return random::normal(shape, {0, gain * std::sqrt(2 / fans), dtype});
  };
}

/// Normal with a variance of 2 / fan in, for layers before a relu, after He, Zhang, Ren and Sun (2015).
inline auto he_normal() {
  return [](const Shape& shape, DType dtype) {
    return random::normal(shape, {0, std::sqrt(2 / detail::fan("he_normal", shape, 1)), dtype});
  };
}

/// Uniform with that variance.
inline auto he_uniform() {
  return [](const Shape& shape, DType dtype) {
    const double bound = std::sqrt(6 / detail::fan("he_uniform", shape, 1));
    return random::uniform(shape, {-bound, bound, dtype});
  };
}

/// Normal with a variance of 1 / fan in, for layers before a selu.
inline auto lecun_normal() {
  return [](const Shape& shape, DType dtype) {
    return random::normal(shape, {0, std::sqrt(1 / detail::fan("lecun_normal", shape, 1)), dtype});
  };
}

}  // namespace init
}  // namespace ndtape
