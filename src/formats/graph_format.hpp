#pragma once

// The .ndtape format, which docs/files.md describes.

#include <string>
#include <string_view>

#include "ndtape/dispatch/op.hpp"
#include "ndtape/graph/graph.hpp"

namespace ndtape::detail {

inline constexpr int graph_format_version = 1;
/// Of one node. Attrs is a short list, in which each addition looks at all the others.
inline constexpr std::size_t max_attributes = 256;
inline constexpr std::string_view graph_version_key = "ndtape.version";
inline constexpr std::string_view graph_key = "ndtape.graph";

/// `Graph::load`, which finds custom ops among `extra_ops` before it looks in the registry.
Graph load_graph(const std::string& path, const std::vector<Op>& extra_ops);

}  // namespace ndtape::detail
