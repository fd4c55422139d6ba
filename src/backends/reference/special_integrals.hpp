#pragma once

#include "runtime/registry.hpp"

namespace ndtape::detail {

/// How often an incomplete gamma or beta function is differentiated by its first parameter, and by its second.
struct PartialParams {
  /// The highest order in all.
  static constexpr int most = 4;
  int by_a = 0, by_b = 0;
};

struct GammaPartialParams : PartialParams {
  void fields(Fields& field) { field("by_a", by_a); }
};

struct BetaPartialParams : PartialParams {
  void fields(Fields& field) {
    field("by_a", by_a);
    field("by_b", by_b);
  }
};

namespace reference {

double normal_quantile(double p);
void add_incomplete_functions(const OpTable& table);

}  // namespace reference
}  // namespace ndtape::detail
