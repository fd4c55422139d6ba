// Sorting and searching. A row is ranked by sorting 64-bit words, each with a key above its position.

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/dense.hpp"
#include "ndtape/core/pool.hpp"
#include "ndtape/ops/ranking.hpp"
#include "runtime/visit_dtype.hpp"

// Only after simd.hpp.
#include <hwy/contrib/sort/vqsort.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sorting.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

using std::uint64_t;

/// An unsigned integer that orders as `x` does. NaN comes last, and the zeros are equal.
template <class T> HWY_INLINE auto key_of(T x) {
  using Key = hwy::UnsignedFromSize<std::max<std::size_t>(sizeof(T), 4)>;
  constexpr Key sign = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<Key>(x + T{0});
    return std::isnan(x) ? ~Key{0} : (bits & sign) != 0 ? ~bits : bits | sign;
  } else {
    return static_cast<Key>(convert<Key>(x) ^ (std::is_signed_v<T> ? sign : 0));
  }
}

template <class T, class Key> void write_keys(const void* row, int64_t size, Key flip, Key* HWY_RESTRICT keys) {
  const T* HWY_RESTRICT x = static_cast<const T*>(row);
  for (int64_t i = 0; i < size; ++i) keys[i] = key_of(x[i]) ^ flip;
}

/// The words are distinct.
void sort_words(const hwy::Sorter& sorter, uint64_t* words, int64_t count) {
  constexpr int64_t few = HWY_TARGET == HWY_AVX3 ? 64 : 32;
  if (count > few) return sorter(words, static_cast<std::size_t>(count), hwy::SortAscending());
  // A word's place is the number of smaller ones, which takes no branch to count.
  HWY_ALIGN uint64_t given[few];
  const int64_t padded = (count + 7) / 8 * 8;
  for (int64_t i = 0; i < padded; ++i) given[i] = i < count ? words[i] : ~uint64_t{0};
  for (int64_t first = 0; first < count; first += 8) {
    int64_t places[8] = {};
    for (int64_t j = 0; j < count; ++j) {
      HWY_UNROLL(1)
      for (int i = 0; i < 8; ++i) places[i] += given[j] < given[first + i] ? 1 : 0;
    }
    for (int64_t i = 0; i < std::min<int64_t>(8, count - first); ++i) words[places[i]] = given[first + i];
  }
}

template <class Key> class Ranker {
 public:
  explicit Ranker(int64_t size)
      : keys({size}),
        words_({size}),
        size_(size),
        position_bits_(static_cast<int>(std::bit_width(static_cast<uint64_t>(size)))) {}

  /// Writes the positions of the `count` least keys, in order.
  void rank(int64_t count, int64_t* positions) const {
    const Key* HWY_RESTRICT all = keys.begin();
    uint64_t* const words = words_.begin();
    const int64_t size = size_;
    const int bits = position_bits_;
    Key least = 0, most = ~Key{0};
    if (8 * sizeof(Key) + bits > 64) {
      std::swap(least, most);
      for (int64_t i = 0; i < size; ++i) {
        least = std::min(least, all[i]);
        most = std::max(most, all[i]);
      }
    }
    const int dropped = std::max(static_cast<int>(std::bit_width(static_cast<Key>(most - least))) + bits - 64, 0);
    const auto word = [=](int64_t i) { return uint64_t{all[i] - least} >> dropped << bits | static_cast<uint64_t>(i); };
    int64_t candidates = 0;
    if (8 * count > size || size < 2 * group_unit) {
      for (; candidates < size; ++candidates) words[candidates] = word(candidates);
    } else {
      const Key bound = bound_on(count);
      for (int64_t first = 0; first < size; first += group_unit) {
        const int64_t end = std::min(first + group_unit, size);
        std::uint32_t chosen = 0;
        if (end - first == group_unit) {
          for (int i = 0; i < group_unit; ++i) chosen |= (all[first + i] <= bound ? 1U : 0U) << i;
        } else {
          chosen = (1U << (end - first)) - 1;
        }
        for (; chosen != 0; chosen &= chosen - 1) words[candidates++] = word(first + std::countr_zero(chosen));
      }
    }
    sort_words(sorter_, words, candidates);
    const uint64_t mask = (uint64_t{1} << bits) - 1;
    // Keys that differ only in the bits that were dropped are sorted again by those.
    for (int64_t first = 0, end = 1; dropped > 0 && first < count; first = end++) {
      while (end < candidates && (words[end] ^ words[first]) <= mask) ++end;
      if (end - first == 1) continue;
      std::sort(words + first, words + end,
                [&](uint64_t a, uint64_t b) { return std::pair(all[a & mask], a) < std::pair(all[b & mask], b); });
    }
    for (int64_t i = 0; i < count; ++i) positions[i] = static_cast<int64_t>(words[i] & mask);
  }

  Buffer<Key> keys;

 private:
  static constexpr int64_t group_unit = 32;

  /// A key that at least `count` others do not exceed, and as a rule few more: one of the minima of some groups.
  Key bound_on(int64_t count) const {
    const int64_t groups = (2 * count + group_unit - 1) / group_unit * group_unit;
    PoolVector<Key> minima(keys.begin(), keys.begin() + groups);
    Key* HWY_RESTRICT least = minima.data();
    for (int64_t first = groups; first + groups <= size_; first += groups) {
      const Key* HWY_RESTRICT next = keys.begin() + first;
      for (int64_t i = 0; i < groups; ++i) least[i] = std::min(least[i], next[i]);
    }
    if (groups > 4 * group_unit) {
      std::nth_element(least, least + count - 1, least + groups);
      return least[count - 1];
    }
    Key bound = ~Key{0};
    for (int64_t first = 0; first < groups; first += group_unit) {
      Key ranks[group_unit] = {};
      for (int64_t j = 0; j < groups; ++j) {
        HWY_UNROLL(1)
        for (int i = 0; i < group_unit; ++i) ranks[i] += least[j] <= least[first + i] ? 1 : 0;
      }
      for (int i = 0; i < group_unit; ++i)
        bound = std::min(bound, ranks[i] >= static_cast<Key>(count) ? least[first + i] : ~Key{0});
    }
    return bound;
  }

  Buffer<uint64_t> words_;
  hwy::Sorter sorter_;
  int64_t size_;
  int position_bits_;
};

template <class Key, class TypeSet> void rank_with(const KernelCall& call, TypeSet types) {
  const auto& p = params<RankingParams>(call);
  const DType dtype = call.input(0).dtype == DType::boolean ? DType::uint8 : call.input(0).dtype;
  const NDArray x = dense_input(call, 0, dtype);
  const int64_t size = x.shape()[-1];
  void (*keys_of)(const void*, int64_t, Key, Key*) = nullptr;
  visit_dtype(types, dtype, [&]<class T>(T) { keys_of = write_keys<T, Key>; });
  share_work(call.output().size / p.count, 8 * size, [&](int64_t begin, int64_t end) {
    const Ranker<Key> ranker(size);
    for (int64_t row = begin; row < end; ++row) {
      keys_of(raw(x).bytes() + row * size * item_size(dtype), size, p.descending ? ~Key{0} : 0, ranker.keys.begin());
      ranker.rank(p.count, call.output().data<int64_t>() + row * p.count);
    }
  });
}

void rank_rows(const KernelCall& call) {
  if (item_size(call.input(0).dtype) == 8) return rank_with<uint64_t>(call, Types<int64_t, uint64_t, double>());
  rank_with<std::uint32_t>(
      call, Types<std::int8_t, std::int16_t, std::int32_t, std::uint8_t, std::uint16_t, std::uint32_t, float>());
}

/// Several searches go in step and without branches, so that their reads of memory overlap.
template <class T>
void search(const T* sorted, int64_t size, const T* values, int64_t count, bool right, int64_t* found) {
  constexpr int64_t together = 16;
  for (int64_t first = 0; first < count; first += together) {
    decltype(key_of(T{})) keys[together];
    int64_t low[together] = {};
    for (int64_t i = 0; i < together; ++i) keys[i] = key_of(values[std::min(first + i, count - 1)]);
    const auto before = [&](int64_t at, int64_t i) {
      const auto key = key_of(sorted[at]);
      return (key < keys[i]) | (right & (key == keys[i]));
    };
    for (int64_t left = size; left > 1; left -= left / 2) {
      for (int64_t i = 0; i < together; ++i) low[i] += left / 2 & -int64_t{before(low[i] + left / 2 - 1, i)};
    }
    for (int64_t i = 0; i < std::min(together, count - first); ++i) found[first + i] = low[i] + before(low[i], i);
  }
}

void searchsorted(const KernelCall& call) {
  const RawArray &table = call.input(0), &out = call.output();
  const int64_t size = table.shape[-1], each = table.shape.rank() == 1 ? out.size : out.shape[-1];
  if (call.input(1).dtype != table.dtype || size == 0) return run_on_reference(call);
  visit_dtype(float_types + Types<std::int32_t, int64_t>(), table.dtype, [&]<class T>(T) {
    const Dense<T> sorted(call, 0), values(call, 1);
    share_work(out.size, 32, [&](int64_t begin, int64_t end) {
      for (int64_t count = 0; begin < end; begin += count) {
        count = std::min(end - begin, each - begin % each);
        search(sorted.begin() + begin / each * size, size, values.begin() + begin, count,
               params<SearchParams>(call).right, out.data<int64_t>() + begin);
      }
    });
  });
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(rank_rows);
HWY_EXPORT(searchsorted);

void add_sorting(const OpTable& table) {
  for_each_type(ordered_types, [&]<class T>(T) {
    table.add_kernel("rank_rows", Backend::cpu, dtype_of<T>, [](const KernelCall& call) {
      HWY_DYNAMIC_DISPATCH(rank_rows)(call);
    });
  });
  for (const DType dtype : {DType::float32, DType::float64, DType::int32, DType::int64})
    table.add_kernel("searchsorted", Backend::cpu, dtype, [](const KernelCall& call) {
      HWY_DYNAMIC_DISPATCH(searchsorted)(call);
    });
}

}  // namespace ndtape::detail::cpu
#endif
