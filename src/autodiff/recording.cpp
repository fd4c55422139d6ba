#include "autodiff/recording.hpp"

#include <algorithm>
#include <cstring>

#include "ndtape/dispatch/dispatch.hpp"

namespace ndtape::detail {
namespace {

constexpr std::size_t first_capacity = 128;

template <class List> std::int32_t last_index(const List& list) { return static_cast<std::int32_t>(list.size()) - 1; }

std::uint64_t version_of(const NDArray& x) { return storage(x).version.load(std::memory_order_relaxed); }

NDArray unobserved_copy(const NDArray& x) {
  const Unobserved unobserved;
  return x.copy_out_of_workspace();
}

}  // namespace

LayoutPool::Id LayoutPool::add(const Layout& layout) {
  const Id id = words_.size();
  words_.push_back(layout.shape.rank());
  words_.push_back(layout.offset);
  for (const std::int64_t size : layout.shape) words_.push_back(size);
  for (const std::int64_t stride : layout.strides) words_.push_back(stride);
  return id;
}

Layout LayoutPool::get(Id id) const {
  const std::int64_t rank = words_[id], *sizes = words_.data() + id + 2;
  Layout layout{{}, {}, words_[id + 1]};
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    layout.shape.push_back(sizes[axis]);
    layout.strides.push_back(sizes[rank + axis]);
  }
  return layout;
}

bool LayoutPool::has_shape(Id id, const Shape& shape) const noexcept {
  const std::int64_t* word = words_.data() + id + 2;
  return words_[id] == shape.rank() &&
         std::all_of(shape.begin(), shape.end(), [&](std::int64_t n) { return n == *word++; });
}

bool LayoutPool::holds(Id id, const Layout& layout) const noexcept {
  if (words_[id] != layout.shape.rank() || words_[id + 1] != layout.offset) return false;
  const std::int64_t rank = words_[id], *sizes = words_.data() + id + 2;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    if (sizes[axis] != layout.shape.data()[axis] || sizes[rank + axis] != layout.strides.data()[axis]) return false;
  }
  return true;
}

bool LayoutPool::same(Id a, Id b) const noexcept {
  const std::int64_t* first = words_.data() + a;
  return a == b || (*first == words_[b] && std::equal(first, first + 2 + 2 * *first, words_.data() + b));
}

Recording::Recording() : buckets_(2 * first_capacity, no_index) {
  slots.reserve(first_capacity);
  uses.reserve(4 * first_capacity);
  saved.reserve(first_capacity);
  entries.reserve(first_capacity);
  layouts.add({});
}

// Ids mostly come in sequence, so neighbours share cache lines. Chains keep such runs from slowing a miss.
std::size_t Recording::bucket_of(std::uint64_t storage_id) const noexcept {
  return (storage_id + (storage_id >> 7) + (storage_id >> 16)) & (buckets_.size() - 1);
}

std::int32_t Recording::find(std::uint64_t storage_id) const noexcept {
  std::int32_t slot = buckets_[bucket_of(storage_id)];
  while (slot != no_index && slots[slot].storage_id != storage_id) slot = slots[slot].next_in_bucket;
  return slot;
}

std::int32_t Recording::tracked_slot(const NDArray& x) const noexcept {
  const std::int32_t slot = find(storage(x).id);
  return slot != no_index && slots[slot].tracked ? slot : no_index;
}

std::int32_t Recording::add_slot(std::uint64_t storage_id) {
  if (slots.size() == buckets_.size()) {
    buckets_.assign(4 * slots.size(), no_index);
    for (std::int32_t slot = 0; slot <= last_index(slots); ++slot) {
      slots[slot].next_in_bucket = std::exchange(buckets_[bucket_of(slots[slot].storage_id)], slot);
    }
  }
  std::int32_t& bucket = buckets_[bucket_of(storage_id)];
  slots.push_back({storage_id, bucket});
  return bucket = last_index(slots);
}

std::int32_t Recording::track(const NDArray& x) {
  std::int32_t slot = find(storage(x).id);
  if (slot == no_index) slot = add_slot(storage(x).id);
  if (Slot& s = slots[slot]; !s.tracked) {
    s.layout = layouts.add(raw(x));
    s.extent = x.is_contiguous() ? Extent{raw(x).offset, raw(x).offset + x.size()} : extent_of(raw(x));
    s.dtype = x.dtype();
    s.tracked = true;
  }
  return slot;
}

Use Recording::use_of(const NDArray& x, std::int32_t slot) {
  if (slot == no_index) return {slot, no_index, layouts.add(raw(x)), false};
  Slot& s = slots[slot];
  if (!layouts.holds(s.layout, raw(x))) {
    s.layout = layouts.add(raw(x));
    if (const Extent used = extent_of(raw(x)); s.extent.begin == s.extent.end) {
      s.extent = used;
    } else if (x.size() > 0) {
      s.extent = {std::min(s.extent.begin, used.begin), std::max(s.extent.end, used.end)};
    }
  }
  return {slot, no_index, s.layout, !x.is_contiguous() && is_broadcast(raw(x))};
}

void Recording::watch(const NDArray& x) {
  const Use use = use_of(x, track(x));
  Slot& slot = slots[use.slot];
  for (std::int32_t i = slot.last_watch; i != no_index; i = watches_[i].previous) {
    if (layouts.same(watches_[i].layout, use.layout)) return;
  }
  watches_.push_back({use.layout, slot.last_write, slot.last_watch});
  slot.last_watch = last_index(watches_);
}

std::int32_t Recording::origin_of(const NDArray& x, std::int32_t slot) const {
  // The watch of this very view, or else the first watch of its storage, or else its present value.
  std::int32_t made_by = slots[slot].last_write;
  for (std::int32_t i = slots[slot].last_watch; i != no_index; i = watches_[i].previous) {
    made_by = watches_[i].made_by;
    if (layouts.holds(watches_[i].layout, raw(x))) break;
  }
  return made_by;
}

NDArray Recording::set_aside(const NDArray& x) {
  NDArray copy = unobserved_copy(x);
  for_each_interceptor([&](Interceptor& other) {
    if (&other != this) other.copied(x, copy);
  });
  return copy;
}

std::int32_t Recording::save(const NDArray& x, std::int32_t slot) {
  if (storage(x).exposed.load(std::memory_order_relaxed)) [[unlikely]] {
    saved.push_back({set_aside(x), 0, no_index});
    return last_index(saved);
  }
  if (slot == no_index) slot = find(storage(x).id);
  if (slot == no_index) slot = add_slot(storage(x).id);
  saved.push_back({x, version_of(x), slots[slot].first_saved});
  return slots[slot].first_saved = last_index(saved);
}

void Recording::ran(const Call& call) {
  if (abandoned()) [[unlikely]]
    return mute();
  const OpDef& op = call.op;
  if (op.form == OpDef::Form::view || op.form == OpDef::Form::composite) return;
  if (op.flat && !call.in_place) return;
  record(call);
}

void Recording::record(const Call& call) {
  const OpDef& op = call.op;
  const int inputs = call.inputs.size();
  if (std::none_of(call.outputs.begin(), call.outputs.end(), [](const NDArray& y) { return is_inexact(y.dtype()); }))
    return;

  constexpr int few = 4;
  std::int32_t found[few];
  bool any_tracked = call.in_place && follows(call.outputs[0]);
  Saves saves;
  for (int i = 0; i < inputs; ++i) {
    const std::int32_t slot = tracked_slot(call.inputs[i]);
    if (i < few) found[i] = slot;
    any_tracked |= slot != no_index;
    if (slot != no_index) saves = saves | op.saves_for(i);
  }
  if (!any_tracked) return;

  const auto first_use = static_cast<std::int32_t>(uses.size());
  for (int i = 0; i < inputs; ++i) {
    Use use = use_of(call.inputs[i], i < few ? found[i] : tracked_slot(call.inputs[i]));
    if (saves.inputs.contains(i)) use.saved = save(call.inputs[i], use.slot);
    uses.push_back(use);
  }
  for (const NDArray& output : call.outputs) {
    Use use = use_of(output, is_inexact(output.dtype()) ? track(output) : no_index);
    if (saves.outputs) use.saved = save(output, use.slot);
    if (use.slot != no_index) slots[use.slot].last_write = last_index(entries) + 1;
    uses.push_back(use);
  }
  if (op.form == OpDef::Form::custom) custom_ops_.push_back(op.shared_from_this());
  entries.push_back({&op, OwnedParams(*op.params, call.params), first_use, inputs,
                     static_cast<std::int32_t>(call.outputs.size()), call.intermediates, call.in_place});
}

// Even a paused tape must link the copy to its original, or a higher derivative would silently lose a term.
void Recording::copied(const NDArray& original, const NDArray& copy) {
  static const OpDef& copy_op = builtin_op("copy");
  if (in_backward || abandoned()) return;
  const NDArray* inputs[] = {&original};
  NDArray output = copy;
  record({copy_op, {inputs, 1}, {&output, 1}, &OwnedParams::nothing});
}

// Every saved array of the storage is copied, overlapping or not, so that none is looked at twice.
void Recording::keep_saved_values(std::int32_t slot) {
  NDArray original, copy;
  while (slots[slot].first_saved != no_index) {
    Saved& value = saved[slots[slot].first_saved];
    if (value.array.defined() && value.version == version_of(value.array)) {
      if (!original.defined() || raw(original) != static_cast<const Layout&>(raw(value.array))) {
        copy = set_aside(value.array);
        original = value.array;
      }
      value.array = copy;
      value.version = version_of(copy);
    }
    slots[slot].first_saved = value.next_in_storage;
  }
}

void Recording::before_write(const NDArray& x, bool through_pointer) {
  const std::int32_t slot = find(storage(x).id);
  if (slot == no_index) return;
  keep_saved_values(slot);
  Slot& s = slots[slot];
  if (s.has_snapshot && !through_pointer) {
    const auto snapshot = std::find_if(snapshots_.begin(), snapshots_.end(),
                                       [&](const Snapshot& other) { return shares_storage(other.array, x); });
    check_snapshot(*snapshot);
    snapshots_.erase(snapshot);
    s.has_snapshot = false;
  } else if (through_pointer && !s.has_snapshot && s.last_write != no_index && !in_backward) {
    const NDArray used = restrided(x, {{s.extent.end - s.extent.begin}, {1}, s.extent.begin});
    snapshots_.push_back({used, unobserved_copy(used), keep_alive(used)});
    s.has_snapshot = true;
  }
}

void Recording::check_snapshot(const Snapshot& snapshot) {
  if (std::memcmp(raw(snapshot.array).bytes(), raw(snapshot.elements).bytes(), storage(snapshot.elements).bytes) != 0) {
    entries[slots[find(storage(snapshot.array).id)].last_write].tampered = true;
  }
}

void Recording::check_snapshots() {
  for (const Snapshot& snapshot : snapshots_) check_snapshot(snapshot);
}

void Recording::finish() noexcept {
  detach();
  saved = PoolVector<Saved>();
  entries = PoolVector<Entry>();
  uses = PoolVector<Use>();
  slots = PoolVector<Slot>();
  snapshots_.clear();
  custom_ops_.clear();
}

}  // namespace ndtape::detail
