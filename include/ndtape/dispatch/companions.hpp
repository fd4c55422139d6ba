#pragma once

// Forward mode and vmap keep a second array with each storage that they follow: its tangent, or its elements in every
// example. It is laid out like the storage, so that views need no rules, and it is freed with the storage.

#include <exception>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "ndtape/core/ndarray.hpp"

namespace ndtape::detail {

struct Companion {
  /// C-contiguous, unless it is yet to be broadcast to `full_shape`.
  NDArray array;
  Shape full_shape = Shape::unknown();
  /// Why a tangent could not be computed, which matters only if it is used.
  std::exception_ptr failure = {};
  /// The storage's elements from when a writable pointer to them was taken.
  NDArray snapshot = {};
};

class Companions {
 public:
  Companions() = default;
  Companions(const Companions&) = delete;
  Companions& operator=(const Companions&) = delete;
  ~Companions() {
    const std::lock_guard lock(shared_->mutex);
    shared_->closed = true;
    shared_->all.clear();
  }

  /// Whether the thread has made the storage since this was made.
  bool is_own(const Storage& memory) const noexcept { return made_.contains(memory); }

  /// Null where there is none.
  Companion* find(const Storage& memory) const noexcept {
    // A buffer that is used again has a new id.
    if (const auto* link = static_cast<const Link*>(is_own(memory) ? attachment_of(memory, shared_.get()) : nullptr))
      return link->id == memory.id ? &*link->place : nullptr;
    const auto other = others_.find(memory.id);
    return other != others_.end() ? &other->second : nullptr;
  }

  /// An empty one, for a storage that has none.
  Companion& add(Storage& memory) {
    if (!is_own(memory) || memory.kind == Storage::Kind::in_workspace) return others_[memory.id];
    auto link = std::make_unique<Link>(shared_, memory);
    Companion& companion = *link->place;
    attach_to(memory, link.release());
    return companion;
  }

  /// The bytes of the own storages that have a companion now.
  std::size_t bytes() const {
    const std::lock_guard lock(shared_->mutex);
    return shared_->bytes;
  }

 private:
  /// A storage may end on any thread, and after this.
  struct Shared {
    std::recursive_mutex mutex;
    std::list<Companion> all;
    std::size_t bytes = 0;
    bool closed = false;
  };

  struct Link final : Attachment {
    Link(std::shared_ptr<Shared> keeper, const Storage& memory)
        : Attachment(keeper.get()), shared(std::move(keeper)), id(memory.id), bytes(memory.bytes) {
      const std::lock_guard lock(shared->mutex);
      place = shared->all.emplace(shared->all.end());
      shared->bytes += bytes;
    }
    ~Link() override {
      std::list<Companion> leaving;
      const std::lock_guard lock(shared->mutex);
      shared->bytes -= bytes;
      if (!shared->closed) leaving.splice(leaving.end(), shared->all, place);
    }

    std::shared_ptr<Shared> shared;
    std::list<Companion>::iterator place;
    std::uint64_t id;
    std::size_t bytes;
  };

  NewStorages made_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  /// Storages that other threads may be reading, or that a workspace frees, keep theirs to the end.
  mutable std::unordered_map<std::uint64_t, Companion> others_;
};

}  // namespace ndtape::detail
