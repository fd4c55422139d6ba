// byte_matmul in integers. With u = a - low from 0 to 255, each sum is that of u * b, plus low times that of b.

#include "backends/cpu/gemm/byte_matmul.hpp"

#include <cmath>

#include "backends/dense.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/ops/quantized.hpp"

namespace ndtape::detail::cpu {

void byte_matmul(const KernelCall& call) {
  // No longer sum of u * b is sure to fit 32 bits.
  constexpr std::int64_t most_terms = 1 << 15;
  const NDArray &a = call_of(call).inputs[0], &b = call_of(call).inputs[1];
  if (a.size() == 0 || b.shape()[0] > most_terms) return run_on_reference(call);
  const Unobserved unobserved;
  const auto low = min(a).item<double>();
  if (!(std::abs(low) < 1 << 14) || low != std::round(low)) return run_on_reference(call);
  const NDArray u = (a - low).astype(DType::uint8);
  if (any(u.astype(a.dtype()) + low != a).item<bool>()) return run_on_reference(call);
  const auto times_b = [&](const NDArray& bytes) {
    return apply<ops::QuantizedMatMul>(bytes, b, zeros({}, DType::uint8), zeros({}, b.dtype())).astype(DType::float64);
  };
  const NDArray sums = times_b(u) + low * times_b(ones({b.shape()[0]}, DType::uint8));
  copy_elements(call.output(), raw(sums));
}

}  // namespace ndtape::detail::cpu
