// Loads a safetensors file, or the shards of an index as if they were one.

#include <utility>

#include "formats/companion_files.hpp"
#include "formats/files.hpp"
#include "formats/safetensors.hpp"
#include "formats/safetensors_index.hpp"
#include "ndtape/io/safetensors.hpp"

namespace ndtape {
namespace detail {
namespace {

using Names = std::set<std::string>;

/// Hands over each file with the names that count in it, or null for all.
void for_each_file(const std::string& path, FunctionRef<void(SafetensorsReader&, const Names*)> use) {
  std::optional<ShardIndex> index = read_shard_index(path);
  if (!index) {
    SafetensorsReader file(unnamed, path);
    return use(file, nullptr);
  }
  const auto subject = [&](std::string_view shard) { return fmt::format("\"{}\" has a shard {}", path, shown(shard)); };

  // By real path, so that a file is read once, however many ways the index finds to spell it.
  std::map<std::string, std::pair<std::string, Names>> shards;
  for (auto& listed : *index) {
    const auto real = speaking_of(subject(listed.first) + " that", [&] { return companion_file(path, listed.first); });
    auto& [shard, names] = shards[real.string()];
    shard = listed.first;
    names.merge(listed.second);
  }
  for (const auto& found : shards) {
    speaking_of(subject(found.second.first) + ':', [&] {
      SafetensorsReader file(unnamed, found.first);
      const Members members = file.members();
      for (const std::string& name : found.second.second) {
        if (!members.contains(name)) refuse("it lacks {}, which the index puts there", shown(name));
      }
      use(file, &found.second.second);
    });
  }
}

}  // namespace

Members safetensors_members(const std::string& path) {
  Members members;
  for_each_file(path, [&](const SafetensorsReader& file, const Names* only) {
    for (auto& member : file.members()) {
      if (only == nullptr || only->contains(member.first)) members.insert(std::move(member));
    }
  });
  return members;
}

}  // namespace detail

NamedArrays load_safetensors(const detail::FileName& path, const SafetensorsOptions& options) {
  return detail::on_behalf_of("load_safetensors", [&] {
    NamedArrays arrays;
    detail::for_each_file(path.text(), [&](detail::SafetensorsReader& file, const detail::Names* only) {
      NamedArrays part = file.read_arrays(only, options.map);
      arrays.merge(part);
      arrays.unread().merge(part.unread());
    });
    detail::speaking_of(fmt::format("\"{}\"", path.text()), [&] { detail::require_some_array(arrays); });
    return arrays;
  });
}

detail::Metadata load_safetensors_metadata(const detail::FileName& path) {
  return detail::on_behalf_of("load_safetensors_metadata", [&] {
    detail::Metadata metadata;
    detail::Names disputed;
    detail::for_each_file(path.text(), [&](const detail::SafetensorsReader& file, const detail::Names*) {
      for (const auto& [key, value] : file.metadata()) {
        if (metadata.emplace(key, value).first->second != value) disputed.insert(key);
      }
    });
    for (const std::string& key : disputed) metadata.erase(key);
    return metadata;
  });
}

}  // namespace ndtape
