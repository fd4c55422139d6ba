#pragma once

#include <iosfwd>

#include "ndtape/core/file_name.hpp"
#include "ndtape/core/ndarray.hpp"

namespace ndtape {

/// Reads the first array of a NumPy .npy file, in the file's dtype and order. The header may take up to 1 MiB.
NDArray load_npy(const detail::FileName& path);
/// Reads one array and leaves the stream just after it. The stream need not be seekable.
NDArray load_npy(std::istream& stream);

/// Writes a .npy file under exactly this name. If the save fails, a file that was there stays as it was.
void save_npy(const detail::FileName& path, const NDArray& x);
/// Appends one array to a stream, and flushes it.
void save_npy(std::ostream& stream, const NDArray& x);

}  // namespace ndtape
