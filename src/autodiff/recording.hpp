#pragma once

// What a tape knows. Values are known by storage: a view reads a region of its storage's present value, so view ops
// leave no entry, and a write is an entry that replaces a region.

#include <cstdint>
#include <memory>
#include <vector>

#include "ndtape/core/pool.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/op_def.hpp"

namespace ndtape::detail {

inline constexpr std::int32_t no_index = -1;

/// Layouts packed end to end, each as its rank, offset, sizes and strides.
class LayoutPool {
 public:
  using Id = std::size_t;

  LayoutPool() { words_.reserve(512); }

  Id add(const Layout& layout);
  Layout get(Id id) const;
  bool holds(Id id, const Layout& layout) const noexcept;
  bool has_shape(Id id, const Shape& shape) const noexcept;
  bool same(Id a, Id b) const noexcept;

 private:
  PoolVector<std::int64_t> words_;
};

/// One storage that the tape has met.
struct Slot {
  std::uint64_t storage_id;
  std::int32_t next_in_bucket;
  /// The first of the saved arrays that lie in this storage.
  std::int32_t first_saved = no_index;
  /// The latest of its watches.
  std::int32_t last_watch = no_index;
  /// The entry that gave it its present value.
  std::int32_t last_write = no_index;
  /// The layout of its latest use, which the next one most likely repeats.
  LayoutPool::Id layout = 0;
  /// The part of the storage that has been used.
  Extent extent = {};
  DType dtype = DType::float32;
  /// Whether it depends on a watched array. Otherwise it is only here because something in it was saved.
  bool tracked = false;
  bool has_snapshot = false;
};

/// An input or an output of an entry.
struct Use {
  /// `no_index` for a constant.
  std::int32_t slot;
  std::int32_t saved;
  LayoutPool::Id layout;
  bool broadcast;
};

struct Saved {
  NDArray array;
  std::uint64_t version;
  std::int32_t next_in_storage;
};

struct Entry {
  const OpDef* op;
  OwnedParams params;
  /// The inputs' uses, and then the outputs'.
  std::int32_t first_use;
  std::int32_t inputs;
  std::int32_t outputs;
  std::int32_t intermediates;
  /// A copy of the input over a region of an existing array.
  bool is_write;
  /// The program changed an output through a pointer, so the rule no longer describes it.
  bool tampered = false;
};

class Recording final : public Interceptor {
 public:
  Recording();
  static void* operator new(std::size_t bytes) { return pool_allocate(bytes); }
  static void operator delete(void* memory) noexcept { pool_free(memory); }

  void watch(const NDArray& x);
  /// The use of an array that no entry has, such as a target.
  Use reach(const NDArray& x) { return use_of(x, tracked_slot(x)); }
  /// The entry that gave a source the value that its gradient is for; `no_index` for a value from before the tape.
  std::int32_t origin_of(const NDArray& x, std::int32_t slot) const;
  /// Marks the entries whose outputs have been changed through pointers.
  void check_snapshots();
  /// Stops recording and frees everything.
  void finish() noexcept;

  void ran(const Call& call) override;
  bool follows(const NDArray& x) const override { return tracked_slot(x) != no_index; }
  void before_write(const NDArray& x, bool through_pointer) override;
  void copied(const NDArray& original, const NDArray& copy) override;

  LayoutPool layouts;
  PoolVector<Slot> slots;
  PoolVector<Use> uses;
  PoolVector<Saved> saved;
  PoolVector<Entry> entries;
  /// Set during the tape's own backward pass, which holds references into the lists above.
  bool in_backward = false;

 private:
  struct Watch {
    LayoutPool::Id layout;
    std::int32_t made_by;
    std::int32_t previous;
  };
  /// A result that a writable pointer was taken to, and its elements at that time.
  struct Snapshot {
    NDArray array;
    NDArray elements;
    StorageRef memory;
  };

  std::size_t bucket_of(std::uint64_t storage_id) const noexcept;
  std::int32_t find(std::uint64_t storage_id) const noexcept;
  std::int32_t tracked_slot(const NDArray& x) const noexcept;
  std::int32_t add_slot(std::uint64_t storage_id);
  std::int32_t track(const NDArray& x);
  Use use_of(const NDArray& x, std::int32_t slot);
  std::int32_t save(const NDArray& x, std::int32_t slot);
  void record(const Call& call);
  NDArray set_aside(const NDArray& x);
  void keep_saved_values(std::int32_t slot);
  void check_snapshot(const Snapshot& snapshot);

  PoolVector<std::int32_t> buckets_;
  PoolVector<Watch> watches_;
  std::vector<Snapshot> snapshots_;
  std::vector<std::shared_ptr<const OpDef>> custom_ops_;
};

}  // namespace ndtape::detail
