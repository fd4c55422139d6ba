#include "runtime/guarded_memory.hpp"

#include <algorithm>
#include <cstring>

namespace ndtape::detail {

constinit thread_local GuardedMemory* guarded_memory = nullptr;

GuardedMemory::GuardedMemory(bool nan) noexcept : outer_(std::exchange(guarded_memory, this)), nan_(nan) {}

GuardedMemory::~GuardedMemory() { guarded_memory = outer_; }

Storage* GuardedMemory::allocate(std::size_t bytes, DType dtype) {
  Storage* block = blocks_.emplace_back(allocate_storage(bytes + 2 * guard_bytes)).get();
  std::memset(block->data, pattern(blocks_.size() - 1), block->bytes);
  block->data = static_cast<char*>(block->data) + guard_bytes;
  block->bytes = bytes;
  std::memset(block->data, !nan_ ? 0 : dtype == DType::boolean ? 1 : 0xFF, bytes);
  block->references.fetch_add(1, std::memory_order_relaxed);
  return block;
}

bool GuardedMemory::intact() const noexcept {
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    const auto* data = static_cast<const unsigned char*>(blocks_[i]->data);
    for (const unsigned char* guard : {data - guard_bytes, data + blocks_[i]->bytes}) {
      if (std::count(guard, guard + guard_bytes, pattern(i)) != guard_bytes) return false;
    }
  }
  return true;
}

}  // namespace ndtape::detail
