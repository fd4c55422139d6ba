#pragma once

#include "graph/graph_data.hpp"
#include "ndtape/autodiff/callable.hpp"
#include "ndtape/autodiff/tape.hpp"

namespace ndtape::detail {

/// Arrays that stand in for values during a run, by value.
using Feeds = std::map<ValueId, NDArray>;

/// A feed in the value's dtype. Refuses one that does not fit.
NDArray fitted(const GraphValue& value, const NDArray& feed);
Feeds fitted_feeds(std::string_view caller, const GraphData& graph, const NamedArrays& feeds);

/// Values that a run is to differentiate by. It puts their arrays in `arrays`, each in a storage of its own, and has
/// the tape watch them. One that the run does not reach stays undefined.
struct Taps {
  Tape& tape;
  Feeds arrays;
};

/// Runs what `wanted` needs. The results share memory with nothing else. The graph need not be locked.
Arrays run_graph(std::string_view caller, GraphData& graph, const ValueIds& wanted, const Feeds& feeds,
                 Taps* taps = nullptr);

}  // namespace ndtape::detail
