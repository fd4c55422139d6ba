#include "ndtape/ops/creation.hpp"

#include <cmath>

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

Shape detail::ops::Arange::shape(Inputs, const Params& p) {
  for (const Scalar& value : {p.start, p.stop, p.step}) require_storable(value, DType::float64);
  if (p.step.to<double>() == 0) refuse("the step is 0");
  // A long double holds every 64-bit integer exactly.
  const auto exact = [](const Scalar& value) -> long double {
    return is_unsigned(value.dtype()) ? static_cast<long double>(value.to<std::uint64_t>()) : value.to<std::int64_t>();
  };
  const long double count = std::ceil(p.whole() ? (exact(p.stop) - exact(p.start)) / exact(p.step)
                                                : (p.stop.to<double>() - p.start.to<double>()) / p.step.to<double>());
  if (!(count < 0x1p62L)) refuse("from {} to {} in steps of {} has no usable length", p.start, p.stop, p.step);
  return {count > 0 ? static_cast<std::int64_t>(count) : 0};
}

}  // namespace ndtape
