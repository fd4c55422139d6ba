#include "ops/add_ops.hpp"

namespace ndtape::detail {

void add_tensorflow_ops(OpTable&) {}

}  // namespace ndtape::detail
