#pragma once

#include "runtime/registry.hpp"

namespace ndtape::detail {

/// Of the op on a query, a key, a value and perhaps a bias for the scores, which have the same leading axes. Its
/// gradient op takes the upstream gradient first, and gives those of the first three.
struct AttendParams {
  double scale = 1;
  bool causal = false;
  void fields(Fields& field) {
    field("scale", scale);
    field("causal", causal);
  }
};

namespace cpu {
void add_attention(const OpTable& table);
}

}  // namespace ndtape::detail
