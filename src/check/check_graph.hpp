#pragma once

#include "ndtape/check/check_graph.hpp"
#include "ndtape/graph/run.hpp"

namespace ndtape::detail {

/// Nothing where no floating placeholder or trainable variable reaches the targets.
std::optional<GradCheck> check_graph(GraphData& graph, const ValueIds& targets, const Feeds& feeds,
                                     const CheckOptions& options);

}  // namespace ndtape::detail
