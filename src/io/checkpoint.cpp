#include "ndtape/io/checkpoint.hpp"

#include "io/names.hpp"
#include "ndtape/io/safetensors.hpp"
#include "ndtape/ops/random.hpp"
#include "nn/parameters.hpp"

namespace ndtape::detail {
namespace {

constexpr const char *version_key = "ndtape.checkpoint", *version = "1";

NamedArrays all_arrays(const std::vector<NamedArrays>& parts) {
  NamedArrays arrays{{"random", random::default_generator().state()}};
  for (std::size_t i = 0; i < parts.size(); ++i) {
    for (const auto& [name, x] : parts[i]) arrays.emplace(fmt::format("{}/{}", i, name), x);
  }
  return arrays;
}

}  // namespace

NamedArrays arrays_of(const Graph& graph) {
  NamedArrays arrays;
  for (const Variable& variable : graph.variables()) {
    if (variable.role() == Role::trainable || variable.role() == Role::frozen)
      arrays.emplace(variable.name(), graph.get(variable.name()));
  }
  return arrays;
}

void save_parts(const FileName& path, const std::vector<NamedArrays>& parts) {
  on_behalf_of("save_checkpoint", [&] { save_safetensors(path, all_arrays(parts), {{version_key, version}}); });
}

void load_parts(const FileName& path, const std::vector<NamedArrays>& parts) {
  on_behalf_of("load_checkpoint", [&] {
    const std::string found = load_safetensors_metadata(path)[version_key];
    if (found.empty()) refuse("{} is no checkpoint; load_state() takes plain weights", shown(path.text()));
    if (found != version)
      refuse("{} is a checkpoint of version {}, which needs a newer ndtape", shown(path.text()), shown(found));
    const NamedArrays arrays = all_arrays(parts), values = load_safetensors(path);
    try {
      restore(arrays, values, {.same_dtypes = true});
    } catch (const Error& error) {
      refuse("{} does not fit: {}", shown(path.text()), error.cause());
    }
    random::default_generator().set_state(arrays.at("random"));
  });
}

}  // namespace ndtape::detail
