#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "ndtape/core/ndarray.hpp"

namespace ndtape::detail {

/// A private, writable mapping of a whole file. A refusal's cause reads on from the file's name.
class MappedFile {
 public:
  /// Refuses a file that does not have this size.
  MappedFile(const std::string& path, std::int64_t size);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  char* bytes() const noexcept { return static_cast<char*>(memory_); }

 private:
  void* memory_;
  std::size_t size_;
};

/// A C-contiguous array at this byte of the file, which it keeps mapped.
NDArray mapped_array(std::shared_ptr<const MappedFile> file, std::int64_t offset, const Shape& shape, DType dtype);

}  // namespace ndtape::detail
