// C++ does not say which object a member belongs to, so that is inferred from the order of copies:
// - A handle that is destroyed leaves its slot to its latest copy, as when a temporary is stored or a vector grows.
// - A parent is copied before its members. It leaves a claim on each child, which the copy of that child then takes.

#include "ndtape/nn/child_link.hpp"

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <thread>

#include "ndtape/core/error.hpp"

namespace ndtape::detail {
namespace {

/// Threads may copy one layer at the same time.
constinit std::mutex links_mutex;

std::uintptr_t address(const void* x) { return reinterpret_cast<std::uintptr_t>(x); }

}  // namespace

struct ChildLink::Slot {
  struct Claim {
    std::weak_ptr<Slots> parent;
    std::size_t index;
    /// Where the copy must lie, or 0 for anywhere.
    std::uintptr_t place;
  };

  /// The handle that fills the slot, and then its copies from the oldest on.
  std::vector<const ChildLink*> handles;
  std::map<std::thread::id, Claim> claims;
  /// The argument of `child()`, which may be a local of the constructor.
  const ChildLink* original = nullptr;
  /// Whether the result of `child()` was stored somewhere, and not dropped.
  bool kept = false;
};

ChildLink::~ChildLink() {
  const std::lock_guard lock(links_mutex);
  leave();
}

bool ChildLink::fills_slot() const noexcept {
  return slot_ != nullptr && !slot_->handles.empty() && slot_->handles.front() == this;
}

void ChildLink::join(std::shared_ptr<Slot> slot) const {
  leave();
  if (slot != nullptr) slot->handles.push_back(this);
  slot_ = std::move(slot);
}

void ChildLink::leave() const noexcept {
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

bool ChildLink::take_claim(const ChildLink& other) {
  if (!other.fills_slot()) return false;
  const auto node = other.slot_->claims.extract(std::this_thread::get_id());
  if (node.empty()) return false;
  const auto& [parent, index, place] = node.mapped();
  const std::shared_ptr<Slots> slots = parent.lock();
  if (slots == nullptr || (place != 0 && place != address(this))) return false;
  join((*slots)[index] = std::make_shared<Slot>());
  slot_->kept = true;
  return true;
}

void ChildLink::follow(const ChildLink& other, bool moved) {
  const std::lock_guard lock(links_mutex);
  if (!take_claim(other)) {
    if (fills_slot()) {
      slot_->handles.resize(1);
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
    slot->claims.insert_or_assign(std::this_thread::get_id(), Slot::Claim{children_, i, place});
  }
}

void ChildLink::adopt(std::size_t index, const ChildLink& child, const ChildLink* original) {
  const std::lock_guard lock(links_mutex);
  if (children_ == nullptr) children_ = std::make_shared<Slots>();
  children_->resize(index + 1);
  const auto& slot = (*children_)[index] = std::make_shared<Slot>();
  child.join(slot);
  if (original == nullptr || original->fills_slot()) return;
  original->join(slot);
  slot->original = original;
}

const nn::Module* ChildLink::child(std::size_t index, std::string_view name) const {
  const std::lock_guard lock(links_mutex);
  const Slot* const slot = children_ != nullptr && index < children_->size() ? (*children_)[index].get() : nullptr;
  if (slot == nullptr) return nullptr;
  if (!slot->handles.empty()) return slot->handles.front()->layer_;
  if (slot->kept)
    fail("Layer", "the layer no longer holds its child {:?}; assign to each child, and not to their container", name);
  return nullptr;
}

}  // namespace ndtape::detail
