#pragma once

// What the door's ways of running an op have in common.

#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/op_def.hpp"

namespace ndtape::detail {

/// Runs `work` and puts the op's name on any Error. Inside a custom op, the name of the op that failed stays too.
template <class Work> decltype(auto) as_op(const OpDef& op, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    const bool nested = op.form == OpDef::Form::custom && error.op() != unnamed && error.op() != op.name;
    throw Error(op.name, nested ? error.what() : error.cause());
  }
}

inline void notify(const Call& call) {
  if (interceptors.any_listening) [[unlikely]]
    for_each_listener([&](Interceptor& interceptor) { interceptor.ran(call); });
}

/// The shape of the output of a kernel or composite op that has one.
Shape output_shape(const OpDef& op, Inputs inputs, const void* params);

/// The shapes of the outputs of any kernel or composite op.
std::vector<Shape> output_shapes(const OpDef& op, Inputs inputs, const void* params);

/// Writes `source`, broadcast and converted, over `target`.
void assign(const NDArray& target, const Operand& source);

}  // namespace ndtape::detail
