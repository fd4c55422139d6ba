#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>

#include <fmt/core.h>
// fmt 11 moved `format` out of core.h, and `join` out of format.h. This header has both.
#if FMT_VERSION >= 110000
#include <fmt/ranges.h>
#endif

namespace ndtape {

/// What every function of the library throws. `what()` reads "op: cause".
class Error : public std::runtime_error {
 public:
  Error(std::string_view op, std::string_view cause);

  /// The op or function that refused.
  std::string_view op() const noexcept { return {what(), op_length_}; }
  /// What was wrong.
  std::string_view cause() const noexcept { return what() + op_length_ + 2; }

 private:
  std::size_t op_length_;
};

namespace detail {

/// fmt 9 has only a conversion, which later versions deprecate.
template <class Format> fmt::string_view text_of_format(const Format& format) {
  if constexpr (requires { format.get(); }) {
    return format.get();
  } else {
    return format;
  }
}

[[noreturn, gnu::cold]] void throw_error(std::string_view op, fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn, gnu::cold]] void fail(std::string_view op, fmt::format_string<const Args&...> format, const Args&... args) {
  throw_error(op, text_of_format(format), fmt::make_format_args(args...));
}

inline constexpr std::string_view unnamed = "ndtape";

/// Fails from code that serves many ops. Dispatch, or `on_behalf_of`, puts in the op's name.
template <class... Args>
[[noreturn, gnu::cold]] void refuse(fmt::format_string<const Args&...> format, const Args&... args) {
  throw_error(unnamed, text_of_format(format), fmt::make_format_args(args...));
}

/// Runs `work`, and gives any Error that it throws the name `op`.
template <class Work> decltype(auto) on_behalf_of(std::string_view op, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw Error(op, error.cause());
  }
}

/// The base of a fmt::formatter for any type that has a `to_string`.
struct ToStringFormatter {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  template <class T> auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

}  // namespace detail
}  // namespace ndtape
