#pragma once

// Shapes as arrays, for graphs whose sizes are only known when they run.

#include <type_traits>

#include "ndtape/ops/creation.hpp"
#include "ndtape/ops/gather.hpp"
#include "ndtape/ops/slices.hpp"

namespace ndtape {
namespace detail::ops {

struct ShapeOf : Definition {
  static constexpr std::string_view name = "shape_of";
  static constexpr Traits traits{.shapes_only = true};
  static constexpr bool any_rank = true;
  static DType result_type(DType) { return DType::int64; }
  static Shape shape(Inputs in, const Params&) { return {in[0].rank()}; }
};

/// An op on input 0 whose other inputs hold one integer for each axis of the result.
struct SizedByArrays : Definition {
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(0);
  static constexpr bool any_rank = true;

  static Shape shape(Inputs in, const Params&) {
    for (int i = 1; i < in.size(); ++i) {
      if (!is_integer(in[i].dtype()) || !shapes_agree(in[i].shape(), {unknown_size}) ||
          (in[i].rank() == 1 && in[i].size() > max_rank)) {
        refuse("sizes must be one integer for each axis, not {} {}", in[i].dtype(), in[i].shape());
      }
    }
    return in[1].size() == unknown_size ? Shape::unknown()
                                        : Shape::filled(static_cast<int>(in[1].size()), unknown_size);
  }
  static Ints read(const NDArray& sizes) { return sizes.to_vector<std::int64_t>(); }
};

struct ReshapeBy : SizedByArrays {
  static constexpr std::string_view name = "reshape_by";
  static NDArray compose(Inputs in, const Params&) { return apply_with<Reshape>({read(in[1])}, in[0]); }
};

struct BroadcastBy : SizedByArrays {
  static constexpr std::string_view name = "broadcast_by";
  static NDArray compose(Inputs in, const Params&) { return apply_with<BroadcastTo>({read(in[1])}, in[0]); }
};

struct SliceBy : SizedByArrays {
  static constexpr std::string_view name = "slice_by";
  static constexpr Arity arity{3};
  static NDArray compose(Inputs in, const Params&) { return apply_with<Slice>({read(in[1]), read(in[2])}, in[0]); }
};

// With these two, a write through any chain of views becomes a new value: the same chain, on the positions, says where.

/// Each element's position in C order.
struct Positions : Definition {
  static constexpr std::string_view name = "positions";
  static DType result_type(DType) { return DType::int64; }
  static Shape shape(Inputs in, const Params&) { return in[0].shape(); }
  static NDArray compose(Inputs in, const Params&) { return reshape(arange(in[0].size()), in[0].shape()); }
};

/// Input 0 with the values of input 1 at the positions of input 2.
struct Overwrite : Definition {
  static constexpr std::string_view name = "overwrite";
  static constexpr Arity arity{3};
  static constexpr InputSet promoted = InputSet::only(0) | InputSet::only(1);
  static Shape shape(Inputs in, const Params&) { return in[0].shape(); }
  static NDArray compose(Inputs in, const Params&) {
    return reshape(put_at(flatten(in[0]), in[1], {&in[2], 1}, {}), in[0].shape());
  }
};

using SizeOps = OpList<ShapeOf, ReshapeBy, BroadcastBy, SliceBy, Positions, Overwrite>;

/// Keeps `{}` and `{2, 3}` from matching the overloads that take arrays.
template <class T>
concept AnArray = std::is_base_of_v<NDArray, T>;

}  // namespace detail::ops

/// The shape as an int64 array.
inline NDArray shape_of(const NDArray& x) { return detail::apply<detail::ops::ShapeOf>(x); }

/// These take their sizes from integer arrays, such as `shape_of` gives.
template <detail::ops::AnArray Sizes> NDArray reshape(const NDArray& x, const Sizes& shape) {
  return detail::apply<detail::ops::ReshapeBy>(x, shape);
}
template <detail::ops::AnArray Sizes> NDArray broadcast_to(const NDArray& x, const Sizes& shape) {
  return detail::apply<detail::ops::BroadcastBy>(x, shape);
}
template <detail::ops::AnArray Begin, detail::ops::AnArray Sizes>
NDArray slice(const NDArray& x, const Begin& begin, const Sizes& size) {
  return detail::apply<detail::ops::SliceBy>(x, begin, size);
}
template <detail::ops::AnArray Sizes>
NDArray full(const Sizes& shape, const Scalar& value, std::optional<DType> dtype = none) {
  return broadcast_to(full({}, value, dtype), shape).copy();
}
template <detail::ops::AnArray Sizes> NDArray zeros(const Sizes& shape, DType dtype = DType::float32) {
  return full(shape, 0, dtype);
}
template <detail::ops::AnArray Sizes> NDArray ones(const Sizes& shape, DType dtype = DType::float32) {
  return full(shape, 1, dtype);
}

}  // namespace ndtape
