#pragma once

#include "ndtape/core/file_name.hpp"
#include "ndtape/core/named_arrays.hpp"

namespace ndtape {

struct NpzOptions {
  /// Whether to deflate each array, as numpy.savez_compressed does.
  bool compress = false;
};

/// Reads every array of a NumPy .npz file, under the key that NumPy gives it.
NamedArrays load_npz(const detail::FileName& path);

/// Writes a .npz file under exactly this name. If the save fails, a file that was there stays as it was.
void save_npz(const detail::FileName& path, const NamedArrays& arrays, const NpzOptions& options = {});

}  // namespace ndtape
