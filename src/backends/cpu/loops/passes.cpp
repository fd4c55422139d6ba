#include "backends/cpu/loops/passes.hpp"

#include <algorithm>
#include <limits>

#include "backends/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/passes.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

template <class T> struct PassesFor {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr D d{};
  static constexpr int64_t lanes = lane_count<D>;
  static constexpr T infinity = std::numeric_limits<T>::infinity();
  /// The most terms that are added one after another.
  static constexpr int64_t longest_chain = 64;

  /// Loads and stores `width` lanes, which are all of them if `Whole`.
  template <bool Whole> static HWY_INLINE V load(const T* from, int64_t width) {
    return Whole ? hn::LoadU(d, from) : load_partial(d, from, width);
  }
  template <bool Whole> static HWY_INLINE void store(V v, T* to, int64_t width) {
    Whole ? hn::StoreU(v, d, to) : store_partial(v, d, to, width);
  }

  /// The element need not exist.
  static HWY_INLINE void prefetch(const T* data, int64_t at) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const T*>(reinterpret_cast<std::uintptr_t>(data) + at * sizeof(T)));
  }

  /// Each lane's entries of `GroupValues`.
  struct Values {
    static HWY_INLINE Values of_group(const GroupValues<T>& all, int64_t group) {
      const auto entry = [&](const T* entries, T usual) { return entries != nullptr ? entries[group] : usual; };
      return {hn::Set(d, entry(all.origin, 0)), hn::Set(d, entry(all.scale, 1)), hn::Set(d, entry(all.offset, 0))};
    }
    template <bool Whole> static HWY_INLINE Values of_groups(const GroupValues<T>& all, int64_t first, int64_t width) {
      return {all.origin != nullptr ? load<Whole>(all.origin + first, width) : hn::Zero(d),
              all.scale != nullptr ? load<Whole>(all.scale + first, width) : hn::Set(d, T{1}),
              all.offset != nullptr ? load<Whole>(all.offset + first, width) : hn::Zero(d)};
    }

    V origin, scale, offset;
  };

  // Terms, from an element and its index in the group.
  using Term = V (*)(V x, V index, const Values&);
  static HWY_INLINE V itself(V x, V, const Values&) { return x; }
  static HWY_INLINE V size_from_one(V x, V, const Values&) { return math::at_least(hn::Abs(x), hn::Set(d, T{1})); }
  static HWY_INLINE V deviation(V x, V, const Values& of) { return hn::MulSub(x, of.scale, of.origin * of.scale); }
  static HWY_INLINE V square(V x, V index, const Values& of) {
    const V centred = deviation(x, index, of) - of.offset;
    return centred * centred;
  }
  static HWY_INLINE V exponential(V x, V, const Values& of) { return math::capped_exp(d, x - of.origin); }
  static HWY_INLINE V scaled_exponential(V x, V index, const Values& of) {
    return exponential(x, index, of) * of.scale;
  }
  static HWY_INLINE V scaled(V x, V, const Values& of) { return x * of.scale; }
  static HWY_INLINE V shifted(V x, V, const Values& of) { return x - of.origin - of.offset; }
  static HWY_INLINE auto is_match(V x, V target) { return hn::Or(x == target, hn::IsNaN(x)); }
  static HWY_INLINE V index_of_match(V x, V index, const Values& of) {
    return hn::IfThenElse(is_match(x, of.origin), index, hn::Set(d, infinity));
  }

  // Ways to combine terms.
  struct Sum {
    static constexpr T identity = 0;
    static HWY_INLINE V of(V a, V b) { return a + b; }
    static HWY_INLINE T of_lanes(V v) { return hn::GetLane(hn::SumOfLanes(d, v)); }
  };
  struct Product {
    static constexpr T identity = 1;
    static HWY_INLINE V of(V a, V b) { return a * b; }
    static HWY_INLINE T of_lanes(V v) {
      T factors[lanes];
      hn::StoreU(v, d, factors);
      for (int64_t half = lanes / 2; half > 0; half /= 2) {
        for (int64_t i = 0; i < half; ++i) factors[i] *= factors[i + half];
      }
      return factors[0];
    }
  };
  template <bool Largest> struct Extreme {
    static constexpr T identity = Largest ? -infinity : infinity;
    static HWY_INLINE V of(V a, V b) { return Largest ? maximum(d, b, a) : minimum(d, b, a); }
    static HWY_INLINE T of_lanes(V v) {
      if (HWY_UNLIKELY(!hn::AllFalse(d, hn::IsNaN(v)))) return std::numeric_limits<T>::quiet_NaN();
      return hn::GetLane(Largest ? hn::MaxOfLanes(d, v) : hn::MinOfLanes(d, v));
    }
  };
  struct Earliest {
    static constexpr T identity = infinity;
    static HWY_INLINE V of(V a, V b) { return hn::Min(a, b); }
    static HWY_INLINE T of_lanes(V v) { return hn::GetLane(hn::MinOfLanes(d, v)); }
  };

  /// Combines the terms of `count` vectors that lie `stride` apart, lane by lane. Leaves `index` at the next vector's.
  template <Term F, class Combine, bool Whole>
  static HWY_INLINE V fold(const T* x, int64_t stride, int64_t count, int64_t width, const Values& values, V& index,
                           T index_step) {
    const V step = hn::Set(d, index_step), identity = hn::Set(d, Combine::identity);
    // Four chains hide the latency of combining.
    V chains[] = {identity, identity, identity, identity};
    int64_t i = 0;
    if (count >= 4) {
      for (; i + 4 <= count; i += 4) {
        HWY_UNROLL(4)
        for (int chain = 0; chain < 4; ++chain, index += step) {
          chains[chain] = Combine::of(chains[chain], F(load<Whole>(x + (i + chain) * stride, width), index, values));
        }
      }
      chains[0] = Combine::of(Combine::of(chains[0], chains[1]), Combine::of(chains[2], chains[3]));
    }
    HWY_UNROLL(1)
    for (; i < count; ++i, index += step) {
      chains[0] = Combine::of(chains[0], F(load<Whole>(x + i * stride, width), index, values));
    }
    return chains[0];
  }

  template <Term F, class Combine> static void along(const GroupTile<T>& tile, const GroupValues<T>& all, T* results) {
    const auto [data, stride, groups, count] = tile;
    const int64_t rest = count & (lanes - 1), whole = count - rest;
    for (int64_t group = 0; group < groups; ++group) {
      const T* x = data + group * stride;
      const Values values = Values::of_group(all, group);
      V index = hn::Iota(d, T{0});
      V total = hn::Set(d, Combine::identity);
      for (int64_t first = 0; first < whole; first += 4 * longest_chain * lanes) {
        const int64_t vectors = std::min((whole - first) / lanes, 4 * longest_chain);
        total = Combine::of(total, fold<F, Combine, true>(x + first, lanes, vectors, lanes, values, index, lanes));
      }
      if (rest > 0) {
        const V terms = F(load_partial(d, x + whole, rest), index, values);
        total = Combine::of(total, hn::IfThenElse(hn::FirstN(d, rest), terms, hn::Set(d, Combine::identity)));
      }
      results[group] = Combine::of_lanes(total);
    }
  }

  /// As `along<index_of_match, Earliest>`, but skips what is before the first match cheaply, and stops at it.
  static void first_match_along(const GroupTile<T>& tile, const GroupValues<T>& all, T* results) {
    const auto [data, stride, groups, count] = tile;
    for (int64_t group = 0; group < groups; ++group) {
      const T* x = data + group * stride;
      const V target = hn::Set(d, all.origin[group]);
      const auto matches = [&](int64_t at) HWY_ATTR { return is_match(hn::LoadU(d, x + at), target); };
      int64_t first = 0;
      for (; first + 4 * lanes <= count; first += 4 * lanes) {
        const auto low = hn::Or(matches(first), matches(first + lanes));
        if (!hn::AllFalse(d, hn::Or(low, hn::Or(matches(first + 2 * lanes), matches(first + 3 * lanes))))) break;
      }
      along<index_of_match, Earliest>({x + first, 0, 1, std::min(count - first, 4 * lanes)}, {all.origin + group},
                                      results + group);
      results[group] += static_cast<T>(first);
    }
  }

  /// Calls `f.operator()<Whole>(first, width)` for each vector's worth of `size` elements.
  template <class F> static HWY_INLINE void for_each_vector(int64_t size, const F& f) {
    int64_t first = 0;
    for (; first + lanes <= size; first += lanes) f.template operator()<true>(first, lanes);
    if (lanes > 1 && first < size) f.template operator()<false>(first, size - first);
  }

  /// Folds four adjacent vectors of groups together. Rows that are a power of two apart evict each other from the
  /// cache, so each line must be used up at one visit.
  template <Term F, class Combine>
  static HWY_INLINE void across_lines(const GroupTile<T>& tile, const GroupValues<T>& all, int64_t first, T* results) {
    const V identity = hn::Set(d, Combine::identity);
    V chains[] = {identity, identity, identity, identity}, index = hn::Zero(d);
    // An implicit constructor of Values would not be compiled for the target.
    const auto values_at = [&](int v)
                               HWY_ATTR { return Values::template of_groups<true>(all, first + v * lanes, lanes); };
    const Values values[] = {values_at(0), values_at(1), values_at(2), values_at(3)};
    for (int64_t i = 0; i < tile.count; ++i, index += hn::Set(d, T{1})) {
      const T* const row = tile.data + (i * tile.stride + first);
      HWY_UNROLL(4)
      for (int v = 0; v < 4; ++v)
        chains[v] = Combine::of(chains[v], F(hn::LoadU(d, row + v * lanes), index, values[v]));
    }
    HWY_UNROLL(4)
    for (int v = 0; v < 4; ++v) hn::StoreU(chains[v], d, results + first + v * lanes);
  }

  template <Term F, class Combine>
  static void across(const GroupTile<T>& given, const GroupValues<T>& shared, T* results) {
    const GroupTile<T> tile = given;
    const GroupValues<T> all = shared;
    int64_t done = 0;
    for (; tile.count <= longest_chain && done + 4 * lanes <= tile.groups; done += 4 * lanes)
      across_lines<F, Combine>(tile, all, done, results);
    for_each_vector(tile.groups - done, [&]<bool Whole>(int64_t at, int64_t width) HWY_ATTR {
      const int64_t first = done + at;
      const Values values = Values::template of_groups<Whole>(all, first, width);
      V index = hn::Zero(d);
      const V total = fold<F, Combine, Whole>(tile.data + first, tile.stride, tile.count, width, values, index, 1);
      store<Whole>(total, results + first, width);
    });
  }

  template <Term F, bool Across>
  static void map(const GroupTile<T>& given, const GroupValues<T>& shared, T* out, int64_t out_stride) {
    const GroupTile<T> tile = given;
    const GroupValues<T> all = shared;
    for (int64_t row = 0; row < (Across ? tile.count : tile.groups); ++row) {
      const Values of_row = Values::of_group(all, Across ? 0 : row);
      for_each_vector(Across ? tile.groups : tile.count, [&]<bool Whole>(int64_t first, int64_t width) HWY_ATTR {
        const Values values = Across ? Values::template of_groups<Whole>(all, first, width) : of_row;
        const V x = load<Whole>(tile.data + (row * tile.stride + first), width);
        // The next tile usually follows this one, and can come from memory while the exponentials are computed.
        if constexpr (F == scaled_exponential && !Across) {
          prefetch(tile.data, (tile.groups + row) * tile.stride + first);
          prefetch(out, (tile.groups + row) * out_stride + first);
        }
        store<Whole>(F(x, hn::Zero(d), values), out + (row * out_stride + first), width);
      });
    }
  }

  static void take_logarithms(T* values, int64_t count) {
    for_each_vector(count, [&]<bool Whole>(int64_t first, int64_t width) HWY_ATTR {
      store<Whole>(log(d, load<Whole>(values + first, width)), values + first, width);
    });
  }

  template <Term F, class Combine> static constexpr Pass<T> pass() {
    return {along<F, Combine>, across<F, Combine>, across<itself, Combine>};
  }
  template <Term F> static constexpr MapPass<T> map_pass() { return {map<F, false>, map<F, true>}; }

  static constexpr Passes<T> all() {
    return {.block = 16 * longest_chain * lanes,
            .sum = pass<itself, Sum>(),
            .max = pass<itself, Extreme<true>>(),
            .min = pass<itself, Extreme<false>>(),
            .product = pass<itself, Product>(),
            .growth = pass<size_from_one, Product>(),
            .deviations = pass<deviation, Sum>(),
            .squares = pass<square, Sum>(),
            .exponentials = pass<exponential, Sum>(),
            .first_match = {first_match_along, across<index_of_match, Earliest>, nullptr},
            .scaled_exponential = map_pass<scaled_exponential>(),
            .scaled = map_pass<scaled>(),
            .shifted = map_pass<shifted>(),
            .take_logarithms = take_logarithms};
  }
};

template <class T> constexpr Passes<T> table = PassesFor<T>::all();

const Passes<float>* float_passes() { return &table<float>; }
const Passes<double>* double_passes() { return &table<double>; }

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(float_passes);
HWY_EXPORT(double_passes);

template <> const Passes<float>& passes() { return *HWY_DYNAMIC_DISPATCH(float_passes)(); }
template <> const Passes<double>& passes() { return *HWY_DYNAMIC_DISPATCH(double_passes)(); }

}  // namespace ndtape::detail::cpu
#endif
