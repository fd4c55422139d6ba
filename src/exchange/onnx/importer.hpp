#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "exchange/builder.hpp"
#include "exchange/node.hpp"
#include "exchange/onnx/needs.hpp"

namespace ndtape::detail::importing::onnx {

/// The op of the nodes whose mappings wait for a run.
inline constexpr std::string_view deferred_op = "onnx_node";

/// A tensor or a sequence. The array of an empty optional, or of an input that is left out, is undefined.
struct Value {
  NDArray array = {};
  /// For a sequence: what its elements are known to be.
  std::optional<ArraySpec> element = {};
  /// For a shape that is only partly known: its entries, with -1 for the others.
  std::optional<Ints> sizes = {};
  /// For a trainable variable: where it is stored.
  const Initializer* weight = nullptr;
  /// Whether the model has it in a narrower type. Only the ops that give its values in another may read it.
  bool is_widened = false;
  /// For quantised integers: zeros that carry their gradient. See twins.hpp.
  NDArray twin = {};
};
using Values = std::vector<Value>;

/// The values that the nodes of one body see.
struct Scope {
  /// Null for the model's graph and for a function.
  const Scope* outer = nullptr;
  int depth = 0;
  std::int64_t opset = 0;
  /// The attributes of the call that is being expanded.
  const std::map<std::string_view, RawAttribute>* arguments = nullptr;
  std::unordered_map<std::string_view, Value> values = {};
};

/// One node with its inputs, as the ops see it that need more than arrays.
struct Step {
  const RawNode& node;
  const Scope& scope;
  Attributes& attrs;
  Values inputs;
};

class Importer {
 public:
  Importer(ModelBytes& bytes, std::optional<std::filesystem::path> path, const ImportOptions& options);

  Graph import();

  ModelBuilder& builder() noexcept { return builder_; }
  /// The subgraph in one of a step's attributes.
  static const Body& subgraph(Step& step, std::string_view attribute);
  Values call(const Step& step, const Body& subgraph, const Values& arguments);

 private:
  void add_inputs(Scope& scope, const Needs& needs);
  void add_initializers(const Body& body, const Needs& needs, Scope& scope);
  Values expand(const Body& body, Scope& scope, const Values& arguments);
  void add_node(const RawNode& node, const Body& body, const Needs& needs, Scope& scope);
  Value frozen_copy(const Initializer& weight);
  Values map_step(Step& step);
  Values call_function(const Function& function, Step& step);
  Values map_arrays(Step& step, std::string_view type, Mapping mapping);
  void add_implicit_inputs(SourceNode& node);
  NDArray tensor_attribute(Attributes& attrs, std::string_view name);
  NDArray constant(Attributes& attrs);
  Value stand_in(const Body& body, std::string_view name);

  ModelBuilder builder_;
  const Model model_;
  Decoder decoder_;
  NeedFinder needs_;
  /// The names in the model's graph, which a subgraph's weights must leave free.
  std::unordered_set<std::string_view> top_names_;
  /// A loop's body may be built several times.
  std::map<const Initializer*, NDArray> stored_;
  /// Functions that call functions could otherwise make a huge graph of a small file.
  std::int64_t nodes_left_;
};

using StructuredMapping = Values (*)(Importer&, Step&);

/// For control flow, sequences and optionals; null for any other op.
StructuredMapping find_structured_mapping(std::string_view op_type);

Values map_flex_attention(Importer& importer, Step& step);

}  // namespace ndtape::detail::importing::onnx
