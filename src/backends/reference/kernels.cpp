#include "backends/reference/kernels.hpp"

namespace ndtape::detail {

void add_reference_kernels(const OpTable& table) {
  reference::add_arithmetic(table);
  reference::add_chain_rule(table);
  reference::add_logic(table);
  reference::add_functions(table);
  reference::add_creation(table);
  reference::add_movement(table);
  reference::add_reductions(table);
  reference::add_statistics(table);
  reference::add_products(table);
  reference::add_random(table);
  reference::add_mean_square(table);
  reference::add_put_extreme(table);
  reference::add_checks(table);
  reference::add_linear_scan(table);
  reference::add_sorting(table);
  reference::add_special_functions(table);
  reference::add_fourier(table);
  reference::add_cross(table);
  reference::add_linalg(table);
  reference::add_convolution(table);
  reference::add_pooling(table);
  reference::add_resampling(table);
  reference::add_normalize(table);
  reference::add_attention(table);
  reference::add_softmax_loss(table);
}

}  // namespace ndtape::detail
