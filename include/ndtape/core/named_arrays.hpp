#pragma once

#include <map>
#include <string>

#include "ndtape/core/ndarray.hpp"

namespace ndtape {

/// Arrays by name: a graph's feeds and results, or the contents of a file.
using NamedArrays = std::map<std::string, NDArray, std::less<>>;

}  // namespace ndtape
