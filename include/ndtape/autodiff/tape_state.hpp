#pragma once

// What a tape knows. Values are known by storage: a view reads a region of its storage's present value, so view ops
// leave no entry, and a write is an entry that replaces a region.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "ndtape/autodiff/layout_pool.hpp"
#include "ndtape/dispatch/lineage.hpp"
#include "ndtape/dispatch/op_def.hpp"
#include "ndtape/dispatch/value_table.hpp"
#include "ndtape/ops/copies.hpp"

namespace ndtape::detail {

/// One storage that the tape has met.
struct Slot {
  /// The first of the saved arrays that lie in this storage.
  std::int32_t first_saved = no_index;
  /// The latest of its watches.
  std::int32_t last_watch = no_index;
  /// The entry that gave it its present value.
  std::int32_t last_write = no_index;
  /// The layout of its latest use, which the next one most likely repeats.
  LayoutPool::Id layout = 0;
  /// The part of the storage that has been used.
  Extent extent = {};
  DType dtype = DType::float32;
  /// Whether it depends on a watched array. Otherwise it is only here because something in it was saved.
  bool tracked = false;
  bool has_snapshot = false;
  /// Another thread computed it from what the tape follows, so part of its gradient's way is missing.
  bool strayed = false;
  /// It is being recorded with a free size, so its layout holds for one size only.
  bool has_free_sizes = false;
};

/// An input or an output of an entry.
struct Use {
  /// `no_index` for a constant.
  std::int32_t slot;
  std::int32_t saved;
  LayoutPool::Id layout;
  bool broadcast;
  FreeSizes free = {};
};

struct Saved {
  Saved(const NDArray& x, std::uint64_t writes, std::int32_t next) : array(x), version(writes), next_in_storage(next) {}

  NDArray array;
  std::uint64_t version;
  std::int32_t next_in_storage;
};

struct Entry {
  const OpDef* op;
  OwnedParams params;
  /// The inputs' uses, and then the outputs'.
  std::int32_t first_use;
  std::int32_t inputs;
  std::int32_t outputs;
  std::int32_t intermediates;
  /// It wrote over a region of an existing array: a copy of its input, or an update of that region.
  bool is_write;
  /// The program changed an output through a pointer, so the rule no longer describes it.
  bool tampered = false;
  /// It is a part of a composite op in a recording with free sizes.
  bool holds_for_one_size = false;
};

class TapeState final : public Interceptor {
 public:
  static constexpr std::size_t first_capacity = 128;

  TapeState() : Interceptor({.differentiates = true, .claims = true}) {
    uses.reserve(4 * first_capacity);
    saved.reserve(first_capacity);
    entries.reserve(first_capacity);
    layouts.add({});
  }

  static void* operator new(std::size_t bytes) { return pool_allocate(bytes); }
  static void operator delete(void* memory) noexcept { pool_free(memory); }

  void watch(const NDArray& x) {
    const Use use = use_of(x, track(x));
    Slot& slot = slots.at(use.slot);
    if (has_strayed(storage(x))) claim(storage(x));
    for (std::int32_t i = slot.last_watch; i != no_index; i = watches_[i].previous) {
      if (!layouts.same(watches_[i].layout, use.layout)) continue;
      watches_[i].made_by = slot.last_write;
      return;
    }
    watches_.push_back({use.layout, slot.last_write, slot.last_watch});
    slot.last_watch = last_index(watches_);
  }

  /// The use of an array that no entry has, such as a target.
  Use reach(const NDArray& x) { return use_of(x, slot_of_input(x)); }
  /// The entry that gave a source the value that its gradient is for; `no_index` for a value from before the tape.
  std::int32_t origin_of(const NDArray& x, std::int32_t slot) const {
    // The watch of this very view, or else the first watch of its storage, or else its present value.
    std::int32_t made_by = slots.at(slot).last_write;
    for (std::int32_t i = slots.at(slot).last_watch; i != no_index; i = watches_[i].previous) {
      made_by = watches_[i].made_by;
      if (layouts.holds(watches_[i].layout, raw(x))) break;
    }
    return made_by;
  }

  /// Marks the entries whose outputs have been changed through pointers.
  void check_snapshots() {
    for (const Snapshot& snapshot : snapshots_) check_snapshot(snapshot);
  }

  /// Stops recording and frees everything.
  void finish() noexcept {
    detach();
    saved = PoolVector<Saved>();
    entries = PoolVector<Entry>();
    uses = PoolVector<Use>();
    exposed_copies_.reset();
    snapshots_.clear();
    custom_ops_.clear();
  }

  void ran(const Call& call) override {
    if (abandoned()) [[unlikely]]
      return mute();
    const OpDef& op = call.op;
    if (op.form == OpDef::Form::view || op.form == OpDef::Form::composite) return;
    if (op.flat && !call.in_place) return;
    record(call);
  }

  bool follows(const NDArray& x) const override { return tracked_slot(x) != no_index; }
  void before_write(const NDArray& x, bool through_pointer) override {
    const std::int32_t slot = slots.index_of(x);
    if (slot == no_index) return;
    keep_saved_values(slot);
    Slot& s = slots.at(slot);
    if (s.has_snapshot && !through_pointer) {
      const auto snapshot = std::find_if(snapshots_.begin(), snapshots_.end(),
                                         [&](const Snapshot& other) { return shares_storage(other.array, x); });
      check_snapshot(*snapshot);
      snapshots_.erase(snapshot);
      s.has_snapshot = false;
    } else if (through_pointer && !s.has_snapshot && s.last_write != no_index && !in_backward) {
      const NDArray used = restrided(x, {{s.extent.end - s.extent.begin}, {1}, s.extent.begin});
      const Unobserved unobserved;
      snapshots_.push_back({used, used.copy_out_of_workspace(), keep_alive(used)});
      s.has_snapshot = true;
    }
  }

  // Even a paused tape must link the copy to its original, or a higher derivative would silently lose a term.
  void copied(const NDArray& original, const NDArray& copy) override {
    if (in_backward || abandoned()) return;
    const NDArray* inputs[] = {&original};
    NDArray output = copy;
    record({op_of<ops::Copy>(), {inputs, 1}, {&output, 1}, &OwnedParams::nothing});
  }

  LayoutPool layouts;
  ValueTable<Slot> slots{first_capacity};
  PoolVector<Use> uses;
  PoolVector<Saved> saved;
  PoolVector<Entry> entries;
  /// Set during the tape's own backward pass, which holds references into the lists above.
  bool in_backward = false;

 private:
  template <class List> static std::int32_t last_index(const List& list) {
    return static_cast<std::int32_t>(list.size()) - 1;
  }

  struct Watch {
    LayoutPool::Id layout;
    std::int32_t made_by;
    std::int32_t previous;
  };
  /// A result that a writable pointer was taken to, and its elements at that time.
  struct Snapshot {
    NDArray array;
    NDArray elements;
    StorageRef memory;
  };

  std::int32_t tracked_slot(const NDArray& x) const noexcept {
    const std::int32_t slot = slots.index_of(x);
    return slot != no_index && slots.at(slot).tracked ? slot : no_index;
  }

  std::int32_t slot_of_input(const NDArray& x) {
    if (!has_strayed(storage(x)) || !is_inexact(x.dtype())) [[likely]]
      return tracked_slot(x);
    const std::int32_t slot = track(x);
    slots.at(slot).strayed = true;
    return slot;
  }

  std::int32_t track(const NDArray& x) {
    std::int32_t slot = slots.index_of(x);
    if (slot == no_index) slot = slots.add(x);
    if (Slot& s = slots.at(slot); !s.tracked) {
      s.layout = layouts.add(raw(x));
      s.extent = x.is_contiguous() ? Extent{raw(x).offset, raw(x).offset + raw(x).size} : extent_of(raw(x));
      s.dtype = x.dtype();
      s.tracked = true;
      if (!has_strayed(storage(x))) claim(storage(x));
    }
    return slot;
  }

  [[gnu::noinline]] void add_layout(Slot& s, const NDArray& x) {
    s.layout = layouts.add(raw(x));
    if (const Extent used = extent_of(raw(x)); s.extent.begin == s.extent.end) {
      s.extent = used;
    } else if (raw(x).size > 0) {
      s.extent = {std::min(s.extent.begin, used.begin), std::max(s.extent.end, used.end)};
    }
  }

  [[gnu::always_inline]] Use use_of(const NDArray& x, std::int32_t slot) {
    const FreeSizes free = recorded_free_sizes(x);
    if (slot == no_index) return {slot, no_index, layouts.add(raw(x)), false, free};
    Slot& s = slots.at(slot);
    if (!layouts.holds(s.layout, raw(x))) add_layout(s, x);
    s.has_free_sizes |= static_cast<bool>(free);
    return {slot, no_index, s.layout, !x.is_contiguous() && is_broadcast(raw(x)), free};
  }

  std::int32_t save(const NDArray& x, std::int32_t slot) {
    if (storage(x).exposed.load(std::memory_order_relaxed)) [[unlikely]] {
      saved.emplace_back(copy_of_exposed(x), 0, no_index);
      return last_index(saved);
    }
    if (slot == no_index) slot = slots.index_of(x);
    if (slot == no_index) slot = slots.add(x);
    saved.emplace_back(x, version_of(x), slots.at(slot).first_saved);
    return slots.at(slot).first_saved = last_index(saved);
  }

  void record(const Call& call) {
    const OpDef& op = call.op;
    const int inputs = call.inputs.size();
    if (std::none_of(call.outputs.begin(), call.outputs.end(), [](const NDArray& y) { return is_inexact(y.dtype()); }))
      return;

    constexpr int few = 4;
    std::int32_t found[few];
    bool any_tracked = call.in_place && follows(call.outputs[0]);
    Saves saves;
    for (int i = 0; i < inputs; ++i) {
      const std::int32_t slot = slot_of_input(call.inputs[i]);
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
      if (use.slot != no_index) slots.at(use.slot).last_write = last_index(entries) + 1;
      uses.push_back(use);
    }
    if (op.form != OpDef::Form::kernel) custom_ops_.push_back(op.shared_from_this());
    entries.push_back({&op, OwnedParams(*op.params, call.params), first_use, inputs,
                       static_cast<std::int32_t>(call.outputs.size()), call.intermediates, call.in_place, false,
                       interceptors.in_recorded_composite});
  }

  // It can change unseen, so each use needs a copy; but while it stays the same, one copy serves them all.
  NDArray copy_of_exposed(const NDArray& x) {
    if (!exposed_copies_) exposed_copies_.emplace();
    if (const NDArray* earlier = exposed_copies_->find(x)) {
      const Unobserved unobserved;
      const NDArray present = x.contiguous();
      if (raw(x).size == 0 || std::memcmp(raw(present).bytes(), raw(*earlier).bytes(), storage(*earlier).bytes) == 0)
        return *earlier;
    }
    const NDArray copy = set_aside(x, *this);
    return (*exposed_copies_)[x] = copy;
  }

  // Every saved array of the storage is copied, overlapping or not, so that none is looked at twice.
  void keep_saved_values(std::int32_t slot) {
    NDArray original, copy;
    while (slots.at(slot).first_saved != no_index) {
      Saved& value = saved[slots.at(slot).first_saved];
      if (value.array.defined() && value.version == version_of(value.array)) {
        if (!original.defined() || raw(original) != static_cast<const Layout&>(raw(value.array))) {
          copy = set_aside(value.array, *this);
          original = value.array;
        }
        value.array = copy;
        value.version = version_of(copy);
      }
      slots.at(slot).first_saved = value.next_in_storage;
    }
  }

  void check_snapshot(const Snapshot& snapshot) {
    if (std::memcmp(raw(snapshot.array).bytes(), raw(snapshot.elements).bytes(), storage(snapshot.elements).bytes) !=
        0) {
      entries[slots.at(slots.index_of(snapshot.array)).last_write].tampered = true;
    }
  }

  PoolVector<Watch> watches_;
  std::vector<Snapshot> snapshots_;
  std::optional<ValueTable<NDArray, Identity::contents>> exposed_copies_;
  std::vector<std::shared_ptr<const OpDef>> custom_ops_;
};

}  // namespace ndtape::detail
