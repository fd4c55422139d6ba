#pragma once

// NDTAPE_SANITIZED is defined where a sanitizer owns the allocator and the address space.

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define NDTAPE_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define NDTAPE_SANITIZED
#endif
#endif
