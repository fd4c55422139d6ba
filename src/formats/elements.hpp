#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "ndtape/core/ndarray.hpp"

// An array's elements as bytes in a stream. A refusal's cause reads on from the file's name, as in "is truncated".

namespace ndtape::detail {

/// How many bytes follow, or nothing where the stream cannot seek.
std::optional<std::int64_t> bytes_left(std::istream& stream);

/// The next `count` bytes, or all that are left if those are fewer.
std::string read_up_to(std::istream& stream, std::int64_t count);

/// Reads a C-contiguous array, reversing each number's bytes if `swapped`. Memory is taken only for bytes that the
/// stream really has.
NDArray read_elements(std::istream& stream, const Shape& shape, DType dtype, bool swapped);

/// Hands out the elements of any layout in C order, through a small buffer.
class ElementBlocks {
 public:
  explicit ElementBlocks(RawArray x) : x_(std::move(x)) {}

  /// Valid until the next call, and empty at the end.
  std::string_view next();

 private:
  RawArray x_;
  std::int64_t done_ = 0;
  NDArray buffer_;
};

/// Writes the elements in C order. Stops early if the stream fails.
void write_elements(std::ostream& stream, const RawArray& x);

}  // namespace ndtape::detail
