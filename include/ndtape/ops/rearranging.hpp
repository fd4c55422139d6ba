#pragma once

// Copies that shift or repeat elements.

#include <cstdint>
#include <vector>

#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/diagonals.hpp"
#include "ndtape/ops/padding.hpp"
#include "ndtape/ops/ranking.hpp"

namespace ndtape {

struct MeshgridOptions {
  /// Whether axis i belongs to input i. Otherwise the first two are exchanged, as x and y are in a plot.
  bool matrix_order = false;
};

namespace detail::ops {

struct Roll : Definition {
  static constexpr std::string_view name = "roll";
  struct Params {
    std::int64_t shift = 0;
    int axis = 0;
    void fields(Fields& field) {
      field.required("shift", shift);
      field("axis", axis);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    normalize_axis(p.axis, in[0].rank());
    return in[0].shape();
  }
  static NDArray compose(Inputs in, const Params& p) {
    const std::int64_t size = in[0].shape()[p.axis], shift = size == 0 ? 0 : (p.shift % size + size) % size;
    return concat({narrow(in[0], p.axis, size - shift, shift), narrow(in[0], p.axis, 0, size - shift)}, p.axis);
  }
};

struct Repeat : Definition {
  static constexpr std::string_view name = "repeat";
  struct Params {
    std::int64_t count = 1;
    int axis = 0;
    void fields(Fields& field) {
      field.required("count", count);
      field("axis", axis);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    if (p.count < 0) refuse("the count {} is negative", p.count);
    return with_size(in[0].shape(), p.axis, element_count({in[0].shape()[p.axis], p.count}));
  }
  static NDArray compose(Inputs in, const Params& p) {
    const int added = normalize_axis(p.axis, in[0].rank()) + 1;
    const NDArray x = expand_dims(in[0], added);
    return reshape(broadcast_to(x, with_size(x.shape(), added, p.count)).copy(), shape(in, p));
  }
};

struct RepeatBy : Definition {
  static constexpr std::string_view name = "repeat_by";
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(0);
  using Params = AxisParams;
  static Shape shape(Inputs in, const Params& p) {
    const std::int64_t slices = in[0].shape()[p.axis];
    if (!is_integer(in[1].dtype()) || !broadcasts_to(in[1].shape(), {slices}))
      refuse("{} slices need as many integer counts, not {} {}", slices, in[1].dtype(), in[1].shape());
    return with_size(in[0].shape(), p.axis, unknown_size);
  }
  static NDArray compose(Inputs in, const Params& p) {
    std::int64_t total = 0;
    const NDArray counts = broadcast_to(in[1], {in[0].shape()[p.axis]}).astype(DType::int64);
    for (const std::int64_t count : counts.to_vector<std::int64_t>()) {
      if (count < 0) refuse("the count {} is negative", count);
      total = checked_sum(total, count);
    }
    return take(in[0], searchsorted(cumsum(counts, 0), arange(total), {.right = true}), p.axis);
  }
};

struct Meshgrid : Definition {
  static constexpr std::string_view name = "meshgrid";
  static constexpr Arity arity{1, max_rank};
  static constexpr bool any_rank = true;
  struct Params : MeshgridOptions {
    void fields(Fields& field) { field("matrix_order", matrix_order); }
  };
  static int axis_of(int input, Inputs in, const Params& p) {
    return p.matrix_order || input > 1 || in.size() == 1 ? input : 1 - input;
  }
  static std::vector<Shape> shapes(Inputs in, const Params& p) {
    Shape grid = Shape::filled(in.size(), 0);
    for (int i = 0; i < in.size(); ++i) {
      if (!shapes_agree(in[i].shape(), {unknown_size}))
        refuse("array {} has shape {}, and must be a vector", i, in[i].shape());
      grid[axis_of(i, in, p)] = in[i].size();
    }
    return {static_cast<std::size_t>(in.size()), grid};
  }
  static Arrays compose(Inputs in, const Params& p) {
    Arrays grids;
    for (const Shape& grid : shapes(in, p)) {
      const auto i = static_cast<int>(grids.size());
      grids.push_back(
          broadcast_to(reshape(in[i], along_axis(in.size(), axis_of(i, in, p), in[i].size())), grid).copy());
    }
    return grids;
  }
};

using RearrangingOps = OpList<Roll, Repeat, RepeatBy, Meshgrid>;

inline NDArray repeat_by(const NDArray& x, const NDArray& counts, int axis) {
  return apply_with<RepeatBy>({axis}, x, counts);
}

}  // namespace detail::ops

/// A copy of `x` shifted along an axis. What leaves at one end comes in at the other.
inline NDArray roll(const NDArray& x, std::int64_t shift, int axis) {
  return detail::apply_with<detail::ops::Roll>({shift, axis}, x);
}

/// Each slice along an axis `count` times over.
inline NDArray repeat(const NDArray& x, std::int64_t count, int axis) {
  return detail::apply_with<detail::ops::Repeat>({count, axis}, x);
}

/// The same with an integer array of one count for each slice.
template <detail::ops::AnArray Counts> NDArray repeat(const NDArray& x, const Counts& counts, int axis) {
  return detail::ops::repeat_by(x, counts, axis);
}

/// For vectors of coordinates, an array of each over the whole grid.
inline std::vector<NDArray> meshgrid(const std::vector<NDArray>& coordinates, const MeshgridOptions& options = {}) {
  const detail::ops::Meshgrid::Params params{options};
  return detail::dispatch_all(detail::op_of<detail::ops::Meshgrid>(), detail::operands_of(coordinates), &params);
}

}  // namespace ndtape
