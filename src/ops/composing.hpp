#pragma once

// What the definitions in this folder share.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/ops/ops.hpp"
#include "ops/add_ops.hpp"

namespace ndtape::detail::ops {

using std::int64_t;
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

/// The door takes no undefined array, so an op is given all of `required` and the defined ones of `optional`.
PoolVector<Operand> present_operands(std::initializer_list<const NDArray*> required,
                                     std::initializer_list<const NDArray*> optional);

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

/// The gradient rule of a fused op, from `equivalent`: the same function of its saved inputs, written in other ops.
void gradients_of_equivalent(Backward& backward, FunctionRef<Arrays(const Arrays&)> equivalent);

/// The kernel of an op that has a gradient rule of its own and computes with other ops, which no interceptor sees.
void compute_with_ops(const KernelCall& call, FunctionRef<Arrays(Inputs)> compute);

/// `x` itself, once the boolean array `holds` is known to be true throughout. Otherwise the op that is running fails.
NDArray provided(const NDArray& holds, std::string_view otherwise, const NDArray& x);

/// `x` in float32 if it is of a half type, for a computation of several ops that is to round once.
inline NDArray at_least_float32(const NDArray& x) { return is_half(x.dtype()) ? x.astype(DType::float32) : x; }

Shape without_axis(const Shape& shape, int axis);
Shape with_size(Shape shape, int axis, int64_t size);
/// A shape of this rank in which every size but one is 1.
inline Shape along_axis(int rank, int axis, int64_t size) { return with_size(Shape::filled(rank, 1), axis, size); }

/// The one shape that both describe. Refuses two that differ, calling them by these words.
Shape agreed_shape(std::string_view first, Shape a, std::string_view second, const Shape& b);

/// Refuses indices that are not integers.
void require_indices(const NDArray& indices);

inline NDArray index_array(const std::vector<int64_t>& indices) {
  return from_elements(indices.data(), {std::ssize(indices)}, DType::int64);
}

/// An output's upstream gradient, or zeros where it has none. The outputs must have been saved.
NDArray upstream_or_zeros(const Backward& backward, int output);

}  // namespace ndtape::detail::ops
