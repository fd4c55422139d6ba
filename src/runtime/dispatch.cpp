#include "ndtape/dispatch/dispatch.hpp"

#include <algorithm>
#include <cstring>

#include "ndtape/dispatch/symbol.hpp"
#include "runtime/arena.hpp"
#include "runtime/promotion.hpp"
#include "runtime/running.hpp"

namespace ndtape {
namespace detail {
namespace {

using Form = OpDef::Form;

/// Undefined where the kernel has to size it.
NDArray allocate_output(const Shape& shape, DType dtype) {
  for (const std::int64_t size : shape) {
    if (size == unknown_size) [[unlikely]]
      return {};
  }
  return allocate(shape, dtype);
}

NDArray run_into_new(const OpDef& op, Kernel kernel, Inputs inputs, const void* params, const Shape& shape,
                     DType dtype) {
  NDArray output = allocate_output(shape, dtype);
  run_kernel(kernel, {op, inputs, {&output, 1}, params});
  return output;
}

/// Whether an input that nobody needs any more can hold the result. An interceptor might need it, and the result
/// must live where a new array would.
bool can_hold(const NDArray& input, const Shape& shape, DType dtype) {
  return !interceptors.any_listening && input.dtype() == dtype && owns_alone(input) && raw(input).shape == shape &&
         arena_of(storage(input)) == thread_scopes.current;
}

NDArray run_over(NDArray& donor, const OpDef& op, Kernel kernel, Inputs inputs, const void* params) {
  storage(donor).id = new_storage_id();
  run_kernel(kernel, {op, inputs, {&donor, 1}, params});
  return std::move(donor);
}

NDArray* expiring(const Operand& operand) {
  return Internals::is_expiring(operand) ? const_cast<NDArray*>(operand.array()) : nullptr;
}

NDArray run_promoted(const OpDef& op, Operands operands, Promoted& promoted, const void* params) {
  const Inputs inputs = promoted.inputs();
  const Shape shape = output_shape(op, inputs, params);
  if (op.form == Form::composite) {
    NDArray output = op.compose(inputs, params);
    notify({op, inputs, {&output, 1}, params});
    return output;
  }
  const DType dtype = promoted.result(params);
  for (int i = 0; op.elementwise && i < inputs.size(); ++i) {
    NDArray* donor = promoted.temporary(i);
    if (donor == nullptr) donor = expiring(operands[static_cast<std::size_t>(i)]);
    if (donor != nullptr && can_hold(*donor, shape, dtype))
      return run_over(*donor, op, promoted.kernel(), inputs, params);
  }
  // An update of a few elements of an array that nobody else has need not copy the others.
  if (NDArray* donor = op.updates_input ? expiring(operands[0]) : nullptr;
      donor != nullptr && donor == &inputs[0] && owns_alone(*donor) &&
      arena_of(storage(*donor)) == thread_scopes.current && std::ranges::count(operands, donor, &Operand::array) == 1 &&
      may_write_at_once(op, *donor, operands)) {
    write(op, promoted.kernel(), *donor, inputs, params);
    return std::move(*donor);
  }
  return run_into_new(op, promoted.kernel(), inputs, params, shape, dtype);
}

NDArray run_view(const OpDef& op, const NDArray& x, const void* params) {
  NDArray output = x;
  if (!op.view(Internals::raw(output), params)) {
    output = x.copy();
    op.view(Internals::raw(output), params);
  }
  describe_view(Internals::raw(output));
  const NDArray* inputs[] = {&x};
  notify({op, {inputs, 1}, {&output, 1}, params});
  return output;
}

Symbol* first_symbol(Operands operands) {
  for (const Operand& operand : operands) {
    if (Symbol* symbol = operand.array() != nullptr ? symbol_of(*operand.array()) : nullptr) return symbol;
  }
  return nullptr;
}

NDArray run_unanswered(const OpDef& op, Operands operands, const void* params) {
  Promoted promoted(op, operands, params);
  if (op.form == Form::view) return run_view(op, promoted.inputs()[0], params);
  if (promoted.computed() == promoted.common()) return run_promoted(op, operands, promoted, params);
  const NDArray wide = run_promoted(op, operands, promoted, params);
  const DType dtype = op.result(promoted.common(), params, 0);
  return wide.dtype() == dtype ? wide : wide.astype(dtype);
}

[[gnu::noinline]] NDArray run_any(const OpDef& op, Operands operands, const void* params) {
  for (const Operand& operand : operands) {
    if (!Internals::is_destination(operand)) continue;
    if (std::count_if(operands.begin(), operands.end(), Internals::is_destination) > 1) {
      refuse("only one argument can be in_place()");
    }
    dispatch_into(op, {operand.array(), 1}, operands, params);
    return *operand.array();
  }
  if (!interceptors.attended && first_symbol(operands) == nullptr) return run_unanswered(op, operands, params);
  if (std::optional<Arrays> outputs = intercepted({op, operands, params})) return std::move((*outputs)[0]);
  const HandlingFreeSizes handling;
  const OpScope scope(op, Phase::forward);
  return run_unanswered(op, operands, params);
}

/// `run_kernel` for one output and no booleans, where no interceptor may stop it.
[[gnu::always_inline]] inline void run_at_once(Kernel kernel, const Call& call) {
  if (const NDArray& output = call.outputs[0]; raw(output).size > 0 || !output.defined())
    kernel(KernelCall(call, nullptr));
  notify(call);
}

[[gnu::always_inline]] inline NDArray run_at_once(const OpDef& op, Kernel kernel, Inputs inputs, const void* params,
                                                  const Shape& shape, DType dtype) {
  NDArray output = allocate_output(shape, dtype);
  run_at_once(kernel, {op, inputs, {&output, 1}, params});
  return output;
}

/// Takes a short cut for the usual call: a few arrays of one dtype, for which the op has a kernel.
NDArray run_one(const OpDef& op, Operands operands, const void* params) {
  constexpr int few = 3;
  const int count = static_cast<int>(operands.size());
  if (count == 0 || count > few || count < op.arity.least || count > op.arity.most || op.compute_type != nullptr) {
    return run_any(op, operands, params);
  }
  const NDArray* arrays[few] = {};
  for (int i = 0; i < count; ++i) {
    const Operand& operand = operands[static_cast<std::size_t>(i)];
    arrays[i] = operand.array();
    if (arrays[i] == nullptr || Internals::is_destination(operand) || !arrays[i]->defined() ||
        !has_data(storage(*arrays[i])) || arrays[i]->dtype() != arrays[0]->dtype()) {
      return run_any(op, operands, params);
    }
  }
  if (op.form == Form::view) return run_view(op, *arrays[0], params);
  const Kernel kernel = op.kernel(current_backend, arrays[0]->dtype());
  if (kernel == nullptr || arrays[0]->dtype() == DType::boolean) return run_any(op, operands, params);

  const Inputs inputs(arrays, count);
  const DType dtype = op.result(arrays[0]->dtype(), params, 0);
  if (!op.elementwise) return run_at_once(op, kernel, inputs, params, op.shape(inputs, params), dtype);
  const Shape& shape = raw(*arrays[0]).shape;
  for (int i = 1; i < count; ++i) {
    if (raw(*arrays[i]).shape != shape) return run_any(op, operands, params);
  }
  if (op.validate != nullptr) op.validate(inputs, params);
  for (const Operand& operand : operands) {
    NDArray* donor = expiring(operand);
    if (donor != nullptr && can_hold(*donor, shape, dtype)) return run_over(*donor, op, kernel, inputs, params);
  }
  return run_at_once(op, kernel, inputs, params, shape, dtype);
}

std::optional<Outputs> run_by_a_transform(const Call& call) {
  for (Interceptor* one = interceptors.transforming ? interceptors.top : nullptr; one != nullptr; one = one->next()) {
    if (std::optional<Outputs> outputs = one->listening() ? one->run_instead(call) : std::nullopt) return outputs;
  }
  return std::nullopt;
}

Outputs run_custom(const OpDef& op, Inputs inputs, const Attrs& given) {
  const Attrs attrs = op.custom->with_defaults(given);
  const void* params = &attrs;
  const Kernel kernel = inputs.size() > 0 ? op.kernel(current_backend, inputs[0].dtype()) : nullptr;
  std::optional<Outputs> taken = run_by_a_transform({op, inputs, {}, params});
  if (!taken && (kernel != nullptr || (interceptors.scoped && !interceptors_let_run({op, inputs, {}, params})))) {
    Arrays outputs;
    for (const ArraySpec& spec : op.custom->infer(inputs, attrs)) outputs.push_back(allocate(spec.shape, spec.dtype));
    run_kernel(kernel, {op, inputs, outputs, params});
    const std::size_t count = outputs.size();
    return {std::move(outputs), count};
  }
  Outputs made = taken ? std::move(*taken) : op.custom->run(inputs, attrs);
  notify({.op = op,
          .inputs = inputs,
          .outputs = made.arrays,
          .params = params,
          .intermediates = static_cast<int>(made.arrays.size() - made.outputs)});
  return made;
}

/// The oldest listener that may hear of the call; null for all.
const Interceptor* last_to_hear(const Call& call) {
  for (const Interceptor* one = interceptors.top; one != nullptr; one = one->next()) {
    const auto is_concealed = [&](const NDArray& x) { return is_example(x) && one->conceals(storage(x)); };
    bool conceals = std::ranges::any_of(call.outputs, is_concealed);
    for (int i = 0; i < call.inputs.size(); ++i) conceals |= is_concealed(call.inputs[i]);
    if (conceals && one->listening()) return one;
  }
  return nullptr;
}

/// The oldest first, since the calls that a transform makes use the outputs that older ones have to know by then.
void notify_transforms(const Call& call, Interceptor* from, const Interceptor* last) {
  if (from == nullptr) return;
  if (from != last) notify_transforms(call, from->next(), last);
  if (from->listening() && from->traits.transforms) from->ran(call);
}

/// A recorder has to mark a result's free sizes before a tape notes its shape.
void notify_in_order(const Call& call, bool only_tapes) {
  const Interceptor* const last = interceptors.transforming ? last_to_hear(call) : nullptr;
  for (int tapes = only_tapes ? 1 : 0; tapes < 2; ++tapes) {
    for (Interceptor* one = interceptors.top; one != last; one = one->next()) {
      if (one->listening() && !one->traits.transforms && one->traits.differentiates == (tapes == 1)) one->ran(call);
    }
  }
  if (interceptors.transforming) notify_transforms(call, interceptors.top, last);
}

std::vector<NDArray> run_several(const OpDef& op, Operands operands, const void* params) {
  const Promoted promoted(op, operands, params);
  const Inputs inputs = promoted.inputs();
  if (op.form == Form::custom) {
    auto [arrays, outputs] = run_custom(op, inputs, *static_cast<const Attrs*>(params));
    arrays.resize(outputs);
    return std::move(arrays);
  }
  const std::vector<Shape> shapes = op.shapes(inputs, params);
  std::vector<NDArray> outputs;
  if (op.form == Form::composite) {
    outputs = op.compose_all(inputs, params);
    notify({op, inputs, outputs, params});
  } else {
    for (const Shape& shape : shapes) {
      outputs.push_back(
          allocate_output(shape, op.result(promoted.computed(), params, static_cast<int>(outputs.size()))));
    }
    run_kernel(promoted.kernel(), {op, inputs, outputs, params});
  }
  for (std::size_t i = 0; i < outputs.size() && promoted.common() != promoted.computed(); ++i) {
    const DType dtype = op.result(promoted.common(), params, static_cast<int>(i));
    if (outputs[i].dtype() != dtype) outputs[i] = outputs[i].astype(dtype);
  }
  return outputs;
}

}  // namespace

Shape output_shape(const OpDef& op, Inputs inputs, const void* params) {
  if (!op.elementwise) return op.shape(inputs, params);
  if (op.validate != nullptr) op.validate(inputs, params);
  Shape shape = inputs[0].shape();
  for (int i = 1; i < inputs.size(); ++i) {
    if (!inputs[i].shape().empty() && inputs[i].shape() != shape) shape = broadcast_shapes(shape, inputs[i].shape());
  }
  return shape;
}

std::vector<Shape> output_shapes(const OpDef& op, Inputs inputs, const void* params) {
  return op.shapes != nullptr ? op.shapes(inputs, params) : std::vector<Shape>{output_shape(op, inputs, params)};
}

void rethrow_as(const OpDef& op, const Error& error) {
  const bool nested = op.form == Form::custom && error.op() != unnamed && error.op() != op.name;
  throw Error(op.name, nested ? error.what() : error.cause());
}

void pass_lineage_on(const Call& call) noexcept {
  if (call.op.form == Form::view || call.op.form == Form::composite) return;
  for (const NDArray& output : call.outputs) {
    if (!call.op.traits.stops_gradient && !call.op.traits.shapes_only) {
      for (int i = 0; i < call.inputs.size(); ++i)
        pass_lineage_on(storage(call.inputs[i]), storage(output), call.in_place);
    } else if (!call.in_place) {
      // It may lie where its input did.
      storage(output).lineage.store(0, std::memory_order_relaxed);
      storage(output).parameter.store(0, std::memory_order_relaxed);
    }
  }
}

void notify_listeners(const Call& call) {
  if (interceptors.scoped || interceptors.transforming) return notify_in_order(call, false);
  for_each_listener([&](Interceptor& one) { one.ran(call); });
}

bool interceptors_let_run(const Call& call) {
  if (std::optional<Outputs> taken = run_by_a_transform(call)) {
    std::ranges::move(taken->arrays, call.outputs.begin());
    return false;
  }
  bool runs = true;
  for_each_listener([&](Interceptor& one) { runs = one.lets_run(call) && runs; });
  for (const NDArray& output : runs || call.in_place ? std::span<NDArray>() : call.outputs)
    std::memset(raw(output).base, 0, storage(output).bytes);
  return runs;
}

std::optional<Arrays> intercepted(const Request& request) {
  for (Interceptor* one = interceptors.answering ? interceptors.top : nullptr; one != nullptr; one = one->next()) {
    if (std::optional<Arrays> outputs = one->answer(request)) return outputs;
  }
  Symbol* symbol = request.targets.empty() ? first_symbol(request.operands) : nullptr;
  return symbol != nullptr ? symbol->answer(request) : std::nullopt;
}

NDArray dispatch(const OpDef& op, Operands operands, const void* params) {
  return as_op(op,
               [&] { return interceptors.attended ? run_any(op, operands, params) : run_one(op, operands, params); });
}

std::vector<NDArray> dispatch_all(const OpDef& op, Operands operands, const void* params) {
  if (op.shapes == nullptr && op.form != Form::custom) return {dispatch(op, operands, params)};
  return as_op(op, [&] {
    if (std::optional<Arrays> outputs = intercepted({op, operands, params})) return std::move(*outputs);
    const HandlingFreeSizes handling;
    const OpScope scope(op, Phase::forward);
    return run_several(op, operands, params);
  });
}

Outputs dispatch_whole(const OpDef& op, const Arrays& inputs, const void* params) {
  if (op.form != Form::custom) {
    Arrays outputs = dispatch_all(op, operands_of(inputs), params);
    const std::size_t count = outputs.size();
    return {std::move(outputs), count};
  }
  return as_op(op, [&] {
    Arrays meant;
    for (const NDArray& x : inputs) meant.push_back(substituted(x));
    const OpScope scope(op, Phase::forward);
    return run_custom(op, Promoted(op, operands_of(meant), params).inputs(), *static_cast<const Attrs*>(params));
  });
}

Arrays perform(const Request& request) {
  if (request.targets.empty()) return dispatch_all(request.op, request.operands, request.params);
  request.assigns ? dispatch_assign(request.targets[0], request.operands[0])
                  : dispatch_into(request.op, request.targets, request.operands, request.params);
  return {};
}

void annotate(const OpDef& op, std::span<const NDArray> inputs, std::span<NDArray> outputs, const void* params) {
  std::vector<const NDArray*> pointers;
  for (const NDArray& x : inputs) pointers.push_back(&x);
  notify_in_order({op, {pointers.data(), static_cast<int>(pointers.size())}, outputs, params}, true);
}

PoolVector<Operand> operands_of(std::span<const NDArray> arrays, std::initializer_list<Operand> leading) {
  PoolVector<Operand> operands;
  operands.reserve(leading.size() + arrays.size());
  for (const Operand& operand : leading) operands.push_back(operand);
  for (const NDArray& array : arrays) operands.emplace_back(array);
  return operands;
}

const RawArray& size_output(const KernelCall& call, int index, const Shape& shape) {
  const Call& running = call_of(call);
  NDArray& output = running.outputs[static_cast<std::size_t>(index)];
  output = allocate(shape, running.op.result(running.inputs[0].dtype(), running.params, index));
  return raw(output);
}

}  // namespace detail

Attrs KernelCall::attrs() const { return call_.op.params->to_attrs(call_.params); }

}  // namespace ndtape
