#pragma once

// How definitions take their inputs, and how the ops with optional inputs or several outputs are called.

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "ndtape/core/from_values.hpp"
#include "ndtape/core/function_ref.hpp"
#include "ndtape/dispatch/kernel.hpp"
#include "ndtape/ops/creation.hpp"

namespace ndtape::detail::ops {

using Arrays = std::vector<NDArray>;

/// An op that computes in float32 or float64, whatever real dtype it is given.
struct OnFloats : Definition {
  static constexpr Kinds accepts = floats;
  static constexpr bool needs_float = true;
};

/// An op that computes in a floating or complex dtype of 32-bit parts or more.
struct OnInexact : Definition {
  static constexpr Kinds accepts = inexact_kinds;
  static constexpr bool needs_float = true;
};

/// Runs the op `Def`, which has several outputs.
template <class Def, class... Args> Arrays apply_all(const typename Def::Params& params, const Args&... args) {
  const Operand operands[] = {Operand(args)...};
  return dispatch_all(op_of<Def>(), operands, &params);
}

/// Dispatch takes no undefined array, so an op is given all of `required` and the defined ones of `optional`.
inline PoolVector<Operand> present_operands(std::initializer_list<const NDArray*> required,
                                            std::initializer_list<const NDArray*> optional) {
  PoolVector<Operand> operands;
  operands.reserve(required.size() + optional.size());
  for (const NDArray* array : required) operands.emplace_back(*array);
  for (const NDArray* array : optional) {
    if (array->defined()) operands.emplace_back(*array);
  }
  return operands;
}

/// Runs `Def` on the arrays that are present.
template <class Def>
NDArray apply_present(const typename Def::Params& params, std::initializer_list<const NDArray*> required,
                      std::initializer_list<const NDArray*> optional) {
  return dispatch(op_of<Def>(), present_operands(required, optional), &params);
}

/// An op with several optional inputs has a boolean attribute for each. These are those inputs, null where absent.
template <std::size_t Count>
std::array<const NDArray*, Count> flagged_inputs(Inputs in, int required, const bool (&present)[Count]) {
  const auto expected = required + std::count(present, present + Count, true);
  if (in.size() != expected) refuse("its has_ attributes announce {} inputs, and it is given {}", expected, in.size());
  std::array<const NDArray*, Count> arrays{};
  for (std::size_t i = 0; i < Count; ++i) arrays[i] = present[i] ? &in[required++] : nullptr;
  return arrays;
}

/// The kernel of an op that has a gradient rule of its own and computes with other ops, which no interceptor sees.
void compute_with_ops(const KernelCall& call, FunctionRef<Arrays(Inputs)> compute);

/// An output's upstream gradient, or zeros where it has none. The outputs must have been saved.
inline NDArray upstream_or_zeros(const Backward& backward, int output) {
  const NDArray& g = backward.upstream(output);
  return g.defined() ? g : zeros_like(backward.output(output));
}

/// `x` in float32 if it is of a half type, for a computation of several ops that is to round once.
inline NDArray at_least_float32(const NDArray& x) { return is_half(x.dtype()) ? x.astype(DType::float32) : x; }

inline NDArray index_array(const std::vector<std::int64_t>& indices) {
  return from_elements(indices.data(), {std::ssize(indices)}, DType::int64);
}

inline Arrays arrays_of(Inputs in, int first = 0) {
  Arrays arrays;
  for (int i = first; i < in.size(); ++i) arrays.push_back(in[i]);
  return arrays;
}

}  // namespace ndtape::detail::ops
