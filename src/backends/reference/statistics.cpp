// Kernels that pass over each group more than once.

#include "ndtape/ops/statistics.hpp"

#include <cmath>
#include <limits>

#include "backends/reference/groups.hpp"
#include "backends/reference/kernels.hpp"
#include "ndtape/ops/softmax.hpp"

namespace ndtape::detail::reference {
namespace {

template <class T> void spread(const KernelCall& call, bool root) {
  using Exact = Wide<Real<T>>;
  const auto& p = params<ops::Spread::Params>(call);
  for_each_group(call.input(0), call.output(), p.axes, [&](const Group& group) {
    // Measured from the first element, a constant group has exactly no spread.
    const Wide<T> origin = group.size() == 0 ? T{} : element_at<T>(group.input, 0);
    Wide<T> mean{};
    group.for_each<T>([&](Wide<T> x) { mean += x - origin; });
    mean /= static_cast<Exact>(group.size());
    Exact squares = 0;
    group.for_each<T>([&](Wide<T> x) { squares += std::norm(x - origin - mean); });
    const Exact variance = squares / p.divisor(group.size());
    group.set_result(static_cast<Real<T>>(root ? std::sqrt(variance) : variance));
  });
}

/// The sum of exp(x) over a group is exp(`shift`) times `total`.
template <class T> struct Exponentials {
  explicit Exponentials(const Group& group) {
    group.for_each<T>([&](Wide<T> x) { shift = x > shift || is_nan(x) ? x : shift; });
    group.for_each<T>([&](Wide<T> x) { total += std::exp(x - shift); });
  }

  Wide<T> shift = -std::numeric_limits<T>::infinity();
  Wide<T> total = 0;
};

template <class T> void softmax(const KernelCall& call, bool logarithm) {
  for_each_group(call.input(0), call.output(), params<ops::Normalisation::Params>(call).axes, [&](const Group& group) {
    Exponentials<T> sum(group);
    // Nothing but minus infinity gives probabilities of 0.
    if (sum.shift == -std::numeric_limits<T>::infinity()) {
      sum.shift = 0;
      sum.total = 1;
    }
    const Wide<T> log_total = std::log(sum.total);
    group.map<T, T>([&](Wide<T> x) {
      return static_cast<T>(logarithm ? x - sum.shift - log_total : std::exp(x - sum.shift) / sum.total);
    });
  });
}

}  // namespace

void add_mean_square(const OpTable& table) {
  add_kernel(table, "mean_square", float_types, []<class T>(T, const KernelCall& call) {
    for_each_group(call.input(0), call.output(), params<ops::ReduceParams>(call).axes, [](const Group& group) {
      Wide<T> squares = 0;
      group.for_each<T>([&](Wide<T> x) { squares += x * x; });
      group.set_result(static_cast<T>(squares / static_cast<Wide<T>>(group.size())));
    });
  });
}

void add_statistics(const OpTable& table) {
  add_kernel(table, "var", inexact_types, []<class T>(T, const KernelCall& call) { spread<T>(call, false); });
  add_kernel(table, "stddev", inexact_types, []<class T>(T, const KernelCall& call) { spread<T>(call, true); });
  add_kernel(table, "norm2", inexact_types, []<class T>(T, const KernelCall& call) {
    for_each_group(call.input(0), call.output(), params<ops::ReduceParams>(call).axes, [](const Group& group) {
      // The wide type has the range for the square of any T.
      Wide<Real<T>> squares = 0;
      group.for_each<T>([&](Wide<T> x) { squares += std::norm(x); });
      group.set_result(static_cast<Real<T>>(std::sqrt(squares)));
    });
  });
  add_kernel(table, "softmax", float_types, []<class T>(T, const KernelCall& call) { softmax<T>(call, false); });
  add_kernel(table, "log_softmax", float_types, []<class T>(T, const KernelCall& call) { softmax<T>(call, true); });
  add_kernel(table, "logsumexp", float_types, []<class T>(T, const KernelCall& call) {
    for_each_group(call.input(0), call.output(), params<ops::ReduceParams>(call).axes, [](const Group& group) {
      const Exponentials<T> sum(group);
      group.set_result(static_cast<T>(std::isinf(sum.shift) ? sum.shift : sum.shift + std::log(sum.total)));
    });
  });
}

}  // namespace ndtape::detail::reference
