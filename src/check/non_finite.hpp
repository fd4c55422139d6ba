#pragma once

// Finding NaN and infinities without running an op, which interceptors would hear of.

#include <cstdint>

#include "ndtape/core/ndarray.hpp"
#include "ndtape/core/pool.hpp"

namespace ndtape::detail {

/// What is wrong with some numbers, as bits. A complex number may have both.
using Flaws = std::uint8_t;
inline constexpr Flaws has_nan = 1;
inline constexpr Flaws has_infinity = 2;

/// Of all the elements together. An array that is undefined, or has no data, has none.
Flaws flaws_of(const NDArray& x);

/// Adds each element's flaws to its entry in `marks`, which covers `shape` in C order. `x` broadcasts to that.
void mark_flaws(const NDArray& x, const Shape& shape, PoolVector<Flaws>& marks);

/// The element of `x` at an index of a shape to which it broadcasts.
Scalar broadcast_element(const NDArray& x, const Ints& index);

}  // namespace ndtape::detail
