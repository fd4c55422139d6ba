// Dispatch's way of writing over existing arrays.

#include "ndtape/dispatch/symbol.hpp"
#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/views.hpp"
#include "runtime/promotion.hpp"
#include "runtime/running.hpp"

namespace ndtape::detail {
namespace {

void check_writable(const NDArray& target) {
  if (const Symbol* symbol = symbol_of(target)) {
    refuse("cannot write in place to the graph variable \"{}\"; use Graph::assign or Graph::set", symbol->name());
  }
  require_data(unnamed, target, "the array to write to");
  if (storage(target).self_overlapping)
    refuse("cannot write to borrowed memory whose strides {} overlap", target.strides());
  if (storage(target).read_only) refuse("cannot write to read-only memory; copy() it first");
  if (is_broadcast(raw(target)))
    refuse("cannot write to a broadcast view of shape {}; copy() it first", target.shape());
}

void check_fits(const NDArray& target, const Shape& shape, DType dtype) {
  if (target.shape() != shape)
    refuse("the result has shape {}, and the array to write it to has {}", shape, target.shape());
  if (kind_of(dtype) > kind_of(target.dtype()))
    refuse("cannot write a result of {} to an array of {}", dtype, target.dtype());
}

/// By address, since two borrowed arrays can share memory without sharing a storage.
bool may_overlap(const RawArray& a, const RawArray& b) {
  const auto address = [](const RawArray& x, std::int64_t offset) {
    return reinterpret_cast<std::uintptr_t>(x.base) + static_cast<std::uintptr_t>(offset * item_size(x.dtype));
  };
  const Extent first = extent_of(a), second = extent_of(b);
  return address(a, first.begin) < address(b, second.end) && address(b, second.begin) < address(a, first.end);
}

bool same_elements(const RawArray& a, const RawArray& b) {
  return a.bytes() == b.bytes() && a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides;
}

/// Whether the kernel can write to `target` while it reads the inputs.
bool can_write_directly(const OpDef& op, const NDArray& target, Inputs inputs) {
  if (!op.elementwise && !op.updates_input && !target.is_contiguous()) return false;
  for (int i = 0; i < inputs.size(); ++i) {
    const bool may_be_target = op.elementwise || (op.updates_input && i == 0);
    if (may_be_target && same_elements(raw(inputs[i]), raw(target))) continue;
    if (may_overlap(raw(inputs[i]), raw(target))) return false;
  }
  return true;
}

/// Returns false, having done nothing, where the result has to be computed apart and then copied.
bool try_direct(const OpDef& op, const NDArray& target, Operands operands, const void* params) {
  if (op.form != OpDef::Form::kernel || op.shapes != nullptr || !may_write_at_once(op, target, operands)) return false;
  const OpScope scope(op, Phase::forward);
  const Promoted promoted(op, operands, params);
  const Shape shape = output_shape(op, promoted.inputs(), params);
  if (!is_concrete(shape)) return false;
  check_fits(target, shape, op.result(promoted.common(), params, 0));
  if (promoted.result(params) != target.dtype() || !can_write_directly(op, target, promoted.inputs())) {
    return false;
  }
  write(op, promoted.kernel(), target, promoted.inputs(), params);
  return true;
}

/// The same for an op whose outputs are new values of its first inputs, when it is to write over just those.
bool try_update(const OpDef& op, std::span<const NDArray> targets, Operands operands, const void* params) {
  if (std::ssize(targets) != op.updated_inputs || targets.size() > operands.size()) return false;
  for (std::size_t k = 0; k < targets.size(); ++k) {
    if (!targets[k].is_contiguous() || !may_write_at_once(op, targets[k], operands)) return false;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const NDArray* input = operands[i].array();
      if (input == nullptr ||
          (i == k ? !same_elements(raw(*input), raw(targets[k])) : may_overlap(raw(*input), raw(targets[k]))))
        return false;
    }
  }
  const OpScope scope(op, Phase::forward);
  const Promoted promoted(op, operands, params);
  const auto differs = [&](const NDArray& target) { return target.dtype() != promoted.computed(); };
  if (std::ranges::any_of(targets, differs)) return false;
  op.validate(promoted.inputs(), params);
  for (const NDArray& target : targets) announce_write(target, false);
  const Call call{op, promoted.inputs(), {const_cast<NDArray*>(targets.data()), targets.size()}, params, true};
  run_kernel(promoted.kernel(), call);
  return true;
}

/// As NumPy does, it drops leading axes of size 1 that the target lacks.
NDArray without_spare_axes(const NDArray& source, int rank) {
  const int spare = source.rank() - rank;
  if (spare <= 0 || element_count(sub_shape(source.shape(), 0, spare)) != 1) return source;
  Ints axes;
  for (int axis = 0; axis < spare; ++axis) axes.push_back(axis);
  return squeeze(source, axes);
}

void copy_over(const NDArray& target, const Operand& operand) {
  const OpDef& copy = op_of<ops::Copy>();
  check_writable(target);
  if (operand.array() != nullptr) require_data(unnamed, *operand.array(), "the array to copy from");
  if (is_complex(operand_dtype(operand)) && !is_complex(target.dtype())) {
    refuse("{} to {} would drop the imaginary part; take real() or abs() first", operand_dtype(operand),
           target.dtype());
  }
  if (operand.array() == nullptr && is_integer(operand_dtype(operand)) && is_integer(target.dtype()) &&
      !fits(Internals::scalar(operand), target.dtype())) {
    refuse("{} does not fit {}", Internals::scalar(operand), target.dtype());
  }
  NDArray source = operand.array() != nullptr ? without_spare_axes(*operand.array(), target.rank())
                                              : from_scalar(Internals::scalar(operand), target.dtype());
  if (!broadcasts_to(source.shape(), target.shape()))
    refuse("cannot broadcast {} to {}", source.shape(), target.shape());
  const NDArray* inputs[] = {&source};
  if (source.dtype() != target.dtype()) {
    source = source.astype(target.dtype());
  } else if (!can_write_directly(copy, target, {inputs, 1})) {
    source = source.copy();
  }
  const Kernel kernel = copy.kernel(current_backend, target.dtype());
  if (kernel == nullptr) refuse("copy has no kernel for {}", target.dtype());
  const OpScope scope(copy, Phase::forward);
  write(copy, kernel, target, {inputs, 1}, &OwnedParams::nothing);
}

void run_into(const OpDef& op, std::span<const NDArray> outputs, Operands operands, const void* params) {
  for (const NDArray& target : outputs) check_writable(target);
  for (const Operand& operand : operands) {
    if (operand.array() != nullptr) require_data(unnamed, *operand.array(), "an input");
  }
  if (outputs.size() == 1 && try_direct(op, outputs[0], operands, params)) return;
  if (outputs.size() > 1 && try_update(op, outputs, operands, params)) return;

  // Copies of operands are plain arrays, which are neither written to nor given away.
  const PoolVector<Operand> plain(operands.begin(), operands.end());
  if (outputs.size() == 1 && op.shapes == nullptr && op.form != OpDef::Form::custom) {
    const NDArray result = dispatch(op, plain, params);
    check_fits(outputs[0], result.shape(), result.dtype());
    return copy_over(outputs[0], result);
  }
  std::vector<NDArray> results = dispatch_all(op, plain, params);
  if (results.size() != outputs.size()) refuse("it has {} outputs, not {}", results.size(), outputs.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    check_fits(outputs[i], results[i].shape(), results[i].dtype());
    // A view of an input would change when an earlier output is written over that input.
    if (results.size() > 1 && !owns_alone(results[i])) results[i] = results[i].copy();
  }
  for (std::size_t i = 0; i < results.size(); ++i) copy_over(outputs[i], results[i]);
}

}  // namespace

bool may_write_at_once(const OpDef& op, const NDArray& target, Operands operands) {
  if (!interceptors.any_listening) return true;
  bool vetted = false;
  for_each_listener([&](const Interceptor& one) { vetted |= one.traits.vets_results; });
  if (vetted) return false;
  const Saves saves = op.saves_for(0) | op.saves_for(1);
  if (op.updates_input && !saves.outputs && !saves.inputs.contains(0) && operands[0].array() != nullptr &&
      shares_storage(*operands[0].array(), target) && same_elements(raw(*operands[0].array()), raw(target)))
    return true;
  for (const Operand& operand : operands) {
    if (operand.array() != nullptr && operand.array()->defined() && is_followed(*operand.array())) return false;
  }
  return !is_followed(target);
}

void write(const OpDef& op, Kernel kernel, const NDArray& target, Inputs inputs, const void* params) {
  announce_write(target, false);
  // Kernels take their outputs' handles to be theirs, but only `size_output` changes one, and it is not called here.
  run_kernel(kernel, {op, inputs, {const_cast<NDArray*>(&target), 1}, params, true});
}

void dispatch_assign(const NDArray& target, const Operand& source) {
  if (interceptors.answering &&
      intercepted({op_of<ops::Copy>(), {&source, 1}, &OwnedParams::nothing, {&target, 1}, true}))
    return;
  const HandlingFreeSizes handling;
  copy_over(target, source);
}

void dispatch_into(const OpDef& op, std::span<const NDArray> outputs, Operands operands, const void* params) {
  as_op(op, [&] {
    if (interceptors.answering && !outputs.empty() && intercepted({op, operands, params, outputs})) return;
    const HandlingFreeSizes handling;
    run_into(op, outputs, operands, params);
  });
}

}  // namespace ndtape::detail
