#include <algorithm>

#include "backends/cpu/gemm/quantized.hpp"
#include "backends/matmul_loop.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int32_t, std::int64_t;

/// Each thread packs the columns that it multiplies, so sharing the rows pays only where they are many.
void share_product(const ByteProduct& p) {
  const bool by_rows = p.m >= 256 || p.n <= byte_tile_columns;
  const int64_t size = by_rows ? p.m : p.n, unit = by_rows ? byte_tile_rows : byte_tile_columns;
  const int64_t cost = unit * p.k * (by_rows ? p.n : p.m + byte_tile_rows) / byte_products_per_addition;
  share_work((size - 1) / unit + 1, cost, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * unit, count = std::min(end * unit, size) - first;
    byte_gemm(by_rows ? p.block(first, count, 0, p.n) : p.block(0, p.m, first, count));
  });
}

void quantized_matmul(const KernelCall& call) {
  if (call.input(0).size == 0) return run_on_reference(call);
  const ByteOperand a(call, 0), b(call, 1);
  const MatmulLoop p(a.elements(), b.elements());
  auto* const c = call.output().data<int32_t>();
  if (b.elements().size == p.k * p.n)
    return share_product({call.output().size / p.n, p.n, p.k, a.matrix(0, p.k), b.matrix(0, p.n), c, p.n});
  // The loop's offsets count the operands' bytes, and so the output's elements.
  p.batch.for_each([&](const auto& at) {
    share_product({p.m, p.n, p.k, a.matrix(at[1], p.k), b.matrix(at[2], p.n), c + at[0], p.n});
  });
}

}  // namespace

void add_quantized_matmul(const OpTable& table) {
  for (const DType dtype : {DType::int8, DType::uint8})
    table.add_kernel("quantized_matmul", Backend::cpu, dtype, quantized_matmul);
}

}  // namespace ndtape::detail::cpu
