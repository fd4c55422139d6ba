#pragma once

#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "exchange/onnx_export/rules.hpp"
#include "ndtape/io/export.hpp"

namespace ndtape::detail::exporting {

/// Runs a graph on a model's values, which writes the model. Hold the graph's lock meanwhile.
class Exporter {
 public:
  Exporter(GraphData& graph, const ExportOptions& options);

  /// Fills the model with these outputs, and what they need.
  void write(const std::vector<std::string>& outputs);

  Model model;

 private:
  using GraphNode = detail::Node;
  /// The sides of switches on which a value lies: each a predicate, and what it must be.
  using Sides = std::set<std::pair<ValueId, bool>>;

  /// What is known of a node before anything is written.
  struct Facts {
    /// Whether it can differ between runs, or is a custom op's to say. If not, its values can be stored instead.
    bool varies = false;
    /// A list cannot be stored, because its elements are not part of its array.
    bool may_give_list = false;
    /// Whether it is, or waits for, an assign node.
    bool writes = false;
  };

  /// While one lives, values belong to a subgraph.
  class Scope {
   public:
    explicit Scope(Exporter& exporter) : exporter_(exporter), first_(exporter.bound_.size()), sides_(exporter.taken_) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Exporter& exporter_;
    std::size_t first_;
    Sides sides_;
  };

  void study(const GraphNode& node);
  const Facts& facts(ValueId value) const { return nth(facts_, graph_.values[value].node); }
  /// The nodes that these need and that are not written yet, in order, those within blocks included.
  std::vector<NodeId> needed_by(const ValueIds& wanted) const;
  void add_input(const GraphNode& node);

  /// Writes what these values need of a block, as far as it lies on the sides that are taken.
  void write_needed(BlockId block, const ValueIds& wanted);
  void write_node(NodeId id);
  void bind(ValueId value, NDArray x);
  NDArray get(ValueId value);
  bool can_store(ValueId value) const;
  NDArray computed_now(ValueId value);

  /// With `storing`, inputs that cannot vary are computed now.
  Arrays lower_op(const GraphNode& node, bool storing);
  /// For any node that is no source and no op.
  Arrays lower_control(const GraphNode& node);
  Arrays call_block(BlockId block, const Arrays& arguments);
  NDArray merged(BlockId block, const ValueIds& branches);

  GraphData& graph_;
  /// Those that the options give.
  std::map<ValueId, Shape> shapes_;
  std::vector<Facts> facts_;
  /// These two are by value. An array is undefined until it is written.
  std::vector<Sides> sides_;
  Arrays arrays_;
  /// In the order in which they got their arrays.
  ValueIds bound_;
  Sides taken_;
  /// Why a node that cannot vary was not written. That only matters if its values cannot be stored either.
  std::map<NodeId, Error> failures_;
};

}  // namespace ndtape::detail::exporting
