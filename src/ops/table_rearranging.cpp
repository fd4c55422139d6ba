#include "ops/add_ops.hpp"

namespace ndtape::detail {

void add_rearranging_ops(OpTable&) {}

}  // namespace ndtape::detail
