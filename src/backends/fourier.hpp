#pragma once

#include "runtime/registry.hpp"

namespace ndtape::detail {

/// Of the op that transforms along the last axis.
struct DftParams {
  bool inverse = false;
  /// Applied before the result is rounded to its dtype, in which the unscaled one might not fit.
  double scale = 1;
  void fields(Fields& field) {
    field("inverse", inverse);
    field("scale", scale);
  }
};

inline constexpr std::int64_t longest_transform = std::int64_t{1} << 28;

namespace reference {
void add_fourier(const OpTable& table);
}

}  // namespace ndtape::detail
