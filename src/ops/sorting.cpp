#include "ndtape/ops/sorting.hpp"

#include "backends/sorting.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ndtape/ops/scatter.hpp"
#include "ops/composing.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

struct Ordering : Definition {
  static constexpr Kinds accepts = ordered_kinds;
};

Shape first_of(const Shape& shape, int axis, int64_t count) {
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

NDArray ranked(const NDArray& x, int axis, int64_t count, bool descending) {
  return moveaxis(apply_with<RankRows>({count, descending}, moveaxis(x, axis, -1)), -1, axis).contiguous();
}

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
    int64_t k = 1;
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
    const int64_t count = reduced_count(in[0].shape(), p.axes);
    if (count == 0) return zeros(result, x.dtype());
    const NDArray rows = reshape(x, {element_count(result), count}), order = argsort(rows);
    const auto at = [&](int64_t rank) { return take_along_axis(rows, order(all(), rank, newaxis), 1); };
    const NDArray middle = count % 2 == 1 ? at(count / 2) : at(count / 2 - 1) * 0.5 + at(count / 2) * 0.5,
                  last = at(-1);
    return reshape(where(isnan(last), last, middle), result);
  }
};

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

struct Unique : Ordering {
  static constexpr std::string_view name = "unique";
  static constexpr bool any_rank = true;
  static DType result_type(DType dtype, const Params&, int output) { return output == 0 ? dtype : DType::int64; }
  static std::vector<Shape> shapes(Inputs in, const Params&) {
    return {{unknown_size}, {unknown_size}, in[0].shape(), {unknown_size}};
  }
  static Arrays compose(Inputs in, const Params&) {
    const NDArray x = flatten(in[0]), order = argsort(x), sorted = take(x, order, 0);
    const NDArray earlier = roll(sorted, 1, 0);
    const NDArray starts = (arange(x.size()) == 0) | ((sorted != earlier) & !isnan(earlier));
    const NDArray groups = cumsum(starts, 0) - 1, first = take(order, flatten(argwhere(starts)), 0);
    return {take(x, first, 0), first, reshape(scatter_update(groups, order, groups), in[0].shape()),
            segment_sum(ones_like(groups), groups, first.size())};
  }
};

}  // namespace
}  // namespace detail::ops

using namespace detail;
using namespace detail::ops;

void detail::add_sorting_ops(OpTable& table) {
  add_family(table, OpList<RankRows, Sort, ArgSort, Topk, Median, SearchSorted, Unique>{});
  reference::add_sorting(table);
}

NDArray sort(const NDArray& x, int axis, const SortOptions& options) { return apply_with<Sort>({options, axis}, x); }

NDArray argsort(const NDArray& x, int axis, const SortOptions& options) {
  return apply_with<ArgSort>({options, axis}, x);
}

TopkResult topk(const NDArray& x, int64_t k, const TopkOptions& options) {
  const Arrays y = apply_all<Topk>({options, k}, x);
  return {y[0], y[1]};
}

NDArray median(const NDArray& x, const Axes& axes, const ReduceOptions& options) {
  return ops::reduce<Median>(x, axes, options);
}

NDArray searchsorted(const NDArray& sorted, const NDArray& values, const SearchOptions& options) {
  return apply_with<SearchSorted>({options.right}, sorted, values);
}

UniqueResult unique(const NDArray& x) {
  const Arrays y = apply_all<Unique>({}, x);
  return {y[0], y[1], y[2], y[3]};
}

std::vector<NDArray> nonzero(const NDArray& x) {
  return on_behalf_of("nonzero", [&] {
    const NDArray rows = argwhere(x);
    if (x.rank() < 1) refuse("the array's rank must be known, and 1 or more");
    Arrays indices;
    for (int axis = 0; axis < x.rank(); ++axis) indices.push_back(rows(all(), axis));
    return indices;
  });
}

}  // namespace ndtape
