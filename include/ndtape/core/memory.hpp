#pragma once

#include <cstddef>

namespace ndtape {

/// Caps the freed buffers over 64 KiB that are kept for reuse, for the whole process. The default is 512 MiB.
void set_memory_cache_limit(std::size_t bytes);

/// The bytes in freed buffers over 64 KiB that are now kept for reuse.
std::size_t cached_memory();

/// Returns the cached large buffers, and the calling thread's small ones, to the system.
void release_cached_memory();

}  // namespace ndtape
