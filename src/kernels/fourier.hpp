#pragma once

#include "dispatch/registry.hpp"

namespace ndtape::detail {

/// Of the op that transforms along the last axis and does not scale.
struct DftParams {
  bool inverse = false;
  void fields(Fields& field) { field("inverse", inverse); }
};

inline constexpr std::int64_t longest_transform = std::int64_t{1} << 28;

namespace reference {
void add_fourier(const OpTable& table);
}

}  // namespace ndtape::detail
