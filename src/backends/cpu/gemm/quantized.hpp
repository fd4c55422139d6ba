#pragma once

#include "runtime/registry.hpp"

namespace ndtape::detail::cpu {

/// quantized_matmul and quantized_conv.
void add_quantized_products(const OpTable& table);
void add_packed_linear(const OpTable& table);

}  // namespace ndtape::detail::cpu
