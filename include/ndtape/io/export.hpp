#pragma once

#include <iosfwd>
#include <map>
#include <string>
#include <vector>

#include "ndtape/core/file_name.hpp"
#include "ndtape/graph/graph.hpp"

namespace ndtape {

struct ExportOptions {
  /// Only what these need is written. By default, the graph's `outputs()`.
  std::vector<std::string> outputs = {};
  /// More exact shapes for inputs or results. ONNX needs the rank of each input and output, and a few ops fixed sizes.
  std::map<std::string, Shape> shapes = {};
  /// Whether the weights go in a second file, named as the model with ".data" added. Past 2 GB they always do.
  bool external_data = false;
};

/// Writes a graph in ONNX's standard ops, with its present weights. If it is refused, a file that was there stays.
void export_onnx(const detail::FileName& path, const Graph& graph, const ExportOptions& options = {});
/// The same to a stream, which cannot have external data. If the graph is refused, nothing is written.
void export_onnx(std::ostream& stream, const Graph& graph, const ExportOptions& options = {});

}  // namespace ndtape
