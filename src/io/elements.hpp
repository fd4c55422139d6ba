#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>

#include "ndtape/core/ndarray.hpp"

// An array's elements as bytes in a stream. A refusal's cause reads on from the file's name, as in "is truncated".

namespace ndtape::detail {

/// The next `count` bytes, or all that are left if those are fewer.
std::string read_up_to(std::istream& stream, std::int64_t count);

/// Reads a C-contiguous array, reversing each number's bytes if `swapped`. Memory is taken only for bytes that the
/// stream really has.
NDArray read_elements(std::istream& stream, const Shape& shape, DType dtype, bool swapped);

/// Writes the elements of any layout in C order, through a small buffer. Stops early if the stream fails.
void write_elements(std::ostream& stream, const RawArray& x);

}  // namespace ndtape::detail
