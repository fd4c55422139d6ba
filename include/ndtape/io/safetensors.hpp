#pragma once

#include <map>
#include <string>

#include "ndtape/core/file_name.hpp"
#include "ndtape/core/named_arrays.hpp"

namespace ndtape {

struct SafetensorsOptions {
  /// Whether arrays lie in a private mapping of the file, which is read as they are used. Writes to them stay in
  /// memory. While they live the file may be replaced, as a save does, but nothing may write into it or shorten it.
  bool map = false;
};

/// Reads every array of a .safetensors file, or of the shards that an index such as model.safetensors.index.json names.
/// 8-bit floats become float32. Members of other types that have no dtype are in the result's `unread()`.
NamedArrays load_safetensors(const detail::FileName& path, const SafetensorsOptions& options = {});
/// Reads the text that a .safetensors file keeps beside its arrays, and none of the arrays. For an index, the keys
/// on which its shards do not disagree.
std::map<std::string, std::string> load_safetensors_metadata(const detail::FileName& path);

/// Writes a .safetensors file. Names and metadata must be UTF-8. If the save fails, a file that was there stays.
void save_safetensors(const detail::FileName& path, const NamedArrays& arrays,
                      const std::map<std::string, std::string>& metadata = {});

}  // namespace ndtape
