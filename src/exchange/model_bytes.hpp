#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ndtape/core/ndarray.hpp"

namespace ndtape::detail::importing {

/// A model's bytes: the caller's, or those of a file. A file's are given back to the system as they become arrays, so
/// that the weights are held about once.
class ModelBytes {
 public:
  explicit ModelBytes(std::span<const std::byte> bytes);
  explicit ModelBytes(const std::string& path);
  ~ModelBytes();
  ModelBytes(const ModelBytes&) = delete;
  ModelBytes& operator=(const ModelBytes&) = delete;

  std::string_view view() const noexcept { return view_; }

  /// The array whose little-endian elements are `bytes`, which must be just as many. After this, read those bytes in
  /// no other way. Asking again for a large array gives the same one.
  NDArray elements(std::string_view bytes, const Shape& shape, DType dtype);

 private:
  std::string_view view_;
  void* mapping_ = nullptr;
  std::map<const char*, NDArray> taken_;
};

/// A stored array's shape. Refuses a negative size, too many axes, and more elements than memory could hold.
Shape stored_shape(const std::vector<std::int64_t>& sizes);

/// An array from one integer for each element, as protobuf holds the narrow types. Half types take it as their bits.
NDArray from_integers(const std::vector<std::int64_t>& values, const Shape& shape, DType dtype);

}  // namespace ndtape::detail::importing
