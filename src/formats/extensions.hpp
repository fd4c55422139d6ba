#pragma once

#include <cstdint>
#include <string>

namespace ndtape::detail {

/// What the library can write.
enum class Format : std::uint8_t { npy, npz, safetensors, graph, trace, onnx, onnx_data };

/// From the last dot of the file's name on, in lower case; empty where there is none.
std::string extension_of(const std::string& path);

/// Refuses a name whose extension promises a known format that a file of this one is not. Any other name is free.
void require_fitting_name(const std::string& path, Format format);

}  // namespace ndtape::detail
