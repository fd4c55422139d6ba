#pragma once

#include "ndtape/ops/linalg.hpp"
#include "runtime/registry.hpp"

namespace ndtape::detail {

struct TriangularParams : linalg::TriangularOptions {
  void fields(Fields& field) {
    field("upper", upper);
    field("unit_diagonal", unit_diagonal);
  }
};

struct FactorParams : linalg::FactorOptions {
  void fields(Fields& field) { field("full", full); }
};

struct CrossParams {
  int axis = -1;
  void fields(Fields& field) { field("axis", axis); }
};

struct RankParams : linalg::RankOptions {
  void fields(Fields& field) { field("rtol", rtol); }
  void check() const {
    if (rtol && !(*rtol >= 0)) refuse("rtol is {}, and must be 0 or more", *rtol);
  }
};

/// An eigenvector or a left singular vector is scaled so that its first entry of at least this share of its largest is
/// real and positive. The largest itself would often be tied, and the sign would then jump.
inline constexpr double leading_share = 0.618;

namespace reference {
void add_linalg(const OpTable& table);
void add_cross(const OpTable& table);
void add_determinants(const OpTable& table);
void add_least_squares(const OpTable& table);
void add_matrix_exp(const OpTable& table);
}  // namespace reference

}  // namespace ndtape::detail
