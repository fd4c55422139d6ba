#pragma once

#include <string_view>
#include <vector>

#include "ndtape/core/ndarray.hpp"

namespace ndtape {

/// Einstein summation with NumPy's subscripts, such as "...ij,jk->...ik". It contracts the cheapest pair first.
NDArray einsum(std::string_view subscripts, const std::vector<NDArray>& operands);

/// The sum of products over these axes of `a` and those of `b`. The others remain, those of `a` first.
NDArray tensordot(const NDArray& a, const NDArray& b, const Ints& axes_of_a, const Ints& axes_of_b);

/// The product of each element of `a` with each of `b`, as a matrix.
NDArray outer(const NDArray& a, const NDArray& b);

/// The cross product of vectors of three along an axis, which is counted from the end. The others broadcast.
NDArray cross(const NDArray& a, const NDArray& b, int axis = -1);

}  // namespace ndtape
