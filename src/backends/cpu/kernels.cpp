#include "backends/cpu/kernels.hpp"

namespace ndtape::detail {

void add_cpu_kernels(const OpTable& table) {
  cpu::add_elementwise(table);
  cpu::add_matmul(table);
  cpu::add_reductions(table);
  cpu::add_mean_square(table);
  cpu::add_convolution(table);
  cpu::add_pooling(table);
  cpu::add_normalize(table);
  cpu::add_attention(table);
  cpu::add_softmax_loss(table);
}

}  // namespace ndtape::detail
