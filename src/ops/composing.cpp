#include "ops/composing.hpp"

#include <string>

#include "backends/dense.hpp"
#include "ndtape/autodiff/tape.hpp"
#include "ndtape/dispatch/interceptor.hpp"

namespace ndtape::detail {
namespace ops {
namespace {

/// An op, not a read of the condition, so that a recorded or compiled program checks it at every run.
struct Require : Definition {
  static constexpr std::string_view name = "require";
  static constexpr Kinds accepts = booleans;
  static constexpr bool any_rank = true;
  struct Params {
    std::string message = "a condition does not hold";
    void fields(Fields& field) { field("message", message); }
  };
  static Shape shape(Inputs, const Params&) { return {}; }
  static void kernel(const KernelCall& call) {
    const Dense<bool> holds(call, 0);
    if (std::count(holds.begin(), holds.end(), false) > 0) refuse("{}", params<Params>(call).message);
    *call.output().data<bool>() = true;
  }
};

}  // namespace

PoolVector<Operand> present_operands(std::initializer_list<const NDArray*> required,
                                     std::initializer_list<const NDArray*> optional) {
  PoolVector<Operand> operands;
  operands.reserve(required.size() + optional.size());
  for (const NDArray* array : required) operands.emplace_back(*array);
  for (const NDArray* array : optional) {
    if (array->defined()) operands.emplace_back(*array);
  }
  return operands;
}

void gradients_of_equivalent(Backward& backward, FunctionRef<Arrays(const Arrays&)> equivalent) {
  // Copies keep apart two inputs that share their storage.
  Arrays inputs, sources, targets, upstream;
  for (int i = 0; i < backward.num_inputs(); ++i) {
    inputs.push_back(backward.needs(i) ? backward.input(i).copy() : backward.input(i));
    if (backward.needs(i)) sources.push_back(inputs.back());
  }
  Tape tape;
  tape.watch(sources);
  const Arrays outputs = equivalent(inputs);
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (!backward.upstream(i).defined()) continue;
    targets.push_back(outputs[i]);
    upstream.push_back(backward.upstream(i));
  }
  Arrays gradients = tape.gradients(targets, sources, upstream);
  for (int i = 0, next = 0; i < backward.num_inputs(); ++i) {
    if (backward.needs(i)) backward.add(i, std::move(gradients[next++]));
  }
}

void compute_with_ops(const KernelCall& call, FunctionRef<Arrays(Inputs)> compute) {
  const Unobserved unobserved;
  const Arrays results = compute(call_of(call).inputs);
  for (int i = 0; i < call.num_outputs(); ++i) copy_elements(call.output(i), raw(results[i]));
}

NDArray provided(const NDArray& holds, std::string_view otherwise, const NDArray& x) {
  return where(on_behalf_of(unnamed, [&] { return apply_with<Require>({std::string(otherwise)}, holds); }), x, x);
}

Shape without_axis(const Shape& shape, int axis) {
  axis = normalize_axis(axis, shape.rank());
  return joined(sub_shape(shape, 0, axis), sub_shape(shape, axis + 1, shape.rank()));
}

Shape with_size(Shape shape, int axis, int64_t size) {
  shape[normalize_axis(axis, shape.rank())] = size;
  return shape;
}

Shape agreed_shape(std::string_view first, Shape a, std::string_view second, const Shape& b) {
  if (!shapes_agree(a, b)) refuse("{} of {} and {} of {} differ in shape", first, a, second, b);
  for (int axis = 0; axis < std::min(a.rank(), b.rank()); ++axis) {
    if (a[axis] == unknown_size) a[axis] = b[axis];
  }
  return a;
}

void require_indices(const NDArray& indices) {
  if (!is_integer(indices.dtype())) refuse("indices must be integers, not {}", indices.dtype());
}

NDArray upstream_or_zeros(const Backward& backward, int output) {
  const NDArray& g = backward.upstream(output);
  return g.defined() ? g : zeros_like(backward.output(output));
}

}  // namespace ops

void add_composing_ops(OpTable& table) {
  add_family(table, OpList<ops::Require>{});
  table.add_kernel(ops::Require::name, Backend::reference, DType::boolean, ops::Require::kernel);
}

}  // namespace ndtape::detail
