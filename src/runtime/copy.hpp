#pragma once

#include "ndtape/core/raw_array.hpp"

namespace ndtape::detail {

/// Writes `from`, broadcast and converted to `to`'s dtype, over `to`. They are the same elements or do not overlap.
/// Any byte of a boolean `from` but 0 is true, and booleans are written as 0 and 1.
void convert_elements(const RawArray& to, const RawArray& from);

}  // namespace ndtape::detail
