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

/// The header of the memory behind an array and its views.
struct Storage {
  /// A symbolic one has no data, and its lender is a Symbol. One in a workspace has data until its scope closes.
  enum class Kind : std::uint8_t { plain, symbolic, in_workspace };

  std::atomic<std::int64_t> references{1};
  /// Never repeats within a process. Tapes know values by it.
  std::uint64_t id = 0;
  /// Grows with every write, so that a tape can tell when a value that it saved has changed.
  std::atomic<std::uint64_t> version{0};
  void* data = nullptr;
  std::size_t bytes = 0;
  Lender* lender = nullptr;
  /// Links blocks that wait in a cache.
  Storage* next_free = nullptr;
  std::uint16_t size_class = 0;
  Kind kind = Kind::plain;
  /// Someone holds a writable pointer, so the memory can change unseen.
  std::atomic<bool> exposed{false};
  bool read_only = false;
  /// Borrowed with strides under which different indices may name one element.
  bool self_overlapping = false;
};

/// Uninitialised memory, aligned for any SIMD load, with one reference. Refuses when memory runs out.
Storage* allocate_storage(std::size_t bytes);
void destroy_storage(Storage* storage) noexcept;
std::uint64_t new_storage_id() noexcept;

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
