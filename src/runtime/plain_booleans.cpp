// Keeps kernels from reading foreign boolean bytes, such as the 255 of Pillow's masks, as `bool`.

#include <vector>

#include "ndtape/dispatch/kernel.hpp"
#include "ndtape/dispatch/op_def.hpp"
#include "runtime/copy.hpp"

namespace ndtape::detail {
namespace {

struct PlainCall {
  explicit PlainCall(const Call& given) : call(given), copies(static_cast<std::size_t>(given.inputs.size())) {
    for (int i = 0; i < given.inputs.size(); ++i) inputs.push_back(&given.inputs[i]);
    call.inputs = {inputs.data(), given.inputs.size()};
  }

  Call call;
  std::vector<NDArray> copies;
  std::vector<const NDArray*> inputs;
};

/// A broadcast axis stays broadcast.
NDArray plain_copy(const NDArray& x) {
  RawArray distinct = raw(x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.strides()[axis] == 0) distinct.shape[axis] = 1;
  }
  describe_view(distinct);
  const NDArray copy = allocate(distinct.shape, DType::boolean);
  convert_elements(raw(copy), distinct);
  Strides strides = copy.strides();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.strides()[axis] == 0) strides[axis] = 0;
  }
  return restrided(copy, {x.shape(), strides});
}

}  // namespace

std::shared_ptr<const Call> with_plain_booleans(const Call& call) {
  // An update in place touches a few elements of its first input. Given a copy, it would write all of them.
  const bool updates = call.op.updates_input && raw(call.inputs[0]).bytes() == raw(call.outputs[0]).bytes();
  std::shared_ptr<PlainCall> plain;
  for (int i = updates ? 1 : 0; i < call.inputs.size(); ++i) {
    if (!has_foreign_booleans(call.inputs[i])) continue;
    if (!plain) plain = std::make_shared<PlainCall>(call);
    plain->inputs[i] = &(plain->copies[i] = plain_copy(call.inputs[i]));
  }
  return {plain, plain ? &plain->call : nullptr};
}

}  // namespace ndtape::detail
