#include "backends/windows.hpp"

#include <algorithm>

namespace ndtape::detail {

using std::int64_t;

Windows::Windows(const WindowParams& p, const Shape& plane, const Shape& grid, const Shape& window) {
  const auto last_three = [axes = p.stride.rank()](const Shape& sizes, int64_t missing) {
    Sizes padded{missing, missing, missing};
    std::copy(sizes.end() - axes, sizes.end(), padded.end() - axes);
    return padded;
  };
  plane_ = last_three(plane, 1);
  grid_ = last_three(grid, 1);
  window_ = last_three(window, 1);
  stride_ = last_three(p.stride, 1);
  dilation_ = last_three(p.dilation, 1);
  before_ = last_three(p.before, 0);
}

bool Windows::are_cells() const noexcept {
  return taps() == 1 && plane_ == grid_ && stride_ == Sizes{1, 1, 1} && before_ == Sizes{};
}

Windows::Sizes Windows::place(int64_t window, int64_t tap) const noexcept {
  Sizes at{};
  for (int axis = 2; axis >= 0; --axis) {
    at[axis] = window % grid_[axis] * stride_[axis] + tap % window_[axis] * dilation_[axis] - before_[axis];
    window /= grid_[axis];
    tap /= window_[axis];
  }
  return at;
}

int64_t Windows::cell(int64_t window, int64_t tap) const noexcept {
  const Sizes at = place(window, tap);
  int64_t index = 0;
  for (int axis = 0; axis < 3; ++axis) {
    if (at[axis] < 0 || at[axis] >= plane_[axis]) return -1;
    index = index * plane_[axis] + at[axis];
  }
  return index;
}

int64_t Windows::unchecked_cell(int64_t window, int64_t tap) const noexcept {
  const Sizes at = place(window, tap);
  const auto wrapping = [](int64_t x) { return static_cast<std::uint64_t>(x); };
  return static_cast<int64_t>((wrapping(at[0]) * plane_[1] + at[1]) * plane_[2] + at[2]);
}

void Windows::add_segments(int64_t tap, int64_t begin, int64_t end, PoolVector<Segment>& segments) const {
  const std::size_t earlier = segments.size();
  for (int64_t window = begin, in_row = 0; window < end; window += in_row) {
    in_row = std::min(end - window, grid_[2] - window % grid_[2]);
    const auto [depth, row, column] = place(window, tap);
    if (depth < 0 || depth >= plane_[0] || row < 0 || row >= plane_[1] || column >= plane_[2]) continue;
    const int64_t first = column < 0 ? (step() - 1 - column) / step() : 0;
    const int64_t count = std::min(in_row, (plane_[2] - 1 - column) / step() + 1) - first;
    if (count <= 0) continue;
    const Segment next{window + first - begin, (depth * plane_[1] + row) * plane_[2] + column + first * step(), count};
    Segment* last = segments.size() > earlier ? &segments.back() : nullptr;
    if (last != nullptr && last->window + last->count == next.window &&
        last->cell + last->count * step() == next.cell) {
      last->count += count;
    } else {
      segments.push_back(next);
    }
  }
}

WindowTile::WindowTile(const Windows& windows, int64_t first, int64_t size)
    : begin(first), count(size), taps(windows.taps()), cells(windows.cells()), step(windows.step()), starts_(1, 0) {
  for (int64_t tap = 0; tap < taps; ++tap) {
    windows.add_segments(tap, first, first + size, segments_);
    starts_.push_back(segments_.size());
  }
}

}  // namespace ndtape::detail
