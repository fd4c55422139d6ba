#pragma once

// Functions from a shape and a dtype to a variable's first value. Fans are those of a weight of [out, in, kernel...].

#include <cmath>
#include <string_view>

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

/// Uniform with a variance of gain² · 2 / (fan in + fan out), after Glorot and Bengio (2010).
inline auto xavier_uniform(double gain = 1) {
  return [=](const Shape& shape, DType dtype) {
    const double bound =
        gain * std::sqrt(6 / (detail::fan("xavier_uniform", shape, 0) + detail::fan("xavier_uniform", shape, 1)));
    return random::uniform(shape, {-bound, bound, dtype});
  };
}

/// Normal with a variance of 2 / fan in, for layers before a relu, after He, Zhang, Ren and Sun (2015).
inline auto he_normal() {
  return [](const Shape& shape, DType dtype) {
    return random::normal(shape, {0, std::sqrt(2 / detail::fan("he_normal", shape, 1)), dtype});
  };
}

}  // namespace init
}  // namespace ndtape
