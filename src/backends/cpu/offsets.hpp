#pragma once

#include <cstdint>

namespace ndtape::detail::cpu {

/// Adds to each offset, or with `fresh` sets it to, an index times a stride. Returns whether all indices are in range.
/// The indices are `step` apart, and choose among `size` elements.
bool add_offsets(std::int64_t* offsets, const std::int64_t* indices, std::int64_t step, std::int64_t count,
                 std::int64_t size, std::int64_t stride, bool wrap, bool fresh);

}  // namespace ndtape::detail::cpu
