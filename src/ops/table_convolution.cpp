#include "ops/add_ops.hpp"

namespace ndtape::detail {

void add_convolution_ops(OpTable&) {}

}  // namespace ndtape::detail
