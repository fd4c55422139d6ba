#include "ndtape/nn/in_graph.hpp"
#include "ndtape/nn/weights.hpp"

namespace ndtape::detail {

constinit thread_local bool skipping_init = false;

template Arrays call_in_graph<>(GraphData&, const ModuleHandle&, const ModuleData&, FunctionRef<Arrays()>, bool);
template bool mode_in_graph<>(const std::shared_ptr<ModuleData>&);

}  // namespace ndtape::detail
