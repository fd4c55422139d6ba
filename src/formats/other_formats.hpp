#pragma once

#include <string_view>

namespace ndtape::detail {

/// How much of a file's start is enough to recognise it.
inline constexpr int telling_bytes = 64;

/// For a file that is not in the format asked for: refuses it with what it is instead, if its start tells.
void refuse_if_recognised(std::string_view start);

}  // namespace ndtape::detail
