#pragma once

#include <string_view>
#include <vector>

#include "ndtape/core/named_arrays.hpp"
#include "ndtape/dispatch/op.hpp"

namespace ndtape::detail::ops {

/// Runs a registered op with the attributes in `late` read from integer or boolean arrays, of one element or one axis.
/// Where any of those belongs to a graph, they are read when it runs, and `results` says what is known of the outputs
/// until then. By default that is one array of the first input's dtype.
std::vector<NDArray> call_with(std::string_view op, const std::vector<NDArray>& inputs, const Attrs& attrs,
                               const NamedArrays& late, std::vector<ArraySpec> results = {});

}  // namespace ndtape::detail::ops
