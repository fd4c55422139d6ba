#pragma once

// Element-wise reductions of any number of arrays.

#include <utility>
#include <vector>

#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/extrema.hpp"
#include "ndtape/ops/sizes.hpp"

namespace ndtape {

namespace detail::ops {

struct Merge : Definition {
  static constexpr Arity arity{1, Arity::any};
  static Shape shape(Inputs in, const Params&) {
    Shape shape = in[0].shape();
    for (int i = 1; i < in.size(); ++i) shape = broadcast_shapes(shape, in[i].shape());
    return shape;
  }
};

struct MergeAdd : Merge {
  static constexpr std::string_view name = "merge_add";
  static NDArray compose(Inputs in, const Params&) {
    if (in.size() == 1) return in[0].copy();
    const DType dtype = in[0].dtype();
    NDArray total = in_dtype(in[0], is_half(dtype) ? DType::float32 : dtype);
    for (int i = 1; i < in.size(); ++i) total = std::move(total) + in[i];
    return in_dtype(total, dtype);
  }
};

struct MergeMax : Merge {
  static constexpr std::string_view name = "merge_max";
  static constexpr Kinds accepts = ordered_kinds;
  static NDArray compose(Inputs in, const Params& p) {
    const Shape common = shape(in, p);
    Arrays layers;
    for (int i = 0; i < in.size(); ++i) layers.push_back(broadcast_to(in[i], common));
    return max(stack(layers), 0);
  }
};

using MergingOps = OpList<MergeAdd, MergeMax>;

}  // namespace detail::ops

/// The sum, or the largest, of each element of any number of arrays, which broadcast. Ties share the gradient evenly.
inline NDArray merge_add(const std::vector<NDArray>& arrays) {
  return detail::dispatch(detail::op_of<detail::ops::MergeAdd>(), detail::operands_of(arrays),
                          &detail::OwnedParams::nothing);
}
inline NDArray merge_max(const std::vector<NDArray>& arrays) {
  return detail::dispatch(detail::op_of<detail::ops::MergeMax>(), detail::operands_of(arrays),
                          &detail::OwnedParams::nothing);
}

}  // namespace ndtape
