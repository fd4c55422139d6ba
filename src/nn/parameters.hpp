#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "ndtape/core/named_arrays.hpp"

namespace ndtape::detail {

/// Tied weights may be listed as an array and as its transpose.
bool same_parameter(const NDArray& a, const NDArray& b);

/// The positions of the parameters that do not repeat an earlier one. Refuses an array that cannot be trained.
std::vector<std::size_t> distinct_parameters(std::string_view caller, const std::vector<NDArray>& parameters);

struct Restoring {
  /// Whether both must have the same names. Otherwise those that only one has are passed over, unless all are.
  bool strict = true;
  bool same_dtypes = false;
};

/// Writes `values`, as they are now, over the arrays of the same names. Where any does not fit it lists the faults, and
/// writes nothing.
void restore(const NamedArrays& arrays, const NamedArrays& values, const Restoring& how);

}  // namespace ndtape::detail
