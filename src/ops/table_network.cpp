#include "ops/add_ops.hpp"

namespace ndtape::detail {

void add_network_ops(OpTable&) {}

}  // namespace ndtape::detail
