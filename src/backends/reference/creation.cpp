#include "ndtape/ops/creation.hpp"

#include <cmath>

#include "backends/dense.hpp"
#include "backends/reference/kernels.hpp"
#include "ndtape/ops/whole_numbers.hpp"

namespace ndtape::detail::reference {
namespace {

template <class T> void fill(const RawArray& out, const Scalar& value) {
  T element = value.to<T>();
  if (out.size < 1024) return void(std::fill_n(out.data<T>(), out.size, element));
  copy_elements(out, {{}, &element, 1, dtype_of<T>});
}

void full_like(const KernelCall& call) {
  visit_dtype(call.output().dtype,
              [&]<class T>(T) { fill<T>(call.output(), params<ops::FullLike::Params>(call).value); });
}

/// start + i · step, where the product alone may overflow.
template <class T> T stepped(T start, std::int64_t i, T step) {
  const T value = start + static_cast<double>(i) * step;
  if (std::isfinite(std::real(value)) && std::isfinite(std::imag(value))) return value;
  return (start / 2.0 + static_cast<double>(i) * (step / 2.0)) * 2.0;
}

template <class T> void arange(const RawArray& out, const ops::Arange::Params& p) {
  T* values = out.data<T>();
  if (p.whole()) {
    const Int128 start = whole_value(p.start), step = whole_value(p.step);
    for (std::int64_t i = 0; i < out.size; ++i) values[i] = from_whole<T>(start + i * step);
  } else {
    const auto start = p.start.to<double>(), step = p.step.to<double>();
    for (std::int64_t i = 0; i < out.size; ++i) values[i] = convert<T>(stepped(start, i, step));
  }
}

/// Whether the value is an integer that int64 or uint64 holds, in whatever type it was given.
bool is_whole(const Scalar& x) {
  const auto value = x.to<double>();
  return !is_inexact(x.dtype()) || (value == std::floor(value) && std::abs(value) < 0x1p63);
}

template <class T> void linspace(const RawArray& out, const ops::Linspace::Params& p) {
  const std::int64_t steps = p.endpoint ? p.count - 1 : p.count;
  if constexpr (std::is_integral_v<T>) {
    if (is_whole(p.start) && is_whole(p.stop)) {
      const Int128 start = whole_value(p.start), distance = whole_value(p.stop) - start;
      const std::int64_t divisor = std::max<std::int64_t>(steps, 1), rounding_down = distance < 0 ? divisor - 1 : 0;
      const Int128 low = whole_value(std::numeric_limits<T>::min()), high = whole_value(std::numeric_limits<T>::max());
      for (std::int64_t i = 0; i < p.count; ++i) {
        out.data<T>()[i] = from_whole<T>(std::clamp(start + (i * distance - rounding_down) / divisor, low, high));
      }
      return;
    }
  }
  using Exact = std::conditional_t<ComplexNumber<T>, std::complex<double>, double>;
  const Exact start = p.start.to<Exact>(), stop = p.stop.to<Exact>();
  const auto divisor = static_cast<double>(steps);
  Exact step = steps == 0 ? Exact{} : (stop - start) / divisor;
  if (std::isinf(std::abs(step))) step = stop / divisor - start / divisor;
  for (std::int64_t i = 0; i < p.count; ++i) {
    Exact value = i == 0 ? start : i == steps ? stop : stepped(start, i, step);
    if constexpr (std::is_integral_v<T>) value = std::floor(value);
    out.data<T>()[i] = convert<T>(value);
  }
}

template <class T> void eye(const RawArray& out, std::int64_t offset) {
  fill<T>(out, 0);
  const std::int64_t rows = out.shape[0], columns = out.shape[1];
  if (offset <= -rows || offset >= columns) return;
  for (std::int64_t row = std::max<std::int64_t>(0, -offset); row < rows && row + offset < columns; ++row) {
    out.data<T>()[row * columns + row + offset] = T(1);
  }
}

}  // namespace

void add_creation(const OpTable& table) {
  add_kernel(table, "full", all_types,
             []<class T>(T, const KernelCall& call) { fill<T>(call.output(), params<ops::Full::Params>(call).value); });
  add_untyped_kernel(table, "shape_of", all_types, [](const KernelCall& call) {
    std::copy(call.input(0).shape.begin(), call.input(0).shape.end(), call.output().data<std::int64_t>());
  });
  add_untyped_kernel(table, "full_like", all_types, full_like);
  add_kernel(table, "arange", real_types,
             []<class T>(T, const KernelCall& call) { arange<T>(call.output(), params<ops::Arange::Params>(call)); });
  add_kernel(table, "linspace", number_types, []<class T>(T, const KernelCall& call) {
    linspace<T>(call.output(), params<ops::Linspace::Params>(call));
  });
  add_kernel(table, "eye", computed_types,
             []<class T>(T, const KernelCall& call) { eye<T>(call.output(), params<ops::Eye::Params>(call).offset); });
}

}  // namespace ndtape::detail::reference
