#pragma once

#include <cstdint>

#include "ndtape/core/index.hpp"
#include "ndtape/dispatch/dispatch.hpp"

namespace ndtape {

/// TensorFlow's masks. Bit i of each applies to entry i of `begin`, `end` and `strides`.
struct StridedSliceOptions {
  /// Start from the axis's first element in the direction of the stride.
  std::uint64_t begin_mask = 0;
  /// Go on to its last.
  std::uint64_t end_mask = 0;
  /// The entry stands for all the axes that the others leave out.
  std::uint64_t ellipsis_mask = 0;
  /// The entry adds an axis of size 1.
  std::uint64_t new_axis_mask = 0;
  /// The entry picks the index `begin` and drops the axis.
  std::uint64_t shrink_axis_mask = 0;
};

namespace detail::ops {

struct Slice : Definition {
  static constexpr std::string_view name = "slice";
  struct Params {
    Ints begin;
    Ints size;
    void fields(Fields& field) {
      field.required("begin", begin);
      field.required("size", size);
    }
  };
  static void view(Layout& x, const Params& p) {
    if (p.begin.rank() != x.shape.rank() || p.size.rank() != x.shape.rank()) {
      refuse("begin {} and size {} need one entry for each axis of {}", p.begin, p.size, x.shape);
    }
    Shape shape = p.size;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const std::int64_t begin = p.begin[axis], size = x.shape[axis];
      const bool known = size != unknown_size;
      if (begin < 0 || shape[axis] < -1 || (known && (begin > size || shape[axis] > size - begin))) {
        refuse("begin {} with size {} overruns {} on axis {}", p.begin, p.size, x.shape, axis);
      }
      if (known && shape[axis] == -1) shape[axis] = size - begin;
      x.offset += begin * x.strides[axis];
    }
    x.shape = std::move(shape);
  }
};

struct StridedSlice : Definition {
  static constexpr std::string_view name = "strided_slice";
  struct Params : StridedSliceOptions {
    Ints begin;
    Ints end;
    Ints strides;
    void fields(Fields& field) {
      field.required("begin", begin);
      field.required("end", end);
      field("strides", strides);
      field("begin_mask", begin_mask);
      field("end_mask", end_mask);
      field("ellipsis_mask", ellipsis_mask);
      field("new_axis_mask", new_axis_mask);
      field("shrink_axis_mask", shrink_axis_mask);
    }
  };
  static void view(Layout& x, const Params& p);
};

/// What `x(...)` runs, under the name that its errors should carry.
struct BasicIndex : StridedSlice {
  static constexpr std::string_view name = "index";
};

using SliceOps = OpList<Slice, StridedSlice, BasicIndex>;

/// The `size` positions from `begin` on along one axis.
inline NDArray narrow(const NDArray& x, int axis, std::int64_t begin, std::int64_t size) {
  Slice::Params params{Ints::filled(x.rank(), 0), x.shape()};
  params.begin[axis] = begin;
  params.size[axis] = size;
  return apply_with<Slice>(params, x);
}

}  // namespace detail::ops

/// The block that starts at `begin` and has this size, as a view. A size of -1 goes to the end of its axis.
inline NDArray slice(const NDArray& x, const Ints& begin, const Ints& size) {
  return detail::apply_with<detail::ops::Slice>({begin, size}, x);
}

/// TensorFlow's strided slice, as a view. No `strides` means 1 on every axis.
inline NDArray strided_slice(const NDArray& x, const Ints& begin, const Ints& end, const Ints& strides = {},
                             const StridedSliceOptions& options = {}) {
  return detail::apply_with<detail::ops::StridedSlice>({options, begin, end, strides}, x);
}

}  // namespace ndtape
