#pragma once

#include "dispatch/registry.hpp"

namespace ndtape::detail {

/// Of the op that scales each row to a mean square of 1, and of its gradient.
struct NormalizeParams {
  double epsilon = 0;
  /// Whether the row's mean is taken out first.
  bool centered = true;
  void fields(Fields& field) {
    field("epsilon", epsilon);
    field("centered", centered);
  }
};

namespace reference {
void add_normalize(const OpTable& table);
}
namespace cpu {
void add_normalize(const OpTable& table);
}

}  // namespace ndtape::detail
