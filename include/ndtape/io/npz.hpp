#pragma once

#include <cstdint>
#include <optional>

#include "ndtape/core/file_name.hpp"
#include "ndtape/core/named_arrays.hpp"

namespace ndtape {

struct NpzOptions {
  /// Whether to deflate each array, as numpy.savez_compressed does. A file that would inflate past the default limit
  /// of `load_npz` is padded until it does not.
  bool compress = false;
};

struct NpzLoadOptions {
  /// The most bytes that the entries may inflate to together. By default 1 GiB or 100 times the file, if that is more.
  std::optional<std::int64_t> max_bytes = {};
};

/// Reads every array of a NumPy .npz file, under the key that NumPy gives it. Members that are not numbers, such as
/// text, are in the result's `unread()`.
NamedArrays load_npz(const detail::FileName& path, const NpzLoadOptions& options = {});

/// Writes a .npz file under exactly this name. If the save fails, a file that was there stays as it was.
void save_npz(const detail::FileName& path, const NamedArrays& arrays, const NpzOptions& options = {});

}  // namespace ndtape
