#pragma once

#include "runtime/registry.hpp"

namespace ndtape::detail::cpu {

void add_elementwise(const OpTable& table);
void add_matmul(const OpTable& table);
void add_mean_square(const OpTable& table);
void add_reductions(const OpTable& table);

}  // namespace ndtape::detail::cpu
