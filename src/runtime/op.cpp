// Calls by name.

#include "ndtape/dispatch/op.hpp"

#include <algorithm>

#include "ndtape/dispatch/symbol.hpp"
#include "runtime/promotion.hpp"
#include "runtime/running.hpp"

namespace ndtape {
namespace {

using namespace detail;

std::vector<Shape> infer_shapes(const OpDef& op, Inputs inputs, const void* params) {
  for (int i = 0; i < inputs.size() && !op.any_rank; ++i) {
    if (inputs[i].rank() >= 0) continue;
    if (op.shapes != nullptr) refuse("the rank of input {} must be known", i);
    return {Shape::unknown()};
  }
  if (op.form != OpDef::Form::view) return output_shapes(op, inputs, params);
  Layout layout = raw(inputs[0]);
  op.view(layout, params);
  return {layout.shape};
}

}  // namespace

NDArray detail::without_data(const ArraySpec& spec) {
  if (spec.shape.rank() > max_rank) refuse("an array has at most {} axes, not {}", max_rank, spec.shape.rank());
  for (const std::int64_t size : spec.shape) {
    if (size < unknown_size) refuse("the shape {} has a size below -1", spec.shape);
  }
  NDArray array;
  Internals::storage(array) = StorageRef(allocate_storage(0));
  RawArray& view = Internals::raw(array);
  view.dtype = spec.dtype;
  view.shape = spec.shape;
  view.strides = Strides::filled(spec.shape.rank(), 0);
  view.size = element_count(spec.shape);
  return array;
}

std::vector<ArraySpec> detail::infer(const OpDef& op, Operands operands, const void* params) {
  const HandlingFreeSizes handling;
  const DType common = common_type(op, operands, params);
  std::vector<NDArray> arrays;
  std::vector<const NDArray*> pointers;
  arrays.reserve(operands.size());
  for (const Operand& operand : operands) {
    const DType dtype = op.promoted.contains(static_cast<int>(arrays.size())) ? common : operand_dtype(operand);
    pointers.push_back(
        &arrays.emplace_back(without_data({operand.array() != nullptr ? operand.array()->shape() : Shape(), dtype})));
  }
  const Inputs inputs(pointers.data(), static_cast<int>(pointers.size()));
  if (op.form == OpDef::Form::custom)
    return op.custom->infer(inputs, op.custom->with_defaults(*static_cast<const Attrs*>(params)));
  std::vector<ArraySpec> specs;
  for (Shape& shape : infer_shapes(op, inputs, params)) {
    specs.emplace_back(std::move(shape), op.result(common, params, static_cast<int>(specs.size())));
  }
  return specs;
}

std::string_view Op::name() const noexcept { return definition_->name; }

std::vector<NDArray> Op::run(const std::vector<NDArray>& inputs, const Attrs& attrs) const {
  const OpDef& op = *definition_;
  return as_op(op, [&] { return dispatch_all(op, operands_of(inputs), OwnedParams(*op.params, attrs).get()); });
}

void Op::run_into(const std::vector<NDArray>& outputs, const std::vector<NDArray>& inputs, const Attrs& attrs) const {
  const OpDef& op = *definition_;
  as_op(op, [&] { dispatch_into(op, outputs, operands_of(inputs), OwnedParams(*op.params, attrs).get()); });
}

std::vector<ArraySpec> Op::infer(const std::vector<ArraySpec>& inputs, const Attrs& attrs) const {
  const OpDef& op = *definition_;
  return as_op(op, [&] {
    std::vector<NDArray> arrays(inputs.size());
    std::transform(inputs.begin(), inputs.end(), arrays.begin(), without_data);
    return detail::infer(op, operands_of(arrays), OwnedParams(*op.params, attrs).get());
  });
}

}  // namespace ndtape
