// The field numbers are those of graph.proto, node_def.proto, function.proto, attr_value.proto and tensor.proto.

#include "exchange/tensorflow/graph_def.hpp"

#include <algorithm>
#include <charconv>

#include "exchange/protobuf.hpp"
#include "formats/names.hpp"
#include "ndtape/core/from_values.hpp"
#include "ndtape/ops/creation.hpp"
#include "ndtape/ops/joining.hpp"
#include "ndtape/ops/views.hpp"

namespace ndtape::detail::importing::tensorflow {
namespace {

using Kind = Attribute::Kind;
constexpr auto npos = std::string_view::npos;

/// By the numbers of types.proto.
struct DataType {
  std::string_view name;
  std::optional<DType> dtype = {};
};
constexpr DataType data_types[] = {{"invalid"},
                                   {"", DType::float32},
                                   {"", DType::float64},
                                   {"", DType::int32},
                                   {"", DType::uint8},
                                   {"", DType::int16},
                                   {"", DType::int8},
                                   {"string"},
                                   {"", DType::complex64},
                                   {"", DType::int64},
                                   {"", DType::boolean},
                                   {"qint8"},
                                   {"quint8"},
                                   {"qint32"},
                                   {"", DType::bfloat16},
                                   {"qint16"},
                                   {"quint16"},
                                   {"", DType::uint16},
                                   {"", DType::complex128},
                                   {"", DType::float16},
                                   {"resource"},
                                   {"variant"},
                                   {"", DType::uint32},
                                   {"", DType::uint64}};

DataType data_type(std::int64_t number) {
  return number >= 0 && number < std::ssize(data_types) ? data_types[number] : DataType{"of a newer TensorFlow"};
}

/// Inside a function an output goes by its name. An op that is not here has one output, or one list of them.
const std::map<std::string_view, std::vector<std::string_view>>& output_names() {
  const auto batch_norm = [] {
    return std::vector<std::string_view>{
        "y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3"};
  };
  const auto lstm = [] { return std::vector<std::string_view>{"i", "cs", "f", "o", "ci", "co", "h"}; };
  static const std::map<std::string_view, std::vector<std::string_view>> names = {
      {"BlockLSTM", lstm()},
      {"FusedBatchNorm", batch_norm()},
      {"FusedBatchNormV2", batch_norm()},
      {"FusedBatchNormV3", batch_norm()},
      {"GRUBlockCell", {"r", "u", "c", "h"}},
      {"LSTMBlockCell", lstm()},
      {"ListDiff", {"out", "idx"}},
      {"LogMatrixDeterminant", {"sign", "log_abs_determinant"}},
      {"Lu", {"lu", "p"}},
      {"MaxPoolWithArgmax", {"output", "argmax"}},
      {"Merge", {"output", "value_index"}},
      {"NonMaxSuppressionV4", {"selected_indices", "valid_outputs"}},
      {"NonMaxSuppressionV5", {"selected_indices", "selected_scores", "valid_outputs"}},
      {"Qr", {"q", "r"}},
      {"RaggedRange", {"rt_nested_splits", "rt_dense_values"}},
      {"SelfAdjointEigV2", {"e", "v"}},
      {"SoftmaxCrossEntropyWithLogits", {"loss", "backprop"}},
      {"SparseSoftmaxCrossEntropyWithLogits", {"loss", "backprop"}},
      {"Svd", {"s", "u", "v"}},
      {"Switch", {"output_false", "output_true"}},
      {"TensorArrayConcatV3", {"value", "lengths"}},
      {"TensorArrayV3", {"handle", "flow"}},
      {"TensorListConcatV2", {"tensor", "lengths"}},
      {"TensorListPopBack", {"output_handle", "tensor"}},
      {"TopKV2", {"values", "indices"}},
      {"Unique", {"y", "idx"}},
      {"UniqueWithCounts", {"y", "idx", "count"}}};
  return names;
}

std::string_view field_of(std::string_view message, std::uint32_t tag) {
  std::string_view found;
  for_each_field(message, [&](const Field& field) {
    if (field.tag() == tag) found = field.bytes();
  });
  return found;
}

bool is_text_format(std::string_view bytes) {
  const auto skip = [&](std::size_t count) { bytes.remove_prefix(std::min(count, bytes.size())); };
  const auto skip_blanks = [&] { skip(bytes.find_first_not_of(" \t\r\n")); };
  // A binary graph starts with a newline too, and its next byte may be anything.
  if (!bytes.starts_with("\n#")) {
    for (skip_blanks(); bytes.starts_with('#'); skip_blanks()) skip(bytes.find('\n'));
  }
  for (const std::string_view word : {"node", "library", "versions", "saved_model_schema_version", "meta_graphs"}) {
    if (!bytes.starts_with(word)) continue;
    skip(word.size());
    skip(bytes.find_first_not_of(' '));
    return bytes.starts_with('{') || bytes.starts_with(':');
  }
  return false;
}

void refuse_other_formats(std::string_view bytes) {
  if (is_text_format(bytes)) {
    refuse(
        "it is in protobuf's text format, and only a binary GraphDef is read. Parse it with "
        "google.protobuf.text_format and write its SerializeToString(). If it has variables, {}",
        how_to_freeze);
  }
  bool is_numbered = false, has_onnx_graph = false, has_saver = false;
  for_each_field(bytes, [&](const Field& field) {
    is_numbered |= field.tag() == 1 && field.wire() == Field::Wire::varint;
    has_onnx_graph |= field.tag() == 7;
    has_saver |= field.tag() == 3 && field.wire() == Field::Wire::bytes;
  });
  if (is_numbered && has_onnx_graph) refuse("it is an ONNX model; give it to import_onnx, or name it .onnx");
  if (is_numbered) refuse("it is a SavedModel, whose weights lie in other files; {}", how_to_freeze);
  if (has_saver) refuse("it is a checkpoint's MetaGraph, whose weights lie in other files; {}", how_to_freeze);
}

void add_node(Body& body, NodeDef node) {
  if (node.name.empty() || node.op.empty()) refuse("the model is damaged, or is no GraphDef: a node has no name or op");
  if (!body.index.emplace(node.name, static_cast<int>(body.nodes.size())).second)
    refuse("two nodes are named {}", shown(node.name));
  body.nodes.push_back(std::move(node));
}

NodeDef read_node(std::string_view message) {
  NodeDef node{.name = {}, .op = {}, .bytes = message};
  for_each_field(message, [&](const Field& field) {
    if (field.tag() == 1) node.name = field.bytes();
    if (field.tag() == 2) node.op = field.bytes();
    if (field.tag() != 3) return;
    const bool is_control = field.bytes().starts_with('^');
    (is_control ? node.controls : node.inputs).push_back({.text = field.bytes().substr(is_control ? 1 : 0)});
  });
  return node;
}

/// Finds the outputs that a body's texts name. In a function they read "node:output_name:index".
class Linker {
 public:
  explicit Linker(Body& body) : body_(body) {}

  void link() {
    for (NodeDef& node : body_.nodes) {
      link(node.inputs);
      link(node.controls);
    }
    link(body_.results);
    link(body_.effects);
  }

 private:
  void link(std::vector<Edge>& edges) {
    for (Edge& edge : edges)
      edge = edge.text.find(':') == edge.text.rfind(':') ? body_.find(edge.text) : named(edge.text);
  }

  Edge named(std::string_view text) {
    const std::size_t first = text.find(':'), last = text.rfind(':');
    const std::string_view output = text.substr(first + 1, last - first - 1);
    Edge edge = body_.find(fmt::format("{}{}", text.substr(0, first), text.substr(last)));
    edge.text = text;
    if (edge.node < 0) return edge;
    const NodeDef& node = body_.nodes[edge.node];
    if (const auto names = output_names().find(node.op); names != output_names().end()) {
      edge.output += static_cast<int>(std::ranges::find(names->second, output) - names->second.begin());
    } else if (first_names_.emplace(edge.node, output).first->second != output) {
      refuse("the order of the outputs of node {} ({}) in the function {} is not known", shown(node.name),
             shown(node.op), shown(body_.name));
    }
    return edge;
  }

  Body& body_;
  std::unordered_map<int, std::string_view> first_names_;
};

Shape read_shape(std::string_view message) {
  Shape shape;
  bool has_rank = true;
  for_each_field(message, [&](const Field& field) {
    if (field.tag() == 3) has_rank = field.integer() == 0;
    if (field.tag() != 2) return;
    if (shape.rank() == max_rank) refuse("an array has at most {} axes", max_rank);
    shape.push_back(0);
    for_each_field(field.bytes(), [&](const Field& part) {
      if (part.tag() == 1) shape[-1] = std::max(part.integer(), unknown_size);
    });
  });
  return has_rank ? shape : Shape::unknown();
}

void read_list(std::string_view message, Attribute& attribute) {
  attribute.kind = Kind::integers;
  for_each_field(message, [&](const Field& field) {
    const std::uint32_t tag = field.tag();
    attribute.kind = tag == 2               ? Kind::texts
                     : tag == 3 || tag == 5 ? Kind::integers
                     : tag == 4             ? Kind::reals
                                            : Kind::other;
    if (tag == 2) attribute.texts.push_back(field.bytes());
    if (tag == 3 || tag == 5) field.append_to(attribute.integers);
    if (tag == 4) field.append_to(attribute.reals);
    if (tag == 9) attribute.texts.push_back(field_of(field.bytes(), 1));
  });
}

/// The elements that a tensor lists as numbers, as a vector.
NDArray listed_elements(std::string_view message, DType dtype) {
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<std::int64_t> integers;
  for_each_field(message, [&](const Field& field) {
    const std::uint32_t tag = field.tag();
    if (tag == 5 || tag == 9) field.append_to(floats);
    if (tag == 6 || tag == 12) field.append_to(doubles);
    if (tag == 7 || tag == 10 || tag == 11 || tag == 13 || tag == 16 || tag == 17) field.append_to(integers);
  });
  const DType part = real_dtype(dtype);
  const std::size_t numbers = part == DType::float32   ? floats.size()
                              : part == DType::float64 ? doubles.size()
                                                       : integers.size();
  const std::size_t parts = is_complex(dtype) ? 2 : 1;
  if (numbers != floats.size() + doubles.size() + integers.size() || numbers % parts != 0)
    refuse("a constant's values do not suit its dtype, {}", dtype);
  const Shape shape{static_cast<std::int64_t>(numbers / parts)};
  if (numbers == 0) return zeros(shape, dtype);
  if (!integers.empty()) return from_integers(integers, shape, dtype);
  return from_values(floats.empty() ? static_cast<const void*>(doubles.data()) : floats.data(), numbers / parts, shape,
                     dtype, dtype);
}

}  // namespace

Edge Body::find(std::string_view text) const {
  Edge edge{.text = text};
  if (const std::size_t colon = text.rfind(':'); colon != npos) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, edge.output);
    if (error != std::errc() || stop != end || edge.output < 0 || edge.output >= most_outputs) return edge;
    text = text.substr(0, colon);
  }
  if (const auto found = index.find(text); found != index.end()) edge.node = found->second;
  return edge;
}

GraphDef::GraphDef(ModelBytes& bytes) : bytes_(bytes) {
  refuse_other_formats(bytes.view());
  for_each_field(bytes.view(), [&](const Field& field) {
    if (field.tag() == 1) add_node(top_, read_node(field.bytes()));
    if (field.tag() != 2 && field.tag() != 4) return;
    for_each_field(field.bytes(), [&](const Field& entry) {
      if (entry.tag() == 1 && field.tag() == 4) producer_ = entry.integer();
      if (entry.tag() == 1 && field.tag() == 2)
        functions_.emplace(field_of(field_of(entry.bytes(), 1), 1), entry.bytes());
    });
  });
  if (top_.nodes.empty()) refuse("it has no nodes, so it is no GraphDef");
  Linker(top_).link();
}

Body GraphDef::function(std::string_view name) const {
  const auto found = functions_.find(name);
  if (found == functions_.end()) refuse("the library has no function {}", shown(name));
  Body body;
  body.name = found->first;
  std::vector<std::string_view> outputs;
  for_each_field(field_of(found->second, 1), [&](const Field& field) {
    if (field.tag() == 2) add_node(body, {field_of(field.bytes(), 1), "_Arg"});
    if (field.tag() == 3) outputs.push_back(field_of(field.bytes(), 1));
  });
  body.arguments = static_cast<int>(body.nodes.size());
  std::map<std::string_view, std::string_view> returned;
  for_each_field(found->second, [&](const Field& field) {
    if (field.tag() == 3) add_node(body, read_node(field.bytes()));
    if (field.tag() == 4) returned[field_of(field.bytes(), 1)] = field_of(field.bytes(), 2);
    if (field.tag() == 6) body.effects.push_back({.text = field_of(field.bytes(), 2)});
  });
  for (const std::string_view output : outputs) body.results.push_back({.text = returned[output]});
  Linker(body).link();
  return body;
}

Attributes GraphDef::attributes(const NodeDef& node) {
  std::vector<Attribute> list;
  for_each_field(node.bytes, [&](const Field& field) {
    if (field.tag() != 5) return;
    // Those with an underscore are notes for TensorFlow's own placer and optimiser.
    const std::string_view name = field_of(field.bytes(), 1);
    if (name.starts_with('_')) return;
    if (list.size() == 256) refuse("it has more attributes than any op");
    read_value(field_of(field.bytes(), 2), list.emplace_back(Attribute{name}));
  });
  Attributes attributes(std::move(list));
  // These repeat the number and the types of the inputs.
  attributes.ignore({"N",      "T",          "TI",           "T_threshold", "Taxis",    "Tblock_shape",
                     "Tcrops", "Tdim",       "Tidx",         "Tindex",      "Tindices", "Tlabels",
                     "Tlen",   "Tmultiples", "Tnumsegments", "Tpaddings",   "Tparams",  "Tperm",
                     "Tshape", "Tshift",     "Tin",          "Tcond",       "Tk",       "U",
                     "Index",  "SrcT",       "shape_type"});
  return attributes;
}

void GraphDef::read_value(std::string_view message, Attribute& attribute) {
  attribute.bytes = message;
  for_each_field(message, [&](const Field& field) {
    switch (field.tag()) {
      case 1:
        return read_list(field.bytes(), attribute);
      case 2:
        attribute.kind = Kind::text;
        attribute.text = field.bytes();
        return;
      case 3:
      case 5:
        attribute.kind = Kind::integer;
        attribute.integer = field.integer();
        return;
      case 4:
        attribute.kind = Kind::real;
        attribute.real = field.real();
        return;
      case 6: {
        const DataType type = data_type(field.integer());
        attribute.kind = type.dtype ? Kind::dtype : Kind::other;
        attribute.dtype = type.dtype.value_or(DType::float32);
        attribute.text = type.name;
        return;
      }
      case 7:
        attribute.kind = Kind::shape;
        attribute.shape = read_shape(field.bytes());
        return;
      case 8:
        attribute.array = read_tensor(field.bytes());
        attribute.kind = attribute.array.defined() ? Kind::array : Kind::other;
        return;
      case 10:
        attribute.text = field_of(field.bytes(), 1);
        return;
      default:
        return;
    }
  });
}

NDArray GraphDef::read_tensor(std::string_view message) {
  std::optional<DType> dtype;
  for_each_field(message, [&](const Field& field) {
    if (field.tag() == 1) dtype = data_type(field.integer()).dtype;
  });
  if (!dtype) return {};
  const Shape given = read_shape(field_of(message, 2));
  if (given.rank() < 0) refuse("a constant's rank is unknown");
  const Shape shape = stored_shape({given.begin(), given.end()});
  if (const std::string_view content = field_of(message, 4); !content.empty())
    return bytes_.elements(content, shape, *dtype);

  const NDArray listed = listed_elements(message, *dtype);
  const std::int64_t count = element_count(shape), missing = count - listed.size();
  if (missing < 0) refuse("a constant of shape {} lists {} values", shape, listed.size());
  if (missing == 0) return reshape(listed, shape);
  if (missing > repeatable_ / item_size(*dtype))
    refuse("with this one of shape {}, the constants that repeat a value would take more than 256 MiB", shape);
  repeatable_ -= missing * item_size(*dtype);
  if (listed.size() == 0) return zeros(shape, *dtype);
  return reshape(concat({listed, broadcast_to(listed(-1), {missing})}), shape);
}

DType dtype_attribute(Attributes& attributes, std::string_view name, std::optional<DType> fallback) {
  const Attribute* found = attributes.find(name);
  if (found != nullptr && found->kind == Kind::other) unsupported("the dtype {}", found->text.substr(0, 200));
  return attributes.dtype(name, fallback);
}

}  // namespace ndtape::detail::importing::tensorflow
