#pragma once

#include "runtime/strided_loop.hpp"

namespace ndtape::detail {

/// matmul's operands as a batch of products of an [m, k] and a [k, n] matrix. A vector is a row of `a` or a column of
/// `b`.
struct MatmulLoop {
  /// In elements.
  struct MatrixStrides {
    std::int64_t row;
    std::int64_t column;
  };

  MatmulLoop(const RawArray& left, const RawArray& right) {
    const int left_rank = left.shape.rank(), right_rank = right.shape.rank();
    m = left_rank > 1 ? left.shape[-2] : 1;
    n = right_rank > 1 ? right.shape[-1] : 1;
    k = left.shape[-1];
    a = {left_rank > 1 ? left.strides[-2] : 0, left.strides[-1]};
    b = right_rank > 1 ? MatrixStrides{right.strides[-2], right.strides[-1]} : MatrixStrides{right.strides[0], 0};
    const std::int64_t item = item_size(left.dtype);
    for (int axis = -3; axis >= -std::max(left_rank, right_rank); --axis) {
      const auto size = [&](const RawArray& x) { return -axis > x.shape.rank() ? 1 : x.shape[axis]; };
      const auto stride = [&](const RawArray& x) { return size(x) == 1 ? 0 : x.strides[axis] * item; };
      batch.add_axis(size(left) == 1 ? size(right) : size(left),
                     {batch.size() * m * n * item, stride(left), stride(right)});
    }
    batch.simplify(Visit::in_order);
  }

  std::int64_t m, n, k;
  MatrixStrides a, b;
  /// Over the C-contiguous output, `a` and `b`.
  StridedLoop<3> batch;
};

}  // namespace ndtape::detail
