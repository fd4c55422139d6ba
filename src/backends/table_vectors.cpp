// ops/vector_products.hpp and ops/from_arrays.hpp.

#include <algorithm>
#include <cmath>

#include "backends/table_numerical.hpp"
#include "ndtape/ops/contractions.hpp"
#include "ndtape/ops/descriptive.hpp"
#include "ndtape/ops/vector_products.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

struct VecDot : Definition {
  static constexpr std::string_view name = "vecdot";
  static constexpr Arity arity{2};
  static constexpr Kinds accepts = numbers;
  struct Params {
    int axis = -1;
    void fields(Fields& field) { field("axis", axis); }
  };
  static Shape shape(Inputs in, const Params& p) {
    const Shape &a = in[0].shape(), &b = in[1].shape();
    const Shape others = broadcast_shapes(without_axis(a, p.axis), without_axis(b, p.axis));
    if (!sizes_agree(a[p.axis], b[p.axis]))
      refuse("the vectors along axis {} of {} and {} differ in length", p.axis, a, b);
    return others;
  }
  static NDArray compose(Inputs in, const Params& p) {
    return in_dtype(sum(conjugated(moveaxis(in[0], p.axis, -1)) * moveaxis(in[1], p.axis, -1), -1), in[0].dtype());
  }
};

struct Kron : Definition {
  static constexpr std::string_view name = "kron";
  static constexpr Arity arity{2};
  static constexpr Kinds accepts = numbers;
  static Shape shape(Inputs in, const Params&) {
    const Shape b = Tile::padded(in[1].shape(), in[0].shape());
    Shape shape = Tile::padded(in[0].shape(), b);
    for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] = element_count({shape[axis], b[axis]});
    return shape;
  }
  static NDArray compose(Inputs in, const Params& p) {
    Shape outer, inner;
    for (const std::int64_t size : Tile::padded(in[0].shape(), in[1].shape())) outer = joined(outer, {size, 1});
    for (const std::int64_t size : Tile::padded(in[1].shape(), in[0].shape())) inner = joined(inner, {1, size});
    return reshape(reshape(in[0], outer) * reshape(in[1], inner), shape(in, p));
  }
};

struct VectorNorm : Reduction {
  static constexpr std::string_view name = "vector_norm";
  static constexpr Kinds accepts = inexact_kinds;
  static constexpr bool needs_float = true;
  struct Params : ReduceParams {
    double ord = 2;
    void fields(Fields& field) {
      ReduceParams::fields(field);
      field("ord", ord);
    }
  };
  static DType result_type(DType dtype) { return real_dtype(dtype); }
  static Shape shape(Inputs in, const Params& p) {
    if (std::isnan(p.ord)) refuse("ord is NaN");
    return Reduction::shape(in, p);
  }
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray& x = in[0];
    const ReduceOptions options{p.keepdims};
    if (p.ord == 0) return count_nonzero(x, p.axes, options).astype(real_dtype(x.dtype()));
    if (p.ord == 2) return norm2(x, p.axes, options);
    if (p.ord == 1 || (x.size() == 0 && p.ord > 0)) return norm1(x, p.axes, options);
    const NDArray sizes = abs(in_double(x)),
                  extreme = p.ord > 0 ? max(sizes, p.axes, options) : min(sizes, p.axes, options);
    if (std::isinf(p.ord)) return in_dtype(extreme, real_dtype(x.dtype()));
    // Powers of sizes relative to the extreme one stay in range.
    const NDArray usual = (extreme > 0) & isfinite(extreme), unit = where(usual, stop_gradient(extreme), 1);
    const NDArray total = sum(pow(sizes / with_kept_axes(unit, p), p.ord), p.axes, options);
    return in_dtype(where(usual, pow(total, 1 / p.ord) * unit, extreme), real_dtype(x.dtype()));
  }
};

/// The dtypes of a list's arrays and of its numbers, each promoted among themselves.
struct ListTypes {
  void add(const ListEntry& entry) {
    const auto widen = [](std::optional<DType>& known, DType more) {
      known = promote_types(known.value_or(more), more);
    };
    if (entry.number) widen(of_numbers, entry.number->dtype());
    if (entry.array) widen(of_arrays, entry.array->dtype());
    for (const ListEntry& inner : entry.entries) add(inner);
  }
  /// As in arithmetic, a number never widens an array of its kind.
  DType common() const {
    if (!of_arrays || !of_numbers) return of_arrays.value_or(of_numbers.value_or(DType::float32));
    if (kind_of(*of_numbers) <= kind_of(*of_arrays)) return *of_arrays;
    return promote_types(*of_arrays, is_floating(*of_arrays) ? DType::complex64 : *of_numbers);
  }

  std::optional<DType> of_arrays, of_numbers;
};

NDArray stacked(const ListEntry& entry, DType dtype) {
  if (entry.number) return scalar(*entry.number, dtype);
  if (entry.array) return in_dtype(*entry.array, dtype);
  Arrays parts;
  for (const ListEntry& inner : entry.entries) parts.push_back(stacked(inner, dtype));
  return parts.empty() ? zeros({0}, dtype) : stack(parts);
}

}  // namespace
}  // namespace detail::ops

using namespace detail;

void detail::add_vector_ops(OpTable& table) { add_family(table, OpList<ops::VecDot, ops::Kron, ops::VectorNorm>{}); }

NDArray dot(Operand a, Operand b) {
  return on_behalf_of("dot", [&] {
    const NDArray left = ops::array_of(a), right = ops::array_of(b);
    if (left.rank() == 0 || right.rank() == 0) return multiply(a, b);
    if (right.rank() < 0) refuse("the rank of the second array must be known");
    return right.rank() <= 2 ? matmul(left, right) : tensordot(left, right, {-1}, {-2});
  });
}

NDArray vecdot(const NDArray& a, const NDArray& b, int axis) { return apply_with<ops::VecDot>({axis}, a, b); }
NDArray kron(const NDArray& a, const NDArray& b) { return apply<ops::Kron>(a, b); }

NDArray linalg::vector_norm(const NDArray& x, const Axes& axes, const VectorNormOptions& options) {
  return apply_with<ops::VectorNorm>({{axes, options.keepdims}, options.ord}, x);
}

NDArray detail::array_from_entries(const ListEntry& list, std::optional<DType> dtype) {
  ops::ListTypes types;
  types.add(list);
  return on_behalf_of("array", [&] { return ops::stacked(list, dtype.value_or(types.common())); });
}

NDArray detail::linspace_between(const Operand& start, const Operand& stop, std::int64_t count,
                                 const LinspaceOptions& options) {
  return on_behalf_of("linspace", [&] {
    const NDArray both = add(start, stop);
    if (both.rank() < 0) refuse("the ranks of the ends must be known");
    const DType dtype = options.dtype.value_or(is_inexact(both.dtype()) ? both.dtype() : DType::float64);
    const NDArray shares =
        reshape(linspace(0.0, 1.0, count, {.endpoint = options.endpoint}), ops::along_axis(both.rank() + 1, 0, count));
    const NDArray a = ops::in_double(ops::array_of(start)), b = ops::in_double(ops::array_of(stop));
    if (!is_integer(dtype)) return ops::lerp(a, b, shares).astype(dtype);
    // Multiplying before dividing keeps whole values whole.
    const auto gaps = static_cast<double>(std::max<std::int64_t>(count - (options.endpoint ? 1 : 0), 1));
    return floor(a + (b - a) * round(shares * gaps) / gaps).astype(dtype);
  });
}

std::vector<NDArray> broadcast_arrays(const std::vector<NDArray>& arrays) {
  return on_behalf_of("broadcast_arrays", [&] {
    Shape shape;
    for (const NDArray& x : arrays) shape = broadcast_shapes(shape, x.shape());
    Arrays views;
    for (const NDArray& x : arrays) views.push_back(broadcast_to(x, shape));
    return views;
  });
}

std::vector<NDArray> unstack(const NDArray& x, int axis) {
  return on_behalf_of("unstack", [&] {
    require_defined("unstack", x);
    const std::int64_t count = x.shape()[normalize_axis(axis, x.rank())];
    Arrays views = count == 0 ? Arrays() : split(x, count, axis);
    for (NDArray& view : views) view = squeeze(view, axis);
    return views;
  });
}

}  // namespace ndtape
