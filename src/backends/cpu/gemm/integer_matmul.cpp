// Products of integer matrices, in arithmetic that wraps.

#include <algorithm>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/dense.hpp"
#include "backends/matmul_loop.hpp"
#include "runtime/visit_dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/integer_matmul.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

/// Writes some rows of c. Four terms at a time are added to a stretch of a row that stays in the first-level cache.
template <class U> void multiply_rows(const U* a, const U* b, U* c, int64_t rows, int64_t n, int64_t k) {
  constexpr int64_t width = 1024, depth = 64;
  if (n == 1) {
    for (int64_t i = 0; i < rows; ++i) {
      U total = 0;
      for (int64_t l = 0; l < k; ++l) total += a[i * k + l] * b[l];
      c[i] = total;
    }
    return;
  }
  std::fill_n(c, rows * n, 0);
  for (int64_t column = 0; column < n; column += width) {
    const int64_t columns = std::min(width, n - column);
    for (int64_t first = 0; first < k; first += depth) {
      for (int64_t i = 0; i < rows; ++i) {
        U* HWY_RESTRICT sums = c + i * n + column;
        const U* HWY_RESTRICT x = a + i * k;
        for (int64_t l = first, end = std::min(first + depth, k); l < end; l += end - l >= 4 ? 4 : 1) {
          const U* HWY_RESTRICT y = b + l * n + column;
          if (end - l >= 4) {
            for (int64_t j = 0; j < columns; ++j)
              sums[j] += x[l] * y[j] + x[l + 1] * y[n + j] + x[l + 2] * y[2 * n + j] + x[l + 3] * y[3 * n + j];
          } else {
            for (int64_t j = 0; j < columns; ++j) sums[j] += x[l] * y[j];
          }
        }
      }
    }
  }
}

template <class U> void multiply_as(const KernelCall& call) {
  const RawArray& out = call.output();
  const DType dtype = item_size(out.dtype) == sizeof(U) ? out.dtype : dtype_of<U>;
  const NDArray a = dense_input(call, 0, dtype), b = dense_input(call, 1, dtype);
  const NDArray c = dtype == out.dtype ? call_of(call).outputs[0] : allocate(out.shape, dtype);
  const MatmulLoop p(raw(a), raw(b));
  share_work(p.batch.size() * p.m, p.n * p.k / 8 + 1, [&](int64_t begin, int64_t end) {
    int64_t start = begin / p.m * p.m;
    p.batch.for_each(begin / p.m, (end - 1) / p.m + 1, [&](const auto& at) {
      const int64_t first = std::max<int64_t>(begin - start, 0), rows = std::min(end - start, p.m) - first;
      multiply_rows(&element_at<U>(raw(a).bytes(), at[1]) + first * p.k, &element_at<U>(raw(b).bytes(), at[2]),
                    &element_at<U>(raw(c).bytes(), at[0]) + first * p.n, rows, p.n, p.k);
      start += p.m;
    });
  });
  if (dtype != out.dtype) copy_elements(out, raw(c));
}

void multiply_integers(const KernelCall& call) {
  if (call.input(0).size == 0) return run_on_reference(call);
  item_size(call.output().dtype) == 8 ? multiply_as<std::uint64_t>(call) : multiply_as<std::uint32_t>(call);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(multiply_integers);

void add_integer_matmul(const OpTable& table) {
  for_each_type(integer_types, [&]<class T>(T) {
    table.add_kernel("matmul", Backend::cpu, dtype_of<T>, [](const KernelCall& call) {
      HWY_DYNAMIC_DISPATCH(multiply_integers)(call);
    });
  });
}

}  // namespace ndtape::detail::cpu
#endif
