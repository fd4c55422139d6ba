#pragma once

// NaN counts as larger than any number, and equal elements keep their order.

#include <cstdint>
#include <vector>

#include "ndtape/ops/ranking.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ndtape/ops/scatter.hpp"

namespace ndtape {

struct SortOptions {
  bool descending = false;
};

struct TopkOptions {
  int axis = -1;
  /// Otherwise the smallest are chosen.
  bool largest = true;
};

struct TopkResult {
  NDArray values, indices;
};

struct UniqueResult {
  NDArray values;
  /// Where each value first occurs, in C order.
  NDArray indices;
  /// For each element, in the array's shape, the position of its value.
  NDArray inverse;
  NDArray counts;
};

namespace detail::ops {

struct Sort : Ordering {
  static constexpr std::string_view name = "sort";
  struct Params : SortOptions {
    int axis = -1;
    void fields(Fields& field) {
      field("axis", axis);
      field("descending", descending);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    normalize_axis(p.axis, in[0].rank());
    return in[0].shape();
  }
  static NDArray order(const NDArray& x, const Params& p) { return ranked(x, p.axis, x.shape()[p.axis], p.descending); }
  static NDArray compose(Inputs in, const Params& p) { return take_along_axis(in[0], order(in[0], p), p.axis); }
};

struct ArgSort : Sort {
  static constexpr std::string_view name = "argsort";
  static DType result_type(DType) { return DType::int64; }
  static NDArray compose(Inputs in, const Params& p) { return order(in[0], p); }
};

struct Topk : Ordering {
  static constexpr std::string_view name = "topk";
  static constexpr bool any_rank = true;
  struct Params : TopkOptions {
    std::int64_t k = 1;
    void fields(Fields& field) {
      field.required("k", k);
      field("axis", axis);
      field("largest", largest);
    }
  };
  static DType result_type(DType dtype, const Params&, int output) { return output == 0 ? dtype : DType::int64; }
  static std::vector<Shape> shapes(Inputs in, const Params& p) {
    return {2, in[0].rank() < 0 ? Shape::unknown() : first_of(in[0].shape(), p.axis, p.k)};
  }
  static Arrays compose(Inputs in, const Params& p) {
    const NDArray indices = ranked(in[0], p.axis, p.k, p.largest);
    return {take_along_axis(in[0], indices, p.axis), indices};
  }
};

struct Median : Choice {
  static constexpr std::string_view name = "median";
  static constexpr bool needs_float = true;
  static NDArray compose(Inputs in, const Params& p) {
    const AxisSet reduced(p.axes, in[0].rank());
    NDArray x = in[0];
    for (int axis = x.rank() - 1; axis >= 0; --axis) x = reduced.contains(axis) ? moveaxis(x, axis, -1) : x;
    const Shape result = shape(in, p);
    const std::int64_t count = reduced_count(in[0].shape(), p.axes);
    if (count == 0) return zeros(result, x.dtype());
    const NDArray rows = reshape(x, {element_count(result), count}), order = apply_with<ArgSort>({}, rows);
    const auto at = [&](std::int64_t rank) { return take_along_axis(rows, order(all(), rank, newaxis), 1); };
    const NDArray middle = count % 2 == 1 ? at(count / 2) : at(count / 2 - 1) * 0.5 + at(count / 2) * 0.5,
                  last = at(-1);
    return reshape(where(isnan(last), last, middle), result);
  }
};

struct Unique : Ordering {
  static constexpr std::string_view name = "unique";
  static constexpr bool any_rank = true;
  static DType result_type(DType dtype, const Params&, int output) { return output == 0 ? dtype : DType::int64; }
  static std::vector<Shape> shapes(Inputs in, const Params&) {
    return {{unknown_size}, {unknown_size}, in[0].shape(), {unknown_size}};
  }
  static Arrays compose(Inputs in, const Params&) {
    const NDArray x = flatten(in[0]), order = apply_with<ArgSort>({}, x), sorted = take(x, order, 0);
    const NDArray earlier = roll(sorted, 1, 0);
    const NDArray starts = (arange(x.size()) == 0) | ((sorted != earlier) & !isnan(earlier));
    const NDArray groups = cumsum(starts, 0) - 1, first = take(order, flatten(argwhere(starts)), 0);
    return {take(x, first, 0), first, reshape(scatter_update(groups, order, groups), in[0].shape()),
            segment_sum(ones_like(groups), groups, first.size())};
  }
};

using SortingOps = OpList<Sort, ArgSort, Topk, Median, Unique>;

}  // namespace detail::ops

/// A copy of `x` sorted along an axis.
inline NDArray sort(const NDArray& x, int axis = -1, const SortOptions& options = {}) {
  return detail::apply_with<detail::ops::Sort>({options, axis}, x);
}

/// The indices that sort `x` along an axis.
inline NDArray argsort(const NDArray& x, int axis = -1, const SortOptions& options = {}) {
  return detail::apply_with<detail::ops::ArgSort>({options, axis}, x);
}

/// The `k` largest elements along an axis, the largest first.
inline TopkResult topk(const NDArray& x, std::int64_t k, const TopkOptions& options = {}) {
  const std::vector<NDArray> y = detail::ops::apply_all<detail::ops::Topk>({options, k}, x);
  return {y[0], y[1]};
}

/// The middle element over these axes, or the mean of the middle two; NaN if there is one.
inline NDArray median(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {}) {
  return detail::ops::reduce<detail::ops::Median>(x, axes, options);
}

/// The distinct elements in rising order. All NaNs count as one.
inline UniqueResult unique(const NDArray& x) {
  const std::vector<NDArray> y = detail::ops::apply_all<detail::ops::Unique>({}, x);
  return {y[0], y[1], y[2], y[3]};
}

/// The indices of the non-zero elements in C order, as one array for each axis.
inline std::vector<NDArray> nonzero(const NDArray& x) {
  return detail::on_behalf_of("nonzero", [&] {
    const NDArray rows = argwhere(x);
    if (x.rank() < 1) detail::refuse("the array's rank must be known, and 1 or more");
    std::vector<NDArray> indices;
    for (int axis = 0; axis < x.rank(); ++axis) indices.push_back(rows(all(), axis));
    return indices;
  });
}

}  // namespace ndtape
