#pragma once

#include <cstdint>

#include <sys/mman.h>
#include <unistd.h>

namespace ndtape::detail {

/// Gives back the pages that lie wholly within a range, and returns where the last of them ends.
inline const char* release_pages(const char* begin, const char* end) {
  static const auto page = static_cast<std::uintptr_t>(::sysconf(_SC_PAGESIZE));
  const char* first = begin + (page - reinterpret_cast<std::uintptr_t>(begin) % page) % page;
  const char* last = end - reinterpret_cast<std::uintptr_t>(end) % page;
  if (first >= last) return begin;
  ::madvise(const_cast<char*>(first), static_cast<std::size_t>(last - first), MADV_DONTNEED);
  return last;
}

}  // namespace ndtape::detail
