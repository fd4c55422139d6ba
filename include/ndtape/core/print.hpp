#pragma once

#include <string>
#include <type_traits>

#include "ndtape/core/ndarray.hpp"

namespace ndtape {
namespace detail {

/// How floating-point elements are written.
struct NumberStyle {
  /// Digits after the point, or -1 for the default.
  int precision = -1;
  /// 'f' or 'e' for exactly that many digits in that notation; 0 for at most that many, in the notation that suits;
  /// 'g' for that many significant digits, as printf gives them.
  char notation = 0;
};

std::string format_array(const NDArray& x, NumberStyle style);
/// Throws fmt::format_error. In a format that is checked at compile time, the call itself is the error.
[[noreturn]] void refuse_format(const char* cause);

}  // namespace detail

/// The elements as NumPy's `str` lays them out. An array of more than 1000 shows only its edges.
std::string to_string(const NDArray& x);

}  // namespace ndtape

/// "{:.3}" shows at most three digits after the point; "{:.3f}" and "{:.3e}" show exactly three, in that notation.
/// "{:.3g}" shows three significant digits.
template <class Array>
  requires std::is_base_of_v<ndtape::NDArray, Array>
struct fmt::formatter<Array> {
  constexpr auto parse(fmt::format_parse_context& context) {
    auto next = context.begin();
    const auto next_is = [&](char low, char high) { return next != context.end() && *next >= low && *next <= high; };
    if (next_is('.', '.')) {
      ++next;
      if (!next_is('0', '9')) ndtape::detail::refuse_format("an array's precision is a number from 0 to 99");
      style_.precision = *next++ - '0';
      if (next_is('0', '9')) style_.precision = 10 * style_.precision + (*next++ - '0');
    }
    if (next_is('e', 'g')) style_.notation = *next++;
    if (next != context.end() && *next != '}')
      ndtape::detail::refuse_format("an array's format is {}, {:.3}, {:.3f}, {:.3e} or {:.3g}");
    return next;
  }

  auto format(const ndtape::NDArray& x, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", ndtape::detail::format_array(x, style_));
  }

 private:
  ndtape::detail::NumberStyle style_;
};
