// The ops that make, rearrange and index arrays.

#include <algorithm>

#include "exchange/onnx_export/rules.hpp"
#include "ndtape/ops/padding.hpp"

namespace ndtape::detail::exporting {
namespace {

using L = const Lowering&;

NDArray as_indices(L c, const NDArray& x) { return c.model.cast(x, DType::int64); }

NDArray reshaped(L c, const NDArray& sizes) {
  return c.emit("Reshape", {c[0], as_indices(c, sizes)}, {{"allowzero", 1}});
}

Lowered permuted(L c, Ints order) {
  for (int64_t& axis : order) axis = normalize_axis(axis, c[0].rank());
  return std::ranges::is_sorted(order) ? c[0] : c.emit("Transpose", c.in, {{"perm", list_of(order)}});
}

/// For an op that only reorders axes: what it does to an array whose sizes are the axes' numbers.
template <class Def> Lowered reordered(L c) {
  Layout numbers;
  for (int axis = 0; axis < c[0].rank(); ++axis) numbers.shape.push_back(axis), numbers.strides.push_back(0);
  Def::view(numbers, *static_cast<const typename Def::Params*>(c.params));
  return permuted(c, numbers.shape);
}

Lowered squeezed(L c) {
  if (c.results[0].shape.rank() < 0) refuse("the axes that it drops depend on free sizes");
  Ints axes;
  for (const int64_t axis : c.axes()) {
    if (sizes_agree(c[0].shape()[static_cast<int>(axis)], 1)) axes.push_back(axis);
  }
  return axes.empty() ? c[0] : c.emit("Squeeze", {c[0], constant_list(axes)});
}

/// The inputs of ONNX's Slice.
struct Cuts {
  void add(int64_t axis, int64_t start, int64_t end, int64_t step = 1) {
    axes.push_back(axis), starts.push_back(start), ends.push_back(end), steps.push_back(step);
  }
  NDArray of(Model& model, const NDArray& x) const {
    if (axes.empty()) return x;
    return model.emit("Slice",
                      {x, constant_list(starts), constant_list(ends), constant_list(axes), constant_list(steps)},
                      {free_sizes(x.rank()), x.dtype()});
  }

  Ints axes, starts, ends, steps;
};

Lowered flipped(L c) {
  Cuts cuts;
  for (const int64_t axis : c.axes()) cuts.add(axis, -1, INT64_MIN, -1);
  return cuts.of(c.model, c[0]);
}

Lowered sliced(L c) {
  const Ints begin = c.ints("begin"), size = c.ints("size");
  Cuts cuts;
  for (int axis = 0; axis < begin.rank(); ++axis) {
    if (begin[axis] != 0 || (size[axis] != -1 && size[axis] != c[0].shape()[axis]))
      cuts.add(axis, begin[axis], size[axis] == -1 ? INT64_MAX : ops::checked_sum(begin[axis], size[axis]));
  }
  return cuts.of(c.model, c[0]);
}

Lowered strided(L c) {
  const auto& p = *static_cast<const ops::StridedSlice::Params*>(c.params);
  Cuts cuts;
  Ints dropped, added;
  int indexed = 0, axis = 0;
  const auto is = [](std::uint64_t mask, int entry) { return (mask >> entry & 1) != 0; };
  for (int entry = 0; entry < p.begin.rank(); ++entry) indexed += is(p.ellipsis_mask | p.new_axis_mask, entry) ? 0 : 1;
  for (int entry = 0; entry < p.begin.rank(); ++entry) {
    const int64_t begin = p.begin[entry], end = p.end[entry], step = p.strides.empty() ? 1 : p.strides[entry];
    const bool open_begin = is(p.begin_mask, entry), open_end = is(p.end_mask, entry);
    if (is(p.ellipsis_mask, entry)) {
      axis += c[0].rank() - indexed;
    } else if (is(p.new_axis_mask, entry)) {
      added.push_back(axis - dropped.rank() + added.rank());
    } else if (is(p.shrink_axis_mask, entry)) {
      dropped.push_back(axis);
      cuts.add(axis++, begin, begin == -1 ? INT64_MAX : ops::checked_sum(begin, 1));
    } else if (const int64_t size = c[0].shape()[axis++]; size != unknown_size) {
      const auto [first, count] =
          ops::clamp_range(open_begin ? nullptr : &begin, open_end ? nullptr : &end, step, size);
      const int64_t stride = count > 1 ? step : 1, stop = first + count * stride;
      if (count != size || stride != 1) cuts.add(axis - 1, first, stop < 0 ? INT64_MIN : stop, stride);
    } else if (step > 0) {
      if (!open_begin || !open_end || step != 1)
        cuts.add(axis - 1, open_begin ? 0 : begin, open_end ? INT64_MAX : end, step);
    } else {
      // ONNX would start at the first element where NumPy gives nothing.
      if (!open_begin && begin < -1) refuse("it runs backwards from a position that a free size may not have");
      cuts.add(axis - 1, open_begin ? -1 : begin, open_end ? INT64_MIN : std::min<int64_t>(end, INT64_MAX - 1), step);
    }
  }
  return expand_dims(squeeze(cuts.of(c.model, c[0]), dropped), added);
}

Lowered parts(L c) {
  const int axis = c.axis();
  if (c[0].shape()[axis] != unknown_size || c.has("count")) {
    Attribute::Integers sizes;
    for (const ArraySpec& part : c.results) sizes.push_back(part.shape[axis]);
    if (sizes[0] != unknown_size) return c.model.emit_all("Split", {c[0], array(sizes)}, c.results, {{"axis", axis}});
    const NDArray each = floor_divide(size_along(c[0], axis), c.integer("count"));
    return c.model.emit_all("Split", {c[0], broadcast_to(each, {c.integer("count")})}, c.results, {{"axis", axis}});
  }
  Arrays all;
  int64_t begin = 0;
  for (const int64_t end : joined(c.ints("positions"), {INT64_MAX})) {
    Cuts cuts;
    cuts.add(axis, std::exchange(begin, end), end);
    all.push_back(cuts.of(c.model, c[0]));
  }
  return all;
}

Lowered tiled(L c) {
  const int rank = c.results[0].shape.rank();
  if (rank == 0) return c[0];
  NDArray x = c[0];
  while (x.rank() < rank) x = expand_dims(x, 0);
  return c.emit("Tile",
                {x, constant_list(joined(Shape::filled(rank - c.ints("repeats").rank(), 1), c.ints("repeats")))});
}

NDArray padded(L c, const NDArray& widths) {
  const NDArray value = c.text("mode") == "constant" ? scalar(c.attrs.get<Scalar>("value"), c[0].dtype()) : NDArray();
  return c[0].rank() == 0 ? c[0] : c.emit("Pad", {c[0], widths, value}, {{"mode", c.text("mode")}});
}

/// ONNX has no symmetric mode, and ONNX Runtime mirrors or wraps by no more than an axis's length.
Lowered pad_rule(L c) {
  const Ints before = c.ints("before"), after = c.ints("after");
  const std::string mode = c.text("mode");
  bool is_native = mode != "symmetric" && mode != "wrap";
  for (int axis = 0; mode == "reflect" && axis < before.rank(); ++axis)
    is_native &= c[0].shape()[axis] == unknown_size || std::max(before[axis], after[axis]) < c[0].shape()[axis];
  if (is_native) return padded(c, constant_list(joined(before, after)));
  NDArray y = c[0];
  for (int axis = 0; axis < before.rank(); ++axis) {
    if (before[axis] + after[axis] == 0) continue;
    const NDArray size = size_along(y, axis),
                  period = mode == "wrap" ? size : maximum(size * 2 - (mode == "reflect" ? 2 : 0), 1);
    const NDArray phase = (counting_to(c.model, size + before[axis] + after[axis]) - before[axis]) % period;
    y = take(y, where(phase < size, phase, period - (mode == "reflect" ? 0 : 1) - phase), axis);
  }
  return y;
}

Lowered taken(L c) {
  const int axis = c.axis(), count = static_cast<int>(c.in.size()) - 1;
  if (count == 1) return c.emit("Gather", {c[0], as_indices(c, c[1])}, {{"axis", axis}});
  NDArray nothing = scalar(int64_t{0}), x = c[0];
  for (int i = 1; i <= count; ++i) nothing = nothing * as_indices(c, c[i]);
  Arrays columns;
  for (int i = 0; i < count; ++i) {
    columns.push_back(as_indices(c, c[i + 1]) + nothing);
    x = moveaxis(x, axis + i, i);
  }
  NDArray y = c.model.emit("GatherND", {x, stack(columns, -1)}, {free_sizes(c.results[0].shape.rank()), x.dtype()});
  for (int i = 0; i < axis; ++i) y = moveaxis(y, nothing.rank() + i, i);
  return y;
}

/// ScatterElements applies duplicates in order, which ONNX Runtime's ScatterND does not.
NDArray scattered(L c, const char* reduction) {
  const NDArray positions = reshape_like(c.model, counting_to(c.model, prod(shape_of(c[0]))), c[0]);
  const NDArray places = ops::take_at(positions, std::span(c.in).subspan(2), {c.axis()});
  const NDArray values = c.model.emit("Expand", {c[1], shape_of(places)}, {places.shape(), c[1].dtype()});
  const NDArray flat = flatten(c[0]);
  return reshape_like(
      c.model,
      c.model.emit("ScatterElements", {flat, flatten(places), flatten(values)}, flat, {{"reduction", reduction}}),
      c[0]);
}

Lowered taken_along(L c) {
  Arrays indices;
  for (int axis = 0; axis < c[0].rank(); ++axis) {
    const NDArray steps = axis == c.axis() ? NDArray() : counting_to(c.model, size_along(c[0], axis));
    indices.push_back(steps.defined() ? reshape(steps, ops::along_axis(c[0].rank(), axis, steps.shape()[0])) : c[1]);
  }
  return ops::take_at(c[0], indices, {});
}

Lowered diagonal_rule(L c) {
  const int rows = c.axis("axis1"), columns = c.axis("axis2");
  const int64_t count = c.results[0].shape[-1], offset = count > 0 ? c.integer("offset") : 0;
  if (count == unknown_size) refuse("the sizes of its matrices are free");
  const NDArray x = moveaxis(moveaxis(c[0], rows, -1), columns > rows ? columns - 1 : columns, -1);
  const NDArray indices[] = {arange(count) + std::max<int64_t>(-offset, 0),
                             arange(count) + std::max<int64_t>(offset, 0)};
  return ops::take_at(x, indices, {-2});
}

Lowered on_diagonal(L c) {
  const int64_t offset = c.integer("offset"), width = std::abs(offset);
  const Ints none = Ints::filled(c[0].rank(), 0);
  const NDArray x = pad(c[0], none, ops::with_size(none, -1, width)), steps = counting_to(c.model, size_along(x, -1));
  return where(steps - expand_dims(steps, 1) == offset, expand_dims(x, offset >= 0 ? -1 : -2), false);
}

Lowered one_hot_rule(L c) {
  const int rank = c[0].rank() + 1, axis = normalize_axis(c.integer("axis"), rank);
  const NDArray classes = reshape(arange(c.integer("classes")), ops::along_axis(rank, axis, c.integer("classes")));
  return expand_dims(as_indices(c, c[0]), axis) == classes;
}

Lowered nonzero_rule(L c) {
  if (c[0].rank() == 0) refuse("ONNX Runtime gives the positions in an array of rank 0 another shape");
  const NDArray marks = c[0].astype(DType::boolean);
  return transpose(c.model.add_node("NonZero", {marks}, {{{{c[0].rank(), unknown_size}, DType::int64}}})[0]);
}

template <bool Upper> Lowered triangle(L c) {
  return c.emit("Trilu", {c[0], scalar(c.integer("offset"))}, {{"upper", Upper ? 1 : 0}});
}

template <bool Normal> Lowered drawn(L c) {
  const auto number = [&](const char* name, std::string_view from) {
    return Attribute{name, static_cast<float>(c.real(from))};
  };
  return c.model.add_node(Normal ? "RandomNormal" : "RandomUniform", {}, {{c.results[0]}},
                          {{"shape", list_of(c.ints("shape"))},
                           {"dtype", code_of(c.results[0].dtype)},
                           Normal ? number("mean", "mean") : number("low", "low"),
                           Normal ? number("scale", "stddev") : number("high", "high")})[0];
}

Lowered in_training(L) { refuse("it drops elements at random; put the model in eval() mode"); }

}  // namespace

NDArray counting_to(Model& model, const NDArray& count) {
  if (is_known(count)) return arange(count.item<int64_t>());
  return model.emit("Range", {scalar(int64_t{0}), count, scalar(int64_t{1})}, {free_sizes(1), DType::int64});
}

NDArray reshape_after(Model& model, const NDArray& x, int kept, const Ints& rest) {
  const Shape shape = joined(sub_shape(x.shape(), 0, kept), rest);
  if (is_concrete(x.shape())) return reshape(x, shape);
  return model.emit("Reshape", {x, constant_list(joined(Shape::filled(kept, 0), rest))}, {shape, x.dtype()});
}

NDArray reshape_like(Model& model, const NDArray& x, const NDArray& like) {
  return is_concrete(like.shape()) ? reshape(x, like.shape())
                                   : model.described(reshape(x, shape_of(like)), like.shape());
}

Rules array_rules() {
  return {
      {"argwhere", nonzero_rule},
      {"broadcast_by",
       [](L c) -> Lowered {
         return is_known(c[1]) ? Lowered() : c.emit("Expand", {c[0], as_indices(c, c[1])});
       }},
      {"broadcast_to",
       [](L c) -> Lowered {
         return c[0].shape() == c.ints("shape") ? c[0] : c.emit("Expand", {c[0], constant_list(c.ints("shape"))});
       }},
      {"concat",
       [](L c) -> Lowered {
         return c.in.size() == 1 ? c[0] : c.emit("Concat", c.in, {{"axis", c.axis()}});
       }},
      {"diag", [](L c) -> Lowered { return c[0].rank() == 1 ? on_diagonal(c) : Lowered(); }},
      {"diag_embed", on_diagonal},
      {"diagonal", diagonal_rule},
      {"expand_dims",
       [](L c) -> Lowered {
         return c.ints("axes").empty() ? c[0] : c.emit("Unsqueeze", {c[0], constant_list(c.ints("axes"))});
       }},
      {"flip", flipped},
      {"full_like",
       [](L c) -> Lowered {
         const NDArray value = scalar(c.attrs.get<Scalar>("value"), c.results[0].dtype);
         return broadcast_to(value, shape_of(c[0]));
       }},
      {"gather_nd",
       [](L c) -> Lowered {
         if (is_concrete(c[1].shape())) return {};
         if (c[1].shape()[-1] < 1) refuse("its coordinates have no fixed length");
         return c.emit("GatherND", {c[0], as_indices(c, c[1])}, {{"batch_dims", c.integer("batch_axes")}});
       }},
      {"index", strided},
      {"length_mask", [](L c) -> Lowered { return arange(c.integer("steps")) < expand_dims(c[0], 1); }},
      {"moveaxis", reordered<ops::MoveAxis>},
      {"one_hot", one_hot_rule},
      {"pad", pad_rule},
      {"pad_by",
       [](L c) -> Lowered {
         return is_known(c[1]) || c.text("mode") == "symmetric" || c.text("mode") == "wrap"
                    ? Lowered()
                    : padded(c, flatten(transpose(as_indices(c, c[1]))));
       }},
      {"permute", reordered<ops::Permute>},
      {"positions",
       [](L c) -> Lowered { return reshape_like(c.model, counting_to(c.model, prod(shape_of(c[0]))), c[0]); }},
      {"overwrite",
       [](L c) -> Lowered {
         return reshape_like(c.model, ops::put_at(flatten(c[0]), c[1], {&c[2], 1}, {}), c[0]);
       }},
      {"put", [](L c) -> Lowered { return scattered(c, c.flag("accumulate") ? "add" : "none"); }},
      {"put_extreme", [](L c) -> Lowered { return scattered(c, c.flag("largest") ? "max" : "min"); }},
      {"random_attention", in_training},
      {"random_dropout", in_training},
      {"random_normal", drawn<true>},
      {"random_uniform", drawn<false>},
      // ONNX cannot assert, but an index that is out of range stops a run.
      {"require", [](L c) -> Lowered { return take(array({true}), (!all(c[0])).astype(DType::int64), 0); }},
      {"reshape",
       [](L c) -> Lowered {
         if (is_concrete(c[0].shape()) && c[0].shape() == c.results[0].shape) return c[0];
         return reshaped(c, constant_list(c.results[0].shape));
       }},
      {"reshape_by", [](L c) -> Lowered { return is_known(c[1]) ? Lowered() : reshaped(c, c[1]); }},
      {"shape_of",
       [](L c) -> Lowered { return is_concrete(c[0].shape()) ? constant_list(c[0].shape()) : c.emit("Shape", c.in); }},
      {"slice", sliced},
      {"slice_by",
       [](L c) -> Lowered {
         if (is_known(c[1]) && is_known(c[2])) return {};
         const NDArray begin = as_indices(c, c[1]);
         return c.emit("Slice", {c[0], begin, where(c[2] == -1, INT64_MAX, begin + as_indices(c, c[2]))});
       }},
      {"split", parts},
      {"squeeze", squeezed},
      {"strided_slice", strided},
      {"swapaxes", reordered<ops::SwapAxes>},
      {"take", taken},
      {"take_along_axis", taken_along},
      {"tile", tiled},
      {"transpose", reordered<ops::Transpose>},
      {"tril", triangle<false>},
      {"triu", triangle<true>},
  };
}

}  // namespace ndtape::detail::exporting
