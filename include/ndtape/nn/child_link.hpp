#pragma once

// C++ does not say which object a member belongs to, so that is inferred from the order of copies:
// - A handle that is destroyed leaves its slot to its latest copy, as when a temporary is stored or a vector grows.
// - A parent is copied before its members. It leaves a claim on each child, which the copy of that child then takes.
// Threads may copy one layer at the same time, hence the lock.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "ndtape/core/error.hpp"
#include "ndtape/core/process_lock.hpp"

namespace ndtape::detail {

class ModuleHandle;

/// Lets a layer find the handles that it keeps of its children, in members or in containers, so that it lists what
/// they hold now. Other copies of a child are independent handles: assigning to one changes no parent.
class ChildLink {
 public:
  explicit ChildLink(const ModuleHandle* layer) noexcept : layer_(layer) {}
  ChildLink(const ChildLink&) = delete;
  ChildLink& operator=(const ChildLink&) = delete;
  ~ChildLink() {
    const ProcessLock lock;
    leave();
  }

  /// Notes that this layer is being made or assigned from the other, and that its members are about to be.
  void follow(const ChildLink& other, bool moved) {
    const ProcessLock lock;
    if (!take_claim(other)) {
      if (fills_slot()) {
        slot_->handles = {this};
        if (other.fills_slot()) other.slot_->kept = true;
      } else {
        const bool is_current = other.slot_ != nullptr && std::ranges::count(other.slot_->handles, &other) > 0;
        join(is_current ? other.slot_ : nullptr);
      }
    }
    children_ = other.children_ != nullptr ? std::make_shared<Slots>(*other.children_) : nullptr;
    for (std::size_t i = 0; children_ != nullptr && i < children_->size(); ++i) {
      Slot* const slot = (*children_)[i].get();
      if (slot == nullptr || slot->handles.empty()) continue;
      // A move leaves a container's elements where they are, so only a member at the same offset can be meant.
      const std::uintptr_t place = moved ? address(this) + (address(slot->handles.front()) - address(&other)) : 0;
      slot->claims.insert_or_assign(this_thread_key(), Slot::Claim{children_, i, place});
    }
  }

  /// Makes `child` the handle at `index`. If that is dropped, `original`, which it is a copy of, takes over.
  void adopt(std::size_t index, const ChildLink& child, const ChildLink* original) {
    const ProcessLock lock;
    if (children_ == nullptr) children_ = std::make_shared<Slots>();
    children_->resize(index + 1);
    const auto& slot = (*children_)[index] = std::make_shared<Slot>();
    child.join(slot);
    if (original == nullptr || original->fills_slot()) return;
    original->join(slot);
    slot->original = original;
  }

  /// The handle at `index`, or null if the layer never kept one. Refuses one that was kept and is gone.
  const ModuleHandle* child(std::size_t index, std::string_view name) const {
    const ProcessLock lock;
    const Slot* const slot = children_ != nullptr && index < children_->size() ? (*children_)[index].get() : nullptr;
    if (slot == nullptr) return nullptr;
    if (!slot->handles.empty()) return slot->handles.front()->layer_;
    if (slot->kept)
      fail("Layer", "the layer no longer holds its child {:?}; assign to each child, and not to their container", name);
    return nullptr;
  }

 private:
  struct Slot;
  using Slots = std::vector<std::shared_ptr<Slot>>;

  struct Slot {
    struct Claim {
      std::weak_ptr<Slots> parent;
      std::size_t index;
      /// Where the copy must lie, or 0 for anywhere.
      std::uintptr_t place;
    };

    /// The handle that fills the slot, and then its copies from the oldest on.
    std::vector<const ChildLink*> handles;
    std::map<const void*, Claim> claims;
    /// The argument of `child()`, which may be a local of the constructor.
    const ChildLink* original = nullptr;
    /// Whether the result of `child()` was stored somewhere, and not dropped.
    bool kept = false;
  };

  static std::uintptr_t address(const void* x) { return reinterpret_cast<std::uintptr_t>(x); }

  bool fills_slot() const noexcept {
    return slot_ != nullptr && !slot_->handles.empty() && slot_->handles.front() == this;
  }

  void join(std::shared_ptr<Slot> slot) const {
    leave();
    if (slot != nullptr) slot->handles.push_back(this);
    slot_ = std::move(slot);
  }

  void leave() const noexcept {
    if (slot_ == nullptr) return;
    auto& handles = slot_->handles;
    if (fills_slot() && handles.size() > 1) {
      std::swap(handles.front(), handles.back());
      slot_->kept |= handles.front() != slot_->original;
    }
    if (slot_->original == this) slot_->original = nullptr;
    std::erase(handles, this);
    slot_ = nullptr;
  }

  bool take_claim(const ChildLink& other) {
    if (!other.fills_slot()) return false;
    const auto node = other.slot_->claims.extract(this_thread_key());
    if (node.empty()) return false;
    const auto& [parent, index, place] = node.mapped();
    const std::shared_ptr<Slots> slots = parent.lock();
    if (slots == nullptr || (place != 0 && place != address(this))) return false;
    join((*slots)[index] = std::make_shared<Slot>());
    slot_->kept = true;
    return true;
  }

  const ModuleHandle* layer_;
  /// The slot of a parent that this handle fills, or of whose handle it is a copy.
  mutable std::shared_ptr<Slot> slot_;
  std::shared_ptr<Slots> children_;
};

}  // namespace ndtape::detail
