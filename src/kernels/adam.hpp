#pragma once

#include "dispatch/registry.hpp"

namespace ndtape::detail {

/// Of the op that takes a parameter, its two averages, its gradient, the rate and the step's number, and gives the
/// first three anew.
struct AdamParams {
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, weight_decay = 0;
  bool decoupled = false;
  void fields(Fields& field) {
    field("beta1", beta1);
    field("beta2", beta2);
    field("epsilon", epsilon);
    field("weight_decay", weight_decay);
    field("decoupled", decoupled);
  }
};

namespace cpu {
void add_adam(const OpTable& table);
}

}  // namespace ndtape::detail
