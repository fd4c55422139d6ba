// Every form of gather and scatter turns its indices into index arrays for `take` and `put`.

#include "ndtape/ops/scatter.hpp"

#include "backends/reference/kernels.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ndtape/ops/sorting.hpp"
#include "ops/composing.hpp"
#include "ops/put_extreme.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

using Indices = std::span<const NDArray>;

struct PutExtreme : Put {
  static constexpr std::string_view name = "put_extreme";
  static constexpr Kinds accepts = ordered_kinds;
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
NDArray widened(const NDArray& x) {
  return is_inexact(x.dtype()) ? in_dtype(x, promote_types(x.dtype(), DType::float64)) : x;
}

/// `x` times or over the product of the updates to each element. They are sorted by their place and multiplied in
/// pairs, fours and so on. That never divides, so zeros are safe at every order of derivative.
NDArray scaled_at(const NDArray& x, const NDArray& updates, Indices indices, const IndexParams& p, bool divides) {
  const NDArray places = take_at(apply<Positions>(x), indices, p), order = argsort(flatten(places));
  const NDArray sorted = take(flatten(places), order, 0);
  NDArray factors = take(flatten(broadcast_to(widened(updates), places.shape())), order, 0);
  for (int64_t gap = 1; gap < sorted.size(); gap *= 2) {
    const Range earlier = range(none, -gap), later = range(gap, none);
    const NDArray product = where(sorted(later) == sorted(earlier), factors(later) * factors(earlier), factors(later));
    factors = concat({factors(range(none, gap)), product});
  }
  const NDArray flat = flatten(x), old = take(flat, sorted, 0);
  const NDArray scaled = in_dtype(divides ? old / factors : old * factors, x.dtype());
  return reshape(put_at(flat, scaled, {&sorted, 1}, {}), x.shape());
}

NDArray combine_at(const NDArray& x, const NDArray& updates, Indices indices, const IndexParams& p, Scatter how) {
  if (how == Scatter::mul || how == Scatter::div) return scaled_at(x, updates, indices, p, how == Scatter::div);
  if (how != Scatter::min && how != Scatter::max)
    return put_at(x, how == Scatter::sub ? -updates : updates, indices, {p, how != Scatter::update});
  const PutExtreme::Params params{p, how == Scatter::max};
  return dispatch(op_of<PutExtreme>(), operands_of(indices, {x, updates}), &params);
}

/// Each form has Params, and from `x` and `indices` the shape that they choose and the index arrays that do so.
struct Slices {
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
      const int64_t size = x.shape()[axis];
      const bool given = axis == normalize_axis(p.axis, x.rank());
      arrays.push_back(given ? indices : reshape(arange(size), along_axis(x.rank(), axis, size)));
    }
    return arrays;
  }
  static int first_axis(const Params&) { return 0; }
};

struct Coordinates {
  struct Params {
    int batch_axes = 0;
    void fields(Fields& field) { field("batch_axes", batch_axes); }
  };
  static Shape chosen(const NDArray& x, const NDArray& indices, const Params& p) {
    const Shape &from = x.shape(), &at = indices.shape();
    const int batch = p.batch_axes;
    if (batch < 0 || batch >= at.rank() || std::max<int64_t>(at[-1], 0) > from.rank() - batch ||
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
    for (int64_t i = 0; i < indices.shape()[-1]; ++i) arrays.push_back(indices(ellipsis, i));
    return arrays;
  }
  static int first_axis(const Params&) { return 0; }
};

template <class Form> constexpr bool adds_axis = std::is_same_v<Form, Coordinates>;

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
  static constexpr std::string_view name = adds_axis<Form>                ? "scatter_nd"
                                           : std::is_same_v<Form, Slices> ? "scatter"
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

struct Segments : Definition {
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(0);
  static constexpr Kinds accepts = numbers;
  struct Params {
    int64_t count = 0;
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

struct SegmentSum : Segments {
  static constexpr std::string_view name = "segment_sum";
  static NDArray compose(Inputs in, const Params& p) { return reduce(in, filled(in, p, 0), Scatter::add); }
};

struct SegmentProd : Segments {
  static constexpr std::string_view name = "segment_prod";
  static NDArray compose(Inputs in, const Params& p) { return reduce(in, filled(in, p, 1), Scatter::mul); }
};

struct SegmentMean : Segments {
  static constexpr std::string_view name = "segment_mean";
  static constexpr bool needs_float = true;
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray x = widened(in[0]);
    const NDArray sums = combine_at(zeros(shape(in, p), x.dtype()), x, {&in[1], 1}, {.wrap = false}, Scatter::add);
    const NDArray sizes = put_at(zeros({p.count}, DType::int64), 1, {&in[1], 1}, {{}, true});
    return in_dtype(sums / reshape(maximum(sizes, 1), along_axis(sums.rank(), 0, p.count)), in[0].dtype());
  }
};

template <bool Largest> struct SegmentExtreme : Segments {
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
    int64_t classes = 0;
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

}  // namespace
}  // namespace detail::ops

using namespace detail;
using namespace detail::ops;

void detail::add_scatter_ops(OpTable& table) {
  add_family(table, OpList<PutExtreme, GatherIn<AlongAxis>, GatherIn<Coordinates>, ScatterIn<Slices>,
                           ScatterIn<AlongAxis>, ScatterIn<Coordinates>, SegmentSum, SegmentProd, SegmentMean,
                           SegmentExtreme<false>, SegmentExtreme<true>, OneHot>{});
  reference::add_put_extreme(table);
}

NDArray take_along_axis(const NDArray& x, const NDArray& indices, int axis) {
  return apply_with<GatherIn<AlongAxis>>({axis}, x, indices);
}

NDArray gather_nd(const NDArray& x, const NDArray& indices, int batch_axes) {
  return apply_with<GatherIn<Coordinates>>({batch_axes}, x, indices);
}

NDArray scatter(const NDArray& x, const NDArray& indices, const NDArray& updates, Scatter how, int axis) {
  return apply_with<ScatterIn<Slices>>({{axis}, how}, x, indices, updates);
}

NDArray scatter_along_axis(const NDArray& x, const NDArray& indices, const NDArray& updates, int axis, Scatter how) {
  return apply_with<ScatterIn<AlongAxis>>({{axis}, how}, x, indices, updates);
}

NDArray scatter_nd(const NDArray& x, const NDArray& indices, const NDArray& updates, Scatter how) {
  return apply_with<ScatterIn<Coordinates>>({{}, how}, x, indices, updates);
}

NDArray segment_sum(const NDArray& x, const NDArray& ids, int64_t count) {
  return apply_with<SegmentSum>({count}, x, ids);
}
NDArray segment_mean(const NDArray& x, const NDArray& ids, int64_t count) {
  return apply_with<SegmentMean>({count}, x, ids);
}
NDArray segment_prod(const NDArray& x, const NDArray& ids, int64_t count) {
  return apply_with<SegmentProd>({count}, x, ids);
}
NDArray segment_min(const NDArray& x, const NDArray& ids, int64_t count) {
  return apply_with<SegmentExtreme<false>>({count}, x, ids);
}
NDArray segment_max(const NDArray& x, const NDArray& ids, int64_t count) {
  return apply_with<SegmentExtreme<true>>({count}, x, ids);
}

NDArray one_hot(const NDArray& indices, int64_t classes, const OneHotOptions& options) {
  return apply_with<OneHot>({options, classes}, indices);
}

}  // namespace ndtape
