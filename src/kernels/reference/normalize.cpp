#include "kernels/normalize.hpp"

#include <cmath>

#include "kernels/dense.hpp"
#include "kernels/reference/kernels.hpp"

namespace ndtape::detail::reference {
namespace {

using std::int64_t;

template <class T, class Term> Wide<T> mean_of(int64_t first, int64_t count, const Term& term) {
  Wide<T> total = 0;
  for (int64_t i = first; i < first + count; ++i) total += term(i);
  return total / static_cast<Wide<T>>(count);
}

}  // namespace

void add_normalize(const OpTable& table) {
  add_kernel(table, "normalize_rows", float_types, []<class T>(T, const KernelCall& call) {
    const auto& p = params<NormalizeParams>(call);
    const Dense<T> x(call, 0);
    const int64_t count = call.output().shape[1];
    for (int64_t row = 0, first = 0; row < call.output().shape[0]; ++row, first += count) {
      const Wide<T> mean = p.centered ? mean_of<T>(first, count, [&](int64_t i) { return x[i]; }) : 0;
      const auto square = [&](int64_t i) { return (x[i] - mean) * (x[i] - mean); };
      const Wide<T> scale = 1 / std::sqrt(mean_of<T>(first, count, square) + p.epsilon);
      for (int64_t i = first; i < first + count; ++i)
        call.output().data<T>()[i] = static_cast<T>((x[i] - mean) * scale);
      call.output(1).data<T>()[row] = static_cast<T>(scale);
    }
  });
  add_kernel(table, "normalize_rows_gradient", float_types, []<class T>(T, const KernelCall& call) {
    const Dense<T> g(call, 0), y(call, 1), scales(call, 2);
    const int64_t count = call.output().shape[1];
    for (int64_t row = 0, first = 0; row < call.output().shape[0]; ++row, first += count) {
      const bool centered = params<NormalizeParams>(call).centered;
      const Wide<T> mean = centered ? mean_of<T>(first, count, [&](int64_t i) { return g[i]; }) : 0;
      const Wide<T> along = mean_of<T>(first, count, [&](int64_t i) { return Wide<T>{g[i]} * y[i]; });
      for (int64_t i = first; i < first + count; ++i)
        call.output().data<T>()[i] = static_cast<T>((g[i] - mean - y[i] * along) * scales[row]);
    }
  });
}

}  // namespace ndtape::detail::reference
