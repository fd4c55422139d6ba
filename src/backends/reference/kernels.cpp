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
}

}  // namespace ndtape::detail
