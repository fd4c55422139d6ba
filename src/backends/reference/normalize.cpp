#include "backends/normalize.hpp"

#include <algorithm>
#include <cmath>

#include "backends/dense.hpp"
#include "backends/reference/kernels.hpp"

namespace ndtape::detail::reference {
namespace {

using std::int64_t;

template <class T, class Term> Wide<T> mean_of(int64_t count, const Term& term) {
  Wide<T> total = 0;
  for (int64_t i = 0; i < count; ++i) total += term(i);
  return total / static_cast<Wide<T>>(count);
}

}  // namespace

template <class T> T normalize_row(const T* x, T* y, int64_t count, const NormalizeParams& p) {
  // Measured from the first element, a constant row has exactly no spread.
  const Wide<T> origin = p.centered && count > 0 ? x[0] : 0;
  const Wide<T> mean = p.centered ? mean_of<T>(count, [&](int64_t i) { return x[i] - origin; }) : 0;
  const auto deviation = [&](int64_t i) { return x[i] - origin - mean; };
  const Wide<T> spread = mean_of<T>(count, [&](int64_t i) { return deviation(i) * deviation(i); }) + p.epsilon;
  const Wide<T> scale = spread == 0 ? 0 : 1 / std::sqrt(spread);
  for (int64_t i = 0; i < count; ++i) y[i] = static_cast<T>(deviation(i) * scale);
  return static_cast<T>(scale);
}

template <class T> void normalize_row_gradient(const T* g, const T* y, T scale, T* out, int64_t count, bool centered) {
  if (std::all_of(g, g + count, [](T x) { return x == 0; })) {
    std::fill_n(out, count, T{0});
    return;
  }
  const Wide<T> mean = centered ? mean_of<T>(count, [&](int64_t i) { return g[i]; }) : 0;
  const Wide<T> along = mean_of<T>(count, [&](int64_t i) { return Wide<T>{g[i]} * y[i]; });
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<T>((g[i] - mean - y[i] * along) * scale);
}

template float normalize_row(const float*, float*, int64_t, const NormalizeParams&);
template double normalize_row(const double*, double*, int64_t, const NormalizeParams&);
template void normalize_row_gradient(const float*, const float*, float, float*, int64_t, bool);
template void normalize_row_gradient(const double*, const double*, double, double*, int64_t, bool);

namespace {

void normalize_channels(const KernelCall& call) {
  ops::compute_with_ops(call, [&](Inputs x) -> ops::Arrays {
    const auto& p = params<ops::ChannelParams>(call);
    if (call.num_outputs() == 1) return {ops::NormalizedChannels(x[0], p).result(x[1], x[2])};
    return ops::NormalizedChannels(x[1], p).gradients(x[0], x[2]);
  });
}

}  // namespace

void add_normalize(const OpTable& table) {
  for (const std::string_view op : {ops::NormalizeChannels::name, ops::NormalizeChannelsGradient::name})
    add_untyped_kernel(table, op, float_types, normalize_channels);
  add_kernel(table, "normalize_rows", float_types, []<class T>(T, const KernelCall& call) {
    const Dense<T> x(call, 0);
    const int64_t count = call.output().shape[1];
    for (int64_t row = 0, first = 0; row < call.output().shape[0]; ++row, first += count) {
      call.output(1).data<T>()[row] =
          normalize_row(x.begin() + first, call.output().data<T>() + first, count, params<NormalizeParams>(call));
    }
  });
  add_kernel(table, "normalize_rows_gradient", float_types, []<class T>(T, const KernelCall& call) {
    const Dense<T> g(call, 0), y(call, 1), scales(call, 2);
    const int64_t count = call.output().shape[1];
    for (int64_t row = 0, first = 0; row < call.output().shape[0]; ++row, first += count) {
      normalize_row_gradient(g.begin() + first, y.begin() + first, scales[row], call.output().data<T>() + first, count,
                             params<NormalizeParams>(call).centered);
    }
  });
}

}  // namespace ndtape::detail::reference
