#include "ndtape/nn/in_graph.hpp"

namespace ndtape::detail {

template Arrays call_in_graph<>(GraphData&, const ModuleHandle&, const ModuleData&, FunctionRef<Arrays()>, bool);
template bool mode_in_graph<>(const std::shared_ptr<ModuleData>&);

}  // namespace ndtape::detail
