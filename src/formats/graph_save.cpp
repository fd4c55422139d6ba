#include <nlohmann/json.hpp>

#include "formats/graph_format.hpp"
#include "formats/safetensors.hpp"
#include "ndtape/graph/graph_data.hpp"
#include "runtime/registry.hpp"

namespace ndtape {
namespace {

using namespace detail;
using Json = nlohmann::json;

// JSON has no NaN or infinity, and many readers round large integers, so numbers are text.
Json encode(const Scalar& number) {
  const DType dtype = number.dtype();
  Json json{{"dtype", to_string(dtype)}};
  json["value"] = is_inexact(dtype)    ? fmt::format("{}", number.to<double>())
                  : is_unsigned(dtype) ? std::to_string(number.to<std::uint64_t>())
                                       : std::to_string(number.to<std::int64_t>());
  if (is_complex(dtype)) json["imaginary"] = fmt::format("{}", number.to<std::complex<double>>().imag());
  return json;
}

Json encode(const Shape& shape) { return shape.rank() < 0 ? Json() : Json(std::vector(shape.begin(), shape.end())); }

Json encode(const Attr& attr) {
  switch (attr.kind()) {
    case Attr::Kind::number:
      return encode(attr.as<Scalar>());
    case Attr::Kind::dtype:
      return {{"dtype", to_string(attr.as<DType>())}};
    case Attr::Kind::integers:
      return encode(attr.as<Ints>());
    case Attr::Kind::every_axis:
      return {{"axes", "all"}};
    case Attr::Kind::text:
      return attr.as<std::string>();
    case Attr::Kind::nothing:
      break;
  }
  return nullptr;
}

class Writer {
 public:
  explicit Writer(const GraphData& graph) : graph_(graph), nodes_(nodes_by_block(graph)) {
    if (graph.open_block != top_block) refuse("a cond or while_loop of this graph is being built");
  }

  std::string text() {
    Json json{{"nodes", encode_nodes(top_block)}, {"losses", names(graph_.losses)}};
    if (!graph_.marked_outputs.empty()) json["outputs"] = names(graph_.marked_outputs);
    try {
      return json.dump();
    } catch (const Json::type_error&) {
      refuse("a name or an attribute is not valid UTF-8");
    }
  }

  NamedArrays arrays;

 private:
  const std::string& name(ValueId value) const { return graph_.values[value].name; }

  Json names(const ValueIds& values) const {
    Json json = Json::array();
    for (const ValueId value : values) json.push_back(name(value));
    return json;
  }

  Json encode_value(ValueId value, bool with_spec) const {
    Json json{{"name", name(value)}};
    if (with_spec) {
      json["dtype"] = to_string(graph_.spec(value).dtype);
      json["shape"] = encode(graph_.spec(value).shape);
    }
    return json;
  }

  /// A name must lead back to this op and no other.
  void check_custom(const OpDef& op) {
    const Op* registered = registered_op(op.name);
    if (custom_ops_.emplace(op.name, &op).first->second != &op ||
        (registered != nullptr && &definition_of(*registered) != &op)) {
      refuse("another op is also called \"{}\", and ops are saved by name", op.name);
    }
  }

  Json encode_node(const Node& node) {
    const bool custom = node.op != nullptr && node.op->custom != nullptr;
    Json json{{"kind", node_kind_names[static_cast<int>(node.kind)]}};
    for (int i = 0; i < node.outputs; ++i)
      json["outputs"].push_back(encode_value(node.first_output + i, node.is_source() || custom));
    for (const NodeInput& input : node.inputs)
      json["inputs"].push_back(input.value == no_id ? encode(input.number) : Json(name(input.value)));
    if (!node.after.empty()) json["after"] = names(node.after);
    if (node.target != no_id) json["target"] = name(node.target);
    if (node.kind == NodeKind::scan)
      json.update({{"states", node.states}, {"reverse", node.reverse}, {"checkpoint", node.checkpoint}});
    if (node.kind == NodeKind::variable) json["trainable"] = node.trainable;
    if (node.is_source() && node.array.defined()) arrays.emplace(name(node.first_output), node.array);
    if (node.op != nullptr) {
      if (custom) check_custom(*node.op);
      json[custom ? "custom_op" : "op"] = node.op->name;
      const Attrs attrs = node.op->params->to_attrs(node.params->get());
      for (const auto& [attr_name, value] : custom ? node.op->custom->with_defaults(attrs) : attrs)
        json["attrs"][attr_name] = encode(value);
      if (json.contains("attrs") && json["attrs"].size() > max_attributes) {
        refuse("\"{}\" has {} attributes, and the limit is {}", name(node.first_output), json["attrs"].size(),
               max_attributes);
      }
    }
    for (const BlockId block : node.blocks) {
      Json& inner = json[std::string(block_name(node, block))] = {{"nodes", encode_nodes(block)},
                                                                  {"results", names(graph_.blocks[block].results)}};
      for (const ValueId parameter : graph_.blocks[block].parameters)
        inner["parameters"].push_back(encode_value(parameter, true));
    }
    return json;
  }

  Json encode_nodes(BlockId block) {
    Json json = Json::array();
    for (const Node* node : nodes_[block]) {
      if (node->kind != NodeKind::parameter) json.push_back(encode_node(*node));
    }
    return json;
  }

  const GraphData& graph_;
  NodesByBlock nodes_;
  std::map<std::string_view, const OpDef*> custom_ops_;
};

}  // namespace

void Graph::save(const FileName& path) const {
  constexpr std::string_view caller = "Graph::save";
  // No run may be halfway through its writes.
  const std::lock_guard settled(data_->assigning);
  Metadata metadata{{std::string(graph_version_key), std::to_string(graph_format_version)}};
  const NamedArrays arrays = locked(caller, *data_, [&] {
    Writer writer(*data_);
    metadata.emplace(graph_key, writer.text());
    return std::move(writer.arrays);
  });
  write_safetensors(caller, path.text(), arrays, metadata);
}

}  // namespace ndtape
