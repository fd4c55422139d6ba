#include "ndtape/ops/losses.hpp"
#include "ops/add_ops.hpp"

namespace ndtape::detail {

void add_loss_ops(OpTable& table) { add_ops<ops::LossOps>(table); }

}  // namespace ndtape::detail
