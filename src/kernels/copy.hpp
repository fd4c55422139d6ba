#pragma once

#include "ndtape/core/raw_array.hpp"

namespace ndtape::detail {

/// Writes `from`, broadcast and converted to `to`'s dtype, over `to`. They are the same elements or do not overlap.
void convert_elements(const RawArray& to, const RawArray& from);

}  // namespace ndtape::detail
