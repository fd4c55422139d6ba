#pragma once

// Every op call is dispatched here. Interceptors may answer it; otherwise its operands are promoted, its shape rule is
// applied, its outputs are allocated, its kernel runs, and the interceptors are told.

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "ndtape/core/pool.hpp"
#include "ndtape/dispatch/definition.hpp"
#include "ndtape/dispatch/interceptor.hpp"

namespace ndtape::detail {

using Operands = std::span<const Operand>;

/// Runs an op that has one output.
NDArray dispatch(const OpDef& op, Operands operands, const void* params);
/// Runs an op that has any number of outputs.
std::vector<NDArray> dispatch_all(const OpDef& op, Operands operands, const void* params);
/// Runs an op and writes its outputs over `outputs`, as if the inputs had been copied first.
void dispatch_into(const OpDef& op, std::span<const NDArray> outputs, Operands operands, const void* params);

/// Runs a kernel or a custom op on promoted inputs, and also gives what a custom op saves.
Outputs dispatch_whole(const OpDef& op, const Arrays& inputs, const void* params);

/// The states for so many draws, in an array of this shape and 2, after which a generator's `state` has moved past
/// them.
NDArray next_states(const NDArray& state, const Shape& shape);

/// Writes `source`, broadcast and converted, over `target`.
void dispatch_assign(const NDArray& target, const Operand& source);
/// Tells tapes that `outputs`, which were computed where they did not look, follow from `inputs` by this op's rule.
void annotate(const OpDef& op, std::span<const NDArray> inputs, std::span<NDArray> outputs, const void* params);

/// Throws the error under the op's name. Inside a custom op, the name of the op that failed stays too.
[[noreturn]] void rethrow_as(const OpDef& op, const Error& error);
/// Runs `work` and puts the op's name on any Error.
template <class Work> decltype(auto) as_op(const OpDef& op, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    rethrow_as(op, error);
  }
}

const OpDef& builtin_op(std::string_view name);

template <class Def> const OpDef& op_of() {
  static const OpDef& op = builtin_op(Def::name);
  return op;
}

/// Runs the op `Def` with these attributes.
template <class Def, class... Args> NDArray apply_with(const typename Def::Params& params, Args&&... args) {
  if constexpr (sizeof...(Args) == 0) {
    return dispatch(op_of<Def>(), {}, &params);
  } else {
    const Operand operands[] = {Operand(std::forward<Args>(args))...};
    return dispatch(op_of<Def>(), operands, &params);
  }
}

/// Runs the op `Def`, which has no attributes.
template <class Def, class... Args> NDArray apply(Args&&... args) {
  const Operand operands[] = {Operand(std::forward<Args>(args))...};
  return dispatch(op_of<Def>(), operands, &OwnedParams::nothing);
}

/// `leading` and then `arrays`, for ops that take a list.
PoolVector<Operand> operands_of(std::span<const NDArray> arrays, std::initializer_list<Operand> leading = {});

}  // namespace ndtape::detail
