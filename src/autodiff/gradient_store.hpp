#pragma once

#include "autodiff/recording.hpp"

namespace ndtape::detail {

/// The gradients gathered so far, one for each storage. While all of a storage's uses share a layout, its gradient is
/// an array of that shape. Otherwise it is laid out like the storage itself, and a use adds to its own region only.
/// Everything here is done with ops, so that an outer tape can differentiate it.
class GradientStore {
 public:
  explicit GradientStore(const Recording& recording) : recording_(recording), place_(recording.slots.size(), no_index) {
    held_.reserve(16);
  }

  bool has(std::int32_t slot) const noexcept { return slot != no_index && place_[slot] != no_index; }

  /// Adds a gradient of the use's shape and dtype.
  void add(const Use& use, NDArray&& gradient);
  /// The gradient of a region. It may share memory with what is stored.
  NDArray read(const Use& use);
  /// The same, after which the storage has no gradient.
  NDArray take(const Use& use);
  /// The gradient of a region, which is then set to zero.
  NDArray cut(const Use& use);

 private:
  struct Held {
    NDArray gradient;
    LayoutPool::Id layout = 0;
    bool like_storage = false;
    std::int32_t next_free = no_index;
  };

  Held& hold(std::int32_t slot);
  bool matches(const Held& held, const Use& use) const noexcept;
  NDArray region(std::int32_t slot, Layout layout, bool writable);
  void lay_out_like_storage(std::int32_t slot, Held& held);

  const Recording& recording_;
  /// For each slot, its place in `held_`.
  PoolVector<std::int32_t> place_;
  PoolVector<Held> held_;
  std::int32_t first_free_ = no_index;
};

/// Sums a gradient over the axes along which an array of `shape` was broadcast.
NDArray sum_to_shape(const NDArray& gradient, const Shape& shape);

}  // namespace ndtape::detail
