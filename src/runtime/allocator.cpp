// A storage is one block: its header, then its data. Freed blocks wait in a cache by size class, small ones per thread
// and without a lock, because fresh pages cost more than most arithmetic on them.

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <new>
#include <utility>

#include <sys/mman.h>

#include "ndtape/core/error.hpp"
#include "ndtape/core/memory.hpp"
#include "ndtape/core/pool.hpp"
#include "ndtape/core/storage.hpp"
#include "runtime/arena.hpp"
#include "runtime/memory_budget.hpp"
#include "runtime/one_off_work.hpp"
#include "runtime/size_classes.hpp"

namespace ndtape {
namespace detail {
namespace {

/// Each thread takes storage ids from a batch of its own.
constexpr std::uint64_t id_batch = std::uint64_t{1} << 32;
constexpr std::size_t huge_page = std::size_t{2} << 20;

#if defined(__SANITIZE_ADDRESS__)
#define NDTAPE_EXACT_BLOCKS
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define NDTAPE_EXACT_BLOCKS
#endif
#endif
#ifdef NDTAPE_EXACT_BLOCKS
constexpr bool exact_blocks = true;  // Reuse and slack would hide faults from AddressSanitizer.
#else
constexpr bool exact_blocks = false;
#endif

constexpr int small_classes = class_of(std::size_t{64} << 10) + 1;

// Trivially destructible, so that reaching it needs no guard and arrays can be freed while a thread ends.
struct SmallCache {
  static constexpr std::size_t limit = std::size_t{8} << 20;

  void clear() noexcept {
    for (int size_class = 0; size_class < small_classes; ++size_class) {
      for (; lists[size_class] != nullptr; room += capacity_of(size_class)) std::free(pop(lists[size_class]));
    }
  }

  Storage* lists[small_classes] = {};
  /// Zero until the thread has arranged to clear the cache, and again once it has done so.
  std::size_t room = 0;
  std::uint64_t next_id = 0;
};

constinit thread_local SmallCache small_cache;

struct SmallCacheOwner {
  SmallCacheOwner() noexcept { small_cache.room = exact_blocks ? 0 : SmallCache::limit; }
  ~SmallCacheOwner() {
    small_cache.clear();
    small_cache.room = 0;
  }
};

class LargeCache {
 public:
  /// If it has none and `makes_room`, it frees as much as a new block will take.
  Storage* take(int size_class, bool makes_room) {
    const std::lock_guard lock(mutex_);
    if (lists_[size_class] == nullptr) {
      if (makes_room) shrink_to(bytes_ - std::min(bytes_, capacity_of(size_class)));
      return nullptr;
    }
    bytes_ -= capacity_of(size_class);
    return pop(lists_[size_class]);
  }

  void keep(Storage* block) {
    const std::lock_guard lock(mutex_);
    const int size_class = block->size_class;
    if (exact_blocks || capacity_of(size_class) > limit_) return std::free(block);
    shrink_to(limit_ - capacity_of(size_class));
    push(lists_[size_class], block);
    bytes_ += capacity_of(size_class);
    last_use_[size_class] = ++clock_;
  }

  void set_limit(std::size_t limit) {
    const std::lock_guard lock(mutex_);
    shrink_to(limit_ = limit);
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    shrink_to(0);
  }

  std::size_t bytes() {
    const std::lock_guard lock(mutex_);
    return bytes_;
  }

 private:
  /// Frees blocks of the classes that have gone unused the longest.
  void shrink_to(std::size_t bytes) {
    while (bytes_ > bytes) {
      int stalest = -1;
      for (int i = small_classes; i < class_count; ++i) {
        if (lists_[i] != nullptr && (stalest < 0 || last_use_[i] < last_use_[stalest])) stalest = i;
      }
      std::free(pop(lists_[stalest]));
      bytes_ -= capacity_of(stalest);
    }
  }

  std::mutex mutex_;
  Storage* lists_[class_count] = {};
  std::uint64_t last_use_[class_count] = {};
  std::uint64_t clock_ = 0;
  std::size_t bytes_ = 0;
  std::size_t limit_ = std::size_t{512} << 20;
};

constinit LargeCache large_cache;
constinit thread_local MemoryBudget* memory_budget = nullptr;
constinit thread_local bool is_one_off = false;

void* system_block(std::size_t bytes) {
  const bool huge = bytes >= 2 * huge_page;
  void* block = nullptr;
  if (posix_memalign(&block, huge ? huge_page : header_bytes, bytes) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  if (huge) madvise(block, bytes, MADV_HUGEPAGE);
#endif
  return block;
}

[[gnu::noinline]] void* fresh_block(std::size_t bytes, int size_class) {
  [[maybe_unused]] static thread_local const SmallCacheOwner owner;
  if (memory_budget != nullptr) {
    if (bytes > std::min(memory_budget->most_at_once, memory_budget->left)) throw MemoryBudget::Exceeded();
    memory_budget->left -= bytes;
  }
  if (bytes > largest_request) refuse("cannot allocate {} bytes", bytes);
  if (void* block = size_class < small_classes ? nullptr : large_cache.take(size_class, is_one_off)) return block;
  const std::size_t total = header_bytes + (exact_blocks ? bytes : capacity_of(size_class));
  if (void* block = system_block(total)) return block;
  release_cached_memory();
  if (void* block = system_block(total)) return block;
  refuse("out of memory: cannot allocate {} bytes", bytes);
}

}  // namespace

MemoryBudget::Scope::Scope(MemoryBudget& budget) noexcept : outer_(std::exchange(memory_budget, &budget)) {}

MemoryBudget::Scope::~Scope() { memory_budget = outer_; }

OneOffWork::OneOffWork(bool active) noexcept : outer_(std::exchange(is_one_off, is_one_off || active)) {}

OneOffWork::~OneOffWork() { is_one_off = outer_; }

std::uint64_t new_storage_id() noexcept {
  static std::atomic<std::uint64_t> next_batch{id_batch};
  std::uint64_t& next = small_cache.next_id;
  if (next % id_batch == 0) [[unlikely]]
    next = next_batch.fetch_add(id_batch, std::memory_order_relaxed);
  return next++;
}

NewStorages::NewStorages() noexcept {
  // Half a batch is more than any trace can use.
  if (small_cache.next_id % id_batch > id_batch / 2) small_cache.next_id = 0;
  first_ = new_storage_id();
  end_ = (first_ / id_batch + 1) * id_batch;
}

Storage* allocate_storage(std::size_t bytes) {
  const int size_class = class_of(bytes);
  SmallCache& cache = small_cache;
  void* block = nullptr;
  if (size_class < small_classes && cache.lists[size_class] != nullptr) [[likely]] {
    block = pop(cache.lists[size_class]);
    cache.room += capacity_of(size_class);
  } else {
    block = fresh_block(bytes, size_class);
  }
  return new (block) Storage{.id = new_storage_id(),
                             .data = static_cast<char*>(block) + header_bytes,
                             .bytes = bytes,
                             .lender = nullptr,
                             .size_class = static_cast<std::uint8_t>(size_class)};
}

void destroy_storage(Storage* storage) noexcept {
  if (Arena* arena = arena_of(*storage)) [[unlikely]]
    return arena->release(storage);
  delete storage->lender;
  const int size_class = storage->size_class;
  if (size_class >= small_classes) return large_cache.keep(storage);
  SmallCache& cache = small_cache;
  if (cache.room < capacity_of(size_class)) return std::free(storage);
  cache.room -= capacity_of(size_class);
  push(cache.lists[size_class], storage);
}

void* pool_allocate(std::size_t bytes) { return allocate_storage(bytes)->data; }

void pool_free(void* data) noexcept {
  destroy_storage(reinterpret_cast<Storage*>(static_cast<char*>(data) - header_bytes));
}

}  // namespace detail

void set_memory_cache_limit(std::size_t bytes) { detail::large_cache.set_limit(bytes); }

std::size_t cached_memory() { return detail::large_cache.bytes(); }

void release_cached_memory() {
  detail::large_cache.clear();
  detail::small_cache.clear();
}

}  // namespace ndtape
