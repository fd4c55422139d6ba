#pragma once

// Views need no gradient rules: the tape knows arrays by their storage, so a view is a region of the array it came
// from.

#include <algorithm>
#include <utility>

#include "ndtape/core/axes.hpp"
#include "ndtape/dispatch/dispatch.hpp"

namespace ndtape {

struct DiagonalOptions {
  /// Above the main diagonal if positive, below it if negative.
  std::int64_t offset = 0;
  int axis1 = 0;
  int axis2 = 1;
};

namespace detail::ops {

struct AxesParams {
  Axes axes = all();
  void fields(Fields& field) { field("axes", axes); }
};

struct ShapeParams {
  Shape shape;
  void fields(Fields& field) { field.required("shape", shape); }
};

/// Appends one axis of `from` to `to`.
inline void keep_axis(Layout& to, const Layout& from, int axis) {
  to.shape.push_back(from.shape[axis]);
  to.strides.push_back(from.strides[axis]);
}

/// The wanted shape with its -1 filled in, where the number of elements is known.
inline Shape resolved_shape(const Shape& from, Shape wanted) {
  const auto mismatch = [&] { refuse("cannot reshape {} to {}", from, wanted); };
  std::int64_t* open = nullptr;
  Shape given;
  for (std::int64_t& size : wanted) {
    if (size < -1 || (size == -1 && open != nullptr))
      refuse("the shape {} may hold one -1, and no other negative size", wanted);
    if (size == -1) {
      open = &size;
    } else {
      given.push_back(size);
    }
  }
  const std::int64_t count = element_count(from), part = element_count(given);
  if (wanted.rank() < 0 || (open != nullptr && part == 0)) mismatch();
  if (count == unknown_size) return wanted;
  if (open != nullptr ? count % part != 0 : count != part) mismatch();
  if (open != nullptr) *open = count / part;
  return wanted;
}

struct Reshape : Definition {
  static constexpr std::string_view name = "reshape";
  static constexpr bool any_rank = true;
  using Params = ShapeParams;
  static bool view(Layout& x, const Params& p) {
    Shape shape = resolved_shape(x.shape, p.shape);
    Strides strides = contiguous_strides(shape);
    if (is_concrete(x.shape) && !is_c_contiguous(x)) {
      // From the last axes on, each new axis takes its share of a run of old axes that step evenly through memory.
      std::int64_t stride = 0, left = 1;
      for (int axis = shape.rank() - 1, old = x.shape.rank(); axis >= 0; --axis) {
        while (left % shape[axis] != 0) {
          if (x.shape[--old] == 1) continue;
          if (left == 1) stride = x.strides[old];
          if (x.strides[old] != stride * left) return false;
          left *= x.shape[old];
        }
        strides[axis] = stride;
        stride *= shape[axis];
        left /= shape[axis];
      }
    }
    x.shape = std::move(shape);
    x.strides = std::move(strides);
    return true;
  }
};

struct Transpose : Definition {
  static constexpr std::string_view name = "transpose";
  static void view(Layout& x, const Params&) {
    for (int front = 0, back = x.shape.rank() - 1; front < back; ++front, --back) {
      std::swap(x.shape[front], x.shape[back]);
      std::swap(x.strides[front], x.strides[back]);
    }
  }
};

struct Permute : Definition {
  static constexpr std::string_view name = "permute";
  struct Params {
    Ints axes;
    void fields(Fields& field) { field.required("axes", axes); }
  };
  static void view(Layout& x, const Params& p) {
    const int rank = x.shape.rank();
    if (p.axes.rank() != rank) refuse("the order {} does not list each axis of {}", p.axes, x.shape);
    [[maybe_unused]] const AxisSet each_once(p.axes, rank);
    Layout y{{}, {}, x.offset};
    for (const std::int64_t axis : p.axes) keep_axis(y, x, normalize_axis(axis, rank));
    x = std::move(y);
  }
};

struct SwapAxes : Definition {
  static constexpr std::string_view name = "swapaxes";
  struct Params {
    int axis1 = -2;
    int axis2 = -1;
    void fields(Fields& field) {
      field("axis1", axis1);
      field("axis2", axis2);
    }
  };
  static void view(Layout& x, const Params& p) {
    const int a = normalize_axis(p.axis1, x.shape.rank()), b = normalize_axis(p.axis2, x.shape.rank());
    std::swap(x.shape.data()[a], x.shape.data()[b]);
    std::swap(x.strides.data()[a], x.strides.data()[b]);
  }
};

struct MoveAxis : Definition {
  static constexpr std::string_view name = "moveaxis";
  struct Params {
    int from = 0, to = -1;
    void fields(Fields& field) {
      field("source", from);
      field("destination", to);
    }
  };
  static void view(Layout& x, const Params& p) {
    const int from = normalize_axis(p.from, x.shape.rank()), to = normalize_axis(p.to, x.shape.rank());
    for (std::int64_t* first : {x.shape.data(), x.strides.data()}) {
      from < to ? std::rotate(first + from, first + from + 1, first + to + 1)
                : std::rotate(first + to, first + from, first + from + 1);
    }
  }
};

struct ExpandDims : Definition {
  static constexpr std::string_view name = "expand_dims";
  using Params = AxesParams;
  static void view(Layout& x, const Params& p) {
    if (p.axes.is_all()) refuse("the new axes must be listed");
    const int rank = x.shape.rank() + p.axes.list().rank();
    if (rank > max_rank) refuse("the result would have {} axes, and the limit is {}", rank, max_rank);
    const AxisSet added(p.axes, rank);
    Layout y{{}, {}, x.offset};
    for (int axis = 0, old = 0; axis < rank; ++axis) {
      y.shape.push_back(added.contains(axis) ? 1 : x.shape[old]);
      y.strides.push_back(added.contains(axis) ? 0 : x.strides[old++]);
    }
    x = std::move(y);
  }
};

struct Squeeze : Definition {
  static constexpr std::string_view name = "squeeze";
  using Params = AxesParams;
  static void view(Layout& x, const Params& p) {
    if (p.axes.is_all() && !is_concrete(x.shape)) {
      x.shape = Shape::unknown();
      return;
    }
    const AxisSet chosen(p.axes, x.shape.rank());
    Layout y{{}, {}, x.offset};
    for (int axis = 0; axis < x.shape.rank(); ++axis) {
      if (chosen.contains(axis) && sizes_agree(x.shape[axis], 1)) continue;
      if (chosen.contains(axis) && !p.axes.is_all()) refuse("axis {} of {} does not have size 1", axis, x.shape);
      keep_axis(y, x, axis);
    }
    x = std::move(y);
  }
};

struct BroadcastTo : Definition {
  static constexpr std::string_view name = "broadcast_to";
  using Params = ShapeParams;
  static void view(Layout& x, const Params& p) {
    const int added = p.shape.rank() - x.shape.rank();
    if (added < 0 || !is_concrete(p.shape)) refuse("cannot broadcast {} to {}", x.shape, p.shape);
    Strides strides = Strides::filled(added, 0);
    for (int axis = 0; axis < x.shape.rank(); ++axis) {
      const bool kept = sizes_agree(x.shape[axis], p.shape[added + axis]);
      if (!kept && x.shape[axis] != 1) refuse("cannot broadcast {} to {}", x.shape, p.shape);
      strides.push_back(kept ? x.strides[axis] : 0);
    }
    x = {p.shape, std::move(strides), x.offset};
  }
};

struct Flip : Definition {
  static constexpr std::string_view name = "flip";
  using Params = AxesParams;
  static void view(Layout& x, const Params& p) {
    const AxisSet chosen(p.axes, x.shape.rank());
    for (int axis = 0; axis < x.shape.rank(); ++axis) {
      if (!chosen.contains(axis) || x.shape[axis] < 2) continue;
      x.offset += (x.shape[axis] - 1) * x.strides[axis];
      x.strides[axis] = -x.strides[axis];
    }
  }
};

struct Diagonal : Definition {
  static constexpr std::string_view name = "diagonal";
  struct Params : DiagonalOptions {
    void fields(Fields& field) {
      field("offset", offset);
      field("axis1", axis1);
      field("axis2", axis2);
    }
  };
  static void view(Layout& x, const Params& p) {
    const int rank = x.shape.rank(), rows = normalize_axis(p.axis1, rank), columns = normalize_axis(p.axis2, rank);
    if (rows == columns) refuse("axis1 and axis2 are both axis {}", rows);
    Layout y{{}, {}, x.offset};
    for (int axis = 0; axis < rank; ++axis) {
      if (axis != rows && axis != columns) keep_axis(y, x, axis);
    }
    std::int64_t size = unknown_size;
    if (x.shape[rows] != unknown_size && x.shape[columns] != unknown_size) {
      const std::int64_t offset = std::clamp(p.offset, -x.shape[rows], x.shape[columns]);
      size = offset < 0 ? std::min(x.shape[rows] + offset, x.shape[columns])
                        : std::min(x.shape[rows], x.shape[columns] - offset);
      y.offset += offset < 0 ? -offset * x.strides[rows] : offset * x.strides[columns];
    }
    y.shape.push_back(size);
    y.strides.push_back(x.strides[rows] + x.strides[columns]);
    x = std::move(y);
  }
};

using ViewOps =
    OpList<Reshape, Transpose, Permute, SwapAxes, MoveAxis, ExpandDims, Squeeze, BroadcastTo, Flip, Diagonal>;

}  // namespace detail::ops

/// The same elements, in C order, in another shape. One size may be -1. A view where strides allow it, else a copy.
inline NDArray reshape(const NDArray& x, const Shape& shape) {
  return detail::apply_with<detail::ops::Reshape>({shape}, x);
}

/// A view with the axes in reverse order.
inline NDArray transpose(const NDArray& x) { return detail::apply<detail::ops::Transpose>(x); }

/// The elements along one axis, read in C or Fortran order. A view where strides allow it, else a copy.
inline NDArray flatten(const NDArray& x, Order order = Order::c) {
  return reshape(order == Order::c ? x : transpose(x), {-1});
}

/// A view whose axis i is axis `axes[i]` of `x`.
inline NDArray permute(const NDArray& x, const Ints& axes) {
  return detail::apply_with<detail::ops::Permute>({axes}, x);
}

/// A view with two axes exchanged.
inline NDArray swapaxes(const NDArray& x, int axis1, int axis2) {
  return detail::apply_with<detail::ops::SwapAxes>({axis1, axis2}, x);
}

/// A view in which axis `from` has become axis `to`.
inline NDArray moveaxis(const NDArray& x, int from, int to) {
  return detail::apply_with<detail::ops::MoveAxis>({from, to}, x);
}

/// A view with new axes of size 1 at these positions of the result.
inline NDArray expand_dims(const NDArray& x, const Axes& axes) {
  return detail::apply_with<detail::ops::ExpandDims>({axes}, x);
}

/// A view without these axes of size 1; by default without any.
inline NDArray squeeze(const NDArray& x, const Axes& axes = all()) {
  return detail::apply_with<detail::ops::Squeeze>({axes}, x);
}

/// A view that repeats `x` to fill `shape`. It cannot be written to.
inline NDArray broadcast_to(const NDArray& x, const Shape& shape) {
  return detail::apply_with<detail::ops::BroadcastTo>({shape}, x);
}

/// A view with these axes reversed.
inline NDArray flip(const NDArray& x, const Axes& axes = all()) {
  return detail::apply_with<detail::ops::Flip>({axes}, x);
}

/// A view of the diagonal of two axes, which it replaces with one last axis.
inline NDArray diagonal(const NDArray& x, const DiagonalOptions& options = {}) {
  return detail::apply_with<detail::ops::Diagonal>({options}, x);
}

}  // namespace ndtape
