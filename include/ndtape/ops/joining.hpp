#pragma once

#include <cstdint>
#include <initializer_list>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/ops/batch.hpp"
#include "ndtape/ops/slices.hpp"
#include "ndtape/ops/views.hpp"

namespace ndtape {

/// How `split` cuts: an integer is a number of equal parts, and a list holds the positions at which to cut.
struct Sections {
  template <class T>
    requires std::is_integral_v<T>
  Sections(T equal_parts) : count(static_cast<std::int64_t>(equal_parts)) {}
  Sections(std::initializer_list<std::int64_t> cuts) : positions(cuts) {}
  template <class Range>
    requires std::is_integral_v<typename Range::value_type>
  Sections(const Range& cuts) : positions(cuts) {}

  std::optional<std::int64_t> count;
  Ints positions;
};

namespace detail::ops {

struct AxisParams {
  int axis = 0;
  void fields(Fields& field) { field("axis", axis); }
};

/// The shape that all inputs have, apart from axis `free_axis`, if there is one.
inline Shape common_shape(Inputs in, int free_axis) {
  Shape common = in[0].shape();
  for (int i = 1; i < in.size(); ++i) {
    const Shape& shape = in[i].shape();
    bool fits = shape.rank() == common.rank();
    for (int axis = 0; fits && axis < shape.rank(); ++axis) {
      fits = axis == free_axis || sizes_agree(shape[axis], common[axis]);
      if (common[axis] == unknown_size) common[axis] = shape[axis];
    }
    if (!fits) refuse("array {} has shape {}, which does not fit the shape {} of array 0", i, shape, in[0].shape());
  }
  return common;
}

struct Concat : AlongOneAxis {
  static constexpr std::string_view name = "concat";
  static constexpr Traits traits{.moves_elements = true};
  static constexpr Arity arity{1, Arity::any};
  static constexpr Linearity linearity = Linearity::in_all_together;
  using Params = AxisParams;
  static Shape shape(Inputs in, const Params& p) {
    const int axis = normalize_axis(p.axis, in[0].rank());
    Shape shape = common_shape(in, axis);
    std::int64_t& total = shape[axis] = 0;
    for (int i = 0; i < in.size() && total != unknown_size; ++i) {
      const std::int64_t size = in[i].shape()[axis];
      if (__builtin_add_overflow(total, size, &total)) refuse("the joined axis is too long");
      if (size == unknown_size) total = unknown_size;
    }
    return shape;
  }
  static constexpr Saves saves{};
  static void gradients(Backward& backward, const Params& p) {
    std::int64_t begin = 0;
    for (int i = 0; i < backward.num_inputs(); ++i) {
      const std::int64_t size = backward.layout(i).shape[p.axis];
      if (backward.needs(i)) backward.add(i, narrow(backward.upstream(0), p.axis, begin, size));
      begin += size;
    }
  }
};

struct Stack : Definition {
  static constexpr std::string_view name = "stack";
  static constexpr Arity arity{1, Arity::any};
  using Params = AxisParams;
  static Shape shape(Inputs in, const Params& p) {
    const Shape each = common_shape(in, -1);
    const int axis = normalize_axis(p.axis, each.rank() + 1);
    return joined(joined(sub_shape(each, 0, axis), {in.size()}), sub_shape(each, axis, each.rank()));
  }
  static NDArray compose(Inputs in, const Params& p) {
    PoolVector<NDArray> layers(static_cast<std::size_t>(in.size()));
    for (int i = 0; i < in.size(); ++i) layers[static_cast<std::size_t>(i)] = expand_dims(in[i], p.axis);
    return dispatch(op_of<Concat>(), operands_of(layers), &p);
  }
};

struct Split : Definition {
  static constexpr std::string_view name = "split";
  static constexpr bool any_rank = true;
  struct Params {
    Sections sections = Ints{};
    int axis = 0;
    void fields(Fields& field) {
      field("count", sections.count);
      field("positions", sections.positions);
      field("axis", axis);
    }
  };
  static std::vector<Shape> shapes(Inputs in, const Params& p) {
    // Each part costs a handle, however small it is.
    constexpr std::int64_t most_parts = 1 << 17;
    const bool ranked = in[0].rank() >= 0;
    const int axis = ranked ? normalize_axis(p.axis, in[0].rank()) : p.axis;
    const std::int64_t size = ranked ? in[0].shape()[axis] : unknown_size;
    const auto part = [&](std::int64_t length) {
      Shape shape = in[0].shape();
      if (size != unknown_size) shape[axis] = length;
      return shape;
    };
    if (const auto count = p.sections.count) {
      if (!p.sections.positions.empty()) refuse("give a count or positions, not both");
      if (*count < 1 || (size > 0 && size % *count != 0)) {
        refuse("axis {} of {} does not divide into {} equal parts", axis, in[0].shape(), *count);
      }
      if (*count > most_parts)
        refuse("{} parts are more than the limit of {}; index the array instead", *count, most_parts);
      return std::vector<Shape>(static_cast<std::size_t>(*count), part(size / *count));
    }
    std::vector<Shape> parts;
    std::int64_t begin = 0;
    for (const std::int64_t position : p.sections.positions) {
      const std::int64_t end = size == unknown_size ? 0 : clamp_range(nullptr, &position, 1, size).count;
      if (end < begin) refuse("the positions {} are not in order", p.sections.positions);
      parts.push_back(part(end - begin));
      begin = end;
    }
    parts.push_back(part(size - begin));
    return parts;
  }
  static std::vector<NDArray> compose(Inputs in, const Params& p) {
    std::vector<NDArray> parts;
    std::int64_t begin = 0;
    for (const Shape& shape : shapes(in, p)) {
      parts.push_back(narrow(in[0], p.axis, begin, shape[p.axis]));
      begin += shape[p.axis];
    }
    return parts;
  }
};

struct Tile : Definition {
  static constexpr std::string_view name = "tile";
  struct Params {
    Ints repeats;
    void fields(Fields& field) { field.required("repeats", repeats); }
  };
  /// With leading ones up to the rank of `other`.
  static Shape padded(const Shape& shape, const Shape& other) {
    return joined(Shape::filled(other.rank() - shape.rank(), 1), shape);
  }
  static Shape shape(Inputs in, const Params& p) {
    if (!is_concrete(p.repeats)) refuse("the repeats {} hold a negative count", p.repeats);
    const Ints repeats = padded(p.repeats, in[0].shape());
    Shape shape = padded(in[0].shape(), repeats);
    for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] = element_count({shape[axis], repeats[axis]});
    return shape;
  }
  static NDArray compose(Inputs in, const Params& p) {
    const Ints repeats = padded(p.repeats, in[0].shape());
    const Shape sizes = padded(in[0].shape(), repeats);
    const Shape tiled = shape(in, p);
    if (element_count(tiled) == 0) return allocate(tiled, in[0].dtype());
    // Axes of size 1 are left out, or twice the rank could pass the limit.
    Shape single, repeated;
    for (int axis = 0; axis < sizes.rank(); ++axis) {
      for (const auto& [from, to] : {std::pair{std::int64_t{1}, repeats[axis]}, {sizes[axis], sizes[axis]}}) {
        if (to == 1) continue;
        single.push_back(from);
        repeated.push_back(to);
      }
    }
    return reshape(broadcast_to(reshape(in[0], single), repeated).copy(), tiled);
  }
};

using JoiningOps = OpList<Concat, Stack, Split, Tile>;

}  // namespace detail::ops

/// The arrays end to end along an existing axis.
inline NDArray concat(const std::vector<NDArray>& arrays, int axis = 0) {
  const detail::ops::AxisParams params{axis};
  return detail::dispatch(detail::op_of<detail::ops::Concat>(), detail::operands_of(arrays), &params);
}

/// Arrays of one shape side by side along a new axis.
inline NDArray stack(const std::vector<NDArray>& arrays, int axis = 0) {
  const detail::ops::AxisParams params{axis};
  return detail::dispatch(detail::op_of<detail::ops::Stack>(), detail::operands_of(arrays), &params);
}

/// Views of consecutive parts of `x` along an axis: `split(x, 3)` gives three equal ones, `split(x, {2, 5})` cuts
/// twice.
inline std::vector<NDArray> split(const NDArray& x, const Sections& sections, int axis = 0) {
  const detail::ops::Split::Params params{sections, axis};
  const Operand operands[] = {x};
  return detail::dispatch_all(detail::op_of<detail::ops::Split>(), operands, &params);
}

/// `x` repeated as a whole, so many times along each of its last axes.
inline NDArray tile(const NDArray& x, const Ints& repeats) {
  return detail::apply_with<detail::ops::Tile>({repeats}, x);
}

}  // namespace ndtape
