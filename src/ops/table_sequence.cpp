#include "ops/add_ops.hpp"

namespace ndtape::detail {

void add_sequence_ops(OpTable&) {}

}  // namespace ndtape::detail
