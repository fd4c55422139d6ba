#pragma once

#include "ndtape/ops/matrices.hpp"
#include "runtime/registry.hpp"

namespace ndtape::detail {

struct FactorableParams {
  bool positive_definite = false;
  void fields(Fields& field) { field("positive_definite", positive_definite); }
};

namespace reference {
void add_determinants(const OpTable& table);
void add_least_squares(const OpTable& table);
void add_matrix_exp(const OpTable& table);
void add_schur_functions(const OpTable& table);
}  // namespace reference

}  // namespace ndtape::detail
