#include "ops/add_ops.hpp"

namespace ndtape::detail {

void add_list_ops(OpTable&) {}

}  // namespace ndtape::detail
