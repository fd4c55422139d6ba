#pragma once

// The innermost loops of reductions. A pass maps each element of a tile to a term and combines each group's terms.

#include <cstdint>

namespace ndtape::detail::cpu {

/// `count` elements of each of some groups; neither number is zero. Going along, a group's elements are adjacent and
/// groups are `stride` elements apart. Going across, it is the other way round.
template <class T> struct GroupTile {
  const T* data;
  std::int64_t stride, groups, count;
};

/// What terms depend on, with one entry per group. Null stands for 0, or for a scale of 1.
template <class T> struct GroupValues {
  const T* origin = nullptr;
  const T* scale = nullptr;
  const T* offset = nullptr;
};

template <class T> struct Pass {
  using Fold = void (*)(const GroupTile<T>&, const GroupValues<T>&, T* results);

  /// Both write one result per group.
  Fold along, across;
  /// Combines partial results, going across. It may write over the first of them.
  Fold merge;
};

/// Writes each term, to a tile that lies as the input does but for its stride.
template <class T> struct MapPass {
  using Map = void (*)(const GroupTile<T>&, const GroupValues<T>&, T* out, std::int64_t out_stride);

  Map along, across;
};

template <class T> struct Passes {
  /// The most elements of a group that one call should add up, going along, for the sum to be accurate.
  std::int64_t block;
  Pass<T> sum, max, min;
  /// The product of x, and that of max(|x|, 1), which no product of some of the elements exceeds.
  Pass<T> product, growth;
  /// The sums of (x - origin) scale, of ((x - origin) scale - offset)², and of exp(x - origin).
  Pass<T> deviations, squares, exponentials;
  /// The first index at which x is the origin or NaN, or else infinity.
  Pass<T> first_match;
  /// exp(x - origin) scale, x scale, and x - origin - offset.
  MapPass<T> scaled_exponential, scaled, shifted;
  /// Replaces each of some adjacent numbers by its logarithm.
  void (*take_logarithms)(T* values, std::int64_t count);
};

enum class IntegerReduction : std::uint8_t { sum, prod, max, min, any, all };

/// The passes of the current SIMD target, for float or double.
template <class T> const Passes<T>& passes();
template <> const Passes<float>& passes();
template <> const Passes<double>& passes();

}  // namespace ndtape::detail::cpu
