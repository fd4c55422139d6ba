#include <algorithm>
#include <charconv>

#include <nlohmann/json.hpp>

#include "formats/graph_format.hpp"
#include "formats/safetensors.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/graph/build.hpp"
#include "runtime/registry.hpp"
#include "runtime/running.hpp"
#include "runtime/visit_dtype.hpp"

namespace ndtape {
namespace detail {
namespace {

using Json = nlohmann::json;
constexpr std::string_view caller = "Graph::load";

const std::string& text_of(const Json& json) { return json.get_ref<const std::string&>(); }
const Json::array_t& list_of(const Json& json) { return json.get_ref<const Json::array_t&>(); }

/// A list that may be left out when it is empty.
const Json::array_t& list_at(const Json& object, const char* key) {
  static const Json::array_t empty;
  return object.contains(key) ? list_of(object.at(key)) : empty;
}

template <class T> T parse(const std::string& text) {
  T value{};
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (fault != std::errc() || end != text.data() + text.size()) refuse("{:?} is not a number of its type", text);
  return value;
}

DType decode_dtype(const Json& json) {
  for (int i = 0; i < dtype_count; ++i) {
    if (to_string(static_cast<DType>(i)) == text_of(json)) return static_cast<DType>(i);
  }
  refuse("{:?} is not a dtype", text_of(json));
}

Scalar decode_number(const Json& json) {
  const std::string& text = text_of(json.at("value"));
  Scalar number;
  visit_dtype(decode_dtype(json.at("dtype")), [&]<class T>(T) {
    if constexpr (ComplexNumber<T>) {
      number = convert<T>(std::complex(parse<double>(text), parse<double>(text_of(json.at("imaginary")))));
    } else {
      number = convert<T>(parse<std::conditional_t<!std::is_integral_v<T>, double,
                                                   std::conditional_t<std::is_same_v<T, bool>, int, T>>>(text));
    }
  });
  return number;
}

Ints decode_ints(const Json& json) {
  Ints integers;
  for (const Json& entry : list_of(json)) {
    if (!entry.is_number_integer() ||
        (entry.is_number_unsigned() && !std::in_range<std::int64_t>(entry.get<std::uint64_t>()))) {
      refuse("a list holds something other than 64-bit integers");
    }
    integers.push_back(entry.get<std::int64_t>());
  }
  return integers;
}

ArraySpec decode_spec(const Json& value) {
  return {value.at("shape").is_null() ? Shape::unknown() : decode_ints(value.at("shape")),
          decode_dtype(value.at("dtype"))};
}

Attr decode_attr(const Json& json) {
  if (json.is_null()) return {};
  if (json.is_string()) return text_of(json);
  if (json.is_array()) return decode_ints(json);
  if (json.contains("axes") && text_of(json.at("axes")) == "all") return all();
  return json.contains("value") ? Attr(decode_number(json)) : Attr(decode_dtype(json.at("dtype")));
}

/// Builds the graph as a program would, so that a file is held to the same rules.
class Reader {
 public:
  Reader(GraphData& graph, const std::vector<Op>& extra_ops) : graph_(graph), extra_ops_(extra_ops) {}

  void read(const Json& json) {
    for (const Json& node : list_of(json.at("nodes"))) read_node(node);
    for (const Json& name : list_of(json.at("losses"))) add_loss(graph_, graph_.find_at_top(text_of(name)));
    if (json.contains("outputs")) {
      for (const Json& name : list_of(json.at("outputs"))) add_output(graph_, graph_.find_at_top(text_of(name)));
    }
  }

  /// The node that was being read, for an error.
  std::string place;

 private:
  /// Only a name that the file has given counts, and not one that was generated on the way.
  ValueId find(const Json& name) const {
    if (!graph_.contains(text_of(name)) || graph_.values[graph_.find(text_of(name))].generated) {
      refuse("it uses \"{}\", which no earlier node gives", text_of(name));
    }
    return graph_.find(text_of(name));
  }

  ValueIds find_all(const Json::array_t& names, std::size_t least, std::size_t most = SIZE_MAX) const {
    if (names.size() < least || names.size() > most) refuse("it has {} inputs", names.size());
    ValueIds values;
    for (const Json& name : names) values.push_back(find(name));
    return values;
  }

  const OpDef& op_of_node(const Json& node) const {
    const bool custom = node.contains("custom_op");
    const std::string& name = text_of(node.at(custom ? "custom_op" : "op"));
    const auto extra =
        std::find_if(extra_ops_.begin(), extra_ops_.end(), [&](const Op& op) { return op.name() == name; });
    const Op* op = custom && extra != extra_ops_.end() ? &*extra : registered_op(name);
    if (op != nullptr && (definition_of(*op).custom != nullptr) == custom) return definition_of(*op);
    if (custom) refuse("it needs the custom op \"{}\"; give that to register_op() before loading", name);
    refuse("it needs the op \"{}\", which a newer ndtape may have", name);
  }

  ValueId read_op(const Json& node) {
    const OpDef& op = op_of_node(node);
    std::vector<NodeInput> inputs;
    for (const Json& input : list_at(node, "inputs"))
      inputs.push_back(input.is_string() ? NodeInput(find(input)) : NodeInput(decode_number(input)));
    Attrs attrs;
    if (node.contains("attrs")) {
      const auto& given = node.at("attrs").get_ref<const Json::object_t&>();
      if (given.size() > max_attributes)
        refuse("it has {} attributes, and the limit is {}", given.size(), max_attributes);
      for (const auto& [name, value] : given) attrs.set(name, decode_attr(value));
    }
    std::vector<ArraySpec> known;
    for (const Json& output : list_of(node.at("outputs"))) {
      if (op.custom != nullptr) known.push_back(decode_spec(output));
    }
    return as_op(op,
                 [&] { return add_op(graph_, op, std::move(inputs), OwnedParams(*op.params, attrs).get(), known); });
  }

  ValueId read_control_flow(const Json& node, NodeKind kind) {
    const std::string own_place = place;
    const ValueIds inputs = find_all(list_at(node, "inputs"), 1, kind == NodeKind::cond ? 1 : SIZE_MAX);
    Blocks blocks(graph_);
    for (int which = 0; which < (kind == NodeKind::scan ? 1 : 2); ++which) {
      const Json& block = node.at(std::string(block_name(kind, which)));
      std::vector<ArraySpec> specs;
      for (const Json& parameter : list_at(block, "parameters")) specs.push_back(decode_spec(parameter));
      const ValueIds parameters = blocks.open(specs);
      for (std::size_t i = 0; i < parameters.size(); ++i)
        graph_.rename(parameters[i], text_of(block.at("parameters").at(i).at("name")));
      for (const Json& inner : list_of(block.at("nodes"))) read_node(inner);
      place = own_place;
      blocks.close(find_all(list_of(block.at("results")), 0));
    }
    if (kind == NodeKind::scan) {
      const Json& states = node.at("states");
      if (!states.is_number_unsigned() || states.get<std::uint64_t>() > inputs.size())
        refuse("its states are no count");
      return blocks.add_scan(inputs, states.get<int>(),
                             {node.at("reverse").get<bool>(), node.at("checkpoint").get<bool>()});
    }
    return kind == NodeKind::cond ? blocks.add_cond(inputs[0]) : blocks.add_while(inputs);
  }

  ValueId add_node(const Json& node, NodeKind kind) {
    const auto inputs = [&](std::size_t count) { return find_all(list_at(node, "inputs"), count, count); };
    switch (kind) {
      case NodeKind::op:
        return read_op(node);
      case NodeKind::identity:
        return add_identity(graph_, inputs(1)[0], find_all(list_at(node, "after"), 0));
      case NodeKind::assign:
        return add_assign(graph_, find(node.at("target")), inputs(1)[0]);
      case NodeKind::random_state:
        return add_random_state(graph_);
      case NodeKind::switch_on:
        return add_switch(graph_, inputs(2)[0], inputs(2)[1]);
      case NodeKind::merge:
        return add_merge(graph_, find_all(list_at(node, "inputs"), 1));
      case NodeKind::cond:
      case NodeKind::while_loop:
      case NodeKind::scan:
        return read_control_flow(node, kind);
      case NodeKind::parameter:
        refuse("a parameter cannot be a node");
      default:
        return add_source(graph_, kind, "", decode_spec(node.at("outputs").at(0)), {},
                          kind == NodeKind::variable && node.at("trainable").get<bool>());
    }
  }

  void read_node(const Json& node) {
    const Json::array_t& outputs = list_of(node.at("outputs"));
    place = fmt::format(" at node \"{}\"", text_of(node.at("outputs").at(0).at("name")));
    const auto* kind = std::find(std::begin(node_kind_names), std::end(node_kind_names), text_of(node.at("kind")));
    if (kind == std::end(node_kind_names)) refuse("its kind {:?} is unknown", text_of(node.at("kind")));
    const ValueId first = add_node(node, static_cast<NodeKind>(kind - node_kind_names));
    const int count = graph_.node_of(first).outputs;
    if (count != std::ssize(outputs)) refuse("it names {} outputs, and has {}", outputs.size(), count);
    for (int i = 0; i < count; ++i) graph_.rename(first + i, text_of(outputs[i].at("name")));
    place.clear();
  }

  GraphData& graph_;
  const std::vector<Op>& extra_ops_;
};

/// The graph's JSON. Refuses any file that this version cannot read.
const std::string& graph_text(const Metadata& metadata, const std::string& path) {
  const auto version = metadata.find(std::string(graph_version_key)), graph = metadata.find(std::string(graph_key));
  if (version == metadata.end()) fail(caller, "\"{}\" holds arrays and no graph; load_safetensors reads it", path);
  if (version->second != std::to_string(graph_format_version)) {
    fail(caller, "\"{}\" has format version {}, and this ndtape reads version {}; a newer ndtape may read it", path,
         version->second, graph_format_version);
  }
  if (graph == metadata.end()) fail(caller, "\"{}\" has a format version and no graph", path);
  return graph->second;
}

void attach_arrays(GraphData& graph, NamedArrays arrays) {
  for (const auto& [name, held] : arrays.unread()) refuse("its array \"{}\" holds {}", name, held);
  for (Node& node : graph.nodes) {
    if (node.kind == NodeKind::assign) node.array = graph.node_of(node.target).array;
    if (!node.is_source()) continue;
    const GraphValue& value = graph.values[node.first_output];
    const auto stored = arrays.extract(value.name);
    if (stored.empty() && node.kind == NodeKind::placeholder) continue;
    if (stored.empty()) refuse("it has no array for \"{}\"", value.name);
    node.array = stored.mapped();
    const bool shape_fits = node.kind == NodeKind::placeholder ? shapes_agree(node.array.shape(), value.spec.shape)
                                                               : node.array.shape() == value.spec.shape;
    if (!shape_fits || node.array.dtype() != value.spec.dtype) {
      refuse("\"{}\" is {} {}, and its array is {} {}", value.name, value.spec.dtype, value.spec.shape,
             node.array.dtype(), node.array.shape());
    }
  }
  if (!arrays.empty()) refuse("its array \"{}\" belongs to no variable", arrays.begin()->first);
}

}  // namespace

Graph load_graph(const std::string& path, const std::vector<Op>& extra_ops) {
  const OutsideWorkspaces outside;
  SafetensorsReader file(caller, path);
  const std::string& text = graph_text(file.metadata(), path);
  Graph graph;
  Reader reader(data_of(graph), extra_ops);
  const auto checked = [&](const auto& work) {
    try {
      work();
    } catch (const Error& error) {
      fail(caller, "\"{}\" cannot be loaded{}: {}", path, reader.place,
           error.op() == unnamed ? error.cause() : error.what());
    } catch (const Json::exception& error) {
      fail(caller, "\"{}\" is malformed{}: {:.200}", path, reader.place, error.what());
    }
  };
  checked([&] { reader.read(Json::parse(text)); });
  NamedArrays arrays = file.read_arrays();
  checked([&] { attach_arrays(data_of(graph), std::move(arrays)); });
  return graph;
}

}  // namespace detail

Graph Graph::load(const detail::FileName& path) { return detail::load_graph(path.text(), {}); }

}  // namespace ndtape
