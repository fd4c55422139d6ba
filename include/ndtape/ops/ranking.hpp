#pragma once

// The two kernels that compare elements, on which sorting, scatters and repeats build.

#include <cstdint>

#include "ndtape/ops/arithmetic.hpp"
#include "ndtape/ops/logic.hpp"
#include "ndtape/ops/shape_rules.hpp"
#include "ndtape/ops/views.hpp"

namespace ndtape {

struct SearchOptions {
  /// Whether a value goes after those that equal it, and not before them.
  bool right = false;
};

namespace detail {

/// Of the op that gives the first `count` indices that would sort each row.
struct RankingParams {
  std::int64_t count = 0;
  bool descending = false;
  void fields(Fields& field) {
    field.required("count", count);
    field("descending", descending);
  }
};

struct SearchParams {
  bool right = false;
  void fields(Fields& field) { field("right", right); }
};

}  // namespace detail

namespace detail::ops {

struct Ordering : Definition {
  static constexpr Kinds accepts = ordered_kinds;
  static constexpr bool batches_leading_axes = true;
};

inline Shape first_of(const Shape& shape, int axis, std::int64_t count) {
  if (count < 0 || (shape[axis] != unknown_size && count > shape[axis]))
    refuse("cannot choose {} of the elements along axis {} of {}", count, axis, shape);
  return with_size(shape, axis, count);
}

struct RankRows : Ordering {
  static constexpr std::string_view name = "rank_rows";
  using Params = RankingParams;
  static DType result_type(DType) { return DType::int64; }
  static Shape shape(Inputs in, const Params& p) { return first_of(in[0].shape(), -1, p.count); }
};

inline NDArray ranked(const NDArray& x, int axis, std::int64_t count, bool descending) {
  return moveaxis(apply_with<RankRows>({count, descending}, moveaxis(x, axis, -1)), -1, axis).contiguous();
}

struct SearchSorted : Ordering {
  static constexpr std::string_view name = "searchsorted";
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(0);
  using Params = SearchParams;
  static DType result_type(DType) { return DType::int64; }
  static Shape shape(Inputs in, const Params&) {
    const Shape &sorted = in[0].shape(), &values = in[1].shape();
    if (is_complex(in[1].dtype())) refuse("it is not defined for {}", in[1].dtype());
    if (sorted.rank() != 1 &&
        (sorted.empty() || values.empty() || !shapes_agree(without_axis(sorted, -1), without_axis(values, -1)))) {
      refuse("a sorted array of {} is no vector, and has no row for each of the values {}", sorted, values);
    }
    return values;
  }
};

using RankingOps = OpList<RankRows, SearchSorted>;

}  // namespace detail::ops

/// The position at which each value would keep `sorted` in order. That is a vector, or has a row for each of `values`.
inline NDArray searchsorted(const NDArray& sorted, const NDArray& values, const SearchOptions& options = {}) {
  return detail::apply_with<detail::ops::SearchSorted>({options.right}, sorted, values);
}

}  // namespace ndtape
