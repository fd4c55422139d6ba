#pragma once

// ONNX models written in code. Each function gives one field of its parent message, so parts are joined with +.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <protozero/pbf_writer.hpp>

#include "ndtape/io/import.hpp"

namespace ndtape::test::onnx {

using Text = std::string;
using Integers = std::vector<std::int64_t>;

enum Type : std::uint8_t { float_type = 1, int64_type = 7, string_type = 8, bool_type = 9 };

inline Text field(std::uint32_t tag, const Text& bytes) {
  Text message;
  protozero::pbf_writer(message).add_bytes(tag, bytes);
  return message;
}

inline Text number(std::uint32_t tag, std::int64_t value) {
  Text message;
  protozero::pbf_writer(message).add_int64(tag, value);
  return message;
}

inline Text numbers(std::uint32_t tag, const Integers& values) {
  Text message;
  for (const std::int64_t value : values) message += number(tag, value);
  return message;
}

inline Text fields(std::uint32_t tag, const std::vector<Text>& values) {
  Text message;
  for (const Text& value : values) message += field(tag, value);
  return message;
}

inline Text bytes_of(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

// The parts of a node.

inline Text int_attribute(const Text& name, std::int64_t value) {
  return field(5, field(1, name) + number(3, value) + number(20, 2));
}
inline Text float_attribute(const Text& name, float value) {
  Text message = field(1, name) + number(20, 1);
  protozero::pbf_writer(message).add_float(2, value);
  return field(5, message);
}
inline Text text_attribute(const Text& name, const Text& value) {
  return field(5, field(1, name) + field(4, value) + number(20, 3));
}
inline Text ints_attribute(const Text& name, const Integers& values) {
  return field(5, field(1, name) + numbers(8, values) + number(20, 7));
}
inline Text graph_attribute(const Text& name, const Text& graph) {
  return field(5, field(1, name) + field(6, graph) + number(20, 5));
}
inline Text reference(const Text& name, const Text& to) { return field(5, field(1, name) + field(21, to)); }
inline Text domain(const Text& name) { return field(7, name); }

// The parts of a graph.

/// A graph holds its nodes in field 1, and a function in field 7.
inline Text node(const Text& op, const std::vector<Text>& inputs, const std::vector<Text>& outputs,
                 const Text& more = "", std::uint32_t tag = 1) {
  return field(tag, fields(1, inputs) + fields(2, outputs) + field(4, op) + more);
}

inline Text runtime_node(const Text& op, const std::vector<Text>& inputs, const std::vector<Text>& outputs,
                         const Text& more = "") {
  return node(op, inputs, outputs, domain("com.microsoft") + more);
}

/// A size of -1 is free.
inline Text input(const Text& name, const Integers& shape, Type type = float_type) {
  Text sizes;
  for (const std::int64_t size : shape) sizes += field(1, size < 0 ? field(2, "N") : number(1, size));
  return field(11, field(1, name) + field(2, field(1, number(1, type) + field(2, sizes))));
}
inline Text output(const Text& name) { return field(12, field(1, name)); }

inline Text initializer(const Text& name, const Integers& shape, Type type, const Text& data) {
  return field(5, numbers(1, shape) + number(2, type) + field(8, name) + data);
}
inline Text floats(const Text& name, const Integers& shape, const std::vector<float>& values) {
  return initializer(name, shape, float_type, field(9, bytes_of(values)));
}
inline Text ints(const Text& name, const Integers& shape, const Integers& values) {
  return initializer(name, shape, int64_type, numbers(7, values));
}
inline Text uint8s(const Text& name, const Integers& shape, const Integers& values) {
  return field(5, numbers(1, shape) + number(2, 2) + field(8, name) + numbers(5, values));
}
inline Text entry(const Text& key, const Text& value) { return field(13, field(1, key) + field(2, value)); }

// The parts of a model.

inline Text function(const Text& name, const std::vector<Text>& inputs, const std::vector<Text>& outputs,
                     const Text& body) {
  return field(25, field(1, name) + fields(4, inputs) + fields(5, outputs) + field(10, "local") + body);
}

inline Text model(const Text& graph, std::int64_t opset = 18) {
  return number(1, 8) + field(7, graph) + field(8, number(2, opset));
}

inline Graph imported(const Text& bytes, const ImportOptions& options = {}) {
  return import_onnx(std::as_bytes(std::span(bytes)), options);
}

/// A model from the input "x" to the output "y".
inline Graph graph_of(const Integers& shape, const Text& parts) {
  return imported(model(input("x", shape) + parts + output("y"), 21));
}

}  // namespace ndtape::test::onnx
