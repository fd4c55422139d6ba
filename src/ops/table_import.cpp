#include "ops/add_ops.hpp"

namespace ndtape::detail {

void add_import_ops(OpTable&) {}

}  // namespace ndtape::detail
