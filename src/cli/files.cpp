#include "cli/files.hpp"

#include <filesystem>

#include "formats/extensions.hpp"
#include "formats/names.hpp"
#include "ndtape/io/npy.hpp"
#include "ndtape/io/npz.hpp"
#include "ndtape/io/safetensors.hpp"

namespace ndtape::cli {
namespace {

using detail::extension_of;
using detail::refuse;
using detail::shown;

bool is_safetensors(const std::string& path) {
  return extension_of(path) == ".safetensors" || extension_of(path) == ".json";
}

void require_array_file(const std::string& path) {
  if (!is_array_file(path))
    refuse("{} must end in .npy, .npz or .safetensors, or be a shard index in .json", shown(path));
}

std::string stem_of(const std::string& path) { return std::filesystem::path(path).stem().string(); }

}  // namespace

bool is_array_file(const std::string& path) {
  return extension_of(path) == ".npy" || extension_of(path) == ".npz" || is_safetensors(path);
}

bool is_graph_file(const std::string& path) { return extension_of(path) == ".ndtape"; }

Graph load_model(const std::string& path, const ImportOptions& options) {
  const std::string extension = extension_of(path);
  if (is_graph_file(path)) return Graph::load(path);
  if (extension == ".onnx") return import_onnx(path, options);
  // The importer says how to turn a SavedModel's folder or a text graph into what it reads.
  if (extension == ".pb" || extension == ".pbtxt" || std::filesystem::is_directory(path))
    return import_tensorflow(path, options);
  refuse("{} must end in .onnx, .pb or .ndtape to be read as a model", shown(path));
}

NamedArrays load_arrays(const std::string& path) {
  require_array_file(path);
  const std::string extension = extension_of(path);
  if (extension == ".npy") return {{stem_of(path), load_npy(path)}};
  return extension == ".npz" ? load_npz(path) : load_safetensors(path);
}

detail::Members list_members(const std::string& path) {
  require_array_file(path);
  if (extension_of(path) == ".npy") return {{stem_of(path), detail::npy_member(path)}};
  return is_safetensors(path) ? detail::safetensors_members(path) : detail::npz_members(path);
}

void check_array_destination(const std::string& path, std::size_t count) {
  if (!is_array_file(path) || extension_of(path) == ".json")
    refuse("{} must end in .npy, .npz or .safetensors", shown(path));
  if (extension_of(path) == ".npy" && count != 1)
    refuse("{} can hold one array, and there are {}; use .npz or .safetensors", shown(path), count);
}

void save_arrays(const std::string& path, const NamedArrays& arrays) {
  check_array_destination(path, arrays.size());
  const std::string extension = extension_of(path);
  if (extension == ".npy") return save_npy(path, arrays.begin()->second);
  extension == ".npz" ? save_npz(path, arrays) : save_safetensors(path, arrays);
}

void convert_arrays(const std::string& from, const std::string& to) {
  const detail::Members members = list_members(from);
  check_array_destination(to, members.size());
  for (const auto& [name, member] : members) {
    if (!member.loads_unchanged)
      refuse("{} cannot be copied unchanged: {} holds {}", shown(from), shown(name), member.type);
  }
  if (is_safetensors(from) && extension_of(to) == ".safetensors")
    return save_safetensors(to, load_safetensors(from), load_safetensors_metadata(from));
  save_arrays(to, load_arrays(from));
}

}  // namespace ndtape::cli
