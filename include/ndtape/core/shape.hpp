#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <type_traits>

#include "ndtape/core/error.hpp"

namespace ndtape {

/// The most axes that an array can have.
inline constexpr int max_rank = 64;

namespace detail {

/// An index, size or axis of any integer type. A huge unsigned one must not come back in range as a negative one.
template <class T> constexpr std::int64_t clamped(T integer) noexcept {
  const auto value = static_cast<std::int64_t>(integer);  // NOLINT(bugprone-signed-char-misuse)
  return std::is_unsigned_v<T> && value < 0 ? INT64_MAX : value;
}

/// Marks the sizes of an array's shape that are free: they differ between runs of the graph that the array belongs to,
/// or that it is being recorded into.
struct FreeSizes {
  /// The last bit stands for every axis from there on.
  static constexpr std::uint32_t bit(int axis) noexcept { return 1U << (axis < 7 ? axis : 7); }
  static constexpr FreeSizes of(std::uint32_t axes, int value) noexcept {
    return {axes == 0 ? 0 : static_cast<std::uint32_t>(value) << 8 | axes};
  }

  explicit constexpr operator bool() const noexcept { return bits != 0; }
  constexpr bool has(int axis) const noexcept { return (bits & bit(axis)) != 0; }
  /// The graph's value whose shape it is.
  constexpr int value() const noexcept { return static_cast<int>(bits >> 8); }
  friend constexpr bool operator==(FreeSizes, FreeSizes) = default;

  std::uint32_t bits = 0;
};

}  // namespace detail

/// One 64-bit integer per axis. Up to six of them need no allocation.
class Shape {
 public:
  using value_type = std::int64_t;
  using iterator = std::int64_t*;
  using const_iterator = const std::int64_t*;

  Shape() noexcept {}  // NOLINT(modernize-use-equals-default): `Shape{}` would then zero the sizes
  Shape(std::initializer_list<std::int64_t> sizes) {
    for (const std::int64_t size : sizes) push_back(size);
  }
  /// From a std::vector, std::array or std::span of integers.
  template <class Range>
    requires std::is_integral_v<typename Range::value_type> && (sizeof(typename Range::value_type) > 1)
  Shape(const Range& sizes) {
    for (const auto size : sizes) push_back(detail::clamped(size));
  }

  Shape(const Shape& other) : sizes_(other.sizes_), rank_(other.rank_), free_(other.free_) {
    if (on_heap()) [[unlikely]]
      copy_to_heap();
  }
  Shape(Shape&& other) noexcept : sizes_(other.sizes_), rank_(other.rank_), free_(other.free_) { other.rank_ = 0; }
  Shape& operator=(const Shape& other) { return this == &other ? *this : *this = Shape(other); }
  Shape& operator=(Shape&& other) noexcept {
    if (this == &other) return *this;
    if (on_heap()) [[unlikely]]
      free_heap();
    sizes_ = other.sizes_;
    rank_ = other.rank_;
    free_ = other.free_;
    other.rank_ = 0;
    return *this;
  }
  ~Shape() {
    if (on_heap()) [[unlikely]]
      free_heap();
  }

  /// `rank` copies of `value`.
  static Shape filled(int rank, std::int64_t value) {
    Shape shape;
    for (int axis = 0; axis < rank; ++axis) shape.push_back(value);
    return shape;
  }

  /// A shape of which not even the rank is known, for shape inference. An unknown size is written -1.
  static Shape unknown() noexcept {
    Shape shape;
    shape.rank_ = -1;
    return shape;
  }

  /// The number of axes; -1 for `unknown()`.
  int rank() const noexcept { return rank_; }
  std::size_t size() const noexcept { return rank_ < 0 ? 0 : static_cast<std::size_t>(rank_); }
  bool empty() const noexcept { return rank_ <= 0; }

  /// The entry for an axis; negative axes count from the end.
  std::int64_t operator[](int axis) const { return data()[position(axis)]; }
  std::int64_t& operator[](int axis) { return data()[position(axis)]; }

  const std::int64_t* data() const noexcept { return on_heap() ? sizes_.heap : sizes_.local; }
  std::int64_t* data() noexcept { return on_heap() ? sizes_.heap : sizes_.local; }
  const_iterator begin() const { return check_all_fixed(), data(); }
  const_iterator end() const noexcept { return data() + size(); }
  iterator begin() { return check_all_fixed(), data(); }
  iterator end() noexcept { return data() + size(); }

  void push_back(std::int64_t value) {
    if (static_cast<unsigned>(rank_) >= local_capacity) [[unlikely]]
      return push_to_heap(value);
    sizes_.local[rank_++] = value;
  }

  friend bool operator==(const Shape& a, const Shape& b) noexcept {
    if (a.rank_ != b.rank_) return false;
    const std::int64_t *left = a.data(), *right = b.data();
    for (int axis = 0; axis < a.rank_; ++axis) {
      if (left[axis] != right[axis]) return false;
    }
    return true;
  }

  /// For the library's own use.
  detail::FreeSizes free_sizes() const noexcept { return free_; }
  void set_free_sizes(detail::FreeSizes free) noexcept { free_ = free; }
  Shape with_free_sizes_unknown() const;

 private:
  static constexpr int local_capacity = 6;

  bool on_heap() const noexcept { return rank_ > local_capacity; }
  int position(int axis) const {
    const int position = axis < 0 ? axis + rank_ : axis;
    if (position < 0 || position >= rank_) [[unlikely]]
      fail_axis(axis);
    if (free_) [[unlikely]]
      check_fixed(position, position + 1);
    return position;
  }
  void check_all_fixed() const {
    if (free_) [[unlikely]]
      check_fixed(0, rank_);
  }
  [[gnu::cold]] void check_fixed(int first_axis, int end_axis) const;
  [[noreturn]] void fail_axis(int axis) const;
  void copy_to_heap();
  void push_to_heap(std::int64_t value);
  void free_heap() noexcept;

  union Sizes {
    // Zeroing all of it would cost a small op a quarter of its time.
    Sizes() noexcept : heap(nullptr) {}
    std::int64_t local[local_capacity];
    std::int64_t* heap;
  } sizes_;
  int rank_ = 0;
  detail::FreeSizes free_;
};

/// The distance between neighbours along each axis, in elements. It may be zero or negative.
using Strides = Shape;
/// Any other list of one integer per axis: an order of axes, offsets, repeat counts.
using Ints = Shape;

/// Whether the last axis (`c`) or the first (`f`) varies fastest in memory.
enum class Order : std::uint8_t { c, f };

/// Such as "[2, 3]".
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

namespace detail {

inline constexpr std::int64_t unknown_size = -1;

/// Whether two sizes could be equal, given that either may be unknown.
constexpr bool sizes_agree(std::int64_t a, std::int64_t b) { return a == b || a == unknown_size || b == unknown_size; }

/// Whether the rank and every size are known.
bool is_concrete(const Shape& shape);

/// The product of the sizes, or `unknown_size`. Refuses one that overflows.
std::int64_t element_count(const Shape& shape);

/// The index of the element at this position in C order.
Ints unravel(std::int64_t position, const Shape& shape);

/// The entries from `begin` up to `end`.
Shape sub_shape(const Shape& shape, int begin, int end);
/// The entries of `a` and then those of `b`.
Shape joined(Shape a, const Shape& b);

/// The shape that both broadcast to. Unknown sizes stay unknown unless the other shape settles them.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// Whether `from` could be broadcast to `to` without changing `to`.
bool broadcasts_to(const Shape& from, const Shape& to);
/// Whether two shapes could be equal.
bool shapes_agree(const Shape& a, const Shape& b);

/// The axis counted from the front. Refuses one out of range.
inline int normalize_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) refuse("axis {} is out of range for an array of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace detail
}  // namespace ndtape

template <> struct fmt::formatter<ndtape::Shape> : ndtape::detail::ToStringFormatter {};
