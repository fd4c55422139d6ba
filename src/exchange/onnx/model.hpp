#pragma once

// The structure of an ONNX file, as views of its bytes. Tensors and attributes are only decoded when they are needed.

#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#include "ndtape/dispatch/op.hpp"

namespace ndtape::detail::importing::onnx {

using Names = std::vector<std::string_view>;

struct Body;

struct RawAttribute {
  std::string_view name;
  std::string_view bytes;
  /// In a function: the attribute of the call that this one stands for.
  std::string_view reference;
  std::shared_ptr<const Body> graph;
};

struct RawNode {
  /// Its first output's name if it has none of its own.
  std::string_view name;
  std::string_view op_type;
  /// Empty for ONNX's own ops.
  std::string_view domain;
  std::string_view overload;
  Names inputs, outputs;
  std::vector<RawAttribute> attributes;
};

struct Initializer {
  std::string_view name;
  std::string_view bytes;
  bool sparse = false;
};

/// A graph, a subgraph or the nodes of a function.
struct Body {
  Names inputs, outputs;
  std::vector<RawNode> nodes;
  std::vector<Initializer> initializers;
  /// The TypeProto of each value that declares one.
  std::map<std::string_view, std::string_view> types;
};

struct Function {
  Body body;
  std::vector<RawAttribute> defaults;
  std::int64_t opset = 0;
};

struct Model {
  explicit Model(std::string_view bytes);

  /// Null unless the node calls one of the model's functions.
  const Function* function_for(const RawNode& node) const;

  std::int64_t ir_version = 0;
  /// Of ONNX's own ops; 0 if the model declares none.
  std::int64_t opset = 0;
  Body graph;
  /// By domain, name and overload.
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, Function> functions;
};

/// The dtype for a TensorProto.DataType. One that arrays cannot have is Unsupported.
DType dtype_of_code(std::int64_t code);

/// What a TypeProto describes. Anything but a tensor is Unsupported.
ArraySpec spec_of_type(std::string_view type);

}  // namespace ndtape::detail::importing::onnx
