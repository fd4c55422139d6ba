#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "ndtape/core/from_values.hpp"
#include "ndtape/core/index.hpp"
#include "ndtape/dispatch/dispatch.hpp"
#include "ndtape/ops/views.hpp"
#include "ndtape/ops/whole_numbers.hpp"

namespace ndtape {

struct LinspaceOptions {
  /// Whether `stop` is the last value.
  bool endpoint = true;
  std::optional<DType> dtype = none;
};

struct EyeOptions {
  /// By default as many as rows.
  std::optional<std::int64_t> columns = none;
  /// The ones lie above the main diagonal if positive, below it if negative.
  std::int64_t offset = 0;
  DType dtype = DType::float32;
};

namespace detail::ops {

/// The shape itself, unless a size is negative.
inline const Shape& checked_shape(const Shape& shape) {
  if (!is_concrete(shape))
    refuse("the shape {} has a {}", shape,
           shape.free_sizes() ? "free size; shape_of() gives the sizes as an array" : "negative size");
  return shape;
}

struct Creation : Definition {
  static constexpr Arity arity{0};
  static constexpr bool flat = true;
};

struct Full : Creation {
  static constexpr std::string_view name = "full";
  struct Params {
    Shape shape;
    Scalar value;
    std::optional<DType> dtype;
    void fields(Fields& field) {
      field.required("shape", shape);
      field.required("value", value);
      field("dtype", dtype);
    }
  };
  static DType compute_type(DType, const Params& p) { return p.dtype.value_or(p.value.dtype()); }
  static Shape shape(Inputs, const Params& p) {
    require_storable(p.value, compute_type({}, p));
    return checked_shape(p.shape);
  }
};

struct FullLike : Definition {
  static constexpr std::string_view name = "full_like";
  static constexpr Traits traits{.shapes_only = true};
  static constexpr bool flat = true;
  struct Params {
    Scalar value;
    std::optional<DType> dtype;
    void fields(Fields& field) {
      field.required("value", value);
      field("dtype", dtype);
    }
  };
  static DType result_type(DType like, const Params& p) { return p.dtype.value_or(like); }
  static Shape shape(Inputs in, const Params& p) {
    require_storable(p.value, result_type(in[0].dtype(), p));
    return in[0].shape();
  }
};

struct Arange : Creation {
  static constexpr std::string_view name = "arange";
  static constexpr Kinds accepts = real_numbers;
  struct Params {
    Scalar start = 0;
    Scalar stop;
    Scalar step = 1;
    std::optional<DType> dtype;
    void fields(Fields& field) {
      field("start", start);
      field.required("stop", stop);
      field("step", step);
      field("dtype", dtype);
    }
    /// Whether the values can be counted out exactly.
    bool whole() const { return !is_inexact(start.dtype()) && !is_inexact(stop.dtype()) && !is_inexact(step.dtype()); }
  };
  static DType compute_type(DType, const Params& p) {
    const DType given = promote_types(promote_types(p.start.dtype(), p.stop.dtype()), p.step.dtype());
    return p.dtype.value_or(p.whole() && !is_integer(given) ? DType::int64 : given);
  }
  static Shape shape(Inputs, const Params& p) {
    for (const Scalar& value : {p.start, p.stop, p.step}) require_storable(value, DType::float64);
    if (p.step.to<double>() == 0) refuse("the step is 0");
    const auto steps = [&]<class T>(T) -> long double {
      const T start = p.start.to<T>(), stop = p.stop.to<T>(), step = p.step.to<T>();
      return std::ceil(std::isinf(stop - start) ? stop / step - start / step : (stop - start) / step);
    };
    const auto whole_steps = [&] {
      const Int128 distance = whole_value(p.stop) - whole_value(p.start), step = whole_value(p.step);
      const Int128 rounded_up = (distance + step + (step > 0 ? -1 : 1)) / step;
      return static_cast<long double>(rounded_up);
    };
    // Floats divide as floats: as doubles, 0.3f / 0.1f is above 3 and the range would hold its own end.
    const bool narrow = promote_types(promote_types(p.start.dtype(), p.stop.dtype()), p.step.dtype()) == DType::float32;
    const long double count = p.whole() ? whole_steps() : narrow ? steps(0.0F) : steps(0.0);
    if (!(count < 0x1p62L)) refuse("from {} to {} in steps of {} has no usable length", p.start, p.stop, p.step);
    if (count <= 0) return {0};
    if (const DType dtype = compute_type({}, p); p.whole() && is_integer(dtype)) {
      const Int128 last = whole_value(p.start) + (static_cast<Int128>(count) - 1) * whole_value(p.step);
      require_storable(p.start, dtype);
      require_storable(last < 0 ? Scalar(static_cast<std::int64_t>(last)) : static_cast<std::uint64_t>(last), dtype);
    }
    return {static_cast<std::int64_t>(count)};
  }
};

struct Linspace : Creation {
  static constexpr std::string_view name = "linspace";
  static constexpr Kinds accepts = numbers;
  struct Params : LinspaceOptions {
    Scalar start;
    Scalar stop;
    std::int64_t count = 0;
    void fields(Fields& field) {
      field.required("start", start);
      field.required("stop", stop);
      field.required("count", count);
      field("endpoint", endpoint);
      field("dtype", dtype);
    }
  };
  static DType compute_type(DType, const Params& p) {
    const DType given = promote_types(p.start.dtype(), p.stop.dtype());
    return p.dtype.value_or(is_inexact(given) ? given : DType::float64);
  }
  static Shape shape(Inputs, const Params& p) {
    const DType dtype = compute_type({}, p);
    require_storable(p.start, dtype);
    if (p.endpoint || is_complex(p.stop.dtype())) require_storable(p.stop, dtype);
    if (p.count < 0) refuse("the count {} is negative", p.count);
    return {p.count};
  }
};

struct Eye : Creation {
  static constexpr std::string_view name = "eye";
  struct Params : EyeOptions {
    std::int64_t rows = 0;
    void fields(Fields& field) {
      field.required("rows", rows);
      field("columns", columns);
      field("offset", offset);
      field("dtype", dtype);
    }
  };
  static DType compute_type(DType, const Params& p) { return p.dtype; }
  static Shape shape(Inputs, const Params& p) { return checked_shape({p.rows, p.columns.value_or(p.rows)}); }
};

using CreationOps = OpList<Full, FullLike, Arange, Linspace, Eye>;

/// `make(shape)` gives a C-contiguous array.
template <class Make> NDArray in_order(std::string_view caller, const Shape& shape, Order order, const Make& make) {
  return on_behalf_of(caller, [&] {
    if (order == Order::c) return make(shape);
    Shape reversed;
    for (int axis = checked_shape(shape).rank() - 1; axis >= 0; --axis) reversed.push_back(shape[axis]);
    return transpose(make(reversed));
  });
}

inline NDArray filled_array(std::string_view caller, const Shape& shape, const Scalar& value,
                            std::optional<DType> dtype, Order order) {
  return in_order(caller, shape, order, [&](const Shape& sizes) { return apply_with<Full>({sizes, value, dtype}); });
}

}  // namespace detail::ops

/// An array whose elements are not initialised.
inline NDArray empty(const Shape& shape, DType dtype = DType::float32, Order order = Order::c) {
  return detail::ops::in_order("empty", shape, order,
                               [&](const Shape& sizes) { return detail::allocate(sizes, dtype); });
}

/// An array of one value, by default in that value's own type.
inline NDArray full(const Shape& shape, const Scalar& value, std::optional<DType> dtype = none,
                    Order order = Order::c) {
  return detail::ops::filled_array("full", shape, value, dtype, order);
}

/// An array of zeros.
inline NDArray zeros(const Shape& shape, DType dtype = DType::float32, Order order = Order::c) {
  return detail::ops::filled_array("zeros", shape, 0, dtype, order);
}

/// An array of ones.
inline NDArray ones(const Shape& shape, DType dtype = DType::float32, Order order = Order::c) {
  return detail::ops::filled_array("ones", shape, 1, dtype, order);
}

/// A C-contiguous array of `x`'s shape, and by default its dtype, whose elements are not initialised.
inline NDArray empty_like(const NDArray& x, std::optional<DType> dtype = none) {
  detail::require_data("empty_like", x);
  return empty(x.shape(), dtype.value_or(x.dtype()));
}

/// One value in `x`'s shape, and by default its dtype.
inline NDArray full_like(const NDArray& x, const Scalar& value, std::optional<DType> dtype = none) {
  return detail::apply_with<detail::ops::FullLike>({value, dtype}, x);
}

/// Zeros in `x`'s shape, and by default its dtype.
inline NDArray zeros_like(const NDArray& x, std::optional<DType> dtype = none) { return full_like(x, 0, dtype); }

/// Ones in `x`'s shape, and by default its dtype.
inline NDArray ones_like(const NDArray& x, std::optional<DType> dtype = none) { return full_like(x, 1, dtype); }

/// `start`, `start + step` and so on, up to but without `stop`. The dtype is by default that of the arguments.
inline NDArray arange(const Scalar& start, const Scalar& stop, const Scalar& step = 1,
                      std::optional<DType> dtype = none) {
  return detail::apply_with<detail::ops::Arange>({start, stop, step, dtype});
}

/// 0, 1 and so on, up to but without `stop`.
inline NDArray arange(const Scalar& stop, std::optional<DType> dtype = none) { return arange(0, stop, 1, dtype); }

/// `count` evenly spaced values from `start` to `stop`.
inline NDArray linspace(const Scalar& start, const Scalar& stop, std::int64_t count,
                        const LinspaceOptions& options = {}) {
  return detail::apply_with<detail::ops::Linspace>({options, start, stop, count});
}

/// A matrix with ones on a diagonal and zeros elsewhere.
inline NDArray eye(std::int64_t rows, const EyeOptions& options = {}) {
  return detail::apply_with<detail::ops::Eye>({options, rows});
}
inline NDArray eye(std::int64_t rows, DType dtype) { return eye(rows, {.dtype = dtype}); }

}  // namespace ndtape
