#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "ndtape/core/index.hpp"
#include "ndtape/dispatch/dispatch.hpp"
#include "ndtape/ops/views.hpp"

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

/// A run of positions along an axis.
struct AxisSpan {
  std::int64_t first;
  std::int64_t count;
};

/// Python's rules for start:stop:step. A null end is open.
inline AxisSpan clamp_range(const std::int64_t* start, const std::int64_t* stop, std::int64_t step, std::int64_t size) {
  if (size == unknown_size) return {0, unknown_size};
  const std::int64_t low = step > 0 ? 0 : -1, high = step > 0 ? size : size - 1;
  const auto bound = [&](std::int64_t index) { return std::clamp(index < 0 ? index + size : index, low, high); };
  const std::int64_t first = start != nullptr ? bound(*start) : step > 0 ? low : high;
  const std::int64_t end = stop != nullptr ? bound(*stop) : step > 0 ? high : low;
  if (step > 0 ? first >= end : first <= end) return {0, 0};
  return {first, (end - first + (step > 0 ? -1 : 1)) / step + 1};
}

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
  static void view(Layout& x, const Params& p) {
    const int entries = p.begin.rank(), rank = x.shape.rank();
    if (p.end.rank() != entries || (!p.strides.empty() && p.strides.rank() != entries)) {
      refuse("begin {}, end {} and strides {} differ in length", p.begin, p.end, p.strides);
    }
    if (entries > max_rank) refuse("there are {} indices, and the limit is {}", entries, max_rank);
    const std::uint64_t used = entries <= 0 ? 0 : ~std::uint64_t{0} >> (max_rank - entries);
    if (std::popcount(p.ellipsis_mask & used) > 1) refuse("there is more than one ellipsis");
    const int indexed = std::popcount(~(p.ellipsis_mask | p.new_axis_mask) & used);
    if (indexed > rank) refuse("{} indices are too many for an array of shape {}", indexed, x.shape);

    Layout y{{}, {}, x.offset};
    int axis = 0;
    for (int entry = 0; entry < entries; ++entry) {
      const auto in = [&](std::uint64_t mask) { return (mask >> entry & 1) != 0; };
      if (in(p.ellipsis_mask)) {
        for (int i = indexed; i < rank; ++i) keep_axis(y, x, axis++);
        continue;
      }
      if (in(p.new_axis_mask)) {
        y.shape.push_back(1);
        y.strides.push_back(0);
        continue;
      }
      const std::int64_t size = x.shape[axis], stride = x.strides[axis], begin = p.begin[entry], end = p.end[entry];
      const std::int64_t step = p.strides.empty() ? 1 : p.strides[entry];
      if (step == 0) refuse("the step along axis {} is 0", axis);
      if (!in(p.shrink_axis_mask)) {
        const AxisSpan span =
            clamp_range(in(p.begin_mask) ? nullptr : &begin, in(p.end_mask) ? nullptr : &end, step, size);
        y.offset += span.first * stride;
        y.shape.push_back(span.count);
        y.strides.push_back(span.count > 1 ? stride * step : stride);
      } else if (size != unknown_size) {
        if (begin < -size || begin >= size)
          refuse("index {} is out of range for axis {} of size {}", begin, axis, size);
        y.offset += (begin < 0 ? begin + size : begin) * stride;
      }
      ++axis;
    }
    while (axis < rank) keep_axis(y, x, axis++);
    x = std::move(y);
  }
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
