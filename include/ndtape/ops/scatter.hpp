#pragma once

// Every form of gather and scatter turns its indices into index arrays for `take` and `put`. A negative index counts
// from the end, and one that is out of range is an error. A scatter gives a new array.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>

#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/extrema.hpp"
#include "ndtape/ops/piecewise.hpp"
#include "ndtape/ops/ranking.hpp"
#include "ndtape/ops/sizes.hpp"

namespace ndtape {

/// What a scatter does with each update. Duplicate indices apply in order, so for `update` the last one wins.
enum class Scatter : std::uint8_t { update, add, sub, mul, div, min, max };

struct OneHotOptions {
  /// The new axis.
  int axis = -1;
  DType dtype = DType::float32;
};

namespace detail::ops {

/// Of the op that is like `put`, and keeps the largest or the smallest of what meets at each place.
struct PutExtremeParams : IndexParams {
  bool largest = true;
  void fields(Fields& field) {
    IndexParams::fields(field);
    field("largest", largest);
  }
};

struct PutExtreme : Put {
  static constexpr std::string_view name = "put_extreme";
  static constexpr Traits traits{};
  static constexpr Kinds accepts = ordered_kinds;
  static constexpr Linearity linearity = Linearity::none;
  using Params = PutExtremeParams;
  static Shape shape(Inputs in, const Params& p) { return Put::shape(in, {p}); }
  static constexpr Saves saves{.inputs = InputSet::all(), .outputs = true};
  /// Ties share the gradient evenly.
  static void gradients(Backward& backward, const Params& p) {
    const NDArray &x = backward.input(0), &values = backward.input(1), &y = backward.output(0);
    const PoolVector<NDArray> indices = saved_indices(backward, 2);
    const NDArray kept = (x == y) | isnan(x), won = (values == take_at(y, indices, p)) | isnan(values);
    const NDArray each = backward.upstream(0) / put_at(kept.astype(y.dtype()), won, indices, {p, true});
    if (backward.needs(0)) backward.add(0, where(kept, each, 0));
    if (backward.needs(1)) backward.add(1, where(won, take_at(each, indices, p), 0));
  }
};

/// Floats as float64, whose range and precision hold a long sum or product of narrower ones.
inline NDArray in_double_if_inexact(const NDArray& x) {
  return is_inexact(x.dtype()) ? in_dtype(x, promote_types(x.dtype(), DType::float64)) : x;
}

/// `x` times or over the product of the updates to each element. They are sorted by their place and multiplied in
/// pairs, fours and so on. That never divides, so zeros are safe at every order of derivative.
inline NDArray scaled_at(const NDArray& x, const NDArray& updates, std::span<const NDArray> indices,
                         const IndexParams& p, bool divides) {
  const NDArray places = take_at(apply<Positions>(x), indices, p),
                order = ranked(flatten(places), 0, places.size(), false);
  const NDArray sorted = take(flatten(places), order, 0);
  NDArray factors = take(flatten(broadcast_to(in_double_if_inexact(updates), places.shape())), order, 0);
  for (std::int64_t gap = 1; gap < sorted.size(); gap *= 2) {
    const Range earlier = range(none, -gap), later = range(gap, none);
    const NDArray product = where(sorted(later) == sorted(earlier), factors(later) * factors(earlier), factors(later));
    factors = concat({factors(range(none, gap)), product});
  }
  const NDArray flat = flatten(x), old = take(flat, sorted, 0);
  const NDArray scaled = in_dtype(divides ? old / factors : old * factors, x.dtype());
  return reshape(put_at(flat, scaled, {&sorted, 1}, {}), x.shape());
}

inline NDArray combine_at(const NDArray& x, const NDArray& updates, std::span<const NDArray> indices,
                          const IndexParams& p, Scatter how) {
  if (how == Scatter::mul || how == Scatter::div) return scaled_at(x, updates, indices, p, how == Scatter::div);
  if (how != Scatter::min && how != Scatter::max)
    return put_at(x, how == Scatter::sub ? -updates : updates, indices, {p, how != Scatter::update});
  const PutExtreme::Params params{p, how == Scatter::max};
  return dispatch(op_of<PutExtreme>(), operands_of(indices, {x, updates}), &params);
}

/// Each form has Params, and from `x` and `indices` the shape that they choose and the index arrays that do so.
struct BySlices {
  using Params = AxisParams;
  static Shape chosen(const NDArray& x, const NDArray& indices, const Params& p) {
    const NDArray* const both[] = {&x, &indices};
    return chosen_shape({both, 2}, 1, {p.axis});
  }
  static Arrays arrays(const NDArray&, const NDArray& indices, const Params&) { return {indices}; }
  static int first_axis(const Params& p) { return p.axis; }
};

struct AlongAxis {
  using Params = AxisParams;
  static Shape chosen(const NDArray& x, const NDArray& indices, const Params& p) {
    if (x.rank() != indices.rank())
      refuse("indices of {} and an array of {} differ in rank", indices.shape(), x.shape());
    return broadcast_shapes(with_size(x.shape(), p.axis, 1), indices.shape());
  }
  static Arrays arrays(const NDArray& x, const NDArray& indices, const Params& p) {
    Arrays arrays;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const std::int64_t size = x.shape()[axis];
      const bool given = axis == normalize_axis(p.axis, x.rank());
      arrays.push_back(given ? indices : reshape(arange(size), along_axis(x.rank(), axis, size)));
    }
    return arrays;
  }
  static int first_axis(const Params&) { return 0; }
};

struct ByCoordinates {
  struct Params {
    int batch_axes = 0;
    void fields(Fields& field) { field("batch_axes", batch_axes); }
  };
  static Shape chosen(const NDArray& x, const NDArray& indices, const Params& p) {
    const Shape &from = x.shape(), &at = indices.shape();
    const int batch = p.batch_axes;
    if (batch < 0 || batch >= at.rank() || std::max<std::int64_t>(at[-1], 0) > from.rank() - batch ||
        !shapes_agree(sub_shape(from, 0, batch), sub_shape(at, 0, batch))) {
      refuse("indices of {} with {} batch axes are no coordinates in {}", at, batch, from);
    }
    if (at[-1] == unknown_size) return Shape::unknown();
    return joined(without_axis(at, -1), sub_shape(from, batch + static_cast<int>(at[-1]), from.rank()));
  }
  /// They are for `x` with a new first axis, so that there is one even for coordinates of no length.
  static Arrays arrays(const NDArray&, const NDArray& indices, const Params& p) {
    const Shape places = without_axis(indices.shape(), -1);
    Arrays arrays{broadcast_to(zeros({}, DType::int64), places)};
    for (int axis = 0; axis < p.batch_axes; ++axis)
      arrays.push_back(reshape(arange(places[axis]), along_axis(places.rank(), axis, places[axis])));
    for (std::int64_t i = 0; i < indices.shape()[-1]; ++i) arrays.push_back(indices(ellipsis, i));
    return arrays;
  }
  static int first_axis(const Params&) { return 0; }
};

template <class Form> inline constexpr bool adds_axis = std::is_same_v<Form, ByCoordinates>;

template <class Form> struct GatherIn : Definition {
  static constexpr std::string_view name = adds_axis<Form> ? "gather_nd" : "take_along_axis";
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(0);
  using Params = typename Form::Params;
  static Shape shape(Inputs in, const Params& p) {
    require_indices(in[1]);
    return Form::chosen(in[0], in[1], p);
  }
  static NDArray compose(Inputs in, const Params& p) {
    return take_at(adds_axis<Form> ? expand_dims(in[0], 0) : in[0], Form::arrays(in[0], in[1], p), {});
  }
};

template <class Form> struct ScatterIn : Definition {
  static constexpr std::string_view name = adds_axis<Form>                  ? "scatter_nd"
                                           : std::is_same_v<Form, BySlices> ? "scatter"
                                                                            : "scatter_along_axis";
  static constexpr Arity arity{3};
  static constexpr InputSet promoted = InputSet::only(0) | InputSet::only(2);
  struct Params : Form::Params {
    Scatter how = Scatter::update;
    void fields(Fields& field) {
      static constexpr std::string_view names[] = {"update", "add", "sub", "mul", "div", "min", "max"};
      Form::Params::fields(field);
      field.choice("how", how, names);
    }
  };
  static DType compute_type(DType dtype, const Params& p) {
    const bool orders = p.how == Scatter::min || p.how == Scatter::max;
    if ((orders && is_complex(dtype)) || (p.how == Scatter::sub && dtype == DType::boolean))
      refuse("this way of combining is not defined for {}", dtype);
    return p.how == Scatter::div && !is_inexact(dtype) ? DType::float64 : dtype;
  }
  static Shape shape(Inputs in, const Params& p) {
    require_indices(in[1]);
    const Shape chosen = Form::chosen(in[0], in[1], p);
    if (chosen.rank() >= 0 && !broadcasts_to(in[2].shape(), chosen))
      refuse("cannot broadcast updates {} to {}", in[2].shape(), chosen);
    return in[0].shape();
  }
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray y = combine_at(adds_axis<Form> ? expand_dims(in[0], 0) : in[0], in[2], Form::arrays(in[0], in[1], p),
                                 {Form::first_axis(p)}, p.how);
    return adds_axis<Form> ? squeeze(y, 0) : y;
  }
};

struct SegmentReduction : Definition {
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(0);
  static constexpr Kinds accepts = numbers;
  struct Params {
    std::int64_t count = 0;
    void fields(Fields& field) { field.required("count", count); }
  };
  static Shape shape(Inputs in, const Params& p) {
    const Shape &x = in[0].shape(), &ids = in[1].shape();
    require_indices(in[1]);
    if (ids.rank() > x.rank() || !shapes_agree(ids, sub_shape(x, 0, ids.rank())))
      refuse("the shape {} does not start with that of the ids, {}", x, ids);
    return joined(checked_shape({p.count}), sub_shape(x, ids.rank(), x.rank()));
  }
  static NDArray reduce(Inputs in, const NDArray& start, Scatter how) {
    return combine_at(start, in[0], {&in[1], 1}, {.wrap = false}, how);
  }
  static NDArray filled(Inputs in, const Params& p, int value) { return full(shape(in, p), value, in[0].dtype()); }
};

struct SegmentSum : SegmentReduction {
  static constexpr std::string_view name = "segment_sum";
  static NDArray compose(Inputs in, const Params& p) { return reduce(in, filled(in, p, 0), Scatter::add); }
};

struct SegmentProd : SegmentReduction {
  static constexpr std::string_view name = "segment_prod";
  static NDArray compose(Inputs in, const Params& p) { return reduce(in, filled(in, p, 1), Scatter::mul); }
};

struct SegmentMean : SegmentReduction {
  static constexpr std::string_view name = "segment_mean";
  static constexpr bool needs_float = true;
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray x = in_double_if_inexact(in[0]);
    const NDArray sums = combine_at(zeros(shape(in, p), x.dtype()), x, {&in[1], 1}, {.wrap = false}, Scatter::add);
    const NDArray sizes = put_at(zeros({p.count}, DType::int64), 1, {&in[1], 1}, {{}, true});
    return in_dtype(sums / reshape(maximum(sizes, 1), along_axis(sums.rank(), 0, p.count)), in[0].dtype());
  }
};

template <bool Largest> struct SegmentExtreme : SegmentReduction {
  static constexpr std::string_view name = Largest ? "segment_max" : "segment_min";
  static constexpr Kinds accepts = real_numbers;
  static NDArray compose(Inputs in, const Params& p) {
    // An infinite start saturates to the end of an integer's range.
    const double hopeless = std::numeric_limits<double>::infinity() * (Largest ? -1 : 1);
    const NDArray start = full({}, hopeless).astype(in[0].dtype());
    const NDArray starts = combine_at(filled(in, p, 0), start, {&in[1], 1}, {.wrap = false}, Scatter::update);
    return reduce(in, starts, Largest ? Scatter::max : Scatter::min);
  }
};

struct OneHot : Definition {
  static constexpr std::string_view name = "one_hot";
  static constexpr Kinds accepts = integers;
  struct Params : OneHotOptions {
    std::int64_t classes = 0;
    void fields(Fields& field) {
      field.required("classes", classes);
      field("axis", axis);
      field("dtype", dtype);
    }
  };
  static DType result_type(DType, const Params& p) { return p.dtype; }
  static Shape shape(Inputs in, const Params& p) {
    const Shape& from = in[0].shape();
    const int axis = normalize_axis(p.axis, from.rank() + 1);
    return joined(joined(sub_shape(from, 0, axis), checked_shape({p.classes})), sub_shape(from, axis, from.rank()));
  }
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray indices[] = {arange(in[0].size()), flatten(in[0])};
    const NDArray rows = put_at(zeros({in[0].size(), p.classes}, p.dtype), true, indices, {{.wrap = false}});
    return moveaxis(reshape(rows, joined(in[0].shape(), {p.classes})), -1, p.axis).contiguous();
  }
};

using ScatterOps = OpList<PutExtreme, GatherIn<AlongAxis>, GatherIn<ByCoordinates>, ScatterIn<BySlices>,
                          ScatterIn<AlongAxis>, ScatterIn<ByCoordinates>, SegmentSum, SegmentProd, SegmentMean,
                          SegmentExtreme<false>, SegmentExtreme<true>, OneHot>;

}  // namespace detail::ops

/// For each entry of `indices`, the element of `x` at that index along an axis and at the entry's own place along the
/// others. The two have the same rank, and broadcast along the other axes.
inline NDArray take_along_axis(const NDArray& x, const NDArray& indices, int axis) {
  return detail::apply_with<detail::ops::GatherIn<detail::ops::AlongAxis>>({axis}, x, indices);
}

/// The slices of `x` at the coordinates that lie along the last axis of `indices`. The two share `batch_axes` axes.
inline NDArray gather_nd(const NDArray& x, const NDArray& indices, int batch_axes = 0) {
  return detail::apply_with<detail::ops::GatherIn<detail::ops::ByCoordinates>>({batch_axes}, x, indices);
}

/// `x` with `updates`, which broadcast, combined into the slices that `take(x, indices, axis)` would give.
inline NDArray scatter(const NDArray& x, const NDArray& indices, const NDArray& updates, Scatter how, int axis = 0) {
  return detail::apply_with<detail::ops::ScatterIn<detail::ops::BySlices>>({{axis}, how}, x, indices, updates);
}

inline NDArray scatter_update(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis = 0) {
  return scatter(x, indices, updates, Scatter::update, axis);
}
inline NDArray scatter_add(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis = 0) {
  return scatter(x, indices, updates, Scatter::add, axis);
}
inline NDArray scatter_sub(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis = 0) {
  return scatter(x, indices, updates, Scatter::sub, axis);
}
inline NDArray scatter_mul(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis = 0) {
  return scatter(x, indices, updates, Scatter::mul, axis);
}
inline NDArray scatter_div(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis = 0) {
  return scatter(x, indices, updates, Scatter::div, axis);
}
inline NDArray scatter_min(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis = 0) {
  return scatter(x, indices, updates, Scatter::min, axis);
}
inline NDArray scatter_max(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis = 0) {
  return scatter(x, indices, updates, Scatter::max, axis);
}

/// The same at the elements that `take_along_axis` would give.
inline NDArray scatter_along_axis(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis,
                                  Scatter how = Scatter::update) {
  return detail::apply_with<detail::ops::ScatterIn<detail::ops::AlongAxis>>({{axis}, how}, x, indices, updates);
}

/// The same at the slices that `gather_nd` would give.
inline NDArray scatter_nd(const NDArray& x, const NDArray& indices, const NDArray& updates,
                          Scatter how = Scatter::update) {
  return detail::apply_with<detail::ops::ScatterIn<detail::ops::ByCoordinates>>({{}, how}, x, indices, updates);
}

/// For each id from 0 up to `count`, a reduction of the slices of `x` that have it. The shape of `ids` is the start of
/// that of `x`, and they need no order. An id that no slice has gives 0, or for a product 1.
inline NDArray segment_sum(const NDArray& x, const NDArray& ids, std::int64_t count) {
  return detail::apply_with<detail::ops::SegmentSum>({count}, x, ids);
}
inline NDArray segment_mean(const NDArray& x, const NDArray& ids, std::int64_t count) {
  return detail::apply_with<detail::ops::SegmentMean>({count}, x, ids);
}
inline NDArray segment_prod(const NDArray& x, const NDArray& ids, std::int64_t count) {
  return detail::apply_with<detail::ops::SegmentProd>({count}, x, ids);
}
inline NDArray segment_min(const NDArray& x, const NDArray& ids, std::int64_t count) {
  return detail::apply_with<detail::ops::SegmentExtreme<false>>({count}, x, ids);
}
inline NDArray segment_max(const NDArray& x, const NDArray& ids, std::int64_t count) {
  return detail::apply_with<detail::ops::SegmentExtreme<true>>({count}, x, ids);
}

/// For each index from 0 up to `classes`, a vector with 1 there and 0 elsewhere.
inline NDArray one_hot(const NDArray& indices, std::int64_t classes, const OneHotOptions& options = {}) {
  return detail::apply_with<detail::ops::OneHot>({options, classes}, indices);
}

}  // namespace ndtape
