#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "ndtape/core/shape.hpp"

namespace ndtape::detail {

using Metadata = std::map<std::string, std::string>;

inline constexpr std::string_view metadata_name = "__metadata__";

/// What the JSON at the start of a safetensors file says, whether or not it makes sense.
struct SafetensorsHeader {
  struct Entry {
    std::string dtype;
    Shape shape;
    /// In bytes, from the end of the header.
    std::int64_t begin = 0;
    std::int64_t end = 0;
  };

  std::map<std::string, Entry> entries;
  Metadata metadata;
};

/// A refusal's cause reads on from the file's name, as in "has a damaged header".
SafetensorsHeader parse_safetensors_header(std::string_view text);

/// The text as a JSON string. Refuses text that is not UTF-8.
std::string json_string(std::string_view text);
/// Only the refusal.
inline void require_utf8(std::string_view text) { json_string(text); }

}  // namespace ndtape::detail
