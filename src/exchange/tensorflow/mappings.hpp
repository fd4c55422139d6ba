#pragma once

// The table of mappings, and what they share. Each follows the op's entry in TensorFlow's raw_ops reference.

#include <span>
#include <string_view>

#include "exchange/node.hpp"
#include "exchange/tensorflow/graph_def.hpp"
#include "ndtape/core/from_values.hpp"
#include "ndtape/dispatch/make_op.hpp"
#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/ops.hpp"
#include "ndtape/ops/require.hpp"
#include "ndtape/ops/shape_rules.hpp"
#include "runtime/registry.hpp"

namespace ndtape::detail::importing::tensorflow {

using ops::in_dtype;
using ops::narrow;
using std::int64_t;
using Node = SourceNode;

inline constexpr std::string_view deferred_op = "tensorflow_node";

struct Entry {
  std::string_view op_type;
  Mapping mapping;
};
using Entries = std::span<const Entry>;

/// The first three families give results that are not much larger than their inputs.
Entries elementwise_mappings();
Entries shape_mappings();
Entries reduction_mappings();
Entries creation_mappings();
Entries indexing_mappings();
Entries network_mappings();
Entries window_mappings();
Entries matrix_mappings();
Entries image_mappings();
Entries special_mappings();

/// Null for an op type that has none.
Mapping find_mapping(std::string_view op_type);

/// Whether a known array could be a shape, a list of axes or the like. Ops on others wait for the run.
bool is_small(const NDArray& x);
/// Whether to compute a node on these small inputs at import. Only arithmetic on shapes is, so that a small file cannot
/// ask for much memory there.
bool folds(std::string_view op_type, const Arrays& inputs);

/// The shape of this rank whose sizes are unknown. The rank may be too.
Shape of_rank(int64_t rank);
/// What is known of the shape that an input holds.
Shape shape_in(const Node& node, int input);
/// Says what the outputs are in case the node is put off.
void expect(Node& node, std::vector<ArraySpec> outputs);
/// Puts the node off until a run, for mappings that read values or build tables as large as their inputs.
void wait_for_run(Node& node, std::vector<ArraySpec> outputs);

/// The dtype of an index or size that a node gives.
DType index_type(Node& node, std::string_view name, DType fallback = DType::int32);
/// Gives the rank, and refuses one outside this range.
int require_rank(const NDArray& x, int least, int most = max_rank);
/// Like `take`, but a negative index is an error.
NDArray pick(const NDArray& x, const NDArray& indices, int axis = 0);

}  // namespace ndtape::detail::importing::tensorflow
