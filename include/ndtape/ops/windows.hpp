#pragma once

// The settings that convolution, pooling and resizing share.

#include <cstdint>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "ndtape/core/shape.hpp"

namespace ndtape {

/// One number for all of the spatial axes, or a list with one for each.
struct PerAxis {
  PerAxis() = default;
  template <class T>
    requires std::is_integral_v<T>
  PerAxis(T number) : values{detail::clamped(number)} {}
  PerAxis(std::initializer_list<std::int64_t> numbers) : values(numbers) {}
  template <class Range>
    requires std::is_integral_v<typename Range::value_type>
  PerAxis(const Range& numbers) : values(numbers) {}

  Ints values;
};

/// The zeros around an input: a number or a list for both sides, `Padding::sides(before, after)`, or a rule.
struct Padding {
  enum Rule : std::uint8_t {
    given,
    /// As much as gives ceil(n / stride) outputs, with the odd cell at the end.
    same,
    /// The same, with the odd cell at the start.
    same_lower,
    /// All at the start, so that no output sees a later input.
    causal,
  };

  Padding(Rule by_rule) : rule(by_rule) {}
  template <class T>
    requires std::is_integral_v<T>
  Padding(T cells) : before(cells), after(cells) {}
  Padding(std::initializer_list<std::int64_t> cells) : before(cells), after(cells) {}

  static Padding sides(PerAxis before, PerAxis after) {
    Padding padding(given);
    padding.before = std::move(before);
    padding.after = std::move(after);
    return padding;
  }

  Rule rule = given;
  PerAxis before = 0;
  PerAxis after = 0;
};

}  // namespace ndtape
