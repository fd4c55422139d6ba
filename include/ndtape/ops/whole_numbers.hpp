#pragma once

#include <cstdint>

#include "ndtape/core/scalar.hpp"

namespace ndtape::detail {

/// Holds the integers of every dtype, and their differences.
__extension__ using Int128 = __int128;

inline Int128 whole_value(const Scalar& x) {
  return is_unsigned(x.dtype()) ? Int128{x.to<std::uint64_t>()} : Int128{x.to<std::int64_t>()};
}

template <class T> T from_whole(Int128 x) {
  return x < 0 ? convert<T>(static_cast<std::int64_t>(x)) : convert<T>(static_cast<std::uint64_t>(x));
}

}  // namespace ndtape::detail
