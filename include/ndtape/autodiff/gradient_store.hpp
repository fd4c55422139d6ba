#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "ndtape/autodiff/tape_state.hpp"
#include "ndtape/ops/creation.hpp"
#include "ndtape/ops/sums.hpp"

namespace ndtape::detail {

/// Sums a gradient over the axes along which an array of `shape` was broadcast.
inline NDArray sum_to_shape(const NDArray& gradient, const Shape& shape) {
  const int added = gradient.rank() - shape.rank();
  Ints axes;
  bool keeps_axes = false;
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    if (axis >= added && shape[axis - added] == gradient.shape()[axis]) continue;
    axes.push_back(axis);
    keeps_axes |= axis >= added;
  }
  if (gradient.size() == element_count(shape)) return reshape(gradient, shape);
  return keeps_axes ? reshape(sum(gradient, axes), shape) : sum(gradient, axes);
}

/// The same in a recording, where a free size of 1 must not be taken for a broadcast, or hide one.
inline NDArray sum_to_free_shape(NDArray gradient, const Shape& shape) {
  const Shape from = static_shape(gradient), to = shape.with_free_sizes_unknown();
  const int added = from.rank() - to.rank();
  Ints leading, stretched;
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (axis < added) {
      leading.push_back(axis);
    } else if (to[axis - added] == 1 && from[axis] != 1) {
      stretched.push_back(axis);
    }
  }
  if (!stretched.empty()) gradient = sum(gradient, stretched, {.keepdims = true});
  if (!leading.empty()) gradient = sum(gradient, leading);
  // It fails in a run where the input was broadcast along a free axis.
  return shape.free_sizes() ? broadcast_to(gradient, shape) : gradient;
}

/// The gradients gathered so far, one for each storage. While all of a storage's uses share a layout, its gradient is
/// an array of that shape. Otherwise it is laid out like the storage itself, and a use adds to its own region only.
/// Everything here is done with ops, so that an outer tape can differentiate it.
class GradientStore {
 public:
  explicit GradientStore(const TapeState& tape)
      : tape_(tape), place_(static_cast<std::size_t>(tape.slots.size()), no_index) {
    held_.reserve(16);
  }

  bool has(std::int32_t slot) const noexcept { return slot != no_index && place_[slot] != no_index; }

  /// Adds a gradient of the use's shape and dtype.
  void add(const Use& use, NDArray&& gradient) {
    if (!use.broadcast) [[likely]] {
      Held& held = hold(use.slot);
      if (!held.gradient.defined()) {
        held.gradient = std::move(gradient);
        held.layout = use.layout;
        held.free = use.free;
        return;
      }
      if (matches(held, use)) {
        held.gradient = std::move(held.gradient) + std::move(gradient);
        return;
      }
    }
    Layout layout = tape_.layouts.get(use.layout);
    if (use.broadcast) {
      for (int axis = 0; axis < layout.shape.rank(); ++axis) {
        if (layout.strides[axis] == 0) layout.shape[axis] = 1;
      }
      gradient = sum_to_shape(gradient, layout.shape);
    }
    region(use.slot, std::move(layout), true) += gradient;
  }

  /// The gradient of a region. It may share memory with what is stored.
  NDArray read(const Use& use) {
    const Held& held = hold(use.slot);
    return matches(held, use) ? held.gradient : region(use.slot, tape_.layouts.get(use.layout), false);
  }

  /// The same, after which the storage has no gradient.
  [[gnu::always_inline]] NDArray take(const Use& use) {
    Held& held = hold(use.slot);
    if (!matches(held, use)) held.gradient = read(use);
    held.next_free = std::exchange(first_free_, std::exchange(place_[use.slot], no_index));
    return std::move(held.gradient);
  }

  /// The gradient of a region, zeros if it has none yet, to be changed in place. The use is no broadcast.
  NDArray writable(const Use& use) {
    const Layout layout = tape_.layouts.get(use.layout);
    if (!has(use.slot)) add(use, zeros(layout.shape, tape_.slots.at(use.slot).dtype));
    Held& held = hold(use.slot);
    if (!matches(held, use)) return region(use.slot, layout, true);
    if (!owns_alone(held.gradient)) held.gradient = held.gradient.copy();
    return held.gradient;
  }

  /// The gradient of a region, which is then set to zero.
  NDArray cut(const Use& use) {
    if (matches(hold(use.slot), use)) return take(use);
    const NDArray part = region(use.slot, tape_.layouts.get(use.layout), true);
    NDArray gradient = part.copy();
    part.assign(0);
    return gradient;
  }

 private:
  struct Held {
    NDArray gradient;
    LayoutPool::Id layout = 0;
    FreeSizes free = {};
    bool like_storage = false;
    std::int32_t next_free = no_index;
  };

  Held& hold(std::int32_t slot) {
    std::int32_t& place = place_[slot];
    if (place != no_index) return held_[place];
    if (first_free_ == no_index) {
      held_.emplace_back();
      place = static_cast<std::int32_t>(held_.size()) - 1;
    } else {
      place = std::exchange(first_free_, held_[first_free_].next_free);
    }
    held_[place].like_storage = false;
    return held_[place];
  }

  bool matches(const Held& held, const Use& use) const noexcept {
    return !held.like_storage && tape_.layouts.same(held.layout, use.layout) && held.free == use.free;
  }

  NDArray region(std::int32_t slot, Layout layout, bool writable) {
    if (tape_.slots.at(slot).has_free_sizes) {
      refuse(
          "a gradient through a view of an array with a free size cannot be recorded; record the function with "
          "shape_of() "
          "for its sizes, and call Graph::gradients");
    }
    Held& held = hold(slot);
    if (!held.like_storage) lay_out_like_storage(slot, held);
    if (writable && !owns_alone(held.gradient)) held.gradient = held.gradient.copy();
    layout.offset += raw(held.gradient).offset - tape_.slots.at(slot).extent.begin;
    return restrided(held.gradient, std::move(layout));
  }

  void lay_out_like_storage(std::int32_t slot, Held& held) {
    const Slot& s = tape_.slots.at(slot);
    const std::int64_t length = s.extent.end - s.extent.begin;
    const NDArray part = std::move(held.gradient);
    const Layout layout = tape_.layouts.get(held.layout);
    held.like_storage = true;
    if (part.defined() && part.size() == length &&
        std::none_of(layout.strides.begin(), layout.strides.end(), [](std::int64_t stride) { return stride < 0; })) {
      // A reshape or a transpose of the whole: no zeros are needed, and often no copy.
      held.gradient = reshape(permute(part, axes_by_stride(layout)).contiguous(), {length});
      return;
    }
    held.gradient = zeros({length}, s.dtype);
    if (part.defined()) region(slot, layout, true).assign(part);
  }

  const TapeState& tape_;
  /// For each slot, its place in `held_`.
  PoolVector<std::int32_t> place_;
  PoolVector<Held> held_;
  std::int32_t first_free_ = no_index;
};

}  // namespace ndtape::detail
