#include "backends/dense.hpp"

#include <array>

#include "backends/cpu/loops/elementwise.hpp"
#include "ndtape/core/pool.hpp"
#include "ndtape/dispatch/op_def.hpp"
#include "runtime/copy.hpp"
#include "runtime/parallel.hpp"

namespace ndtape::detail {

void copy_elements(const RawArray& to, const RawArray& from) {
  const cpu::SimdRun* run = current_backend == Backend::cpu ? cpu::conversion_run(from.dtype, to.dtype) : nullptr;
  if (to.size == 0) return;
  run != nullptr ? cpu::run_elementwise(*run, to, std::array{&from}) : convert_elements(to, from);
}

NDArray dense_input(const KernelCall& call, int index, DType dtype) {
  const NDArray& input = call_of(call).inputs[index];
  if (input.is_contiguous() && input.dtype() == dtype) return input;
  NDArray copy = allocate(input.shape(), dtype);
  copy_elements(raw(copy), raw(input));
  return copy;
}

NDArray input_as(const KernelCall& call, int index, DType dtype) {
  return call.input(index).dtype == dtype ? call_of(call).inputs[index] : dense_input(call, index, dtype);
}

void run_on_reference(const KernelCall& call, DType dtype) {
  Call cast = call_of(call);
  PoolVector<NDArray> arrays;
  PoolVector<const NDArray*> inputs;
  for (int i = 0; i < call.num_inputs(); ++i)
    arrays.push_back(cast.op.promoted.contains(i) ? input_as(call, i, dtype) : cast.inputs[i]);
  for (const NDArray& array : arrays) inputs.push_back(&array);
  cast.inputs = {inputs.data(), call.num_inputs()};
  cast.op.kernel(Backend::reference, dtype)(KernelCall(cast));
}

void share_work(std::int64_t count, std::int64_t cost, FunctionRef<void(std::int64_t, std::int64_t)> body) {
  constexpr std::int64_t work_for_a_thread = 1 << 16;
  if (current_backend == Backend::reference) return body(0, count);
  parallel_for(count, work_for_a_thread / std::max<std::int64_t>(cost, 1), body);
}

}  // namespace ndtape::detail
