#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

namespace ndtape::nn {
class Module;
}

namespace ndtape::detail {

/// Lets a layer find the handles that it keeps of its children, in members or in containers, so that it lists what
/// they hold now. Other copies of a child are independent handles: assigning to one changes no parent.
class ChildLink {
 public:
  explicit ChildLink(const nn::Module* layer) noexcept : layer_(layer) {}
  ChildLink(const ChildLink&) = delete;
  ChildLink& operator=(const ChildLink&) = delete;
  ~ChildLink();

  /// Notes that this layer is being made or assigned from the other, and that its members are about to be.
  void follow(const ChildLink& other, bool moved);
  /// Makes `child` the handle at `index`. If that is dropped, `original`, which it is a copy of, takes over.
  void adopt(std::size_t index, const ChildLink& child, const ChildLink* original);
  /// The handle at `index`, or null if the layer never kept one. Refuses one that was kept and is gone.
  const nn::Module* child(std::size_t index, std::string_view name) const;

 private:
  struct Slot;
  using Slots = std::vector<std::shared_ptr<Slot>>;

  bool fills_slot() const noexcept;
  void join(std::shared_ptr<Slot> slot) const;
  void leave() const noexcept;
  bool take_claim(const ChildLink& other);

  const nn::Module* layer_;
  /// The slot of a parent that this handle fills, or of whose handle it is a copy.
  mutable std::shared_ptr<Slot> slot_;
  std::shared_ptr<Slots> children_;
};

}  // namespace ndtape::detail
