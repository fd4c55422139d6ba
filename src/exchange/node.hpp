#pragma once

// A mapping turns one node of a model into ops. It is written as if every shape and value were at hand. Where it asks
// for one that only a run will know, the node becomes a single op, which calls the same mapping at each run.

#include <string_view>
#include <vector>

#include "exchange/attributes.hpp"
#include "ndtape/dispatch/op_def.hpp"

namespace ndtape::detail::importing {

class ModelBuilder;

using Arrays = std::vector<NDArray>;

/// What a mapping throws when it needs what only a run knows. It is no Error, so that nothing on its way catches it.
struct NotYet {};

class SourceNode {
 public:
  /// An input that is left out is undefined.
  SourceNode(std::string_view type, int op_version, Attributes& attributes, Arrays arrays, int output_count)
      : op_type(type), version(op_version), attrs(attributes), inputs(std::move(arrays)), outputs(output_count) {}

  bool has(int input) const noexcept { return input < std::ssize(inputs) && inputs[input].defined(); }
  /// Refuses an input that is left out.
  const NDArray& operator[](int input) const;
  NDArray optional(int input) const { return has(input) ? inputs[input] : NDArray(); }

  // Each of these puts the node off if the answer is not known yet, so read all attributes first.
  static int rank(const NDArray& x);
  static std::int64_t size(const NDArray& x, std::int64_t axis);
  static const Shape& shape(const NDArray& x);
  const NDArray& known(int input) const;
  std::int64_t integer(int input) const { return known(input).item<std::int64_t>(); }
  /// An integer that must fit an int, such as an axis.
  int small(int input) const;
  double real(int input) const { return known(input).item<double>(); }
  /// At most one for each axis that an array can have.
  Ints ints(int input) const;
  std::vector<double> reals(int input) const { return known(input).to_vector<double>(); }

  std::string_view op_type;
  int version;
  Attributes& attrs;
  Arrays inputs;
  int outputs;
  /// What is known of the outputs in case the node is put off. Those beyond the list have the first input's dtype.
  std::vector<ArraySpec> expected;
};

/// Gives the node's outputs, and may give more.
using Mapping = Arrays (*)(SourceNode&);
/// Null for an op type that has none.
using FindMapping = Mapping (*)(std::string_view op_type);

/// Runs a mapping with its half inputs in float32, and rounds its float32 outputs to the dtype of the input `like`.
Arrays map_in_float32(Mapping mapping, SourceNode& node, int like);

/// For every mapping that rounds in more than one op, so that a half type neither overflows nor loses digits inside it.
template <Mapping F, int Like = 0> Arrays rounded_once(SourceNode& node) { return map_in_float32(F, node, Like); }

/// `x` in float32 if it has a half type.
NDArray widened_half(const NDArray& x);

std::shared_ptr<OpDef> blank_deferred_op(std::string_view name);
Arrays run_deferred(Inputs in, const void* node, FindMapping find);

/// Calls `use` with the node that such an op stands for. Its `expected` has each output.
Arrays with_deferred_node(Inputs in, const void* node, FunctionRef<Arrays(SourceNode&)> use);

/// The op that stands for a format's nodes that were put off. Saved graphs store the node in its attributes.
template <FindMapping Find> std::shared_ptr<OpDef> make_deferred_op(std::string_view name) {
  std::shared_ptr<OpDef> op = blank_deferred_op(name);
  op->compose_all = [](Inputs in, const void* node) { return run_deferred(in, node, Find); };
  return op;
}

/// Runs a mapping now if it can, and otherwise adds a node of the op `deferred` to `graph`.
Arrays map_or_defer(ModelBuilder& builder, std::string_view deferred, Mapping mapping, SourceNode& node);

}  // namespace ndtape::detail::importing
