#include "ops/add_ops.hpp"

namespace ndtape::detail {

void add_optimizer_ops(OpTable&) {}

}  // namespace ndtape::detail
