#include "ndtape/ops/creation.hpp"

#include <cmath>

#include "backends/whole_numbers.hpp"
#include "ndtape/core/from_values.hpp"
#include "ndtape/ops/views.hpp"

namespace ndtape {
namespace {

/// `make(shape)` gives a C-contiguous array.
template <class Make> NDArray in_order(std::string_view caller, const Shape& shape, Order order, const Make& make) {
  return detail::on_behalf_of(caller, [&] {
    if (order == Order::c) return make(shape);
    Shape reversed;
    for (int axis = detail::ops::checked_shape(shape).rank() - 1; axis >= 0; --axis) reversed.push_back(shape[axis]);
    return transpose(make(reversed));
  });
}

NDArray filled(std::string_view caller, const Shape& shape, const Scalar& value, std::optional<DType> dtype,
               Order order) {
  return in_order(caller, shape, order, [&](const Shape& sizes) {
    return detail::apply_with<detail::ops::Full>({sizes, value, dtype});
  });
}

}  // namespace

NDArray empty(const Shape& shape, DType dtype, Order order) {
  return in_order("empty", shape, order, [&](const Shape& sizes) { return detail::allocate(sizes, dtype); });
}

NDArray full(const Shape& shape, const Scalar& value, std::optional<DType> dtype, Order order) {
  return filled("full", shape, value, dtype, order);
}

NDArray zeros(const Shape& shape, DType dtype, Order order) { return filled("zeros", shape, 0, dtype, order); }

NDArray ones(const Shape& shape, DType dtype, Order order) { return filled("ones", shape, 1, dtype, order); }

void detail::ops::require_storable(const Scalar& value, DType dtype) {
  if (is_complex(value.dtype()) ? !is_complex(dtype)
                                : is_integer(value.dtype()) && is_integer(dtype) && !fits(value, dtype)) {
    refuse("an array of {} cannot hold the value {}", dtype, value);
  }
}

NDArray scalar(const Scalar& value, std::optional<DType> dtype) {
  if (dtype) detail::on_behalf_of("scalar", [&] { detail::ops::require_storable(value, *dtype); });
  return detail::from_scalar(value, dtype.value_or(value.dtype()));
}

Shape detail::ops::Arange::shape(Inputs, const Params& p) {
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

}  // namespace ndtape
