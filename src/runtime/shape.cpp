#include "ndtape/core/shape.hpp"

#include <algorithm>
#include <bit>
#include <ostream>

#include <fmt/format.h>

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
  return shape.rank() < 0 ? "[...]" : fmt::format("[{}]", fmt::join(shape, ", "));
}

std::ostream& operator<<(std::ostream& stream, const Shape& shape) { return stream << to_string(shape); }

namespace detail {

bool is_concrete(const Shape& shape) {
  return shape.rank() >= 0 && std::none_of(shape.begin(), shape.end(), [](std::int64_t size) { return size < 0; });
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
         std::equal(from.begin(), from.end(), to.end() - from.rank(),
                    [](std::int64_t size, std::int64_t wanted) { return size == 1 || sizes_agree(size, wanted); });
}

bool shapes_agree(const Shape& a, const Shape& b) {
  return a.rank() < 0 || b.rank() < 0 || std::equal(a.begin(), a.end(), b.begin(), b.end(), sizes_agree);
}

}  // namespace detail
}  // namespace ndtape
