#pragma once

// Holds an op in a narrow dtype against the same op in float64, on inputs that are derived from its samples.

#include <optional>
#include <string>
#include <vector>

#include "ndtape/dispatch/op.hpp"

namespace ndtape::test {

using Arrays = std::vector<NDArray>;

/// A call whose floating inputs are float64 or complex128, with values that the narrow dtypes hold exactly.
struct Probe {
  const Op& op;
  const Attrs& attrs;
  Arrays inputs;
  /// The size of the upstream gradients.
  double upstream = 1;
};

/// The nearest values that `dtype` holds, in the arrays' own dtypes. Integers stay as they are.
Arrays rounded_to(const Arrays& arrays, DType dtype);

/// Inputs in which one axis, or axes of several inputs that had the same size, repeat up to `length`. These are all the
/// ways that the op's shape rule takes, and that keep its arrays small.
std::vector<Arrays> lengthened(const Op& op, const Attrs& attrs, const Arrays& inputs, std::int64_t length);

/// The first output or gradient that one of the dtypes gets wrong: by more than one rounding, and than what rounding
/// the inputs to float32 could change. Entries that do not fit the dtype do not count. Empty if there is none, and
/// `none` if the op refuses the inputs in float64.
std::optional<std::string> loss_of_precision(const Probe& probe, std::initializer_list<DType> dtypes);

}  // namespace ndtape::test
