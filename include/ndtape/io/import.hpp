#pragma once

// An imported model is an ordinary Graph, with the model's names for its inputs, weights and results.

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "ndtape/core/file_name.hpp"
#include "ndtape/dispatch/attrs.hpp"
#include "ndtape/graph/graph.hpp"
#include "ndtape/io/export.hpp"

namespace ndtape {

/// One node of a model, as overrides and filters see it.
struct ModelNode {
  std::string name;
  std::string op_type;
  /// The attributes that are a number, text, a dtype or a list of integers.
  Attrs attrs = {};
  /// The attributes that are an array or a list of floats.
  NamedArrays arrays = {};
};

/// Gives a node's outputs from its inputs, which are variables or ordinary arrays. One that is left out is undefined.
using NodeOverride = std::function<std::vector<NDArray>(const ModelNode& node, const std::vector<NDArray>& inputs)>;

struct ImportOptions {
  /// Only what these need is imported. By default, the outputs that an ONNX model declares, or the results of a
  /// TensorFlow graph that nothing uses.
  std::vector<std::string> outputs = {};
  /// Your own mapping for an op type, and for a node by its name, which comes first.
  std::map<std::string, NodeOverride> op_overrides = {};
  std::map<std::string, NodeOverride> node_overrides = {};
  /// A node for which this is true is left out, and its first input stands for its first output.
  std::function<bool(const ModelNode&)> skip = {};
};

/// Reads an ONNX model. Weights in other files must lie in its folder.
Graph import_onnx(const detail::FileName& path, const ImportOptions& options = {});
Graph import_onnx(std::span<const std::byte> model, const ImportOptions& options = {});

/// Reads a frozen TensorFlow GraphDef.
Graph import_tensorflow(const detail::FileName& path, const ImportOptions& options = {});
Graph import_tensorflow(std::span<const std::byte> model, const ImportOptions& options = {});

}  // namespace ndtape
