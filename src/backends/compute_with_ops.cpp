#include "backends/dense.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/ops/applying.hpp"

namespace ndtape::detail::ops {

void compute_with_ops(const KernelCall& call, FunctionRef<Arrays(Inputs)> compute) {
  const Unobserved unobserved;
  const Arrays results = compute(call_of(call).inputs);
  for (int i = 0; i < call.num_outputs(); ++i) copy_elements(call.output(i), raw(results[i]));
}

}  // namespace ndtape::detail::ops
