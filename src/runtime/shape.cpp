#include "ndtape/core/shape.hpp"

#include <algorithm>
#include <bit>
#include <ostream>

#include <fmt/format.h>

#include "ndtape/dispatch/interceptor.hpp"

namespace ndtape {
namespace {

// The heap block's capacity follows from the length, so it need not be stored.
std::int64_t* heap_copy(const std::int64_t* sizes, std::size_t count, std::size_t room_for) {
  auto* block = new std::int64_t[std::bit_ceil(room_for)];
  std::copy_n(sizes, count, block);
  return block;
}

}  // namespace

void Shape::fail_axis(int axis) const { detail::fail("Shape", "axis {} is out of range for {}", axis, *this); }

// A recording's sizes are the true ones once it has ended, and on other threads.
void Shape::check_fixed(int first_axis, int end_axis) const {
  if (detail::interceptors.handling_free_sizes > 0) return;
  for (int axis = first_axis; axis < end_axis; ++axis) {
    const bool is_unknown = data()[axis] == detail::unknown_size;
    if (!free_.has(axis) || (!is_unknown && !detail::interceptors.records_free_sizes)) continue;
    detail::fail(
        "Shape",
        "size {} of {} is free, so it is no number until the graph runs; shape_of() gives the sizes as an array", axis,
        with_free_sizes_unknown());
  }
}

Shape Shape::with_free_sizes_unknown() const {
  Shape shape = *this;
  shape.free_ = {};
  // A graph's variable has its -1 in place, and the marks are coarse past the first few axes.
  if (!free_ || std::ranges::count(shape, detail::unknown_size) > 0) return shape;
  for (int axis = 0; axis < rank_; ++axis) {
    if (free_.has(axis)) shape[axis] = detail::unknown_size;
  }
  return shape;
}

void Shape::copy_to_heap() { sizes_.heap = heap_copy(sizes_.heap, size(), size()); }

void Shape::push_to_heap(std::int64_t value) {
  if (rank_ < 0) detail::fail("Shape", "cannot add an axis to a shape of unknown rank");
  if (!on_heap() || std::has_single_bit(size())) {
    std::int64_t* block = heap_copy(data(), size(), size() + 1);
    if (on_heap()) free_heap();
    sizes_.heap = block;
  }
  sizes_.heap[rank_++] = value;
}

void Shape::free_heap() noexcept { delete[] sizes_.heap; }

std::string to_string(const Shape& shape) {
  return shape.rank() < 0 ? "[...]" : fmt::format("[{}]", fmt::join(shape.data(), shape.end(), ", "));
}

std::ostream& operator<<(std::ostream& stream, const Shape& shape) { return stream << to_string(shape); }

namespace detail {

bool is_concrete(const Shape& shape) {
  return shape.rank() >= 0 && std::none_of(shape.data(), shape.end(), [](std::int64_t size) { return size < 0; });
}

std::int64_t element_count(const Shape& shape) {
  // An axis of size 0 does not excuse the others: strides multiply them all the same.
  std::int64_t count = 1;
  bool empty = false, unknown = shape.rank() < 0;
  for (const std::int64_t size : shape) {
    empty |= size == 0;
    unknown |= size < 0;
    if (size > 0 && __builtin_mul_overflow(count, size, &count)) refuse("the shape {} has too many elements", shape);
  }
  return empty ? 0 : unknown ? unknown_size : count;
}

Ints unravel(std::int64_t position, const Shape& shape) {
  Ints index = shape;
  for (int axis = shape.rank() - 1; axis >= 0; position /= shape[axis--]) index[axis] = position % shape[axis];
  return index;
}

Shape sub_shape(const Shape& shape, int begin, int end) {
  Shape part;
  for (int axis = begin; axis < end; ++axis) part.push_back(shape[axis]);
  return part;
}

Shape joined(Shape a, const Shape& b) {
  for (const std::int64_t size : b) a.push_back(size);
  return a;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  Shape shape = a.rank() < b.rank() ? b : a;
  std::int64_t* size = shape.end() - shorter.rank();
  for (const std::int64_t other : shorter) {
    if (*size == 1 || (*size == unknown_size && other != 1)) *size = other;
    if (other != 1 && !sizes_agree(*size, other)) refuse("cannot broadcast {} with {}", a, b);
    ++size;
  }
  return shape;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.rank() <= to.rank() &&
         std::equal(from.data(), from.end(), to.end() - from.rank(),
                    [](std::int64_t size, std::int64_t wanted) { return size == 1 || sizes_agree(size, wanted); });
}

bool shapes_agree(const Shape& a, const Shape& b) {
  return a.rank() < 0 || b.rank() < 0 || std::equal(a.data(), a.end(), b.data(), b.end(), sizes_agree);
}

}  // namespace detail
}  // namespace ndtape
