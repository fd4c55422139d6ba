#pragma once

#include <iosfwd>
#include <span>
#include <string>

#include "formats/npy_stream.hpp"

namespace ndtape::detail {

struct NpyEntry {
  /// In UTF-8.
  std::string name;
  NpyWriter content;
};

/// Writes a zip archive that depends on nothing but the arguments. The stream must be able to seek, and must throw
/// when it fails. An archive of entries is padded to at least `least_bytes`, with zeros before its directory.
void write_zip(std::ostream& stream, std::span<const NpyEntry> entries, bool compress, std::int64_t least_bytes);

}  // namespace ndtape::detail
