// Each reduction, as passes over a panel.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/loops/panel.hpp"
#include "backends/dense.hpp"
#include "ndtape/ops/softmax.hpp"
#include "ndtape/ops/statistics.hpp"
#include "runtime/visit_dtype.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;

// Sums are taken in T. The rare group whose sum overflows, or whose squares underflow, is summed again after scaling
// by this power of two or its inverse, which brings any such group well into range.
template <class T> constexpr T rescaling = static_cast<T>(sizeof(T) == 4 ? 0x1p90 : 0x1p600);
/// A sum of squares from here on has lost nothing that matters to underflow.
template <class T> constexpr T least_safe_squares = static_cast<T>(sizeof(T) == 4 ? 0x1p-80 : 0x1p-900);

template <class T> bool is_finite(T x) { return std::abs(x) <= std::numeric_limits<T>::max(); }

/// Whether every total is finite and at least `least`.
template <class T> bool all_in_range(const PerGroup<T>& totals, int64_t groups, T least) {
  // A count, unlike an early return, lets the compiler use vectors.
  int outside = 0;
  for (int64_t g = 0; g < groups; ++g) outside += (totals[g] < least ? 1 : 0) + (is_finite(totals[g]) ? 0 : 1);
  return outside == 0;
}

template <class T>
void reduce(const KernelCall& call, const Axes& axes, Reading reading, FunctionRef<void(Panel<T>&)> f) {
  const RawArray& input = call.input(0);
  if (input.size == 0) {
    const bool computes_in_own_dtype = call_of(call).op.kernel(Backend::reference, input.dtype) != nullptr;
    return run_on_reference(call, computes_in_own_dtype ? input.dtype : dtype_of<T>);
  }
  for_each_panel<T>(input, call.output(), axes, reading, f);
}

const Axes& reduced_axes(const KernelCall& call) { return params<ops::ReduceParams>(call).axes; }

/// The result of a pass over an input that is one short run and one group, which needs no plan; otherwise NaN.
template <class T> [[gnu::always_inline]] inline T fold_if_small(const Call& call, Pass<T> Passes<T>::*pass) {
  const RawArray& input = raw(call.inputs[0]);
  const Passes<T>& all = passes<T>();
  T result = std::numeric_limits<T>::quiet_NaN();
  if (input.dtype == dtype_of<T> && input.contiguous && raw(call.outputs[0]).size == 1 && input.size > 0 &&
      input.size <= all.block) {
    (all.*pass).along({input.data<T>(), 0, 1, input.size}, {}, &result);
  }
  return result;
}

template <class T> T divided(T total, double divisor) { return static_cast<T>(total / divisor); }

template <class T> [[gnu::noinline]] void sum_any(const KernelCall& call, bool mean) {
  reduce<T>(call, reduced_axes(call), Reading::once, [&](Panel<T>& panel) {
    const double divisor = mean ? static_cast<double>(panel.count()) : 1;
    PerGroup<T> totals;
    panel.fold(passes<T>().sum, {}, totals);
    if (all_in_range(totals, panel.groups(), std::numeric_limits<T>::lowest())) {
      if (!mean) return panel.write([&](int64_t g) { return totals[g]; });
      return panel.write([&](int64_t g) { return divided(totals[g], divisor); });
    }
    PerGroup<T> scales;
    for (int64_t g = 0; g < panel.groups(); ++g) scales[g] = is_finite(totals[g]) ? 1 : 1 / rescaling<T>;
    panel.fold(passes<T>().deviations, {.scale = scales.data()}, totals);
    panel.write([&](int64_t g) { return divided(totals[g], divisor) / scales[g]; });
  });
}

template <class T, bool Mean> void sum(const KernelCall& call) {
  const T total = fold_if_small(call_of(call), &Passes<T>::sum);
  if (!is_finite(total)) return sum_any<T>(call, Mean);
  *call.output().data<T>() = Mean ? divided(total, static_cast<double>(call.input(0).size)) : total;
}

template <class T, Pass<T> Passes<T>::*Extreme> void extreme(const KernelCall& call) {
  if (const T best = fold_if_small(call_of(call), Extreme); !std::isnan(best)) {
    *call.output().data<T>() = best;
    return;
  }
  reduce<T>(call, reduced_axes(call), Reading::once, [](Panel<T>& panel) {
    PerGroup<T> best;
    panel.fold(passes<T>().*Extreme, {}, best);
    panel.write([&](int64_t g) { return best[g]; });
  });
}

template <class T, Pass<T> Passes<T>::*Extreme> void position_of_extreme(const KernelCall& call) {
  reduce<T>(call, reduced_axes(call), Reading::for_positions, [](Panel<T>& panel) {
    PerGroup<T> best;
    PerGroup<int64_t> positions;
    panel.fold(passes<T>().*Extreme, {}, best);
    panel.find(best, positions);
    panel.write([&](int64_t g) { return positions[g]; });
  });
}

/// Multiplies in the type Wide. Returns false if some product may have left the range on the way to one that has not.
template <class T, class Wide> bool try_products(const KernelCall& call) {
  std::atomic<bool> sound = true;
  reduce<Wide>(call, reduced_axes(call), Reading::repeatedly, [&](Panel<Wide>& panel) {
    PerGroup<Wide> products, growths;
    panel.fold(passes<Wide>().product, {}, products);
    panel.fold(passes<Wide>().growth, {}, growths);
    for (int64_t g = 0; g < panel.groups(); ++g) {
      // What underflow has lost, the other factors can at most multiply by their growth.
      const Wide size = std::max<Wide>(std::abs(products[g]), std::numeric_limits<T>::min());
      if (!(growths[g] * std::numeric_limits<Wide>::min() <= size && is_finite(growths[g]))) sound = false;
    }
    panel.write([&](int64_t g) { return static_cast<T>(products[g]); });
  });
  return sound;
}

template <class T> void product(const KernelCall& call) {
  const bool done =
      call.input(0).size > 0 && (try_products<T, T>(call) || (sizeof(T) == 4 && try_products<T, double>(call)));
  if (!done) run_on_reference(call, dtype_of<T>);
}

/// Writes each group's sum of squares over `divisor`, or the root of that. The squares are of the distances from the
/// group's mean if `centred`, and otherwise from zero.
template <class T> void write_squares(Panel<T>& panel, bool centred, double divisor, bool root) {
  const int64_t groups = panel.groups();
  PerGroup<T> origins, offsets, scales, totals;
  GroupValues<T> values;
  if (centred) {
    // Measured from its first element, a constant group has exactly no spread, and a large mean costs no digits.
    panel.first_elements(origins);
    values = {.origin = origins.data()};
  }
  const auto sum_squares = [&] {
    if (centred) {
      panel.fold(passes<T>().deviations, {values.origin, values.scale}, offsets);
      const auto count = static_cast<T>(panel.count());
      for (int64_t g = 0; g < groups; ++g) offsets[g] /= count;
      values.offset = offsets.data();
    }
    panel.fold(passes<T>().squares, values, totals);
  };
  sum_squares();
  if (all_in_range(totals, groups, least_safe_squares<T>)) {
    if (root) return panel.write([&](int64_t g) { return std::sqrt(divided(totals[g], divisor)); });
    return panel.write([&](int64_t g) { return divided(totals[g], divisor); });
  }
  for (int64_t g = 0; g < groups; ++g) {
    // Tiny squares around an origin that is not small come from a constant group.
    const bool tiny = totals[g] < least_safe_squares<T> && (!centred || std::abs(origins[g]) < 1);
    scales[g] = tiny ? rescaling<T> : is_finite(totals[g]) ? 1 : 1 / rescaling<T>;
  }
  values.scale = scales.data();
  sum_squares();
  panel.write([&](int64_t g) {
    const double scaled = totals[g] / divisor;
    return root ? std::sqrt(static_cast<T>(scaled)) / scales[g] : static_cast<T>(scaled / scales[g] / scales[g]);
  });
}

template <class T, bool Root> void spread(const KernelCall& call) {
  const auto& p = params<ops::Spread::Params>(call);
  reduce<T>(call, p.axes, Reading::repeatedly,
            [&](Panel<T>& panel) { write_squares(panel, true, p.divisor(panel.count()), Root); });
}

template <class T> void mean_square(const KernelCall& call) {
  reduce<T>(call, reduced_axes(call), Reading::once,
            [](Panel<T>& panel) { write_squares(panel, false, static_cast<double>(panel.count()), false); });
}

template <class T> void norm2(const KernelCall& call) {
  reduce<T>(call, reduced_axes(call), Reading::once, [](Panel<T>& panel) { write_squares(panel, false, 1, true); });
}

/// Whether a group with this maximum has nothing but minus infinity, which gives probabilities of 0.
template <class T> bool is_masked(T largest) { return largest == -std::numeric_limits<T>::infinity(); }

template <class T> void softmax(const KernelCall& call) {
  reduce<T>(call, params<ops::Normalisation::Params>(call).axes, Reading::through_exp, [](Panel<T>& panel) {
    const Passes<T>& all = passes<T>();
    PerGroup<T> shifts, totals;
    panel.fold(all.max, {}, shifts);
    for (int64_t g = 0; g < panel.groups(); ++g) shifts[g] = is_masked(shifts[g]) ? 0 : shifts[g];
    // Exponentials that cannot be kept are computed twice.
    const bool kept = panel.try_replace(all.scaled_exponential, {.origin = shifts.data()});
    panel.fold(kept ? all.sum : all.exponentials, {.origin = shifts.data()}, totals);
    for (int64_t g = 0; g < panel.groups(); ++g) totals[g] = 1 / (totals[g] == 0 ? 1 : totals[g]);
    panel.map(kept ? all.scaled : all.scaled_exponential, {.origin = shifts.data(), .scale = totals.data()});
  });
}

/// The logarithm of the sum of exp(x) over a group is its shift plus its rest.
template <class T> struct LogSum {
  explicit LogSum(Panel<T>& panel) {
    panel.fold(passes<T>().max, {}, shifts);
    panel.fold(passes<T>().exponentials, {.origin = shifts.data()}, rests);
    passes<T>().take_logarithms(rests.data(), panel.groups());
  }

  PerGroup<T> shifts, rests;
};

template <class T> void log_softmax(const KernelCall& call) {
  reduce<T>(call, params<ops::Normalisation::Params>(call).axes, Reading::through_exp, [](Panel<T>& panel) {
    LogSum<T> sums(panel);
    for (int64_t g = 0; g < panel.groups(); ++g) {
      if (is_masked(sums.shifts[g])) sums.shifts[g] = sums.rests[g] = 0;
    }
    panel.map(passes<T>().shifted, {.origin = sums.shifts.data(), .offset = sums.rests.data()});
  });
}

template <class T> void logsumexp(const KernelCall& call) {
  reduce<T>(call, reduced_axes(call), Reading::through_exp, [](Panel<T>& panel) {
    const LogSum<T> sums(panel);
    panel.write([&](int64_t g) { return sums.shifts[g] + (std::isinf(sums.shifts[g]) ? 0 : sums.rests[g]); });
  });
}

}  // namespace

void add_mean_square(const OpTable& table) {
  for_each_type(float_types,
                [&]<class T>(T) { table.add_converting_kernel("mean_square", dtype_of<T>, mean_square<T>); });
}

void add_reductions(const OpTable& table) {
  for_each_type(float_types, [&]<class T>(T) {
    const std::pair<std::string_view, Kernel> kernels[] = {
        {"sum", sum<T, false>},
        {"mean", sum<T, true>},
        {"prod", product<T>},
        {"max", extreme<T, &Passes<T>::max>},
        {"min", extreme<T, &Passes<T>::min>},
        {"argmax", position_of_extreme<T, &Passes<T>::max>},
        {"argmin", position_of_extreme<T, &Passes<T>::min>},
        {"var", spread<T, false>},
        {"stddev", spread<T, true>},
        {"norm2", norm2<T>},
        {"softmax", softmax<T>},
        {"log_softmax", log_softmax<T>},
        {"logsumexp", logsumexp<T>},
    };
    for (const auto& [op, kernel] : kernels) table.add_converting_kernel(op, dtype_of<T>, kernel);
  });
  for_each_type(boolean_types + integer_types, [&]<class T>(T) {
    table.add_kernel("mean", Backend::cpu, dtype_of<T>, sum<double, true>);
    // A double holds these exactly.
    if constexpr (sizeof(T) < 8) {
      using Exact = std::conditional_t<sizeof(T) < 4, float, double>;
      table.add_kernel("argmax", Backend::cpu, dtype_of<T>, position_of_extreme<Exact, &Passes<Exact>::max>);
      table.add_kernel("argmin", Backend::cpu, dtype_of<T>, position_of_extreme<Exact, &Passes<Exact>::min>);
    }
  });
}

}  // namespace ndtape::detail::cpu
