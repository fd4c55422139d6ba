#include "backends/taps.hpp"

#include <numeric>

#include "ndtape/ops/resampling.hpp"

namespace ndtape::detail {

TapRows::TapRows(const KernelCall& call) {
  const auto& p = params<ops::MixCells::Params>(call);
  const RawArray& out = call.output();
  cells = call.input(0).shape[p.axis];
  rows = out.shape[p.axis];
  inner = contiguous_strides(out.shape)[p.axis];
  outer = out.size / rows / inner;

  const Dense<std::int64_t> given(call, 1);
  const Dense<double> weights(call, 2);
  const std::int64_t width = call.input(1).shape[1], limit = p.spread_over ? rows : cells;
  const auto for_each_tap = [&](const auto& f) {
    for (std::int64_t i = 0; i < call.input(1).size; ++i) {
      if (given[i] < 0 || given[i] >= limit) refuse("cell {} is out of range for {} cells", given[i], limit);
      if (weights[i] != 0)
        p.spread_over ? f(given[i], Tap{i / width, weights[i]}) : f(i / width, Tap{given[i], weights[i]});
    }
  };
  // A counting sort. Placing the taps moves each row's start, kept one place late, to that of the next.
  starts_.resize(rows + 2);
  for_each_tap([&](std::int64_t row, Tap) { ++starts_[row + 2]; });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  taps_.resize(starts_.back());
  for_each_tap([&](std::int64_t row, Tap tap) { taps_[starts_[row + 1]++] = tap; });
}

}  // namespace ndtape::detail
