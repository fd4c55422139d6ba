#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

namespace ndtape::detail {

/// The names of the arrays that each shard holds, by the name that the index gives the shard.
using ShardIndex = std::map<std::string, std::set<std::string>>;

/// Reads a file such as model.safetensors.index.json. Gives nothing for one that does not start as a JSON object.
/// An Error names the file.
std::optional<ShardIndex> read_shard_index(const std::string& path);

}  // namespace ndtape::detail
