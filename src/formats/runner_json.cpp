// A runner's options as JSON.

#include <limits>

#include <nlohmann/json.hpp>

#include "formats/names.hpp"
#include "ndtape/graph/runner.hpp"

namespace ndtape {
namespace {

using detail::refuse;
using detail::shown;
using OptionsJson = nlohmann::json;

template <class Work> decltype(auto) with_json(std::string_view caller, const Work& work) {
  try {
    return detail::on_behalf_of(caller, work);
  } catch (const OptionsJson::exception& error) {
    detail::fail(caller, "{}", error.what());
  }
}

DType dtype_named(const std::string& name) {
  for (int i = 0; i < detail::dtype_count; ++i) {
    if (to_string(static_cast<DType>(i)) == name) return static_cast<DType>(i);
  }
  refuse("{} is not a dtype", shown(name));
}

void read_option(RunnerOptions& options, const std::string& key, const OptionsJson& value) {
  if (key == "inputs" || key == "outputs") {
    value.get_to(key == "inputs" ? options.inputs : options.outputs);
  } else if (key == "threads") {
    if (!value.is_number_unsigned() || value.get<std::uint64_t>() > std::numeric_limits<int>::max())
      refuse("\"threads\" must be a count");
    value.get_to(options.threads);
  } else if (key == "casts") {
    for (const auto& [name, dtype] : value.get<std::map<std::string, std::string>>())
      options.casts.emplace(name, dtype_named(dtype));
  } else {
    refuse("there is no option {}; they are inputs, outputs, threads and casts", shown(key));
  }
}

}  // namespace

std::string RunnerOptions::to_json() const {
  return with_json("RunnerOptions::to_json", [&] {
    OptionsJson dtypes = OptionsJson::object();
    for (const auto& [name, dtype] : casts) dtypes[name] = to_string(dtype);
    return OptionsJson{{"inputs", inputs}, {"outputs", outputs}, {"threads", threads}, {"casts", dtypes}}.dump();
  });
}

RunnerOptions RunnerOptions::from_json(std::string_view text) {
  return with_json("RunnerOptions::from_json", [&] {
    const OptionsJson json = OptionsJson::parse(text);
    if (!json.is_object()) refuse("the text must be a JSON object");
    RunnerOptions options;
    for (const auto& option : json.items()) {
      try {
        read_option(options, option.key(), option.value());
      } catch (const OptionsJson::type_error& error) {
        refuse("{} has the wrong type: {}", shown(option.key()), error.what());
      }
    }
    return options;
  });
}

}  // namespace ndtape
