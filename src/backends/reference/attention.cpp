#include "ndtape/ops/attention.hpp"

#include <cmath>
#include <limits>

#include "backends/dense.hpp"
#include "backends/reference/kernels.hpp"

namespace ndtape::detail::reference {

namespace {

template <class T> bool all_finite(const T* x, std::int64_t count) {
  // Without an early return, the compiler uses vectors.
  int others = 0;
  for (std::int64_t i = 0; i < count; ++i) others |= std::abs(x[i]) <= std::numeric_limits<T>::max() ? 0 : 1;
  return others == 0;
}

/// Takes the plain product, and then sums again each element that is not finite.
template <class T> void masked_matmul_kernel(const KernelCall& call) {
  op_of<ops::MatMul>().kernel(current_backend, dtype_of<T>)(call);
  const RawArray& y = call.output();
  if (params<ops::MaskedMatMul::Params>(call).gradients_only || all_finite(y.data<T>(), y.size)) return;
  const Dense<T> a(call, 0), b(call, 1);
  const std::int64_t rows = y.shape[-2], columns = y.shape[-1], terms = call.input(0).shape[-1];
  for (std::int64_t i = 0; i < y.size; ++i) {
    if (std::isfinite(y.data<T>()[i])) continue;
    const T *left = a.begin() + i / columns * terms,
            *right = b.begin() + i / columns / rows * terms * columns + i % columns;
    Wide<T> total = 0;
    for (std::int64_t k = 0; k < terms; ++k) total += left[k] == 0 ? 0 : Wide<T>{left[k]} * right[k * columns];
    y.data<T>()[i] = static_cast<T>(total);
  }
}

/// In float64, whose range holds any score of float32 arrays.
template <ops::Arrays (*Function)(const ops::Arrays&, const AttendParams&)>
void in_whole_matrices(const KernelCall& call) {
  ops::compute_with_ops(call, [&](Inputs in) {
    ops::Arrays wide = ops::arrays_of(in);
    for (NDArray& x : wide) x = ops::in_dtype(x, DType::float64);
    return Function(wide, params<AttendParams>(call));
  });
}

}  // namespace

void add_attention(const OpTable& table) {
  add_kernel(table, ops::MaskedMatMul::name, float_types,
             []<class T>(T, const KernelCall& call) { masked_matmul_kernel<T>(call); });
  add_untyped_kernel(table, ops::Attend::name, float_types, in_whole_matrices<ops::attended>);
  add_untyped_kernel(table, ops::AttendGradient::name, float_types, in_whole_matrices<ops::attention_gradients>);
}

}  // namespace ndtape::detail::reference
