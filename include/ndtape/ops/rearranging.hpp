#pragma once

#include <cstdint>
#include <vector>

#include "ndtape/core/ndarray.hpp"
#include "ndtape/ops/sizes.hpp"

namespace ndtape {

/// For the cells 1 2 3, two more at the start are: constant c c, reflect 3 2, symmetric 2 1, edge 1 1, wrap 2 3.
enum class PadMode : std::uint8_t { constant, reflect, symmetric, edge, wrap };

struct PadOptions {
  PadMode mode = PadMode::constant;
  Scalar value = 0;
};

struct MeshgridOptions {
  /// Whether axis i belongs to input i. Otherwise the first two are exchanged, as x and y are in a plot.
  bool matrix_order = false;
};

namespace detail::ops {
NDArray pad_by(const NDArray& x, const NDArray& widths, const PadOptions& options);
NDArray repeat_by(const NDArray& x, const NDArray& counts, int axis);
}  // namespace detail::ops

/// `x` with so many cells before and after each axis.
NDArray pad(const NDArray& x, const Ints& before, const Ints& after, const PadOptions& options = {});
/// The same with the widths in an integer array [rank, 2].
template <detail::ops::AnArray Widths>
NDArray pad(const NDArray& x, const Widths& widths, const PadOptions& options = {}) {
  return detail::ops::pad_by(x, widths, options);
}

/// A view in which axis `from` has become axis `to`.
NDArray moveaxis(const NDArray& x, int from, int to);

/// A copy of `x` shifted along an axis. What leaves at one end comes in at the other.
NDArray roll(const NDArray& x, std::int64_t shift, int axis);

/// Each slice along an axis `count` times over.
NDArray repeat(const NDArray& x, std::int64_t count, int axis);
/// The same with an integer array of one count for each slice.
template <detail::ops::AnArray Counts> NDArray repeat(const NDArray& x, const Counts& counts, int axis) {
  return detail::ops::repeat_by(x, counts, axis);
}

/// For vectors of coordinates, an array of each over the whole grid.
std::vector<NDArray> meshgrid(const std::vector<NDArray>& coordinates, const MeshgridOptions& options = {});

/// Each matrix with zeros above, or below, a diagonal. A positive offset lies above the main one.
NDArray tril(const NDArray& x, std::int64_t offset = 0);
NDArray triu(const NDArray& x, std::int64_t offset = 0);

/// A matrix with a vector on its diagonal, or a copy of a matrix's diagonal.
NDArray diag(const NDArray& x, std::int64_t offset = 0);
/// For each vector along the last axis, a square matrix with it on a diagonal.
NDArray diag_embed(const NDArray& x, std::int64_t offset = 0);

}  // namespace ndtape
