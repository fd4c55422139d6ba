#pragma once

#include <string>

#include "ndtape/core/shape.hpp"

namespace ndtape::test {

inline std::string idx_file(const Shape& shape, const std::string& data) {
  std::string bytes{0, 0, 8, static_cast<char>(shape.rank())};
  for (const std::int64_t size : shape) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  return bytes + data;
}

}  // namespace ndtape::test
