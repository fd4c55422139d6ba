#include "ndtape/io/import.hpp"

#include <algorithm>

#include "exchange/onnx/importer.hpp"
#include "exchange/onnx/mappings.hpp"
#include "exchange/onnx/narrow_types.hpp"
#include "exchange/onnx/twins.hpp"
#include "exchange/protobuf.hpp"
#include "formats/files.hpp"
#include "formats/names.hpp"
#include "runtime/registry.hpp"

namespace ndtape {
namespace detail::importing::onnx {
namespace {

/// A larger array that a few numbers describe is made at each run, not at import.
constexpr double most_folded = 1 << 16;

std::string_view domain_of(std::string_view op_type) {
  if (op_type == "FlexAttention") return "ai.onnx.preview";
  const bool trains = std::ranges::count(training_mappings(), op_type, &Family::value_type::first) > 0;
  return trains ? "ai.onnx.preview.training" : "";
}

const Value* find_value(const Scope& scope, std::string_view name) {
  for (const Scope* level = &scope; level != nullptr; level = level->outer) {
    if (const auto found = level->values.find(name); found != level->values.end()) return &found->second;
  }
  return nullptr;
}

/// A node's attributes, with those of the call in place of references.
std::vector<RawAttribute> bound_attributes(const RawNode& node, const Scope& scope) {
  std::vector<RawAttribute> bound;
  for (const RawAttribute& attribute : node.attributes) {
    if (attribute.reference.empty()) {
      bound.push_back(attribute);
    } else if (scope.arguments != nullptr && scope.arguments->contains(attribute.reference)) {
      bound.emplace_back(scope.arguments->at(attribute.reference)).name = attribute.name;
    }
  }
  return bound;
}

/// Roughly how many elements an op makes of a few known numbers; 0 for other ops.
double claimed_size(const SourceNode& n) {
  if (!std::ranges::all_of(n.inputs, is_known)) return 0;
  if (n.op_type == "Range") return (n.real(1) - n.real(0)) / n.real(2);
  if (n.op_type != "ConstantOfShape" && n.op_type != "Expand" && n.op_type != "Tile") return 0;
  double size = n.op_type == "Tile" ? static_cast<double>(n[0].size()) : 1;
  for (const int64_t factor : n.ints(n.op_type == "ConstantOfShape" ? 0 : 1)) size *= static_cast<double>(factor);
  return size;
}

/// The entries that a Gather or a Slice picks from a partly known shape, if they are all known.
NDArray known_sizes(const Step& step, Mapping mapping, SourceNode node) {
  if (node.op_type != "Gather" && node.op_type != "Slice") return {};
  const std::optional<Ints> sizes = step.inputs.empty() ? none : step.inputs[0].sizes;
  if (!sizes) return {};
  node.inputs[0] = ints_array(*sizes);
  if (!std::ranges::all_of(node.inputs, [](const NDArray& x) { return !x.defined() || is_known(x); })) return {};
  const NDArray picked = mapping(node)[0];
  return all(picked >= 0).item<bool>() ? picked : NDArray();
}

/// Such a node is not folded, so that a run can multiply its integers.
bool dequantizes_weight(const SourceNode& n) {
  return n.op_type == "DequantizeLinear" && n.has(0) && is_known(n[0]) && is_integer(n[0].dtype()) &&
         n[0].rank() >= (n[0].dtype() == DType::int32 ? 1 : 2);
}

}  // namespace

Mapping find_mapping(std::string_view op_type) {
  static const auto& table = *[] {
    auto* all = new std::unordered_map<std::string_view, Mapping>;
    for (const Family& family :
         {math_mappings(), shape_mappings(), scatter_mappings(), layer_mappings(), window_mappings(),
          recurrent_mappings(), attention_mappings(), image_mappings(), box_mappings(), packing_mappings(),
          block_format_mappings(), signal_mappings(), quantized_mappings(), training_mappings(),
          runtime_fusion_mappings(), runtime_attention_mappings(), runtime_quantized_mappings()})
      all->insert(family.begin(), family.end());
    all->emplace(twin_op_type, map_twin);
    return all;
  }();
  const auto found = table.find(op_type);
  return found != table.end() ? found->second : nullptr;
}

Importer::Importer(ModelBytes& bytes, std::optional<std::filesystem::path> path, const ImportOptions& options)
    : builder_(options),
      model_(bytes.view()),
      decoder_(bytes, std::move(path)),
      needs_(model_, builder_, decoder_),
      nodes_left_((1 << 18) + std::ssize(bytes.view())) {
  const Body& graph = model_.graph;
  top_names_.insert(graph.inputs.begin(), graph.inputs.end());
  for (const Initializer& initializer : graph.initializers) top_names_.insert(initializer.name);
  for (const RawNode& node : graph.nodes) top_names_.insert(node.outputs.begin(), node.outputs.end());
  top_names_.erase("");
}

Graph Importer::import() {
  const Body& graph = model_.graph;
  const std::vector<std::string>& asked = builder_.options().outputs;
  const Names wanted = asked.empty() ? graph.outputs : Names(asked.begin(), asked.end());
  if (wanted.empty()) refuse("the model declares no outputs");
  for (const std::string_view name : wanted) {
    if (!top_names_.contains(name)) refuse_unknown_output(name, {top_names_.begin(), top_names_.end()});
  }
  const Needs needs = needs_.of_values(graph, wanted);
  Scope scope{.opset = model_.opset};
  add_inputs(scope, needs);
  add_initializers(graph, needs, scope);
  // From this version on, an initializer that is also an input is only a default, and so cannot be folded.
  for (const std::string_view name : graph.inputs) {
    NDArray& x = scope.values[name].array;
    if (model_.ir_version >= 4 && is_known(x)) x = builder_.deferred(x);
  }
  for (const RawNode* node : needs.nodes) add_node(*node, graph, needs, scope);
  for (const std::string_view name : wanted) {
    const Value& value = scope.values[name];
    if (value.element || !value.array.defined())
      builder_.note_unsupported("an output that is a sequence, or that has no value", name);
  }
  return builder_.finish({wanted.begin(), wanted.end()});
}

void Importer::add_inputs(Scope& scope, const Needs& needs) {
  const Body& graph = model_.graph;
  std::unordered_set<std::string_view> stored;
  for (const Initializer& initializer : graph.initializers) stored.insert(initializer.name);
  for (const std::string_view name : graph.inputs) {
    if (stored.contains(name)) continue;
    try {
      const ArraySpec spec = spec_of_type(graph.types.at(name));
      scope.values[name] = {builder_.graph().placeholder(name, spec.shape, spec.dtype)};
    } catch (const Unsupported& what) {
      if (!needs.uses.contains(name)) continue;
      builder_.note_unsupported(fmt::format("an input with {}", what.cause()), name);
      scope.values[name] = stand_in(graph, name);
    }
  }
}

void Importer::add_initializers(const Body& body, const Needs& needs, Scope& scope) {
  for (const Initializer& initializer : body.initializers) {
    const std::string_view name = initializer.name;
    const auto use = needs.uses.find(name);
    if (use == needs.uses.end() || scope.values.contains(name)) continue;
    NDArray& x = stored_[&initializer];
    const bool is_narrow = Decoder::is_narrow(initializer.bytes);
    try {
      if (initializer.sparse) unsupported("sparse storage");
      const bool is_free = scope.depth == 0 || (!top_names_.contains(name) && !builder_.graph().contains(name));
      if (!x.defined())
        x = builder_.stored(is_free ? name : "", decoder_.widened_tensor(initializer.bytes),
                            is_narrow ? Use::constant : use->second);
    } catch (const Unsupported& what) {
      builder_.note_unsupported(fmt::format("an initializer with {}", what.cause()), name);
      x = stand_in(body, name).array;
    } catch (const Error& error) {
      refuse("initializer {}: {}", shown(name), error.cause());
    }
    const bool is_weight = use->second == Use::weight && !is_known(x) && !builder_.has_problems();
    scope.values[name] = {.array = x, .weight = is_weight ? &initializer : nullptr, .is_widened = is_narrow};
  }
}

Value Importer::frozen_copy(const Initializer& weight) {
  const NDArray x = decoder_.tensor(weight.bytes);
  nodes_left_ -= x.size() / 256;
  return {builder_.stored("", x.copy(), Use::statistic)};
}

Value Importer::stand_in(const Body& body, std::string_view name) {
  const auto type = body.types.find(name);
  try {
    return {builder_.stand_in(spec_of_type(type != body.types.end() ? type->second : ""))};
  } catch (const Unsupported&) {
    return {builder_.stand_in({Shape::unknown(), DType::float32})};
  }
}

void Importer::add_node(const RawNode& node, const Body& body, const Needs& needs, Scope& scope) {
  nodes_left_ -= 1 + std::ssize(node.inputs) + std::ssize(node.outputs);
  if (nodes_left_ < 0) refuse("its functions and loops expand to too many nodes");
  std::vector<Attribute> list;
  try {
    for (const RawAttribute& raw : bound_attributes(node, scope)) list.push_back(decoder_.attribute(raw));
  } catch (const Error& error) {
    refuse("node {}: {}", shown(node.name), error.cause());
  }
  Attributes attrs(std::move(list));
  const ModelBuilder::Node shown_node{node.name, node.op_type, attrs};
  const bool skipped = builder_.skips(shown_node);
  Step step{node, scope, attrs, {}};
  Arrays arrays;
  for (const std::string_view name : node.inputs) {
    if (skipped && !arrays.empty()) break;
    const Value* value = name.empty() ? nullptr : find_value(scope, name);
    if (value == nullptr && !name.empty())
      refuse("node {} reads {}, which nothing makes", shown(node.name), shown(name));
    Value& input = step.inputs.emplace_back(value != nullptr ? *value : Value{});
    // Exporters merge equal arrays, such as a fresh layer's bias and its running mean.
    if (input.weight != nullptr && needs.use_of_input(node, arrays.size()) == Use::statistic)
      input = frozen_copy(*input.weight);
    arrays.push_back(input.array);
  }

  Values results = skipped ? step.inputs : Values();
  const std::optional<Arrays> given = builder_.map(shown_node, arrays, [&] {
    results = map_step(step);
    if (results.size() < node.outputs.size()) refuse("it has {} outputs, not {}", results.size(), node.outputs.size());
    return Arrays();
  });
  if (given && results.empty()) {
    for (const NDArray& x : *given) results.push_back({x});
    add_refusing_twins(builder_, node.op_type, step.inputs, results);
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    const std::string_view name = node.outputs[i];
    if (name.empty()) continue;
    // A skipped or overridden node may leave out the outputs that nothing reads.
    if (given && i >= results.size()) break;
    Value& value = scope.values[name] = given ? results[i] : stand_in(body, name);
    if (scope.depth > 0 || value.element || !value.array.defined()) continue;
    const bool is_stored = node.op_type == "Constant" && is_known(value.array);
    value.array = is_stored ? builder_.stored(name, value.array, Use::constant) : builder_.named(name, value.array);
  }
}

Values Importer::map_step(Step& step) {
  const RawNode& node = step.node;
  if (const Function* function = model_.function_for(node)) return call_function(*function, step);
  const bool is_runtimes = node.domain == "com.microsoft";
  // A name with a dot must not pass for one of another domain.
  if (node.op_type.find('.') != std::string_view::npos) ModelBuilder::no_mapping();
  if (!is_runtimes && node.domain != domain_of(node.op_type)) unsupported("the domain {}", shown(node.domain));
  if (node.domain.empty() && step.scope.opset < 1) refuse("the model declares no opset, so it may be truncated");
  if (step.scope.opset > newest_opset) unsupported("opset {} (the newest is {})", step.scope.opset, newest_opset);
  const bool widens = node.op_type == "DequantizeLinear" || node.op_type == "Cast" || node.op_type == "Identity" ||
                      node.op_type == "GatherBlockQuantized";
  if (!widens && std::ranges::any_of(step.inputs, &Value::is_widened)) unsupported("{}", narrow_type_words);
  if (is_runtimes) {
    // ONNX Runtime has these for wider integers than early opsets allow.
    const bool is_standard = node.op_type == "QuantizeLinear" || node.op_type == "DequantizeLinear";
    const std::string type = fmt::format("{}{}", is_standard ? "" : "com.microsoft.", node.op_type);
    if (find_mapping(type) == nullptr) unsupported("the domain {}", shown(node.domain));
    return map_arrays(step, type, find_mapping(type));
  }
  if (node.op_type == "Constant") return {{constant(step.attrs)}};
  if (const StructuredMapping mapping = find_structured_mapping(node.op_type)) return mapping(*this, step);
  const Mapping mapping = find_mapping(node.op_type);
  if (mapping == nullptr) ModelBuilder::no_mapping();
  return map_arrays(step, node.op_type, mapping);
}

Values Importer::map_arrays(Step& step, std::string_view type, Mapping mapping) {
  Arrays arrays;
  for (const Value& input : step.inputs) {
    if (input.element) refuse("input {} is a sequence, not a tensor", arrays.size());
    arrays.push_back(input.array);
  }
  SourceNode node(type, static_cast<int>(step.scope.opset), step.attrs, std::move(arrays),
                  static_cast<int>(step.node.outputs.size()));
  if (NDArray sizes = known_sizes(step, mapping, node); sizes.defined()) return {{std::move(sizes)}};
  add_implicit_inputs(node);
  if (claimed_size(node) > most_folded || dequantizes_weight(node)) {
    NDArray& data = node.inputs[node.op_type == "ConstantOfShape" ? 1 : 0];
    data = builder_.deferred(data);
  }
  add_default_zero_point(node);
  // A mapping may change its node's inputs.
  const SourceNode source = node;
  Values results;
  for (NDArray& x : map_or_defer(builder_, deferred_op, mapping, node)) results.push_back({std::move(x)});
  add_twins(builder_, source, step.inputs, results);
  if (node.op_type == "Shape" && node[0].rank() >= 0) results[0].sizes = chosen_sizes(node);
  return results;
}

void Importer::add_implicit_inputs(SourceNode& node) {
  if (node.op_type == "ConstantOfShape") {
    node.inputs = {node[0], node.attrs.has("value") ? tensor_attribute(node.attrs, "value") : zeros({})};
  } else if (draws_numbers(node)) {
    const NDArray beside = builder_.deferred(zeros({}));
    node.inputs.resize(random_state_input);
    node.inputs.push_back(ops::draw_state_beside({&beside, 1}));
  }
}

NDArray Importer::tensor_attribute(Attributes& attrs, std::string_view name) {
  const Attribute* attribute = attrs.find(name);
  if (attribute != nullptr && attribute->kind == Attribute::Kind::other) return decoder_.tensor(attribute->text);
  return attrs.array(name);
}

NDArray Importer::constant(Attributes& attrs) {
  if (attrs.has("value_float")) return full({}, attrs.real("value_float"), DType::float32);
  if (attrs.has("value_floats")) return array(attrs.reals("value_floats"));
  if (attrs.has("value_int")) return full({}, attrs.integer("value_int"));
  if (attrs.has("value_ints")) return array(attrs.integers("value_ints"));
  if (attrs.has("value_string") || attrs.has("value_strings")) unsupported("strings");
  if (attrs.has("sparse_value")) unsupported("sparse storage");
  return tensor_attribute(attrs, "value");
}

const Body& Importer::subgraph(Step& step, std::string_view attribute) {
  const auto found = std::ranges::find(step.node.attributes, attribute, &RawAttribute::name);
  if (found == step.node.attributes.end()) refuse("the attribute \"{}\" is missing", attribute);
  if (!found->reference.empty()) unsupported("a subgraph that is an argument of a function");
  if (!found->graph) refuse("the attribute \"{}\" is no graph", attribute);
  step.attrs.find(attribute);
  return *found->graph;
}

Values Importer::call(const Step& step, const Body& subgraph, const Values& arguments) {
  if (arguments.size() > subgraph.inputs.size())
    refuse("its subgraph takes {} inputs, not {}", subgraph.inputs.size(), arguments.size());
  Scope scope{&step.scope, step.scope.depth + 1, step.scope.opset, step.scope.arguments};
  return expand(subgraph, scope, arguments);
}

Values Importer::call_function(const Function& function, Step& step) {
  const Names& inputs = function.body.inputs;
  if (step.inputs.size() > inputs.size())
    refuse("the function takes {} inputs, not {}", inputs.size(), step.inputs.size());
  std::map<std::string_view, RawAttribute> arguments;
  for (const RawAttribute& attribute : function.defaults) arguments[attribute.name] = attribute;
  for (const RawAttribute& attribute : bound_attributes(step.node, step.scope)) {
    arguments[attribute.name] = attribute;
    step.attrs.find(attribute.name);
  }
  Scope scope{nullptr, step.scope.depth + 1, function.opset > 0 ? function.opset : model_.opset, &arguments};
  step.inputs.resize(inputs.size());
  return expand(function.body, scope, step.inputs);
}

Values Importer::expand(const Body& body, Scope& scope, const Values& arguments) {
  check_nesting(scope.depth);
  nodes_left_ -= std::ssize(arguments) + std::ssize(body.initializers) + std::ssize(body.outputs);
  const Needs& needs = needs_.of(body, scope.depth);
  for (std::size_t i = 0; i < arguments.size(); ++i) scope.values[body.inputs[i]] = arguments[i];
  add_initializers(body, needs, scope);
  for (const RawNode* node : needs.nodes) add_node(*node, body, needs, scope);
  Values results;
  for (const std::string_view name : body.outputs) {
    const Value* value = find_value(scope, name);
    if (value == nullptr) refuse("nothing makes its output {}", shown(name));
    if (value->is_widened) unsupported("a result of {}", narrow_type_words);
    results.push_back(*value);
  }
  return results;
}

}  // namespace detail::importing::onnx

void detail::add_onnx_ops(OpTable& table) {
  table.add(importing::make_deferred_op<importing::onnx::find_mapping>(importing::onnx::deferred_op));
}

Graph import_onnx(const detail::FileName& path, const ImportOptions& options) {
  using namespace detail;
  return on_behalf_of("import_onnx", [&] {
    const std::string& name = path.text();
    importing::ModelBytes bytes(name);
    return speaking_of(shown(name) + ":", [&] { return importing::onnx::Importer(bytes, name, options).import(); });
  });
}

Graph import_onnx(std::span<const std::byte> model, const ImportOptions& options) {
  using namespace detail;
  return on_behalf_of("import_onnx", [&] {
    importing::ModelBytes bytes(model);
    return importing::onnx::Importer(bytes, none, options).import();
  });
}

}  // namespace ndtape
