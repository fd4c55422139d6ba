#pragma once

#include <string_view>

#include "ndtape/check/check_gradients.hpp"
#include "ndtape/graph/graph.hpp"

namespace ndtape {

/// Checks the gradients of a graph's variable by the floating placeholders and trainable variables that it depends on.
/// Those are the check's inputs, in the order of their making.
GradCheck check_gradients(const Graph& graph, std::string_view of, const NamedArrays& feeds = {},
                          const CheckOptions& options = {});

}  // namespace ndtape
