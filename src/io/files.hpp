#pragma once

#include <fstream>
#include <string>

#include "ndtape/core/function_ref.hpp"

namespace ndtape::detail {

/// Opens a file of bytes. Refuses, with the name and the cause, one that cannot be read.
std::ifstream open_file(const std::string& path);

/// Puts what `write` produces at `path`, whole or not at all. A file that is there keeps its permissions, and a
/// symbolic link keeps pointing to it. A pipe or a device cannot be replaced, and is written to directly.
void replace_file(const std::string& path, FunctionRef<void(std::ostream&)> write);

}  // namespace ndtape::detail
