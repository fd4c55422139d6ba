#include "ndtape/graph/run.hpp"
#include "ndtape/graph/scan.hpp"

namespace ndtape::detail {

template Arrays run_graph<>(std::string_view, GraphData&, const ValueIds&, const Feeds&);
template PlanReport explain_graph<>(std::string_view, GraphData&, const ValueIds&, const Feeds&);
template NamedArrays differentiate_graph<>(std::string_view, GraphData&, const ValueIds&, const Feeds&,
                                           const std::vector<std::string>&);
template Arrays scan_lists<>(ArraysFunction, const Arrays&, const Arrays&, const LoopOptions&);

}  // namespace ndtape::detail
