#include <algorithm>
#include <limits>

#include "backends/cpu/conv/columns.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/dense.hpp"
#include "backends/windows.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;

/// The first tap of a window that lies inside the plane, or -1.
int64_t first_cell(const Windows& windows, int64_t window) {
  int64_t cell = -1;
  for (int64_t tap = 0; cell < 0 && tap < windows.taps(); ++tap) cell = windows.cell(window, tap);
  return cell;
}

template <class T> void window_max(const KernelCall& call) {
  constexpr T lowest = -std::numeric_limits<T>::infinity();
  const auto& p = params<PoolWindowParams>(call);
  const Windows windows(p, call.input(0).shape, call.output().shape, p.kernel);
  const Dense<T> x(call, 0);
  const int64_t taps = windows.taps(), count = windows.count();
  const int64_t width = std::min(count, std::max<int64_t>(4096 / taps, 16)), stride = row_stride_for<T>(width);
  share_work(call.output().size / count, count * taps, [&](int64_t begin, int64_t end) {
    const Buffer<T> matrix({taps, stride}), largest({stride}), which({stride});
    const Buffer<std::uint64_t> by_window({width}), by_tap({taps});
    for (int64_t tap = 0; tap < taps; ++tap)
      by_tap[tap] = static_cast<std::uint64_t>(windows.unchecked_cell(0, tap)) - windows.unchecked_cell(0, 0);
    for (int64_t first = 0; first < count; first += width) {
      const WindowTile tile(windows, first, std::min(width, count - first));
      std::fill(matrix.begin(), matrix.end(), lowest);
      for (int64_t i = 0; i < tile.count; ++i) by_window[i] = windows.unchecked_cell(first + i, 0);
      for (int64_t plane = begin; plane < end; ++plane) {
        column_loops<T>().gather(tile, 1, x.begin() + plane * tile.cells, matrix.begin(), stride);
        column_loops<T>().largest_rows(taps, tile.count, matrix.begin(), stride, largest.begin(), which.begin());
        std::copy_n(largest.begin(), tile.count, call.output(0).data<T>() + plane * count + first);
        int64_t* const positions = call.output(1).data<int64_t>() + plane * count + first;
        for (int64_t i = 0, size = tile.count; i < size; ++i) {
          // Minus infinity may be the padding.
          positions[i] = largest[i] == lowest ? first_cell(windows, first + i)
                                              : static_cast<int64_t>(by_window[i] + by_tap[static_cast<int>(which[i])]);
        }
      }
    }
  });
}

}  // namespace

void add_pooling(const OpTable& table) {
  table.add_kernel("window_max", Backend::cpu, DType::float32, window_max<float>);
  table.add_kernel("window_max", Backend::cpu, DType::float64, window_max<double>);
}

}  // namespace ndtape::detail::cpu
