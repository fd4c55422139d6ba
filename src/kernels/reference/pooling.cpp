#include "kernels/pooling.hpp"

#include <algorithm>
#include <limits>

#include "kernels/dense.hpp"
#include "kernels/reference/kernels.hpp"

namespace ndtape::detail::reference {
namespace {

using std::int64_t;

/// Calls `f(tile, plane)` for tiles that cover every plane's windows. One thread gets all the tiles of a plane.
void for_each_tile(const KernelCall& call, const Windows& windows, FunctionRef<void(const WindowTile&, int64_t)> f) {
  constexpr int64_t width = 4096;
  const Shape& shape = call.output().shape;
  share_work(shape[0] * shape[1], windows.count() * windows.taps(), [&](int64_t begin, int64_t end) {
    for (int64_t first = 0; first < windows.count(); first += width) {
      const WindowTile tile(windows, first, std::min(width, windows.count() - first));
      for (int64_t plane = begin; plane < end; ++plane) f(tile, plane);
    }
  });
}

Windows windows_of(const KernelCall& call, const RawArray& plane, const RawArray& grid) {
  const auto& p = params<PoolWindowParams>(call);
  return {p, plane.shape, grid.shape, p.kernel};
}

template <class T> void window_max(const KernelCall& call) {
  using Limits = std::numeric_limits<T>;
  const Windows windows = windows_of(call, call.input(0), call.output());
  const Dense<T> x(call, 0);
  for_each_tile(call, windows, [&](const WindowTile& tile, int64_t plane) {
    const int64_t first = plane * windows.count() + tile.begin, step = tile.step;
    const T* const cells = x.begin() + plane * tile.cells;
    T* const largest = call.output(0).data<T>() + first;
    int64_t* const positions = call.output(1).data<int64_t>() + first;
    std::fill_n(largest, tile.count, Limits::has_infinity ? static_cast<T>(-Limits::infinity()) : Limits::lowest());
    std::fill_n(positions, tile.count, -1);
    // Going backwards, the first of equal elements comes last.
    for (int64_t tap = tile.taps - 1; tap >= 0; --tap) {
      for (const auto [window, cell, count] : tile.segments(tap)) {
        for (int64_t i = 0; i < count; ++i) {
          const T candidate = cells[cell + i * step];
          if (candidate < largest[window + i] || (is_nan(largest[window + i]) && !is_nan(candidate))) continue;
          largest[window + i] = candidate;
          positions[window + i] = cell + i * step;
        }
      }
    }
  });
}

/// Sums each window, or with `Spread` adds each window's value to its cells.
template <class T, bool Spread> void window_sum(const KernelCall& call) {
  const Windows windows =
      Spread ? windows_of(call, call.output(), call.input(0)) : windows_of(call, call.input(0), call.output());
  const Dense<T> from(call, 0);
  T* const to = call.output().data<T>();
  std::fill_n(to, call.output().size, T{0});
  for_each_tile(call, windows, [&](const WindowTile& tile, int64_t plane) {
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      for (const Segment& segment : tile.segments(tap)) {
        const int64_t window = plane * windows.count() + tile.begin + segment.window;
        const int64_t cell = plane * tile.cells + segment.cell, step = tile.step, count = segment.count;
        for (int64_t i = 0; i < count; ++i)
          to[Spread ? cell + i * step : window + i] += from[Spread ? window + i : cell + i * step];
      }
    }
  });
}

/// Reads each plane at its positions, or with `Spread` adds to it there. A position of -1 stands for no cell.
template <class T, bool Spread> void at_positions(const KernelCall& call) {
  const RawArray& planes = Spread ? call.output() : call.input(0);
  const int64_t count = planes.shape[0] * planes.shape[1], cells = planes.size / count;
  const int64_t each = call.input(1).size / count;
  const Dense<T> from(call, 0);
  const Dense<int64_t> positions(call, 1);
  share_work(count, cells + each, [&](int64_t begin, int64_t end) {
    T* const to = call.output().data<T>();
    for (int64_t plane = begin; plane < end; ++plane) {
      if (Spread) std::fill_n(to + plane * cells, cells, T{0});
      for (int64_t i = plane * each; i < (plane + 1) * each; ++i) {
        const int64_t cell = positions[i];
        if (cell < -1 || cell >= cells) refuse("position {} is out of range for {} cells", cell, cells);
        if (!Spread) to[i] = cell < 0 ? T{0} : from[plane * cells + cell];
        if (Spread && cell >= 0) to[plane * cells + cell] += from[i];
      }
    }
  });
}

}  // namespace

void add_pooling(const OpTable& table) {
  add_kernel(table, "window_max", real_types, []<class T>(T, const KernelCall& call) { window_max<T>(call); });
  add_kernel(table, "window_sum", float_types, []<class T>(T, const KernelCall& call) { window_sum<T, false>(call); });
  add_kernel(table, "window_spread", float_types,
             []<class T>(T, const KernelCall& call) { window_sum<T, true>(call); });
  add_kernel(table, "window_pick", float_types,
             []<class T>(T, const KernelCall& call) { at_positions<T, false>(call); });
  add_kernel(table, "window_place", float_types,
             []<class T>(T, const KernelCall& call) { at_positions<T, true>(call); });
}

}  // namespace ndtape::detail::reference
