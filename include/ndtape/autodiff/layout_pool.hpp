#pragma once

#include <algorithm>
#include <cstdint>

#include "ndtape/core/pool.hpp"
#include "ndtape/core/raw_array.hpp"

namespace ndtape::detail {

/// Layouts packed end to end, each as its rank, offset, sizes and strides.
class LayoutPool {
 public:
  using Id = std::size_t;

  LayoutPool() { words_.reserve(512); }

  Id add(const Layout& layout) {
    // Neighbouring ops mostly have one layout.
    if (!words_.empty() && holds(latest_, layout)) return latest_;
    const Id id = latest_ = words_.size();
    words_.push_back(layout.shape.rank());
    words_.push_back(layout.offset);
    for (const std::int64_t size : layout.shape) words_.push_back(size);
    for (const std::int64_t stride : layout.strides) words_.push_back(stride);
    return id;
  }

  Layout get(Id id) const {
    const std::int64_t rank = words_[id], *sizes = words_.data() + id + 2;
    Layout layout{{}, {}, words_[id + 1]};
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      layout.shape.push_back(sizes[axis]);
      layout.strides.push_back(sizes[rank + axis]);
    }
    return layout;
  }

  bool holds(Id id, const Layout& layout) const noexcept {
    if (words_[id] != layout.shape.rank() || words_[id + 1] != layout.offset) return false;
    const std::int64_t rank = words_[id], *sizes = words_.data() + id + 2;
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      if (sizes[axis] != layout.shape.data()[axis] || sizes[rank + axis] != layout.strides.data()[axis]) return false;
    }
    return true;
  }

  bool has_shape(Id id, const Shape& shape) const noexcept {
    const std::int64_t* word = words_.data() + id + 2;
    return words_[id] == shape.rank() && std::equal(shape.data(), shape.end(), word);
  }

  bool same(Id a, Id b) const noexcept {
    const std::int64_t* first = words_.data() + a;
    return a == b || (*first == words_[b] && std::equal(first, first + 2 + 2 * *first, words_.data() + b));
  }

 private:
  PoolVector<std::int64_t> words_;
  Id latest_ = 0;
};

}  // namespace ndtape::detail
