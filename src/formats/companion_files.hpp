#pragma once

#include <filesystem>
#include <string_view>

namespace ndtape::detail {

/// The real path of a file that `model` names, such as a shard. It lies in or below the folder of `model`, or of the
/// file that `model` links to, as in Hugging Face's cache. A refusal's cause reads on from `name`.
std::filesystem::path companion_file(const std::filesystem::path& model, std::string_view name);

}  // namespace ndtape::detail
