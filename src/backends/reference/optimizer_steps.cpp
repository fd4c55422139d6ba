#include "backends/adam.hpp"
#include "backends/reference/kernels.hpp"
#include "ndtape/dispatch/make_op.hpp"

namespace ndtape::detail {

void add_optimizer_ops(OpTable& table) {
  using namespace ops::stepping;
  table.add(make_op<SquaresStep>());
  table.add(make_op<AdamStep>());
  reference::add_untyped_kernel(table, SquaresStep::name, float_types, SquaresStep::kernel);
  reference::add_untyped_kernel(table, AdamStep::name, float_types, AdamStep::kernel);
  cpu::add_adam(table);
}

}  // namespace ndtape::detail
