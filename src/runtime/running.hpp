#pragma once

// What dispatch's ways of running an op have in common.

#include "ndtape/dispatch/dispatch.hpp"
#include "ndtape/dispatch/lineage.hpp"
#include "ndtape/dispatch/op_def.hpp"

namespace ndtape::detail {

void pass_lineage_on(const Call& call) noexcept;
void notify_listeners(const Call& call);

/// Tells the interceptors that an op has run.
inline void notify(const Call& call) {
  if (passes_lineage_on()) [[unlikely]]
    pass_lineage_on(call);
  if (interceptors.any_listening) [[unlikely]]
    notify_listeners(call);
}

/// Whether every interceptor lets the kernel run. If not, the call's new outputs have been zeroed.
bool interceptors_let_run(const Call& call);

/// Runs the kernel, unless there is nothing to compute, and tells the interceptors.
inline void run_kernel(Kernel kernel, const Call& call) {
  bool has_work = false;
  for (const NDArray& output : call.outputs) has_work = has_work || raw(output).size > 0 || !output.defined();
  if ((!interceptors.scoped || interceptors_let_run(call)) && has_work) kernel(KernelCall(call));
  notify(call);
}

/// The answer of the first interceptor that has one, or else that of the graph that an operand belongs to.
std::optional<Arrays> intercepted(const Request& request);

/// Whether no interceptor has to see the op's result before it is written over `target`.
bool may_write_at_once(const OpDef& op, const NDArray& target, Operands operands);

/// Runs a kernel op over `target`, which it may be given as an input.
void write(const OpDef& op, Kernel kernel, const NDArray& target, Inputs inputs, const void* params);

/// The shape of the output of a kernel or composite op that has one.
Shape output_shape(const OpDef& op, Inputs inputs, const void* params);

/// The shapes of the outputs of any kernel or composite op.
std::vector<Shape> output_shapes(const OpDef& op, Inputs inputs, const void* params);

}  // namespace ndtape::detail
