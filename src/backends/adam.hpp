#pragma once

#include <cmath>
#include <limits>

#include "runtime/registry.hpp"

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

/// Of the op that takes a running sum of squares and a gradient, and gives the new sum and its root. A sum that is
/// beyond the range of its dtype is held as minus its root, here and in Adam's second average.
struct SquaresParams {
  /// The new sum is (1 - forget) · sum + share · gradient².
  double forget = 0, share = 1;
  /// What will be added to the root. It says how small a sum still matters.
  double epsilon = 1e-8;
  void fields(Fields& field) {
    field("forget", forget);
    field("share", share);
    field("epsilon", epsilon);
  }
};

inline SquaresParams squares_of(const AdamParams& p) { return {1 - p.beta2, 1 - p.beta2, p.epsilon}; }

/// The sums of squares that are held as they are.
struct PlainRange {
  double least, most;
};

template <class T> PlainRange plain_range(double epsilon) {
  using Limits = std::numeric_limits<T>;
  const bool underflow_shows = epsilon * Limits::epsilon() < std::sqrt(double{Limits::min()});
  return {underflow_shows ? double{Limits::min()} : 0, Limits::max()};
}

namespace cpu {
void add_adam(const OpTable& table);
}

}  // namespace ndtape::detail
