#include "ndtape/graph/graph.hpp"

#include "ndtape/graph/control_flow.hpp"

namespace ndtape::detail {

template NDArray variable_of<>(GraphData&, ValueId);
template ValueId value_of<>(GraphData&, const NDArray&);
template ValueId add_call<>(GraphData&, const OpDef&, std::vector<NodeInput>, const void*, std::span<const ArraySpec>);
template Arrays run_cond<>(const Branches&);
template Arrays run_while<>(ArraysFunction, ArraysFunction, Arrays);
template std::string graph_as_table<>(const GraphData&);
template std::string graph_as_dot<>(const GraphData&);

}  // namespace ndtape::detail
