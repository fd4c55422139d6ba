#pragma once

// Writes GraphDef messages. The field numbers are those of TensorFlow's .proto files.

#include <map>
#include <string>
#include <utility>
#include <vector>

#include <protozero/pbf_writer.hpp>

#include "ndtape/dispatch/op.hpp"
#include "ndtape/io/import.hpp"
#include "ndtape/minimal.hpp"

namespace ndtape::test::tf {

using Names = std::vector<std::string>;
/// Each attribute's AttrValue message.
using Attributes = std::map<std::string, std::string>;

inline std::string field(unsigned tag, const std::string& bytes) {
  std::string message;
  protozero::pbf_writer(message).add_bytes(tag, bytes);
  return message;
}

inline std::string number(unsigned tag, std::int64_t value) {
  std::string message;
  protozero::pbf_writer(message).add_int64(tag, value);
  return message;
}

inline std::string real_number(unsigned tag, float value) {
  std::string message;
  protozero::pbf_writer(message).add_float(tag, value);
  return message;
}

inline int code_of(DType dtype) {
  return std::map<DType, int>{{DType::float32, 1},  {DType::float64, 2},   {DType::int32, 3},   {DType::int64, 9},
                              {DType::boolean, 10}, {DType::bfloat16, 14}, {DType::float16, 19}}
      .at(dtype);
}

inline std::string shape_message(const Shape& shape) {
  std::string message = shape.rank() < 0 ? number(3, 1) : "";
  for (const std::int64_t size : shape) message += field(2, number(1, size));
  return message;
}

inline std::string text(const std::string& value) { return field(2, value); }
inline std::string integer(std::int64_t value) { return number(3, value); }
inline std::string flag(bool value) { return number(5, value ? 1 : 0); }
inline std::string type(DType dtype) { return number(6, code_of(dtype)); }
inline std::string function(const std::string& name) { return field(10, field(1, name)); }
inline std::string integers(const std::vector<int>& values) {
  std::string list;
  for (const int value : values) list += number(3, value);
  return field(1, list);
}

/// The nodes of a graph or of a function.
class GraphWriter {
 public:
  GraphWriter& node(const std::string& name, const std::string& op, const Names& inputs = {},
                    const Attributes& attributes = {}) {
    std::string message = field(1, name) + field(2, op);
    for (const std::string& input : inputs) message += field(3, input);
    for (const auto& [key, value] : attributes) message += field(5, field(1, key) + field(2, value));
    nodes_.push_back(message);
    return *this;
  }

  GraphWriter& input(const std::string& name, const Shape& shape, DType dtype = DType::float64) {
    return node(name, "Placeholder", {}, {{"dtype", type(dtype)}, {"shape", field(7, shape_message(shape))}});
  }

  /// `values` is the fields of a TensorProto that hold its elements.
  GraphWriter& tensor(const std::string& name, const ArraySpec& spec, const std::string& values,
                      const Names& controls = {}) {
    const std::string message = number(1, code_of(spec.dtype)) + field(2, shape_message(spec.shape)) + values;
    return node(name, "Const", controls, {{"dtype", type(spec.dtype)}, {"value", field(8, message)}});
  }

  GraphWriter& constant(const std::string& name, const NDArray& value, const Names& controls = {}) {
    const NDArray packed = value.copy();
    const auto size = static_cast<std::size_t>(packed.size() * item_size(packed.dtype()));
    return tensor(name, value, field(4, std::string(detail::raw(packed).bytes(), size)), controls);
  }

  GraphWriter& define(const std::string& name, const Names& arguments, const GraphWriter& body, const Names& results) {
    std::string signature = field(1, name), rest;
    for (const std::string& argument : arguments) signature += field(2, field(1, argument));
    for (const std::string& node : body.nodes_) rest += field(3, node);
    for (std::size_t i = 0; i < results.size(); ++i) {
      signature += field(3, field(1, fmt::format("result{}", i)));
      rest += field(4, field(1, fmt::format("result{}", i)) + field(2, results[i]));
    }
    library_ += field(1, field(1, signature) + rest);
    return *this;
  }

  std::string bytes() const {
    std::string message;
    for (const std::string& node : nodes_) message += field(1, node);
    return message + field(2, library_) + field(4, number(1, 1000));
  }

 private:
  Names nodes_;
  std::string library_;
};

inline Graph imported(const std::string& bytes, const ImportOptions& options = {}) {
  return import_tensorflow(std::as_bytes(std::span(bytes)), options);
}
inline Graph imported(const GraphWriter& writer, const ImportOptions& options = {}) {
  return imported(writer.bytes(), options);
}

inline NDArray result(const Graph& graph, const std::string& name, const NamedArrays& feeds = {}) {
  return graph.run({name}, feeds).at(name);
}

}  // namespace ndtape::test::tf
