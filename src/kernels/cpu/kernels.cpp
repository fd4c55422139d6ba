#include "dispatch/registry.hpp"

namespace ndtape::detail {

void add_cpu_kernels(const OpTable&) {}

}  // namespace ndtape::detail
