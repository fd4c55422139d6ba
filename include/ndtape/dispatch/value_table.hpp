#pragma once

// How tapes, tracers, graphs and substitutions know arrays: by their storage, so that views need no rules, and where
// that is too coarse also by their region of it and its version.

#include <cstdint>
#include <type_traits>
#include <utility>

#include "ndtape/core/ndarray.hpp"
#include "ndtape/core/pool.hpp"

namespace ndtape::detail {

inline constexpr std::int32_t no_index = -1;

/// What two arrays must share to have one entry: their storage; their layout too; and also the writes so far.
enum class Identity : std::uint8_t { storage, region, contents };

/// A value for each array that has been added. It keeps no array alive. Entries are numbered in the order of adding.
template <class Value, Identity By = Identity::storage> class ValueTable {
 public:
  explicit ValueTable(std::size_t capacity = 8) : buckets_(2 * capacity, no_index) { entries_.reserve(capacity); }

  /// The entry's number, or `no_index`.
  std::int32_t index_of(const NDArray& x) const noexcept {
    const std::uint64_t hash = hash_of(x);
    std::int32_t index = buckets_[bucket_of(hash)];
    while (index != no_index && !matches(entries_[index], hash, x)) index = entries_[index].next_in_bucket;
    return index;
  }
  bool contains(const NDArray& x) const noexcept { return index_of(x) != no_index; }
  /// Null where there is none. Adding to the table moves the values.
  Value* find(const NDArray& x) noexcept { return const_cast<Value*>(std::as_const(*this).find(x)); }
  const Value* find(const NDArray& x) const noexcept {
    const std::int32_t index = index_of(x);
    return index != no_index ? &entries_[index].value : nullptr;
  }

  /// Adds an entry for an array that has none, and gives its number.
  std::int32_t add(const NDArray& x, Value value = {}) {
    if (entries_.size() == buckets_.size()) grow();
    const std::uint64_t hash = hash_of(x);
    std::int32_t& bucket = buckets_[bucket_of(hash)];
    entries_.push_back({hash, bucket, place_of(x), std::move(value)});
    return bucket = size() - 1;
  }
  /// The value for `x`, which is added if there is none.
  Value& operator[](const NDArray& x) {
    const std::int32_t index = index_of(x);
    return at(index != no_index ? index : add(x));
  }

  Value& at(std::int32_t index) noexcept { return entries_[index].value; }
  const Value& at(std::int32_t index) const noexcept { return entries_[index].value; }
  std::int32_t size() const noexcept { return static_cast<std::int32_t>(entries_.size()); }

 private:
  struct Region {
    std::uint64_t id, version;
    Layout layout;
  };
  struct Whole {};
  using Place = std::conditional_t<By == Identity::storage, Whole, Region>;
  struct Entry {
    std::uint64_t hash;
    std::int32_t next_in_bucket;
    [[no_unique_address]] Place place;
    Value value;
  };

  static std::uint64_t version(const NDArray& x) noexcept { return By == Identity::contents ? version_of(x) : 0; }
  static std::uint64_t hash_of(const NDArray& x) noexcept {
    if constexpr (By == Identity::storage) return storage(x).id;
    const auto region = static_cast<std::uint64_t>(raw(x).offset) * 31 + static_cast<std::uint64_t>(raw(x).size);
    return storage(x).id + ((region * 31 + version(x)) * 0x9e3779b97f4a7c15 >> 32);
  }
  static Place place_of([[maybe_unused]] const NDArray& x) {
    if constexpr (By == Identity::storage) {
      return {};
    } else {
      return {storage(x).id, version(x), raw(x)};
    }
  }
  static bool matches(const Entry& entry, std::uint64_t hash, [[maybe_unused]] const NDArray& x) noexcept {
    if constexpr (By == Identity::storage) {
      return entry.hash == hash;
    } else {
      const auto& [id, writes, layout] = entry.place;
      return entry.hash == hash && id == storage(x).id && writes == version(x) && layout == raw(x);
    }
  }

  // Ids mostly come in sequence, so neighbours share cache lines. Chains keep such runs from slowing a miss.
  std::size_t bucket_of(std::uint64_t hash) const noexcept {
    return (hash + (hash >> 7) + (hash >> 16)) & (buckets_.size() - 1);
  }
  void grow() {
    buckets_.assign(4 * entries_.size(), no_index);
    for (std::int32_t index = 0; index < size(); ++index)
      entries_[index].next_in_bucket = std::exchange(buckets_[bucket_of(entries_[index].hash)], index);
  }

  /// A power of two of them.
  PoolVector<std::int32_t> buckets_;
  PoolVector<Entry> entries_;
};

}  // namespace ndtape::detail
