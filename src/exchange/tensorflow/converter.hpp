#pragma once

// Walks the needed nodes in order, and adds them to the graph. converter.cpp has the walk and the ordinary nodes, and
// control_flow.cpp has branches, loops and functions.

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "exchange/tensorflow/outline.hpp"
#include "exchange/tensorflow/value.hpp"

namespace ndtape::detail::importing::tensorflow {

class Converter {
 public:
  Converter(ModelBytes& bytes, const ImportOptions& options) : builder_(options), file_(bytes) {}

  Graph convert();

 private:
  struct Converted {
    Values outputs = {};
    /// Set for a node that is known not to run.
    bool is_dead = false;
    bool is_finished = true;
  };

  /// One pass over a body, or over the condition or the step of one of its loops. Its loops are numbered after its
  /// nodes.
  struct Scope {
    Outline& outline;
    int depth = 0;
    std::unordered_map<int, Converted> done = {};
  };

  /// What a node must wait for beside its inputs' arrays.
  struct Conditions {
    NDArray guard = {};
    bool is_dead = false;
  };

  void reach(Scope& scope, int target);
  Value value_at(Scope& scope, const Edge& edge);
  Converted convert_node(Scope& scope, int index);
  Values convert_op(Scope& scope, int index, Values inputs, NDArray guard);
  Values map_op(Scope& scope, int index, const Values& inputs, const NDArray& guard);
  Arrays map_source(Scope& scope, int index, const Values& inputs);
  Arrays map_from_table(const NodeDef& node, NodeNotes& notes, Arrays inputs, const NDArray& guard);
  Values stand_ins(NodeNotes& notes, const Values& inputs);
  void name_outputs(std::string_view name, Values& outputs);
  void count_in(const Outline& outline);
  void note_unreached(const Outline& outline);

  Conditions conditions_of(Scope& scope, const std::vector<Edge>& controls);
  /// The array, as one that has a value only if the run gets there.
  static NDArray settled(const Value& value);
  /// A guard that holds if the run gets to this value. It is undefined if every run does.
  static NDArray guard_of(const Value& value);
  static NDArray both(const NDArray& guard, const NDArray& other);
  static Value guarded(Value value, const NDArray& guard);

  static bool is_control_flow(std::string_view op);
  static Values convert_switch(const Values& inputs);
  static Values convert_merge(const Values& inputs, bool wants_index);
  Converted convert_frame(Scope& scope, const Frame& frame);
  using Step = FunctionRef<Values(const Values&)>;
  Values build_loop(const Values& initial, const NDArray& guard, Step condition, Step step);
  /// Nothing for an op that calls no function.
  std::optional<Values> map_call(int depth, std::string_view op, Attributes& attributes, const Values& inputs);
  Values map_branches(int depth, const NDArray& choice, std::span<const std::string_view> branches,
                      const Values& arguments);
  Values map_while(int depth, Attributes& attributes, const Values& inputs);
  Outline& function(std::string_view name);
  Values call(int depth, std::string_view name, const Values& arguments);

  ModelBuilder builder_;
  GraphDef file_;
  std::map<std::string_view, Outline> functions_;
  /// How many more nodes, inputs and outputs may be converted. Functions and nested loops could multiply them without
  /// end.
  std::int64_t budget_ = 1 << 18;
};

}  // namespace ndtape::detail::importing::tensorflow
