#pragma once

#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "ndtape/core/shape.hpp"

namespace ndtape {

/// The type of `all()`.
struct All {};

/// As an index, a whole axis. As `Axes`, every axis.
constexpr All all() { return {}; }

/// A choice of axes: one integer, a list, or `all()`. Negative axes count from the end, and `{}` chooses none.
class Axes {
 public:
  Axes() = default;
  Axes(All) : all_(true) {}
  template <class T>
    requires std::is_integral_v<T> && (!std::is_same_v<T, bool>)
  Axes(T axis) : list_{detail::clamped(axis)} {}
  Axes(std::initializer_list<std::int64_t> axes) : list_(axes) {}
  template <class Range>
    requires std::is_integral_v<typename Range::value_type>
  Axes(const Range& axes) : list_(axes) {}

  bool is_all() const noexcept { return all_; }
  /// The axes as they were given; empty for `all()`.
  const Ints& list() const noexcept { return list_; }

 private:
  Ints list_;
  bool all_ = false;
};

namespace detail {

/// A set of the axes of an array of known rank.
class AxisSet {
 public:
  /// Refuses an axis that is out of range or given twice.
  AxisSet(const Axes& axes, int rank) {
    if (axes.is_all() && rank > 0) bits_ = ~std::uint64_t{0} >> (max_rank - rank);
    for (const std::int64_t given : axes.list()) {
      const int axis = normalize_axis(given, rank);
      if (contains(axis)) refuse("axis {} is given twice in {}", axis, axes.list());
      bits_ |= std::uint64_t{1} << axis;
    }
  }

  bool contains(int axis) const noexcept { return (bits_ >> axis & 1) != 0; }

 private:
  std::uint64_t bits_ = 0;
};

}  // namespace detail
}  // namespace ndtape
