#include "autodiff/gradient_store.hpp"

#include <algorithm>

#include "ndtape/ops/sums.hpp"

namespace ndtape::detail {

NDArray sum_to_shape(const NDArray& gradient, const Shape& shape) {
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

GradientStore::Held& GradientStore::hold(std::int32_t slot) {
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

bool GradientStore::matches(const Held& held, const Use& use) const noexcept {
  return !held.like_storage && recording_.layouts.same(held.layout, use.layout);
}

void GradientStore::lay_out_like_storage(std::int32_t slot, Held& held) {
  const Slot& s = recording_.slots[slot];
  const std::int64_t length = s.extent.end - s.extent.begin;
  const NDArray part = std::move(held.gradient);
  const Layout layout = recording_.layouts.get(held.layout);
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

NDArray GradientStore::region(std::int32_t slot, Layout layout, bool writable) {
  Held& held = hold(slot);
  if (!held.like_storage) lay_out_like_storage(slot, held);
  if (writable && !owns_alone(held.gradient)) held.gradient = held.gradient.copy();
  layout.offset += raw(held.gradient).offset - recording_.slots[slot].extent.begin;
  return restrided(held.gradient, std::move(layout));
}

void GradientStore::add(const Use& use, NDArray&& gradient) {
  if (!use.broadcast) [[likely]] {
    Held& held = hold(use.slot);
    if (!held.gradient.defined()) {
      held.gradient = std::move(gradient);
      held.layout = use.layout;
      return;
    }
    if (matches(held, use)) {
      held.gradient = std::move(held.gradient) + std::move(gradient);
      return;
    }
  }
  Layout layout = recording_.layouts.get(use.layout);
  if (use.broadcast) {
    for (int axis = 0; axis < layout.shape.rank(); ++axis) {
      if (layout.strides[axis] == 0) layout.shape[axis] = 1;
    }
    gradient = sum_to_shape(gradient, layout.shape);
  }
  region(use.slot, std::move(layout), true) += gradient;
}

NDArray GradientStore::read(const Use& use) {
  const Held& held = hold(use.slot);
  return matches(held, use) ? held.gradient : region(use.slot, recording_.layouts.get(use.layout), false);
}

NDArray GradientStore::take(const Use& use) {
  Held& held = hold(use.slot);
  if (!matches(held, use)) held.gradient = read(use);
  held.next_free = std::exchange(first_free_, std::exchange(place_[use.slot], no_index));
  return std::move(held.gradient);
}

NDArray GradientStore::cut(const Use& use) {
  if (matches(hold(use.slot), use)) return take(use);
  const NDArray part = region(use.slot, recording_.layouts.get(use.layout), true);
  NDArray gradient = part.copy();
  part.assign(0);
  return gradient;
}

}  // namespace ndtape::detail
