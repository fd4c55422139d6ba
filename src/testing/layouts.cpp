#include <limits>

#include "ndtape/check/validation.hpp"
#include "ndtape/ops/creation.hpp"
#include "ndtape/ops/slices.hpp"
#include "ndtape/ops/views.hpp"

namespace ndtape::testing {

std::vector<NDArray> layouts(const NDArray& x) {
  detail::require_data("layouts", x);
  const auto filler = [&](const Shape& shape) {
    return full(shape, detail::is_inexact(x.dtype()) ? Scalar(std::numeric_limits<double>::quiet_NaN()) : Scalar(117),
                x.dtype());
  };
  // Gaps along the first and the last axis are enough, and keep the memory in proportion at any rank.
  Shape spaced = x.shape();
  std::vector<Index> every_other(x.shape().size(), all());
  Ints rolled, unrolled;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis == 0 || axis == x.rank() - 1) {
      spaced[axis] = 2 * spaced[axis] + 1;
      every_other[axis] = range(1, none, 2);
    }
    rolled.push_back((axis + 1) % x.rank());
    unrolled.push_back((axis + x.rank() - 1) % x.rank());
  }
  const NDArray offset = reshape(filler({x.size() + 4})(range(3, x.size() + 3)), x.shape());
  const NDArray strided = filler(spaced)(every_other);
  return {x.copy(),          x.copy(Order::f),     offset.assign(x),
          strided.assign(x), flip(flip(x).copy()), permute(permute(x, rolled).copy(), unrolled)};
}

}  // namespace ndtape::testing
