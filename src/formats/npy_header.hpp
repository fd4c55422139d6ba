#pragma once

#include <string>
#include <string_view>

#include "ndtape/core/dtype.hpp"
#include "ndtape/core/shape.hpp"

namespace ndtape::detail {

/// What the Python dictionary at the start of a .npy file says.
struct NpyHeader {
  DType dtype = DType::float32;
  Shape shape;
  Order order = Order::c;
  /// Whether the file's byte order is not this machine's.
  bool swapped = false;
  /// Where no dtype fits: what the elements are, such as "Python objects", and what to do about it.
  std::string unsupported, advice;
};

/// A refusal's cause reads on from the file's name, as in "has a damaged header".
NpyHeader parse_npy_header(std::string_view text);

/// The dictionary, unpadded, for elements in this machine's byte order.
std::string format_npy_header(DType dtype, const Shape& shape, Order order);

}  // namespace ndtape::detail
