#include "ndtape/ops/creation.hpp"

#include "kernels/reference/kernels.hpp"

namespace ndtape::detail::reference {
namespace {

template <class T> void fill(const RawArray& out, const Scalar& value) {
  std::fill_n(out.data<T>(), out.size, value.to<T>());
}

void full_like(const KernelCall& call) {
  visit_dtype(call.output().dtype,
              [&]<class T>(T) { fill<T>(call.output(), params<ops::FullLike::Params>(call).value); });
}

template <class T> void arange(const RawArray& out, const ops::Arange::Params& p) {
  T* values = out.data<T>();
  if (p.whole()) {
    // The values may be negative, or above any int64.
    __extension__ using Int128 = __int128;
    const auto exact = [](const Scalar& x) {
      return is_unsigned(x.dtype()) ? Int128{x.to<std::uint64_t>()} : Int128{x.to<std::int64_t>()};
    };
    const Int128 start = exact(p.start), step = exact(p.step);
    for (std::int64_t i = 0; i < out.size; ++i) {
      const Int128 value = start + i * step;
      values[i] =
          value < 0 ? convert<T>(static_cast<std::int64_t>(value)) : convert<T>(static_cast<std::uint64_t>(value));
    }
  } else {
    const auto start = p.start.to<double>(), step = p.step.to<double>();
    for (std::int64_t i = 0; i < out.size; ++i) values[i] = convert<T>(start + static_cast<double>(i) * step);
  }
}

template <class T> void linspace(const RawArray& out, const ops::Linspace::Params& p) {
  using Exact = std::conditional_t<ComplexNumber<T>, std::complex<double>, double>;
  const Exact start = p.start.to<Exact>(), stop = p.stop.to<Exact>();
  const std::int64_t steps = p.endpoint ? p.count - 1 : p.count;
  const Exact step = steps == 0 ? Exact{} : (stop - start) / static_cast<double>(steps);
  for (std::int64_t i = 0; i < p.count; ++i) {
    Exact value = i == 0 ? start : i == steps ? stop : start + static_cast<double>(i) * step;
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
