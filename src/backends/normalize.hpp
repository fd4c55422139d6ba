#pragma once

#include <cstdint>

#include "runtime/registry.hpp"

namespace ndtape::detail {

/// Of the op that scales each row to a mean square of 1, and of its gradient. A row that has nothing to
/// divide by gets a scale of 0.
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
/// One row in a wider type, whose range holds any square. Returns the scale.
template <class T> T normalize_row(const T* x, T* y, std::int64_t count, const NormalizeParams& p);
/// A row whose upstream gradient is 0 gets 0, whatever it holds.
template <class T>
void normalize_row_gradient(const T* g, const T* y, T scale, T* out, std::int64_t count, bool centered);
void add_normalize(const OpTable& table);
}  // namespace reference
namespace cpu {
void add_normalize(const OpTable& table);
}

}  // namespace ndtape::detail
