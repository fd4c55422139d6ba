#pragma once

// What stands behind a Workspace. It outlives the Workspace for as long as any of its arrays does, so that a stale
// array can still be refused by name; its memory goes sooner.

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "ndtape/core/ndarray.hpp"
#include "ndtape/core/workspace.hpp"
#include "runtime/size_classes.hpp"

namespace ndtape::detail {

/// Follows the header of a storage whose data lies in a workspace.
struct Tenancy {
  Arena* arena;
  std::int64_t generation;
  Storage* chunk;
  int size_class;
};

inline Tenancy& tenancy_of(const Storage& storage) noexcept {
  return *reinterpret_cast<Tenancy*>(reinterpret_cast<char*>(const_cast<Storage*>(&storage)) + header_bytes);
}

/// The scopes that a thread has open.
struct ThreadScopes {
  /// The latest to open.
  Arena* first = nullptr;
  /// Where new arrays go; null for outside.
  Arena* current = nullptr;
  std::uint64_t last_serial = 0;
  /// Scopes that opened no later than this take no new arrays.
  std::uint64_t hidden_up_to = 0;

  /// Unlinks the scopes that have ended, and sets `current`.
  void refresh() noexcept;
};

extern constinit thread_local ThreadScopes thread_scopes;

/// Any thread may end a scope, but only the thread that opened it, its home, touches the memory and unlinks it.
class Arena {
 public:
  Arena(std::string_view name, const WorkspaceOptions& options);

  /// Returns the new generation, and a reference for the caller to drop.
  std::int64_t open();
  /// Does nothing if that scope has ended already.
  void close(std::int64_t generation) noexcept;
  /// Ends any scope, frees the memory and drops the Workspace's reference.
  void destroy() noexcept;
  void drop(std::int64_t references) noexcept;

  /// For the thread's current arena.
  Storage* allocate(std::size_t bytes);
  /// Takes back a storage whose last reference has gone, on any thread.
  void release(Storage* storage) noexcept;

  bool is_open(std::int64_t generation) const noexcept { return open_.load(std::memory_order_acquire) == generation; }
  bool destroyed() const noexcept { return destroyed_.load(); }
  /// Where the calling thread's arrays went when it opened this scope; null for outside, or on another thread.
  Arena* parent() const noexcept;

  const std::string& name() const noexcept { return name_; }
  std::int64_t generation() const noexcept { return generation_.load(std::memory_order_relaxed); }
  std::size_t capacity() const noexcept { return capacity_.load(std::memory_order_relaxed); }
  std::size_t bytes_in_use() const noexcept { return in_use_.load(std::memory_order_relaxed); }

 private:
  friend ThreadScopes;
  /// An open scope holds this many references, to stand for arrays that it has yet to count in.
  static constexpr std::int64_t scope_references = std::int64_t{1} << 60;

  bool at_home() const noexcept { return home_.load(std::memory_order_relaxed) == &thread_scopes; }
  Storage* new_block(std::size_t bytes, int size_class);
  void add_chunk(std::size_t bytes);
  void merge_chunks();
  void free_chunks() noexcept;
  void free_if_destroyed() noexcept;
  void leave_home() noexcept;

  const std::string name_;
  const std::size_t limit_;
  std::atomic<std::int64_t> references_{1};
  std::atomic<std::int64_t> generation_{0};
  /// The generation whose arrays are good, or 0.
  std::atomic<std::int64_t> open_{0};
  std::atomic<bool> destroyed_{false};
  std::atomic<std::size_t> capacity_{0};
  std::atomic<std::size_t> in_use_{0};
  /// Whoever sets this owns the fields below.
  std::atomic<const void*> home_{nullptr};

  Arena* outer_ = nullptr;
  std::uint64_t serial_ = 0;
  std::uint64_t hidden_at_opening_ = 0;
  /// The scope's arrays, less those that died at home. Counting them here spares each two locked instructions.
  std::int64_t arrays_ = 0;
  std::vector<StorageRef> chunks_;
  /// How much of the last chunk, and of all of them, the scope has taken.
  std::size_t offset_ = 0;
  std::size_t taken_ = 0;
  /// What one chunk must hold to serve every scope so far.
  std::size_t needed_;
  /// Dead arrays' blocks, headers and all. Using them again keeps the data in the processor's cache.
  Storage* free_[class_count] = {};
};

/// Null for memory outside any workspace.
inline Arena* arena_of(const Storage& storage) noexcept {
  return storage.kind == Storage::Kind::in_workspace ? tenancy_of(storage).arena : nullptr;
}

/// Whether the thread's ops can use an example now.
bool is_example_in_use(const Storage& storage) noexcept;

inline bool is_stale(const Storage& storage) noexcept {
  if (storage.kind == Storage::Kind::example) [[unlikely]]
    return !is_example_in_use(storage);
  const Arena* arena = arena_of(storage);
  return arena != nullptr && !arena->is_open(tenancy_of(storage).generation);
}

/// Whether the elements can be read: it is neither symbolic nor stale.
inline bool has_data(const Storage& storage) noexcept {
  if (storage.kind == Storage::Kind::plain) [[likely]]
    return true;
  return storage.kind != Storage::Kind::symbolic && !is_stale(storage);
}

}  // namespace ndtape::detail
