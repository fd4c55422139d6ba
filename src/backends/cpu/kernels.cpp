#include "backends/cpu/kernels.hpp"

#include "backends/cpu/gemm/quantized.hpp"

namespace ndtape::detail {

void add_cpu_kernels(const OpTable& table) {
  cpu::add_elementwise(table);
  cpu::add_matmul(table);
  cpu::add_integer_matmul(table);
  cpu::add_quantized_matmul(table);
  cpu::add_quantized_conv(table);
  cpu::add_packed_linear(table);
  cpu::add_reductions(table);
  cpu::add_mean_square(table);
  cpu::add_integer_reductions(table);
  cpu::add_scans(table);
  cpu::add_indexing(table);
  cpu::add_sorting(table);
  cpu::add_random(table);
  cpu::add_resampling(table);
  cpu::add_fourier(table);
  cpu::add_small_matrices(table);
  cpu::add_convolution(table);
  cpu::add_pooling(table);
  cpu::add_normalize(table);
  cpu::add_channel_normalization(table);
  cpu::add_attention(table);
  cpu::add_softmax_loss(table);
}

}  // namespace ndtape::detail
