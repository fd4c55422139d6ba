#include <functional>

#include "backends/reference/extended.hpp"
#include "backends/reference/groups.hpp"
#include "backends/reference/kernels.hpp"
#include "ndtape/ops/sums.hpp"

namespace ndtape::detail::reference {
namespace {

/// The element type of a sum or product. Signed and unsigned totals have the same bits.
template <class T> using Total = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

template <class T> Wide<T> widened(T x) { return static_cast<Wide<T>>(x); }  // NOLINT(bugprone-signed-char-misuse)

/// Registers `reduce(T{}, group)`, which returns the group's result.
template <class TypeSet, class F> void add_reduction(const OpTable& table, std::string_view op, TypeSet types, F) {
  add_kernel(table, op, types, []<class T>(T, const KernelCall& call) {
    for_each_group(call.input(0), call.output(), params<ops::ReduceParams>(call).axes,
                   [](const Group& group) { group.set_result(F{}(T{}, group)); });
  });
}

/// The first element that no other beats, or the first NaN, and its position.
template <class T, class Beats> std::pair<T, std::int64_t> best_of(const Group& group, Beats beats) {
  std::pair<T, std::int64_t> best{};
  std::int64_t position = 0;
  group.for_each<T>([&](T x) {
    if (position == 0 || (!is_nan(best.first) && (is_nan(x) || beats(x, best.first)))) best = {x, position};
    ++position;
  });
  return best;
}

template <class T> std::int64_t count_non_zero(const Group& group) {
  std::int64_t count = 0;
  group.for_each<T>([&](T x) { count += x != T{} ? 1 : 0; });
  return count;
}

/// Calls `f(group, exclusive)` for each line along the axis, in the direction of the scan.
void for_each_scan(const KernelCall& call, void (*f)(const Group&, bool)) {
  const auto& p = params<ops::CumSum::Params>(call);
  RawArray input = call.input(0), output = call.output();
  if (p.reverse) {
    for (RawArray* array : {&input, &output}) ops::Flip::view(*array, {p.axis});
  }
  for_each_group(input, output, p.axis, [&](const Group& group) { f(group, p.exclusive); });
}

template <class T> void cumsum(const Group& group, bool exclusive) {
  Wide<T> total{};
  group.map<T, Total<T>>([&](T x) {
    const Wide<T> before = std::exchange(total, total + widened(x));
    return static_cast<Total<T>>(exclusive ? before : total);
  });
}

template <class T> void cumprod(const Group& group, bool exclusive) {
  Extended<T> total(1);
  group.map<T, Total<T>>([&](T x) {
    const Extended<T> before = std::exchange(total, total * Extended<T>(x));
    return static_cast<Total<T>>((exclusive ? before : total).wide());
  });
}

}  // namespace

void add_reductions(const OpTable& table) {
  add_reduction(table, "sum", computed_types, []<class T>(T, const Group& group) {
    Wide<T> total{};
    group.for_each<T>([&](T x) { total += widened(x); });
    return static_cast<Total<T>>(total);
  });
  add_reduction(table, "mean", computed_types, []<class T>(T, const Group& group) {
    using Mean = std::conditional_t<std::is_integral_v<T>, double, T>;
    Wide<Mean> total{};
    group.for_each<T>([&](T x) { total += static_cast<Wide<Mean>>(x); });
    return static_cast<Mean>(total / static_cast<Wide<Real<Mean>>>(group.size()));
  });
  add_reduction(table, "prod", computed_types, []<class T>(T, const Group& group) {
    Extended<T> total(1);
    group.for_each<T>([&](T x) { total = total * Extended<T>(x); });
    return static_cast<Total<T>>(total.wide());
  });
  add_reduction(table, "max", ordered_types,
                []<class T>(T, const Group& g) { return best_of<T>(g, std::greater()).first; });
  add_reduction(table, "min", ordered_types,
                []<class T>(T, const Group& g) { return best_of<T>(g, std::less()).first; });
  add_reduction(table, "argmax", ordered_types,
                []<class T>(T, const Group& g) { return best_of<T>(g, std::greater()).second; });
  add_reduction(table, "argmin", ordered_types,
                []<class T>(T, const Group& g) { return best_of<T>(g, std::less()).second; });
  add_reduction(table, "any", computed_types, []<class T>(T, const Group& g) { return count_non_zero<T>(g) > 0; });
  add_reduction(table, "all", computed_types,
                []<class T>(T, const Group& g) { return count_non_zero<T>(g) == g.size(); });
  add_kernel(table, "cumsum", computed_types,
             []<class T>(T, const KernelCall& call) { for_each_scan(call, cumsum<T>); });
  add_kernel(table, "cumprod", computed_types,
             []<class T>(T, const KernelCall& call) { for_each_scan(call, cumprod<T>); });
}

}  // namespace ndtape::detail::reference
