#pragma once

// TensorFlow's GraphDef, read as views of the model's bytes.

#include <cstdint>
#include <map>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "exchange/attributes.hpp"
#include "exchange/model_bytes.hpp"

namespace ndtape::detail::importing::tensorflow {

inline constexpr int most_outputs = 1 << 14;

inline constexpr std::string_view how_to_freeze =
    "freeze it in Python: with f = tf.saved_model.load(FOLDER).signatures[\"serving_default\"], or any concrete "
    "function, write convert_variables_to_constants_v2(f).graph.as_graph_def().SerializeToString() to a .pb file. That "
    "function is in tensorflow.python.framework.convert_to_constants, and a TensorFlow 1 session has "
    "tf.compat.v1.graph_util.convert_variables_to_constants";

/// One output of a node. `node` is negative if `text` names none.
struct Edge {
  int node = -1;
  int output = 0;
  std::string_view text = {};
};

struct NodeDef {
  std::string_view name;
  std::string_view op;
  std::vector<Edge> inputs = {};
  std::vector<Edge> controls = {};
  /// The message, from which the attributes are read if the node is needed.
  std::string_view bytes = {};
};

/// The nodes of the graph or of one function. A function's arguments are its first nodes.
struct Body {
  /// Takes "node" and "node:1".
  Edge find(std::string_view text) const;

  std::string_view name;
  std::vector<NodeDef> nodes;
  std::unordered_map<std::string_view, int> index;
  int arguments = 0;
  std::vector<Edge> results;
  /// The nodes that must run though no result may use them.
  std::vector<Edge> effects;
};

class GraphDef {
 public:
  /// Refuses TensorFlow's other files with what to do about them.
  explicit GraphDef(ModelBytes& bytes);

  const Body& top() const noexcept { return top_; }
  /// Whether the file is from before version 22, when an empty shape on a placeholder meant any shape.
  bool has_loose_placeholders() const noexcept { return producer_ < 22; }
  bool has_function(std::string_view name) const { return functions_.contains(name); }
  Body function(std::string_view name) const;
  /// Read each node's just once. A function is `other`, with its name as the text, and a list of them has `texts`.
  Attributes attributes(const NodeDef& node);

 private:
  void read_value(std::string_view message, Attribute& attribute);
  /// Undefined for a dtype that arrays cannot have.
  NDArray read_tensor(std::string_view message);

  ModelBytes& bytes_;
  Body top_;
  std::int64_t producer_ = 0;
  std::map<std::string_view, std::string_view> functions_;
  /// How many more bytes may be made by repeating the last value of a constant.
  std::int64_t repeatable_ = std::int64_t{1} << 28;
};

/// Like `Attributes::dtype`, but a type that arrays cannot have, such as string, is Unsupported.
DType dtype_attribute(Attributes& attributes, std::string_view name, std::optional<DType> fallback = {});

}  // namespace ndtape::detail::importing::tensorflow
