#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ndtape::fuzz {

inline constexpr std::string_view targets[] = {"npy",    "npz",  "safetensors", "safetensors_index",
                                               "ndtape", "onnx", "tensorflow",  "einsum"};

/// Parses the bytes, and uses what they hold if that is small. Gives false for a refusal, and lets any exception but an
/// Error through.
bool accepts(std::string_view target, const std::string& bytes);

/// Valid inputs, from the library's own writers and the tests'.
std::vector<std::string> seeds(std::string_view target);

}  // namespace ndtape::fuzz
