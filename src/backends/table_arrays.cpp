#include "backends/table.hpp"
#include "ndtape/ops/ops.hpp"

namespace ndtape::detail {

void add_array_ops(OpTable& table) {
  using namespace ops;
  add_ops<CreationOps, EqualityOps, ExtremumOps, GatherOps, JoiningOps, ProductOps, RandomOps, SizeOps, SliceOps,
          SoftmaxOps, StatisticOps, SumOps, ViewOps>(table);
}

}  // namespace ndtape::detail
