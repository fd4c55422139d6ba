#pragma once

// Windows that slide over a plane, which is one channel of one example, of up to three axes.

#include <array>
#include <cstdint>
#include <span>

#include "ndtape/core/pool.hpp"
#include "ndtape/dispatch/params.hpp"
#include "ndtape/ops/windows.hpp"

namespace ndtape::detail {

/// A pooling sum of more terms is taken in a wider type.
inline constexpr std::int64_t most_narrow_terms = 64;

/// Consecutive windows in which one tap lies within the plane. Its cells are `Windows::step()` apart.
struct Segment {
  std::int64_t window, cell, count;
};

class Windows {
 public:
  /// The shapes end in the spatial sizes of the plane, of the grid of windows and of one window.
  Windows(const WindowParams& p, const Shape& plane, const Shape& grid, const Shape& window);

  std::int64_t cells() const noexcept { return product(plane_); }
  std::int64_t count() const noexcept { return product(grid_); }
  std::int64_t taps() const noexcept { return product(window_); }
  std::int64_t step() const noexcept { return stride_[2]; }
  /// Whether window i is just cell i.
  bool are_cells() const noexcept;

  /// The cell under a tap of a window, or -1.
  std::int64_t cell(std::int64_t window, std::int64_t tap) const noexcept;
  /// Where that cell would be, if the tap lay inside. It is the sum of a part for the window and one for the tap.
  std::int64_t unchecked_cell(std::int64_t window, std::int64_t tap) const noexcept;
  /// Appends a tap's segments among the windows from `begin` up to `end`, which they count from `begin`.
  void add_segments(std::int64_t tap, std::int64_t begin, std::int64_t end, PoolVector<Segment>& segments) const;

 private:
  using Sizes = std::array<std::int64_t, 3>;
  static std::int64_t product(const Sizes& sizes) noexcept { return sizes[0] * sizes[1] * sizes[2]; }
  /// The coordinates of a tap of a window, which may lie outside the plane.
  Sizes place(std::int64_t window, std::int64_t tap) const noexcept;

  Sizes plane_, grid_, window_, stride_, dilation_, before_;
};

/// Every tap's segments in a range of windows.
class WindowTile {
 public:
  WindowTile(const Windows& windows, std::int64_t first, std::int64_t size);

  std::span<const Segment> segments(std::int64_t tap) const noexcept {
    return {segments_.data() + starts_[tap], segments_.data() + starts_[tap + 1]};
  }

  std::int64_t begin, count, taps, cells, step;

 private:
  PoolVector<Segment> segments_;
  PoolVector<std::size_t> starts_;
};

}  // namespace ndtape::detail
