// Calls by name.

#include "ndtape/dispatch/op.hpp"

#include <algorithm>

#include "dispatch/promotion.hpp"
#include "dispatch/running.hpp"

namespace ndtape {
namespace {

using namespace detail;

/// An array that shape rules can read, and that has no elements.
NDArray stand_in(const ArraySpec& spec) {
  if (spec.shape.rank() > max_rank) refuse("an array has at most {} axes, not {}", max_rank, spec.shape.rank());
  for (const std::int64_t size : spec.shape) {
    if (size < unknown_size) refuse("the shape {} has a size below -1", spec.shape);
  }
  NDArray array = allocate({0}, spec.dtype);
  RawArray& view = Internals::raw(array);
  view.shape = spec.shape;
  view.strides = Strides::filled(spec.shape.rank(), 0);
  view.size = element_count(spec.shape);
  return array;
}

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
    const OwnedParams params(*op.params, attrs);
    std::vector<NDArray> arrays(inputs.size());
    std::transform(inputs.begin(), inputs.end(), arrays.begin(), stand_in);
    const DType common = common_type(op, operands_of(arrays), params.get());
    std::vector<const NDArray*> pointers;
    for (NDArray& array : arrays) {
      if (op.promoted.contains(static_cast<int>(pointers.size()))) Internals::raw(array).dtype = common;
      pointers.push_back(&array);
    }
    const Inputs promoted(pointers.data(), static_cast<int>(pointers.size()));
    if (op.form == OpDef::Form::custom) return op.custom->infer(promoted, op.custom->with_defaults(attrs));
    std::vector<ArraySpec> specs;
    for (Shape& shape : infer_shapes(op, promoted, params.get())) {
      specs.emplace_back(std::move(shape), op.result(common, params.get(), static_cast<int>(specs.size())));
    }
    return specs;
  });
}

}  // namespace ndtape
