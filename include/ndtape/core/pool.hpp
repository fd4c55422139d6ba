#pragma once

#include <cstddef>
#include <vector>

#include "ndtape/core/signed_indexing.hpp"

namespace ndtape::detail {

/// Memory from the caches that arrays use.
void* pool_allocate(std::size_t bytes);
void pool_free(void* data) noexcept;

template <class T> struct PoolAllocator {
  using value_type = T;

  PoolAllocator() noexcept = default;
  template <class U> PoolAllocator(PoolAllocator<U>) noexcept {}

  // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
  T* allocate(std::size_t count) { return static_cast<T*>(pool_allocate(count * sizeof(T))); }
  void deallocate(T* data, std::size_t) noexcept { pool_free(static_cast<void*>(data)); }
  friend bool operator==(PoolAllocator, PoolAllocator) noexcept { return true; }
};

/// For lists that are made and dropped at every step of a loop.
template <class T> using PoolVector = SignedIndexing<std::vector<T, PoolAllocator<T>>>;

}  // namespace ndtape::detail
