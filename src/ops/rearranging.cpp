#include "ndtape/ops/rearranging.hpp"

#include "ndtape/ops/sorting.hpp"
#include "ops/composing.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

int64_t checked_sum(int64_t a, int64_t b) {
  if (__builtin_add_overflow(a, b, &a)) refuse("the result would be too large");
  return a;
}

struct PadParams : PadOptions {
  void fields(Fields& field) {
    static constexpr std::string_view modes[] = {"constant", "reflect", "symmetric", "edge", "wrap"};
    field.choice("mode", mode, modes);
    field("value", value);
  }
};

struct Pad : Definition {
  static constexpr std::string_view name = "pad";
  struct Params : PadParams {
    Ints before, after;
    void fields(Fields& field) {
      field.required("before", before);
      field.required("after", after);
      PadParams::fields(field);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    Shape shape = in[0].shape();
    if (p.before.rank() != shape.rank() || p.after.rank() != shape.rank() || !is_concrete(p.before) ||
        !is_concrete(p.after)) {
      refuse("before {} and after {} need a width of 0 or more for each axis of {}", p.before, p.after, shape);
    }
    require_storable(p.value, in[0].dtype());
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const int64_t added = checked_sum(p.before[axis], p.after[axis]);
      if (shape[axis] == 0 && added > 0 && p.mode != PadMode::constant) refuse("axis {} has no cells to repeat", axis);
      if (shape[axis] != unknown_size) shape[axis] = checked_sum(shape[axis], added);
    }
    return shape;
  }
  /// The cells that positions outside an axis repeat.
  static NDArray sources(const NDArray& positions, int64_t size, PadMode mode) {
    if (mode == PadMode::edge || size == 1) return clip(positions, 0, size - 1);
    if (mode == PadMode::wrap) return positions % size;
    const int64_t period = mode == PadMode::reflect ? 2 * size - 2 : 2 * size;
    const NDArray phase = positions % period;
    return where(phase < size, phase, (mode == PadMode::reflect ? period : period - 1) - phase);
  }
  static NDArray compose(Inputs in, const Params& p) {
    NDArray y = in[0];
    if (p.mode == PadMode::constant || y.size() == 0) {
      y = full(shape(in, p), p.value, y.dtype());
      slice(y, p.before, in[0].shape()).assign(in[0]);
      return y;
    }
    for (int axis = y.rank() - 1; axis >= 0; --axis) {
      const int64_t size = y.shape()[axis];
      if (p.before[axis] + p.after[axis] > 0)
        y = take(y, sources(arange(-p.before[axis], size + p.after[axis]), size, p.mode), axis);
    }
    return shares_storage(y, in[0]) ? y.copy() : y;
  }
};

struct PadBy : Definition {
  static constexpr std::string_view name = "pad_by";
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(0);
  using Params = PadParams;
  static Shape shape(Inputs in, const Params&) {
    if (!is_integer(in[1].dtype()) || !shapes_agree(in[1].shape(), {in[0].rank(), 2})) {
      refuse("the widths for {} must be integers [{}, 2], not {} {}", in[0].shape(), in[0].rank(), in[1].dtype(),
             in[1].shape());
    }
    return Shape::filled(in[0].rank(), unknown_size);
  }
  static NDArray compose(Inputs in, const Params& p) {
    return pad(in[0], in[1](all(), 0).to_vector<int64_t>(), in[1](all(), 1).to_vector<int64_t>(), p);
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
    for (int64_t* first : {x.shape.data(), x.strides.data()}) {
      from < to ? std::rotate(first + from, first + from + 1, first + to + 1)
                : std::rotate(first + to, first + from, first + from + 1);
    }
  }
};

struct Roll : Definition {
  static constexpr std::string_view name = "roll";
  struct Params {
    int64_t shift = 0;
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
    const int64_t size = in[0].shape()[p.axis], shift = size == 0 ? 0 : (p.shift % size + size) % size;
    return concat({narrow(in[0], p.axis, size - shift, shift), narrow(in[0], p.axis, 0, size - shift)}, p.axis);
  }
};

struct Repeat : Definition {
  static constexpr std::string_view name = "repeat";
  struct Params {
    int64_t count = 1;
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
    const int64_t slices = in[0].shape()[p.axis];
    if (!is_integer(in[1].dtype()) || !broadcasts_to(in[1].shape(), {slices}))
      refuse("{} slices need as many integer counts, not {} {}", slices, in[1].dtype(), in[1].shape());
    return with_size(in[0].shape(), p.axis, unknown_size);
  }
  static NDArray compose(Inputs in, const Params& p) {
    int64_t total = 0;
    const NDArray counts = broadcast_to(in[1], {in[0].shape()[p.axis]}).astype(DType::int64);
    for (const int64_t count : counts.to_vector<int64_t>()) {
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

struct OnDiagonal : Definition {
  struct Params {
    int64_t offset = 0;
    void fields(Fields& field) { field("offset", offset); }
  };
};

template <bool Upper> struct Triangle : OnDiagonal {
  static constexpr std::string_view name = Upper ? "triu" : "tril";
  static Shape shape(Inputs in, const Params&) {
    if (in[0].rank() < 2) refuse("an array of {} holds no matrix", in[0].shape());
    return in[0].shape();
  }
  static NDArray compose(Inputs in, const Params& p) {
    if (in[0].size() == 0) return in[0].copy();
    const NDArray offsets = arange(in[0].shape()[-1]) - expand_dims(arange(in[0].shape()[-2]), 1);
    return where(Upper ? offsets >= p.offset : offsets <= p.offset, in[0], false);
  }
};

struct DiagEmbed : OnDiagonal {
  static constexpr std::string_view name = "diag_embed";
  static Shape shape(Inputs in, const Params& p) {
    if (in[0].rank() < 1) refuse("an array of rank 0 holds no vector");
    const int64_t n = in[0].shape()[-1];
    const int64_t side = n == unknown_size ? n : checked_sum(n, std::abs(std::max(p.offset, -INT64_MAX)));
    return joined(with_size(in[0].shape(), -1, side), {side});
  }
  static NDArray compose(Inputs in, const Params& p) {
    NDArray y = zeros(shape(in, p), in[0].dtype());
    diagonal(y, {p.offset, -2, -1}).assign(in[0]);
    return y;
  }
};

struct Diag : OnDiagonal {
  static constexpr std::string_view name = "diag";
  static Shape shape(Inputs in, const Params& p) {
    if (in[0].rank() == 1) return DiagEmbed::shape(in, p);
    if (in[0].rank() != 2) refuse("an array of {} is neither a vector nor a matrix", in[0].shape());
    Layout layout = raw(in[0]);
    Diagonal::view(layout, {{p.offset}});
    return layout.shape;
  }
  static NDArray compose(Inputs in, const Params& p) {
    return in[0].rank() == 1 ? DiagEmbed::compose(in, p) : diagonal(in[0], {p.offset}).copy();
  }
};

}  // namespace

NDArray pad_by(const NDArray& x, const NDArray& widths, const PadOptions& options) {
  return apply_with<PadBy>({options}, x, widths);
}

NDArray repeat_by(const NDArray& x, const NDArray& counts, int axis) { return apply_with<RepeatBy>({axis}, x, counts); }

}  // namespace detail::ops

using namespace detail;
using namespace detail::ops;

void detail::add_rearranging_ops(OpTable& table) {
  add_family(table, OpList<Pad, PadBy, MoveAxis, Roll, Repeat, RepeatBy, Meshgrid, Triangle<false>, Triangle<true>,
                           DiagEmbed, Diag>{});
}

NDArray pad(const NDArray& x, const Ints& before, const Ints& after, const PadOptions& options) {
  return apply_with<Pad>({{options}, before, after}, x);
}

NDArray moveaxis(const NDArray& x, int from, int to) { return apply_with<MoveAxis>({from, to}, x); }
NDArray roll(const NDArray& x, int64_t shift, int axis) { return apply_with<Roll>({shift, axis}, x); }
NDArray repeat(const NDArray& x, int64_t count, int axis) { return apply_with<Repeat>({count, axis}, x); }

std::vector<NDArray> meshgrid(const std::vector<NDArray>& coordinates, const MeshgridOptions& options) {
  const Meshgrid::Params params{options};
  return dispatch_all(op_of<Meshgrid>(), operands_of(coordinates), &params);
}

NDArray tril(const NDArray& x, int64_t offset) { return apply_with<Triangle<false>>({offset}, x); }
NDArray triu(const NDArray& x, int64_t offset) { return apply_with<Triangle<true>>({offset}, x); }
NDArray diag(const NDArray& x, int64_t offset) { return apply_with<Diag>({offset}, x); }
NDArray diag_embed(const NDArray& x, int64_t offset) { return apply_with<DiagEmbed>({offset}, x); }

}  // namespace ndtape
