#include "backends/cpu/kernels.hpp"

namespace ndtape::detail {

void add_cpu_kernels(const OpTable& table) {
  cpu::add_elementwise(table);
  cpu::add_matmul(table);
  cpu::add_reductions(table);
}

}  // namespace ndtape::detail
