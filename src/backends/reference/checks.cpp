// The kernels that refuse some values.

#include <algorithm>

#include "backends/dense.hpp"
#include "backends/reference/kernels.hpp"
#include "ndtape/ops/require.hpp"

namespace ndtape::detail::reference {

void add_checks(const OpTable& table) {
  table.add_kernel(ops::Require::name, Backend::reference, DType::boolean, [](const KernelCall& call) {
    const Dense<bool> holds(call, 0);
    if (std::count(holds.begin(), holds.end(), false) > 0) refuse("{}", params<ops::Require::Params>(call).message);
    *call.output().data<bool>() = true;
  });
  add_kernel(table, "length_mask", integer_types, []<class T>(T, const KernelCall& call) {
    const RawArray& lengths = call.input(0);
    const std::int64_t steps = call.output().shape[1];
    for (std::int64_t i = 0; i < lengths.size; ++i) {
      const std::int64_t length = clamped(lengths.data<const T>()[i * lengths.strides[0]]);
      if (length < 0 || length > steps)
        refuse("sequence {} has length {}, which must be from 0 to {}", i, length, steps);
      std::fill_n(std::fill_n(call.output().data<bool>() + i * steps, length, true), steps - length, false);
    }
  });
}

}  // namespace ndtape::detail::reference
