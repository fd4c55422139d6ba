#include "ops/add_ops.hpp"

namespace ndtape::detail {

void add_linalg_ops(OpTable&) {}

}  // namespace ndtape::detail
