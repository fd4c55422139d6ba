#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace ndtape::detail {

/// The owner of memory that ndtape did not allocate. Destroying it gives the memory back.
struct Lender {
  virtual ~Lender() = default;
};

/// What an interceptor keeps with a storage, for as long as that lives. Attachments stand before the storage's lender.
struct Attachment : Lender {
  explicit Attachment(const void* keeper) noexcept : owner(keeper) {}
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment() override { delete next; }

  const void* owner;
  Lender* next = nullptr;
  bool is_last = true;
};

/// The header of the memory behind an array and its views.
struct Storage {
  /// A symbolic one has no data, and its lender is a Symbol. One in a workspace has data until its scope closes.
  /// An example stands for one of a batch, and only ops within its `vmap` can use it.
  enum class Kind : std::uint8_t { plain, symbolic, in_workspace, example };

  std::atomic<std::int32_t> references{1};
  /// Which layer parameter this is, or was computed from. See dispatch/lineage.hpp for this and `lineage`.
  std::atomic<std::uint32_t> parameter{0};
  /// Never repeats within a process. Value tables know storages by it.
  std::uint64_t id = 0;
  /// Grows with every write, so that a tape or a plan can tell when a value that it kept has changed.
  std::atomic<std::uint64_t> version{0};
  void* data = nullptr;
  std::size_t bytes = 0;
  union {
    Lender* lender = nullptr;
    /// Links blocks that wait in a cache.
    Storage* next_free;
  };
  std::atomic<std::uint64_t> lineage{0};
  std::uint8_t size_class = 0;
  Kind kind = Kind::plain;
  /// Someone holds a writable pointer, so the memory can change unseen.
  std::atomic<bool> exposed{false};
  /// An array in it may have a size that is free in a graph or a recording.
  std::atomic<bool> has_free_sizes{false};
  bool read_only = false;
  /// Borrowed with strides under which different indices may name one element.
  bool self_overlapping = false;
  /// Optimisers leave it alone.
  bool frozen = false;
  /// `lender` is an Attachment.
  bool has_attachments = false;
};

/// The storage takes it over. It must lie outside any workspace, and no other thread may be using it.
inline void attach_to(Storage& memory, Attachment* attachment) noexcept {
  attachment->is_last = !std::exchange(memory.has_attachments, true);
  attachment->next = std::exchange(memory.lender, attachment);
}

/// The latest attachment of this owner, or null.
inline Attachment* attachment_of(const Storage& memory, const void* owner) noexcept {
  auto* one = memory.has_attachments ? static_cast<Attachment*>(memory.lender) : nullptr;
  while (one != nullptr && one->owner != owner) one = one->is_last ? nullptr : static_cast<Attachment*>(one->next);
  return one;
}

/// Null for memory of the library's own.
inline Lender* lender_of(const Storage& memory) noexcept {
  Lender* lender = memory.lender;
  for (bool attached = memory.has_attachments; attached;) {
    attached = !static_cast<Attachment*>(lender)->is_last;
    lender = static_cast<Attachment*>(lender)->next;
  }
  return lender;
}

/// Uninitialised memory, aligned for any SIMD load, with one reference. Refuses when memory runs out.
Storage* allocate_storage(std::size_t bytes);
void destroy_storage(Storage* storage) noexcept;
std::uint64_t new_storage_id() noexcept;

/// Tells the storages that the calling thread has made since this was constructed from all others.
class NewStorages {
 public:
  NewStorages() noexcept;
  bool contains(const Storage& storage) const noexcept { return storage.id >= first_ && storage.id < end_; }

 private:
  std::uint64_t first_, end_;
};

/// A counted reference to a Storage.
class StorageRef {
 public:
  StorageRef() noexcept = default;
  explicit StorageRef(Storage* adopted) noexcept : storage_(adopted) {}
  StorageRef(const StorageRef& other) noexcept : storage_(other.storage_) {
    if (storage_ != nullptr) storage_->references.fetch_add(1, std::memory_order_relaxed);
  }
  StorageRef(StorageRef&& other) noexcept : storage_(std::exchange(other.storage_, nullptr)) {}
  StorageRef& operator=(StorageRef other) noexcept {
    std::swap(storage_, other.storage_);
    return *this;
  }
  ~StorageRef() {
    // The only holder races with nobody, and can skip the locked decrement.
    if (storage_ != nullptr && (unique() || storage_->references.fetch_sub(1, std::memory_order_acq_rel) == 1)) {
      destroy_storage(storage_);
    }
  }

  Storage* get() const noexcept { return storage_; }
  Storage* operator->() const noexcept { return storage_; }
  bool unique() const noexcept { return storage_->references.load(std::memory_order_acquire) == 1; }

 private:
  Storage* storage_ = nullptr;
};

}  // namespace ndtape::detail
