// Running sums. Floats are summed in doubles, in blocks, so that a long sum loses few digits.

#include <algorithm>
#include <atomic>
#include <cmath>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/dense.hpp"
#include "ndtape/ops/sums.hpp"
#include "runtime/visit_dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/scans.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

template <class T> struct RunningSums {
  using Sum = std::conditional_t<std::is_integral_v<T>, T, double>;
  static constexpr int64_t block = 128, most_columns = 1024;

  /// Of one line, whose elements are `Step` apart. Returns the total.
  template <int Step> static Sum along(const T* x, T* y, int64_t count) {
    Sum base = 0;
    for (int64_t first = 0; first < count; first += block) {
      const int64_t end = std::min(first + block, count);
      Sum recent = first == 0 ? -Sum{0} : 0, start = first == 0 ? -Sum{0} : base;
      int64_t i = first;
      // Only one addition in four waits for the one before.
      for (; i + 4 <= end; i += 4) {
        const Sum a = x[i * Step], b = a + x[(i + 1) * Step], c = b + x[(i + 2) * Step], d = c + x[(i + 3) * Step];
        const Sum before = start + recent;
        y[i * Step] = static_cast<T>(before + a);
        y[(i + 1) * Step] = static_cast<T>(before + b);
        y[(i + 2) * Step] = static_cast<T>(before + c);
        y[(i + 3) * Step] = static_cast<T>(before + d);
        recent += d;
      }
      for (; i < end; ++i) y[i * Step] = static_cast<T>(start + (recent += x[i * Step]));
      base = start + recent;
    }
    return base;
  }

  /// Of adjacent lines. Returns a number that is finite if all totals are.
  static Sum across(const T* x, T* y, int64_t count, int64_t step, int64_t columns) {
    HWY_ALIGN Sum bases[most_columns], recent[most_columns];
    std::fill_n(bases, columns, -Sum{0});
    for (int64_t first = 0; first < count; first += block) {
      std::fill_n(recent, columns, -Sum{0});
      for (int64_t i = first; i < std::min(first + block, count); ++i) {
        const T* HWY_RESTRICT from = x + i * step;
        T* HWY_RESTRICT to = y + i * step;
        for (int64_t j = 0; j < columns; ++j) to[j] = static_cast<T>(bases[j] + (recent[j] += from[j]));
      }
      for (int64_t j = 0; j < columns; ++j) bases[j] += recent[j];
    }
    Sum probe = 0;
    for (int64_t j = 0; j < columns; ++j) probe += bases[j] * 0;
    return probe;
  }

  static void run(const KernelCall& call) {
    const auto& p = params<ops::CumSum::Params>(call);
    const RawArray& out = call.output();
    const NDArray input = dense_input(call, 0, out.dtype);
    const int64_t length = out.shape[p.axis], inner = contiguous_strides(out.shape)[p.axis];
    const int64_t step = p.reverse ? -inner : inner, pieces = (inner - 1) / most_columns + 1,
                  count = length - (p.exclusive ? 1 : 0);
    std::atomic<bool> finite = true;
    share_work(
        out.size / length / inner * pieces, length * std::min(inner, most_columns), [&](int64_t begin, int64_t end) {
          for (int64_t piece = begin; piece < end; ++piece) {
            const int64_t column = piece % pieces * most_columns, columns = std::min(most_columns, inner - column);
            const int64_t first = (piece / pieces * length + (p.reverse ? length - 1 : 0)) * inner + column;
            const T* const x = raw(input).data<T>() + first;
            T* y = out.data<T>() + first;
            if (p.exclusive) std::fill_n(y, columns, T{0});
            if (count == 0) continue;
            if (p.exclusive) y += step;
            const Sum total = inner > 1   ? across(x, y, count, step, columns)
                              : p.reverse ? along<-1>(x, y, count)
                                          : along<1>(x, y, count);
            if (std::is_same_v<T, double> && !std::isfinite(total)) finite = false;
          }
        });
    // A sum of doubles may have overflowed on the way only.
    if (!finite) run_on_reference(call);
  }
};

void running_sums(const KernelCall& call) {
  const DType dtype = call.output().dtype;
  if (is_integer(dtype)) return RunningSums<std::uint64_t>::run(call);
  dtype == DType::float32 ? RunningSums<float>::run(call) : RunningSums<double>::run(call);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(running_sums);

void add_scans(const OpTable& table) {
  for_each_type(ordered_types, [&]<class T>(T) {
    table.add_kernel("cumsum", Backend::cpu, dtype_of<T>, [](const KernelCall& call) {
      HWY_DYNAMIC_DISPATCH(running_sums)(call);
    });
  });
}

}  // namespace ndtape::detail::cpu
#endif
