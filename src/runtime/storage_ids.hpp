#pragma once

#include <cstdint>

namespace ndtape::detail {

/// An id above that of every storage so far, on any thread, and below those that this thread makes from now on.
std::uint64_t first_of_fresh_storage_ids() noexcept;

}  // namespace ndtape::detail
