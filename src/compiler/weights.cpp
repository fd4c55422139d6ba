// Stores a graph's weights in the order in which their kernels read them. Only the strides change, so each is held
// once.

#include "backends/cpu/layer_kernels.hpp"
#include "backends/dense.hpp"
#include "ndtape/graph/runner.hpp"
#include "ndtape/ops/convolution.hpp"
#include "runtime/one_off_work.hpp"

namespace ndtape::detail {
namespace {

NDArray with_outputs_last(const NDArray& weight) {
  const OutsideWorkspaces outside;
  Layout layout{weight.shape(), weight.strides()};
  // Rows that lie a large power of two apart would crowd a few sets of the cache.
  const auto spread = [](std::int64_t stride) { return stride % 256 == 0 ? stride + 16 : stride; };
  layout.strides[0] = 1;
  layout.strides[1] = spread(weight.shape()[0]);
  std::int64_t stride = spread(layout.strides[1] * weight.shape()[1]);
  for (int axis = weight.rank() - 1; axis > 1; --axis)
    layout.strides[axis] = std::exchange(stride, stride * weight.shape()[axis]);
  NDArray packed = restrided(allocate({stride}, weight.dtype()), layout);
  copy_elements(raw(packed), raw(weight));
  return packed;
}

}  // namespace

void pack_weights(GraphData& graph) {
  const std::lock_guard lock(graph.mutex);
  const OneOffWork one_off;
  // For each value, its uses and those of them that want it packed.
  std::vector<int> uses(graph.values.size()), wanting(uses.size());
  for (const Node& node : graph.nodes) {
    for_each_use(graph, node, [&](ValueId value) { ++uses[value]; });
    if (node.kind == NodeKind::assign) ++uses[node.target];
    if (node.op.get() != &op_of<ops::Conv>() || node.inputs[1].value == no_id) continue;
    const Node& source = graph.node_of(node.inputs[1].value);
    const auto& p = *static_cast<const ops::Conv::Params*>(node.params->get());
    if (source.is_source() && source.array.defined() && source.array.dtype() == DType::float32 &&
        source.array.rank() > 2 && p.groups > 0 &&
        cpu::prefers_outputs_last(source.array.shape(), p.groups, p.stride.values))
      ++wanting[source.first_output];
  }
  for (Node& node : graph.nodes) {
    if (node.is_source() && wanting[node.first_output] > 0 && wanting[node.first_output] == uses[node.first_output])
      node.array = with_outputs_last(node.array);
  }
}

}  // namespace ndtape::detail
