#include "ndtape/io/training_state.hpp"

#include "formats/names.hpp"
#include "formats/safetensors.hpp"
#include "ndtape/io/safetensors.hpp"
#include "ndtape/ops/creation.hpp"
#include "ndtape/ops/random.hpp"
#include "ndtape/ops/views.hpp"

namespace ndtape::detail {
namespace {

constexpr const char *version_key = "ndtape.checkpoint", *version = "2";

NamedArrays all_arrays(const std::vector<NamedArrays>& parts) {
  NamedArrays arrays{{"random", random::default_generator().state()}};
  for (std::size_t i = 0; i < parts.size(); ++i) {
    for (const auto& [name, x] : parts[i]) arrays.emplace(fmt::format("{}/{}", i, name), x);
  }
  return arrays;
}

/// Version 1 has one step count for all of an optimiser's parameters, and no float32 copies. A copy of zeros is made
/// anew from its parameter at the next step.
void upgrade_from_version_1(NamedArrays& values, const NamedArrays& arrays) {
  for (const auto& [name, array] : arrays) {
    const std::string part = name.substr(0, name.find('/') + 1);
    const auto step = values.find(part + "step");
    if (step == values.end() || step->second.rank() != 0) continue;
    if (name == part + "parameter_steps") values.emplace(name, broadcast_to(step->second, array.shape()));
    if (name.starts_with(part + "float32_copy.")) values.emplace(name, zeros(array.shape(), array.dtype()));
  }
}

}  // namespace

void save_parts(const FileName& path, const std::vector<NamedArrays>& parts) {
  on_behalf_of("save_checkpoint", [&] { save_safetensors(path, all_arrays(parts), {{version_key, version}}); });
}

void load_parts(const FileName& path, const std::vector<NamedArrays>& parts) {
  on_behalf_of("load_checkpoint", [&] {
    const std::string found = load_safetensors_metadata(path)[version_key];
    if (found.empty()) refuse("{} is no checkpoint; load_state() takes plain weights", shown(path.text()));
    if (found != version && found != "1")
      refuse("{} is a checkpoint of version {}, which needs a newer ndtape", shown(path.text()), shown(found));
    SafetensorsReader file(unnamed, path.text());
    std::set<std::string> of_first;
    const Members members = file.members();
    for (const auto& [name, member] : members) {
      if (name.starts_with("0/")) of_first.insert(name);
    }
    const bool resumes = parts.size() != 1 || members.size() <= of_first.size() + 1;
    NamedArrays arrays = all_arrays(parts), values = file.read_arrays(resumes ? nullptr : &of_first);
    if (!resumes) arrays.erase("random");
    if (found == "1") upgrade_from_version_1(values, arrays);
    try {
      restore(arrays, values, {.same_dtypes = true});
    } catch (const Error& error) {
      refuse("{} does not fit: {}", shown(path.text()), error.cause());
    }
    if (resumes) random::default_generator().set_state(arrays.at("random"));
  });
}

}  // namespace ndtape::detail
