// Stores a graph's weights in the order in which their kernels read them. Only the strides change, so each is held
// once.

#include "backends/cpu/layer_kernels.hpp"
#include "backends/dense.hpp"
#include "ndtape/graph/runner.hpp"
#include "ndtape/ops/convolution.hpp"

namespace ndtape::detail {
namespace {

NDArray with_outputs_last(const NDArray& weight) {
  const OutsideWorkspaces outside;
  Layout layout{weight.shape(), weight.strides()};
  layout.strides[0] = 1;
  std::int64_t stride = weight.shape()[0];
  for (int turn = 1; turn < weight.rank(); ++turn) {
    const int axis = turn == 1 ? 1 : weight.rank() + 1 - turn;
    layout.strides[axis] = std::exchange(stride, stride * weight.shape()[axis]);
  }
  NDArray packed = restrided(allocate(weight.shape(), weight.dtype()), layout);
  copy_elements(raw(packed), raw(weight));
  return packed;
}

}  // namespace

void pack_weights(GraphData& graph) {
  const std::lock_guard lock(graph.mutex);
  // For each value, its uses and those of them that want it packed.
  std::vector<int> uses(graph.values.size()), wanting(uses.size());
  for (const Node& node : graph.nodes) {
    for_each_use(graph, node, [&](ValueId value) { ++uses[value]; });
    if (node.kind == NodeKind::assign) ++uses[node.target];
    if (node.op.get() != &op_of<ops::Conv>() || node.inputs[1].value == no_id) continue;
    const Node& source = graph.node_of(node.inputs[1].value);
    const std::int64_t groups = static_cast<const ops::Conv::Params*>(node.params->get())->groups;
    if (source.is_source() && source.array.defined() && source.array.dtype() == DType::float32 &&
        source.array.rank() > 2 && cpu::prefers_outputs_last(source.array.shape(), groups))
      ++wanting[source.first_output];
  }
  for (Node& node : graph.nodes) {
    if (node.is_source() && wanting[node.first_output] > 0 && wanting[node.first_output] == uses[node.first_output])
      node.array = with_outputs_last(node.array);
  }
}

}  // namespace ndtape::detail
