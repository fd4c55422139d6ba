// Reductions of integers and booleans. Their order does not matter, so the compiler vectorises plain loops.

#include <algorithm>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/loops/panel.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/dense.hpp"
#include "ndtape/ops/reduction.hpp"
#include "runtime/visit_dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/integer_reductions.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

template <class T> struct Combinations {
  using Bits = std::make_unsigned_t<T>;
  static HWY_INLINE T sum(T a, T b) { return static_cast<T>(static_cast<Bits>(a) + static_cast<Bits>(b)); }
  static HWY_INLINE T product(T a, T b) { return static_cast<T>(static_cast<Bits>(a) * static_cast<Bits>(b)); }
  static HWY_INLINE T larger(T a, T b) { return a > b ? a : b; }
  static HWY_INLINE T smaller(T a, T b) { return a < b ? a : b; }
};

template <class T, T (*Combine)(T, T), T Identity> struct Folds {
  static void along(const GroupTile<T>& tile, const GroupValues<T>&, T* results) {
    const auto [data, stride, groups, count] = tile;
    for (int64_t group = 0; group < groups; ++group) {
      T total = Identity;
      HWY_UNROLL(4)
      for (int64_t i = 0; i < count; ++i) total = Combine(total, data[group * stride + i]);
      results[group] = total;
    }
  }
  static void across(const GroupTile<T>& tile, const GroupValues<T>&, T* results) {
    const auto [data, stride, groups, count] = tile;
    if (results != data) std::copy_n(data, groups, results);
    for (int64_t i = 1; i < count; ++i) {
      T* HWY_RESTRICT totals = results;
      const T* HWY_RESTRICT row = data + i * stride;
      for (int64_t group = 0; group < groups; ++group) totals[group] = Combine(totals[group], row[group]);
    }
  }
  static constexpr Pass<T> pass{along, across, across};
};

template <class T> void fold(const KernelCall& call, const Pass<T>& pass, Reading reading = Reading::once) {
  for_each_panel<T>(call.input(0), call.output(), params<ops::ReduceParams>(call).axes, reading, [&](Panel<T>& panel) {
    PerGroup<T> results;
    panel.fold(pass, {}, results);
    visit_dtype(boolean_types + integer_types, call.output().dtype,
                [&]<class Out>(Out) { panel.write([&](int64_t g) { return static_cast<Out>(results[g]); }); });
  });
}

template <class T> void fold_extreme(const KernelCall& call, bool largest, Reading reading = Reading::once) {
  using Limits = std::numeric_limits<T>;
  fold(call,
       largest ? Folds<T, Combinations<T>::larger, Limits::min()>::pass
               : Folds<T, Combinations<T>::smaller, Limits::max()>::pass,
       reading);
}

void reduce(const KernelCall& call, IntegerReduction kind) {
  using enum IntegerReduction;
  const DType dtype = call.input(0).dtype;
  if (kind == sum) return fold(call, Folds<int64_t, Combinations<int64_t>::sum, 0>::pass);
  if (kind == prod) return fold(call, Folds<int64_t, Combinations<int64_t>::product, 1>::pass);
  if (kind == any || kind == all || dtype == DType::boolean)
    return fold_extreme<std::uint8_t>(call, kind == any || kind == max, Reading::as_booleans);
  if (dtype == DType::uint8) return fold_extreme<std::uint8_t>(call, kind == max);
  if (dtype == DType::uint32 || dtype == DType::int64) return fold_extreme<int64_t>(call, kind == max);
  fold_extreme<std::int32_t>(call, kind == max);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(reduce);

namespace {

template <IntegerReduction Kind> void kernel(const KernelCall& call) {
  // Halves are the only inputs that arrive in another dtype than the op computes in.
  if (call.input(0).size == 0)
    return run_on_reference(call, is_half(call.input(0).dtype) ? DType::float32 : call.input(0).dtype);
  HWY_DYNAMIC_DISPATCH(reduce)(call, Kind);
}

}  // namespace

void add_integer_reductions(const OpTable& table) {
  using enum IntegerReduction;
  for_each_type(ordered_types, [&]<class T>(T) {
    table.add_converting_kernel("any", dtype_of<T>, kernel<any>);
    table.add_converting_kernel("all", dtype_of<T>, kernel<all>);
    if (!std::is_integral_v<T>) return;
    table.add_kernel("sum", Backend::cpu, dtype_of<T>, kernel<sum>);
    table.add_kernel("prod", Backend::cpu, dtype_of<T>, kernel<prod>);
    if (std::is_same_v<T, std::uint64_t>) return;
    table.add_kernel("max", Backend::cpu, dtype_of<T>, kernel<max>);
    table.add_kernel("min", Backend::cpu, dtype_of<T>, kernel<min>);
  });
}

}  // namespace ndtape::detail::cpu
#endif
