#include "backends/table.hpp"
#include "ndtape/ops/accumulations.hpp"
#include "ndtape/ops/diagonals.hpp"
#include "ndtape/ops/lists.hpp"
#include "ndtape/ops/merging.hpp"
#include "ndtape/ops/padding.hpp"
#include "ndtape/ops/ranking.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ndtape/ops/require.hpp"
#include "ndtape/ops/scatter.hpp"
#include "ndtape/ops/sorting.hpp"

namespace ndtape::detail {

void add_rearranging_ops(OpTable& table) {
  using namespace ops;
  add_ops<AccumulationOps, DiagonalOps, ListOps, MergingOps, PaddingOps, RankingOps, RearrangingOps, RequireOps,
          ScatterOps, SortingOps>(table);
}

}  // namespace ndtape::detail
