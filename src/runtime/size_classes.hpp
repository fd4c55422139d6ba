#pragma once

#include <bit>
#include <cstddef>
#include <utility>

#include "ndtape/core/storage.hpp"

namespace ndtape::detail {

/// A block from `allocate_storage` has its data this far past the start of its header.
inline constexpr std::size_t header_bytes = 64;
static_assert(sizeof(Storage) <= header_bytes);
inline constexpr std::size_t largest_request = std::size_t{1} << 46;

/// Classes hold 64, 128, 192 and 256 bytes, and from there grow by four even steps to each power of two.
constexpr int class_of(std::size_t bytes) {
  if (bytes <= 256) return bytes == 0 ? 0 : static_cast<int>((bytes - 1) / 64);
  const int shift = static_cast<int>(std::bit_width(bytes - 1)) - 3;
  return 4 * (shift - 6) + static_cast<int>((bytes - 1) >> shift);
}

constexpr std::size_t capacity_of(int size_class) {
  if (size_class < 4) return 64 * static_cast<std::size_t>(size_class + 1);
  return static_cast<std::size_t>(size_class % 4 + 5) << (size_class / 4 + 5);
}

inline constexpr int class_count = class_of(largest_request) + 1;
static_assert(class_count <= 256);

inline Storage* pop(Storage*& list) noexcept {
  Storage* const block = std::exchange(list, list->next_free);
  // The link lay in its place.
  block->lender = nullptr;
  return block;
}
inline void push(Storage*& list, Storage* block) noexcept { block->next_free = std::exchange(list, block); }

}  // namespace ndtape::detail
