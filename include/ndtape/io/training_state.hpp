#pragma once

// A checkpoint holds the default generator's state and the arrays of its parts. A part is a layer, an optimiser,
// `nn::Batches`, a Graph, or NamedArrays of your own.

#include <vector>

#include "ndtape/core/file_name.hpp"
#include "ndtape/graph/graph.hpp"

namespace ndtape {
namespace detail {

inline NamedArrays arrays_of(const NamedArrays& arrays) { return arrays; }
template <class Part> auto arrays_of(const Part& part) -> decltype(NamedArrays(part.state())) { return part.state(); }

void save_parts(const FileName& path, const std::vector<NamedArrays>& parts);
void load_parts(const FileName& path, const std::vector<NamedArrays>& parts);

}  // namespace detail

/// Writes a safetensors file. If the save fails, a file that was there stays as it was.
template <class... Parts> void save_checkpoint(const detail::FileName& path, const Parts&... parts) {
  detail::save_parts(path, {detail::arrays_of(parts)...});
}

/// Writes the file's values over the same parts, in the same order. If anything does not fit, nothing changes.
/// The first part, such as the model, may also be loaded alone. That leaves the default generator as it is.
template <class... Parts> void load_checkpoint(const detail::FileName& path, const Parts&... parts) {
  detail::load_parts(path, {detail::arrays_of(parts)...});
}

}  // namespace ndtape
