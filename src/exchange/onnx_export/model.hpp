#pragma once

// An ONNX model while it is built. Its values are arrays without data, and any op on one is lowered to nodes, so the
// rule for an op may be written in other ops. An ordinary array is a constant, and ops on those alone run at once.

#include <cstdint>
#include <deque>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ndtape/dispatch/symbol.hpp"
#include "ndtape/dispatch/value_table.hpp"

namespace ndtape::detail::exporting {

using std::int64_t;

inline constexpr int opset = 21, ir_version = 10;
/// In a list of inputs, one that is left out.
inline constexpr int absent = -1;

struct Body;

struct Attribute {
  using Integers = std::vector<int64_t>;
  using Value = std::variant<int64_t, float, std::string, Integers, std::vector<float>, std::vector<std::string>,
                             std::shared_ptr<Body>>;

  std::string name;
  Value value;
};
using Attributes = std::vector<Attribute>;

inline Attribute::Integers list_of(const Ints& values) { return {values.begin(), values.end()}; }

struct Node {
  std::string type;
  std::vector<int> inputs, outputs;
  Attributes attributes;
};

/// The model's graph, or a subgraph.
struct Body {
  std::vector<int> inputs, outputs;
  std::vector<Node> nodes;
};

struct Value {
  /// For a sequence, that of its elements.
  ArraySpec spec;
  bool is_sequence = false;
  /// The graph's own name for it, if any.
  std::string name = {};
  /// Of an initializer.
  NDArray data = {};
};

/// The arrays that a subgraph gives for its parameters.
using BodyFunction = FunctionRef<Arrays(const Arrays&)>;

class Model {
 public:
  /// An input of the model's graph. `usual`, if defined, is its value where it is not fed.
  NDArray input(const std::string& name, const ArraySpec& spec, const NDArray& usual);
  /// An initializer that ops take as a value, so that it stays in the file as it is.
  NDArray weight(const std::string& name, const NDArray& data);
  /// Gives a result of the model's graph this name, unless it has one.
  void suggest_name(const NDArray& x, const std::string& name);
  void output(const std::string& name, const NDArray& x);

  /// Adds a node. Inputs of the first one's dtype are cast, and such outputs cast back, where ONNX Runtime has no
  /// kernel for it. An input may be undefined.
  Arrays emit_all(std::string_view type, Arrays inputs, std::vector<ArraySpec> outputs, Attributes attributes = {});
  NDArray emit(std::string_view type, Arrays inputs, const ArraySpec& output, Attributes attributes = {}) {
    return emit_all(type, std::move(inputs), {output}, std::move(attributes))[0];
  }
  /// Adds a node as it is, whose outputs may be sequences.
  Arrays add_node(std::string_view type, const Arrays& inputs, const std::vector<Value>& outputs,
                  Attributes attributes = {});
  /// ONNX's Cast, which does not saturate.
  NDArray cast(const NDArray& x, DType dtype);
  /// `x`, which is known to have this shape too.
  NDArray described(const NDArray& x, const Shape& shape);

  struct Subgraph {
    std::shared_ptr<Body> body;
    std::vector<Value> results;
  };
  Subgraph subgraph(const std::vector<Value>& parameters, BodyFunction build);

  /// What kind of value `x` is, without its name and data.
  Value type_of(const NDArray& x) const;
  bool in_subgraph() const noexcept { return open_ != &graph; }

  /// Drops the nodes that no output needs, and gives for each value whether it is left.
  std::vector<bool> prune();

  Body graph;
  std::deque<Value> values;

 private:
  int add_value(Value value);
  NDArray handle(int id, const ArraySpec& spec);
  NDArray handle(int id);
  int id_of(const NDArray& x);

  Body* open_ = &graph;
  /// Small constants by their dtype, shape and bytes, and the others by their memory.
  std::map<std::string, int> small_constants_;
  ValueTable<int, Identity::contents> large_constants_;
};

inline bool is_known(const NDArray& x) { return symbol_of(x) == nullptr; }

/// The number of a TensorProto.DataType.
int64_t code_of(DType dtype);

/// Lowers one call of an op, and gives its outputs.
Arrays lower(Model& model, const OpDef& op, Operands operands, const void* params);

/// Writes the model, with the weights beside it if they are to be `external` or are too large.
void write_model(const std::string& path, Model& model, bool external);
void write_model(std::ostream& stream, Model& model);

}  // namespace ndtape::detail::exporting
