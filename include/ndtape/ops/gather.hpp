#pragma once

// Reading and writing by integer arrays. Several index arrays broadcast against each other and choose along consecutive
// axes, which their common shape replaces.

#include <span>

#include "ndtape/ops/batch.hpp"
#include "ndtape/ops/comparisons.hpp"
#include "ndtape/ops/creation.hpp"
#include "ndtape/ops/views.hpp"

namespace ndtape {
namespace detail::ops {

struct IndexParams {
  /// The first of the axes that the index arrays choose along.
  int axis = 0;
  /// Whether a negative index counts from the end, and is not an error.
  bool wrap = true;
  void fields(Fields& field) {
    field("axis", axis);
    field("wrap", wrap);
  }
};

struct PutParams : IndexParams {
  /// Whether values are added to what is there. Otherwise the last value for an index wins.
  bool accumulate = false;
  void fields(Fields& field) {
    IndexParams::fields(field);
    field("accumulate", accumulate);
  }
};

inline NDArray take_at(const NDArray& x, std::span<const NDArray> indices, const IndexParams& params);
inline NDArray put_at(const NDArray& x, Operand values, std::span<const NDArray> indices, const PutParams& params);

inline void put_in_place(const NDArray& x, Operand values, std::span<const NDArray> indices, const PutParams& params);

/// The shape of what the index arrays from input `first` on choose from input 0.
inline Shape chosen_shape(Inputs in, int first, const IndexParams& p) {
  const Shape& shape = in[0].shape();
  const int axis = normalize_axis(p.axis, shape.rank()), end = axis + in.size() - first;
  if (end > shape.rank()) refuse("{} index arrays from axis {} on are too many for {}", end - axis, axis, shape);
  Shape common;
  for (int i = first; i < in.size(); ++i) {
    if (!is_integer(in[i].dtype())) refuse("indices must be integers, not {}", in[i].dtype());
    common = broadcast_shapes(common, in[i].shape());
  }
  // No kernel runs for an empty result, so none would see these indices.
  for (int i = axis; i < end; ++i) {
    if (shape[i] == 0 && element_count(common) > 0) refuse("every index is out of range for axis {} of size 0", i);
  }
  Shape chosen = joined(joined(sub_shape(shape, 0, axis), common), sub_shape(shape, end, shape.rank()));
  if (chosen.rank() > max_rank) refuse("the indices choose {} axes, and the limit is {}", chosen.rank(), max_rank);
  return chosen;
}

inline PoolVector<NDArray> saved_indices(const Backward& backward, int first) {
  PoolVector<NDArray> indices;
  for (int i = first; i < backward.num_inputs(); ++i) indices.push_back(backward.input(i));
  return indices;
}

/// A batch's index arrays from input `first` on, with the examples as the first axis of their common shape. With
/// `numbered`, the examples' own numbers come before them.
inline Arrays indices_by_example(const Batch& b, int first, bool numbered) {
  int rank = 0;
  for (int i = first; i < b.size(); ++i) rank = std::max(rank, b.rank(i));
  Arrays indices;
  if (numbered) indices.push_back(reshape(arange(b.count), joined({b.count}, Shape::filled(rank, 1))));
  for (int i = first; i < b.size(); ++i) indices.push_back(b.aligned(i, rank));
  return indices;
}

struct Take : Definition {
  static constexpr std::string_view name = "take";
  static constexpr Traits traits{.moves_elements = true};
  static constexpr Arity arity{2, Arity::any};
  static constexpr InputSet promoted = InputSet::only(0);
  static constexpr Linearity linearity = Linearity::in_all_together;
  using Params = IndexParams;
  static Shape shape(Inputs in, const Params& p) { return chosen_shape(in, 1, p); }
  static constexpr Saves saves{.inputs = InputSet::from(1)};
  static void gradients(Backward& backward, const Params& p) {
    const NDArray& g = backward.upstream(0);
    backward.add_sparse(0, [&](const NDArray& total) {
      put_in_place(total, g, saved_indices(backward, 1), {p, true});
    });
  }
  static Arrays batch(const Batch& b, Params p) {
    const int axis = normalize_axis(p.axis, b.rank(0));
    if (std::count(b.batched.begin() + 1, b.batched.end(), true) == 0)
      return b.run(b.inputs, &(p = {axis + 1, p.wrap}));
    const NDArray x = b.batched[0] ? moveaxis(b.inputs[0], 0, axis) : b.inputs[0];
    return {moveaxis(take_at(x, indices_by_example(b, 1, b.batched[0]), p = {axis, p.wrap}), axis, 0)};
  }
};

/// Input 0 with the values of input 1, broadcast, at the indices.
struct Put : Definition {
  static constexpr std::string_view name = "put";
  static constexpr Traits traits{.moves_elements = true};
  static constexpr Arity arity{3, Arity::any};
  static constexpr InputSet promoted = InputSet::only(0) | InputSet::only(1);
  static constexpr bool updates_input = true;
  static constexpr Linearity linearity = Linearity::in_all_together;
  using Params = PutParams;
  static Shape shape(Inputs in, const Params& p) {
    const Shape chosen = chosen_shape(in, 2, p);
    if (!broadcasts_to(in[1].shape(), chosen)) refuse("cannot broadcast values {} to {}", in[1].shape(), chosen);
    return in[0].shape();
  }

  /// For each write, whether no later one has the same index, in a shape that broadcasts against the values.
  static NDArray last_writes(const Shape& target, std::span<const NDArray> indices, const Params& p) {
    const int axis = normalize_axis(p.axis, target.rank()), end = axis + static_cast<int>(indices.size());
    Shape common;
    for (const NDArray& index : indices) common = broadcast_shapes(common, index.shape());
    const NDArray turn = reshape(arange(element_count(common)), common);
    // Only what is written is read, so it need not be filled, unless a trace is to keep it.
    const Shape places = sub_shape(target, axis, end);
    const NDArray winner = interceptors.scoped ? zeros(places, DType::int64) : allocate(places, DType::int64);
    put_in_place(winner, turn, indices, {});
    return reshape(take_at(winner, indices, {}) == turn, joined(common, Shape::filled(target.rank() - end, 1)));
  }
  static constexpr Saves saves{.inputs = InputSet::from(2)};
  static void gradients(Backward& backward, const Params& p) {
    const NDArray& g = backward.upstream(0);
    const PoolVector<NDArray> indices = saved_indices(backward, 2);
    NDArray taken = backward.needs(1) ? take_at(g, indices, p) : NDArray();
    if (taken.defined() && !p.accumulate) taken = where(last_writes(g.shape(), indices, p), taken, 0);
    if (backward.needs(0)) {
      NDArray rest = p.accumulate ? g : backward.take_upstream();
      if (!p.accumulate) put_in_place(rest, 0, indices, p);
      backward.add(0, std::move(rest));
    }
    backward.add(1, std::move(taken));
  }
  template <class P> static Arrays batch(const Batch& b, P p) {
    p.axis = normalize_axis(p.axis, b.rank(0));
    const NDArray y = b.in_place ? b.inputs[0] : b.all(0).copy(), target = moveaxis(y, 0, p.axis);
    const Arrays indices = indices_by_example(b, 2, true);
    const NDArray values = b.aligned(1, b.rank(0) - (b.size() - 2) + indices[0].rank() - 1);
    const NDArray moved =
        b.batched[1] ? moveaxis(values, 0, p.axis) : shared_along(values, b, p.axis, indices[0].rank());
    dispatch_into(b.op, {&target, 1}, operands_of(indices, {target, moved}), &p);
    return {y};
  }
  /// Values that the examples share, with an axis for those if they have the axes before it.
  static NDArray shared_along(const NDArray& values, const Batch& b, int axis, int index_rank) {
    const int after = b.rank(0) - axis - (b.size() - 2) + index_rank - 1;
    return values.rank() > after ? expand_dims(values, -after - 1) : values;
  }
};

struct ArgWhere : Definition {
  static constexpr std::string_view name = "argwhere";
  static DType result_type(DType) { return DType::int64; }
  static Shape shape(Inputs in, const Params&) { return {unknown_size, in[0].rank()}; }
};

using GatherOps = OpList<Take, Put, ArgWhere>;

inline NDArray take_at(const NDArray& x, std::span<const NDArray> indices, const IndexParams& params) {
  return dispatch(op_of<Take>(), operands_of(indices, {x}), &params);
}

inline NDArray put_at(const NDArray& x, Operand values, std::span<const NDArray> indices, const PutParams& params) {
  return dispatch(op_of<Put>(), operands_of(indices, {x, values}), &params);
}

inline void put_in_place(const NDArray& x, Operand values, std::span<const NDArray> indices, const PutParams& params) {
  dispatch_into(op_of<Put>(), {&x, 1}, operands_of(indices, {x, values}), &params);
}

}  // namespace detail::ops

/// The slices of `x` at `indices` along an axis, which the shape of `indices` replaces.
inline NDArray take(const NDArray& x, const NDArray& indices, int axis) {
  return detail::apply_with<detail::ops::Take>({axis}, x, indices);
}

/// The indices of the non-zero elements in C order, one row each.
inline NDArray argwhere(const NDArray& x) { return detail::apply<detail::ops::ArgWhere>(x); }

}  // namespace ndtape
