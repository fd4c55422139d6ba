#include "ndtape/ops/resampling.hpp"

#include "backends/reference/kernels.hpp"
#include "backends/taps.hpp"

namespace ndtape::detail::reference {

void add_resampling(const OpTable& table) {
  add_kernel(table, "mix_cells", inexact_types, []<class T>(T, const KernelCall& call) {
    const TapRows matrix(call);
    const Dense<T> x(call, 0);
    T* out = call.output().data<T>();
    for (std::int64_t slab = 0; slab < matrix.outer; ++slab) {
      for (std::int64_t row = 0; row < matrix.rows; ++row) {
        for (std::int64_t i = 0; i < matrix.inner; ++i) {
          Wide<T> total = matrix.taps_of(row).empty() ? Wide<T>{} : -Wide<T>{};
          for (const auto [cell, weight] : matrix.taps_of(row))
            total += Wide<T>(x[(slab * matrix.cells + cell) * matrix.inner + i]) * static_cast<Wide<Real<T>>>(weight);
          *out++ = static_cast<T>(total);
        }
      }
    }
  });
}

}  // namespace ndtape::detail::reference
