#pragma once

// The families whose headers only declare their functions, so that a program need not parse what it seldom uses. Each
// is defined in the table_*.cpp of its name.

#include "backends/table.hpp"
#include "ndtape/ops/matrices.hpp"
#include "ndtape/ops/ops.hpp"
#include "ndtape/ops/require.hpp"

namespace ndtape::detail {

void add_descriptive_ops(OpTable& table);
void add_matrix_ops(OpTable& table);
void add_signal_ops(OpTable& table);
void add_special_ops(OpTable& table);
void add_vector_ops(OpTable& table);

namespace ops {

inline NDArray array_of(const Operand& x) { return x.array() != nullptr ? *x.array() : scalar(Internals::scalar(x)); }

/// a + share · (b - a), which is exactly `a` at 0 and `b` at 1 even if the other is infinite.
inline NDArray lerp(const NDArray& a, const NDArray& b, const NDArray& share) {
  const NDArray gap = b - a, rest = 1 - share;
  return where(isfinite(gap), where(share < 0.5, a + share * gap, b - rest * gap),
               where(share == 0, a, where(rest == 0, b, a * rest + b * share)));
}

}  // namespace ops
}  // namespace ndtape::detail
