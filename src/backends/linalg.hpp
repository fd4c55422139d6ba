#pragma once

#include "ndtape/ops/matrices.hpp"
#include "runtime/registry.hpp"

namespace ndtape::detail {

namespace reference {
void add_determinants(const OpTable& table);
void add_least_squares(const OpTable& table);
void add_matrix_exp(const OpTable& table);
}  // namespace reference

}  // namespace ndtape::detail
