#pragma once

#include "ndtape/core/axes.hpp"
#include "runtime/strided_loop.hpp"

namespace ndtape::detail {

/// An op that works along some axes of its input, as two loops over the input (array 0) and the output (array 1).
struct ReductionLoops {
  /// The output has the input's shape, or drops the reduced axes, or has them with size 1.
  ReductionLoops(const RawArray& input, const RawArray& output, const Axes& axes, Visit along_reduced) {
    const int rank = input.shape.rank();
    const AxisSet chosen(axes, rank);
    const bool same_rank = output.shape.rank() == rank;
    for (int axis = rank - 1, out = output.shape.rank(); axis >= 0; --axis) {
      const bool present = same_rank || !chosen.contains(axis);
      if (present) --out;
      const std::int64_t output_stride = present && output.shape[out] != 1 ? output.strides[out] : 0;
      (chosen.contains(axis) ? reduced : kept)
          .add_axis(input.shape[axis],
                    {input.strides[axis] * item_size(input.dtype), output_stride * item_size(output.dtype)});
    }
    kept.simplify(Visit::by_memory);
    reduced.simplify(along_reduced);
  }

  /// One element for each group of elements that are taken together.
  StridedLoop<2> kept;
  /// The elements of one group, from its first.
  StridedLoop<2> reduced;
};

}  // namespace ndtape::detail
