#pragma once

// The elements behind a list of `lists.hpp`.

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

#include "ndtape/core/from_values.hpp"
#include "ndtape/dispatch/dispatch.hpp"

namespace ndtape::detail::ops {

/// Elements that are not set take no memory, so this bounds only the time that a visit to all of them takes.
inline constexpr std::int64_t longest_list = std::int64_t{1} << 24;

/// A tree that never changes, and shares all but one path with the list that it was made from.
class ArrayList final : public Lender {
 public:
  ArrayList() = default;
  explicit ArrayList(const NDArray& list) {
    if (const auto* attached = dynamic_cast<const ArrayList*>(storage(list).lender)) {
      *this = *attached;
    } else {
      grow_to(one_integer(list, "a list"));
    }
  }

  static std::int64_t one_integer(const NDArray& x, std::string_view what) {
    if (!is_integer(x.dtype()) || x.size() != 1) refuse("{} cannot be {} {}", what, x.dtype(), x.shape());
    return x.item<std::int64_t>();
  }

  std::int64_t length() const { return length_; }

  /// Refuses an index before the start, or from `end` on.
  std::int64_t position(std::int64_t index, std::int64_t end) const {
    if (index < -length_ || index >= end) refuse("index {} is out of range for a list of {}", index, length_);
    return index < 0 ? index + length_ : index;
  }

  /// Undefined where the element is not set.
  NDArray operator[](std::int64_t index) const {
    const Node* node = root_.get();
    for (; node != nullptr && index > 0; index = (index - 1) / fan) node = node->children[(index - 1) % fan].get();
    return node != nullptr ? node->element : NDArray();
  }

  void set(std::int64_t index, const NDArray& x) {
    grow_to(std::max(length_, index + 1));
    root_ = with(root_.get(), index, x);
  }

  void drop_last() {
    set(length_ - 1, {});
    --length_;
  }

  NDArray handle() const {
    auto* attached = new ArrayList(*this);
    return borrow_memory(&attached->length_, DType::int64, true, {}, nullptr, attached);
  }

 private:
  static constexpr std::int64_t fan = 8;
  struct Node {
    NDArray element;
    std::array<std::shared_ptr<const Node>, fan> children;
  };

  static std::shared_ptr<const Node> with(const Node* node, std::int64_t index, const NDArray& x) {
    auto copy = node != nullptr ? std::make_shared<Node>(*node) : std::make_shared<Node>();
    if (index == 0) {
      copy->element = x;
    } else {
      auto& child = copy->children[(index - 1) % fan];
      child = with(child.get(), (index - 1) / fan, x);
    }
    return copy;
  }

  void grow_to(std::int64_t length) {
    if (length < 0 || length > longest_list) refuse("a list has 0 to {} elements, not {}", longest_list, length);
    length_ = length;
  }

  std::shared_ptr<const Node> root_;
  std::int64_t length_ = 0;
};

}  // namespace ndtape::detail::ops
