// The field numbers are those of onnx.proto.

#include "exchange/onnx/model.hpp"

#include <algorithm>

#include "exchange/attributes.hpp"
#include "exchange/onnx/narrow_types.hpp"
#include "exchange/protobuf.hpp"
#include "formats/names.hpp"
#include "ndtape/core/index.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

constexpr std::size_t most_attributes = 256;

std::string_view bytes_of_field(std::string_view message, std::uint32_t tag) {
  std::string_view found;
  for_each_field(message, [&](const Field& field) {
    if (field.tag() == tag) found = field.bytes();
  });
  return found;
}

std::string_view plain_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

void read_opset(std::string_view message, std::int64_t& opset) {
  if (!plain_domain(bytes_of_field(message, 1)).empty()) return;
  for_each_field(message, [&](const Field& field) {
    if (field.tag() == 2) opset = field.integer();
  });
}

Body read_graph(std::string_view message, int depth);

RawAttribute read_attribute(std::string_view message, int depth) {
  RawAttribute attribute{{}, message, {}, {}};
  for_each_field(message, [&](const Field& field) {
    if (field.tag() == 1) attribute.name = field.bytes();
    if (field.tag() == 6) attribute.graph = std::make_shared<Body>(read_graph(field.bytes(), depth + 1));
    if (field.tag() == 21) attribute.reference = field.bytes();
  });
  return attribute;
}

RawNode read_node(std::string_view message, int depth) {
  RawNode node;
  for_each_field(message, [&](const Field& field) {
    if (field.tag() == 1) node.inputs.push_back(field.bytes());
    if (field.tag() == 2) node.outputs.push_back(field.bytes());
    if (field.tag() == 3) node.name = field.bytes();
    if (field.tag() == 4) node.op_type = field.bytes();
    if (field.tag() == 5) node.attributes.push_back(read_attribute(field.bytes(), depth));
    if (field.tag() == 7) node.domain = plain_domain(field.bytes());
    if (field.tag() == 8) node.overload = field.bytes();
  });
  while (!node.outputs.empty() && node.outputs.back().empty()) node.outputs.pop_back();
  for (const std::string_view output : node.outputs) {
    if (node.name.empty()) node.name = output;
  }
  if (node.attributes.size() > most_attributes)
    refuse("node {} has more than {} attributes", shown(node.name), most_attributes);
  return node;
}

Body read_graph(std::string_view message, int depth) {
  check_nesting(depth);
  Body body;
  const auto declared = [&](const Field& field) {
    const std::string_view name = bytes_of_field(field.bytes(), 1), type = bytes_of_field(field.bytes(), 2);
    if (field.tag() == 11 || !body.types.contains(name)) body.types[name] = type;
    return name;
  };
  for_each_field(message, [&](const Field& field) {
    if (field.tag() == 1) body.nodes.push_back(read_node(field.bytes(), depth));
    if (field.tag() == 5) body.initializers.push_back({bytes_of_field(field.bytes(), 8), field.bytes()});
    if (field.tag() == 11) body.inputs.push_back(declared(field));
    if (field.tag() == 12) body.outputs.push_back(declared(field));
    if (field.tag() == 13) declared(field);
    if (field.tag() == 15) body.initializers.push_back({bytes_of_field(bytes_of_field(field.bytes(), 1), 8), {}, true});
  });
  return body;
}

Function read_function(std::string_view message) {
  Function function;
  for_each_field(message, [&](const Field& field) {
    if (field.tag() == 4) function.body.inputs.push_back(field.bytes());
    if (field.tag() == 5) function.body.outputs.push_back(field.bytes());
    if (field.tag() == 7) function.body.nodes.push_back(read_node(field.bytes(), 0));
    if (field.tag() == 9) read_opset(field.bytes(), function.opset);
    if (field.tag() == 11) function.defaults.push_back(read_attribute(field.bytes(), 0));
  });
  if (function.defaults.size() > most_attributes) refuse("a function has more than {} attributes", most_attributes);
  return function;
}

Shape read_declared_shape(std::string_view message) {
  Shape shape;
  for_each_field(message, [&](const Field& dimension) {
    if (dimension.tag() != 1) return;
    if (shape.rank() == max_rank) refuse("an array has at most {} axes", max_rank);
    shape.push_back(unknown_size);
    for_each_field(dimension.bytes(), [&](const Field& field) {
      if (field.tag() == 1) shape[-1] = std::max(field.integer(), unknown_size);
    });
  });
  return shape;
}

}  // namespace

Model::Model(std::string_view bytes) {
  bool has_graph = false;
  for_each_field(bytes, [&](const Field& field) {
    if (field.tag() == 1 && field.wire() == Field::Wire::bytes)
      refuse("it is no ONNX model; import_tensorflow reads TensorFlow's graphs");
    if (field.tag() == 1) ir_version = field.integer();
    if (field.tag() == 7) graph = read_graph(field.bytes(), 0);
    if (field.tag() == 8) read_opset(field.bytes(), opset);
    if (field.tag() == 25) {
      const std::string_view message = field.bytes();
      functions[{plain_domain(bytes_of_field(message, 10)), bytes_of_field(message, 1), bytes_of_field(message, 13)}] =
          read_function(message);
    }
    has_graph |= field.tag() == 7;
  });
  if (!has_graph) refuse("it has no graph, so it is truncated or is no ONNX model");
}

const Function* Model::function_for(const RawNode& node) const {
  const auto found = functions.find({node.domain, node.op_type, node.overload});
  return found != functions.end() ? &found->second : nullptr;
}

DType dtype_of_code(std::int64_t code) {
  using enum DType;
  constexpr std::optional<DType> dtypes[] = {none,   float32, uint8,     int8,       uint16,  int16,
                                             int32,  int64,   none,      boolean,    float16, float64,
                                             uint32, uint64,  complex64, complex128, bfloat16};
  const std::optional<DType> dtype = code >= 0 && code < std::ssize(dtypes) ? dtypes[code] : none;
  if (dtype) return *dtype;
  if (code == 8) unsupported("strings");
  if (narrow_bits(code) > 0) unsupported("{}", narrow_type_words);
  unsupported("the data type {}", code);
}

ArraySpec spec_of_type(std::string_view type) {
  const std::string_view tensor = bytes_of_field(type, 1);
  if (tensor.empty()) unsupported("a type other than a tensor");
  Shape shape = Shape::unknown();
  std::int64_t code = 0;
  for_each_field(tensor, [&](const Field& field) {
    if (field.tag() == 1) code = field.integer();
    if (field.tag() == 2) shape = read_declared_shape(field.bytes());
  });
  return {shape, dtype_of_code(code)};
}

}  // namespace ndtape::detail::importing::onnx
