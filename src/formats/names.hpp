#pragma once

#include <string>
#include <string_view>

#include <fmt/format.h>

namespace ndtape::detail {

/// A name from a file or a user, for a message: in quotes, with escapes, and cut short if it is very long.
inline std::string shown(std::string_view name) {
  constexpr std::size_t most = 200;
  return fmt::format("{:?}{}", name.substr(0, most), name.size() > most ? "..." : "");
}

}  // namespace ndtape::detail
