// The layout arithmetic of the view ops that need more than a few lines of it.

#include <algorithm>
#include <bit>

#include "ndtape/ops/joining.hpp"

namespace ndtape::detail::ops {
namespace {

/// The wanted shape with its -1 filled in, where the number of elements is known.
Shape resolve(const Shape& from, Shape wanted) {
  const auto mismatch = [&] { refuse("cannot reshape {} to {}", from, wanted); };
  std::int64_t* open = nullptr;
  Shape given;
  for (std::int64_t& size : wanted) {
    if (size < -1 || (size == -1 && open != nullptr))
      refuse("the shape {} may hold one -1, and no other negative size", wanted);
    if (size == -1) {
      open = &size;
    } else {
      given.push_back(size);
    }
  }
  const std::int64_t count = element_count(from), part = element_count(given);
  if (wanted.rank() < 0 || (open != nullptr && part == 0)) mismatch();
  if (count == unknown_size) return wanted;
  if (open != nullptr ? count % part != 0 : count != part) mismatch();
  if (open != nullptr) *open = count / part;
  return wanted;
}

/// A run of positions along an axis.
struct Span {
  std::int64_t first;
  std::int64_t count;
};

/// Python's rules for start:stop:step. A null end is open.
Span clamp_range(const std::int64_t* start, const std::int64_t* stop, std::int64_t step, std::int64_t size) {
  if (size == unknown_size) return {0, unknown_size};
  const std::int64_t low = step > 0 ? 0 : -1, high = step > 0 ? size : size - 1;
  const auto bound = [&](std::int64_t index) { return std::clamp(index < 0 ? index + size : index, low, high); };
  const std::int64_t first = start != nullptr ? bound(*start) : step > 0 ? low : high;
  const std::int64_t end = stop != nullptr ? bound(*stop) : step > 0 ? high : low;
  if (step > 0 ? first >= end : first <= end) return {0, 0};
  return {first, (end - first + (step > 0 ? -1 : 1)) / step + 1};
}

}  // namespace

bool Reshape::view(Layout& x, const Params& p) {
  Shape shape = resolve(x.shape, p.shape);
  Strides strides = contiguous_strides(shape);
  if (is_concrete(x.shape) && !is_c_contiguous(x)) {
    // From the last axes on, each new axis takes its share of a run of old axes that step evenly through memory.
    std::int64_t stride = 0, left = 1;
    for (int axis = shape.rank() - 1, old = x.shape.rank(); axis >= 0; --axis) {
      while (left % shape[axis] != 0) {
        if (x.shape[--old] == 1) continue;
        if (left == 1) stride = x.strides[old];
        if (x.strides[old] != stride * left) return false;
        left *= x.shape[old];
      }
      strides[axis] = stride;
      stride *= shape[axis];
      left /= shape[axis];
    }
  }
  x.shape = std::move(shape);
  x.strides = std::move(strides);
  return true;
}

void Diagonal::view(Layout& x, const Params& p) {
  const int rank = x.shape.rank(), rows = normalize_axis(p.axis1, rank), columns = normalize_axis(p.axis2, rank);
  if (rows == columns) refuse("axis1 and axis2 are both axis {}", rows);
  Layout y{{}, {}, x.offset};
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != rows && axis != columns) keep_axis(y, x, axis);
  }
  std::int64_t size = unknown_size;
  if (x.shape[rows] != unknown_size && x.shape[columns] != unknown_size) {
    const std::int64_t offset = std::clamp(p.offset, -x.shape[rows], x.shape[columns]);
    size = offset < 0 ? std::min(x.shape[rows] + offset, x.shape[columns])
                      : std::min(x.shape[rows], x.shape[columns] - offset);
    y.offset += offset < 0 ? -offset * x.strides[rows] : offset * x.strides[columns];
  }
  y.shape.push_back(size);
  y.strides.push_back(x.strides[rows] + x.strides[columns]);
  x = std::move(y);
}

void StridedSlice::view(Layout& x, const Params& p) {
  const int entries = p.begin.rank(), rank = x.shape.rank();
  if (p.end.rank() != entries || (!p.strides.empty() && p.strides.rank() != entries)) {
    refuse("begin {}, end {} and strides {} differ in length", p.begin, p.end, p.strides);
  }
  if (entries > max_rank) refuse("there are {} indices, and the limit is {}", entries, max_rank);
  const std::uint64_t used = entries <= 0 ? 0 : ~std::uint64_t{0} >> (max_rank - entries);
  if (std::popcount(p.ellipsis_mask & used) > 1) refuse("there is more than one ellipsis");
  const int indexed = std::popcount(~(p.ellipsis_mask | p.new_axis_mask) & used);
  if (indexed > rank) refuse("{} indices are too many for an array of shape {}", indexed, x.shape);

  Layout y{{}, {}, x.offset};
  int axis = 0;
  for (int entry = 0; entry < entries; ++entry) {
    const auto in = [&](std::uint64_t mask) { return (mask >> entry & 1) != 0; };
    if (in(p.ellipsis_mask)) {
      for (int i = indexed; i < rank; ++i) keep_axis(y, x, axis++);
      continue;
    }
    if (in(p.new_axis_mask)) {
      y.shape.push_back(1);
      y.strides.push_back(0);
      continue;
    }
    const std::int64_t size = x.shape[axis], stride = x.strides[axis], begin = p.begin[entry], end = p.end[entry];
    const std::int64_t step = p.strides.empty() ? 1 : p.strides[entry];
    if (step == 0) refuse("the step along axis {} is 0", axis);
    if (!in(p.shrink_axis_mask)) {
      const Span span = clamp_range(in(p.begin_mask) ? nullptr : &begin, in(p.end_mask) ? nullptr : &end, step, size);
      y.offset += span.first * stride;
      y.shape.push_back(span.count);
      y.strides.push_back(span.count > 1 ? stride * step : stride);
    } else if (size != unknown_size) {
      if (begin < -size || begin >= size) refuse("index {} is out of range for axis {} of size {}", begin, axis, size);
      y.offset += (begin < 0 ? begin + size : begin) * stride;
    }
    ++axis;
  }
  while (axis < rank) keep_axis(y, x, axis++);
  x = std::move(y);
}

std::vector<Shape> Split::shapes(Inputs in, const Params& p) {
  // Each part costs a handle, however small it is.
  constexpr std::int64_t most_parts = 1 << 17;
  const bool ranked = in[0].rank() >= 0;
  const int axis = ranked ? normalize_axis(p.axis, in[0].rank()) : p.axis;
  const std::int64_t size = ranked ? in[0].shape()[axis] : unknown_size;
  const auto part = [&](std::int64_t length) {
    Shape shape = in[0].shape();
    if (size != unknown_size) shape[axis] = length;
    return shape;
  };
  if (const auto count = p.sections.count) {
    if (!p.sections.positions.empty()) refuse("give a count or positions, not both");
    if (*count < 1 || (size > 0 && size % *count != 0)) {
      refuse("axis {} of {} does not divide into {} equal parts", axis, in[0].shape(), *count);
    }
    if (*count > most_parts)
      refuse("{} parts are more than the limit of {}; index the array instead", *count, most_parts);
    return std::vector<Shape>(static_cast<std::size_t>(*count), part(size / *count));
  }
  std::vector<Shape> parts;
  std::int64_t begin = 0;
  for (const std::int64_t position : p.sections.positions) {
    const std::int64_t end = size == unknown_size ? 0 : clamp_range(nullptr, &position, 1, size).count;
    if (end < begin) refuse("the positions {} are not in order", p.sections.positions);
    parts.push_back(part(end - begin));
    begin = end;
  }
  parts.push_back(part(size - begin));
  return parts;
}

}  // namespace ndtape::detail::ops
