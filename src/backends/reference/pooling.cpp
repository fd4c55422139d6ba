#include <algorithm>
#include <limits>
#include <vector>

#include "backends/dense.hpp"
#include "backends/reference/kernels.hpp"
#include "backends/windows.hpp"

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

Windows windows_of(const PoolWindowParams& p, const RawArray& plane, const RawArray& grid) {
  return {p, plane.shape, grid.shape, p.kernel};
}

template <class T> void window_max(const KernelCall& call) {
  using Limits = std::numeric_limits<T>;
  const Windows windows = windows_of(params<PoolWindowParams>(call), call.input(0), call.output());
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

/// Adds each window's cells to its sum, or with `Spread` each window's value to its cells.
template <class T, bool Spread, class Sum> void add_windows(const KernelCall& call, const Windows& windows, Sum* to) {
  const Dense<T> from(call, 0);
  const auto scale = static_cast<Sum>(params<WindowSumParams>(call).scale);
  for_each_tile(call, windows, [&](const WindowTile& tile, int64_t plane) {
    const Sum factor = scale;
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      for (const Segment& segment : tile.segments(tap)) {
        const int64_t window = plane * windows.count() + tile.begin + segment.window;
        const int64_t cell = plane * tile.cells + segment.cell, step = tile.step, count = segment.count;
        for (int64_t i = 0; i < count; ++i)
          to[Spread ? cell + i * step : window + i] += from[Spread ? window + i : cell + i * step] * factor;
      }
    }
  });
}

template <class T> void narrow_into(T* to, const std::vector<Wide<T>>& sums) {
  std::transform(sums.begin(), sums.end(), to, [](Wide<T> sum) { return static_cast<T>(sum); });
}

template <class T, bool Spread> void window_sum(const KernelCall& call) {
  const auto& p = params<WindowSumParams>(call);
  const Windows windows =
      Spread ? windows_of(p, call.output(), call.input(0)) : windows_of(p, call.input(0), call.output());
  T* const to = call.output().data<T>();
  if (windows.taps() <= most_narrow_terms) {
    std::fill_n(to, call.output().size, T{0});
    return add_windows<T, Spread>(call, windows, to);
  }
  std::vector<Wide<T>> sums(static_cast<std::size_t>(call.output().size));
  add_windows<T, Spread>(call, windows, sums.data());
  narrow_into(to, sums);
}

/// A position of -1 stands for no cell.
int64_t checked_cell(int64_t cell, int64_t cells) {
  if (cell < -1 || cell >= cells) refuse("position {} is out of range for {} cells", cell, cells);
  return cell;
}

/// Sets a plane to the sums of the values at each position. `terms` has room for a count for each cell.
template <class T>
void place(T* plane, int64_t cells, const T* values, const int64_t* positions, int64_t count, std::uint8_t* terms) {
  std::fill_n(plane, cells, T{0});
  std::fill_n(terms, cells, 0);
  bool crowded = false;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t cell = checked_cell(positions[i], cells);
    if (cell < 0) continue;
    plane[cell] += values[i];
    crowded |= ++terms[cell] > most_narrow_terms;
  }
  if (!crowded) return;
  std::vector<Wide<T>> sums(static_cast<std::size_t>(cells));
  for (int64_t i = 0; i < count; ++i) {
    if (positions[i] >= 0) sums[static_cast<std::size_t>(positions[i])] += values[i];
  }
  narrow_into(plane, sums);
}

/// Reads each plane at its positions, or with `Spread` adds to it there.
template <class T, bool Spread> void at_positions(const KernelCall& call) {
  const RawArray& planes = Spread ? call.output() : call.input(0);
  const int64_t count = planes.shape[0] * planes.shape[1], cells = planes.size / count;
  const int64_t each = call.input(1).size / count;
  const Dense<T> from(call, 0);
  const Dense<int64_t> positions(call, 1);
  share_work(count, cells + each, [&](int64_t begin, int64_t end) {
    T* const to = call.output().data<T>();
    if constexpr (Spread) {
      const Buffer<std::uint8_t> terms({cells});
      for (int64_t plane = begin; plane < end; ++plane)
        place(to + plane * cells, cells, from.begin() + plane * each, positions.begin() + plane * each, each,
              terms.begin());
    } else {
      for (int64_t plane = begin; plane < end; ++plane) {
        for (int64_t i = plane * each; i < (plane + 1) * each; ++i)
          to[i] = checked_cell(positions[i], cells) < 0 ? T{0} : from[plane * cells + positions[i]];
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
