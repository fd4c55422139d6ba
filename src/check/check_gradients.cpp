#include "ndtape/check/check_gradients.hpp"

#include <unordered_map>

#include "check/check.hpp"
#include "check/sandbox.hpp"
#include "ndtape/dispatch/substitution.hpp"
#include "ndtape/ops/copies.hpp"

namespace ndtape::detail {
namespace {

constexpr std::string_view caller = "check_gradients";

void substitute(std::optional<Substitution>& stand_ins, const Arrays& parameters, std::span<const NDArray> values) {
  std::unordered_map<const Storage*, NDArray> wholes;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const NDArray& parameter = parameters[i];
    NDArray& whole = wholes[&storage(parameter)];
    if (!whole.defined() && parameter.is_contiguous() && whole_storage(parameter).size() == parameter.size()) {
      whole = values[i];
      continue;
    }
    if (!whole.defined()) whole = whole_storage(parameter).astype(values[i].dtype());
    on_behalf_of(caller, [&] { restrided(whole, raw(parameter)).assign(values[i]); });
  }
  stand_ins.emplace();
  for (const NDArray& parameter : parameters) stand_ins->add(whole_storage(parameter), wholes[&storage(parameter)]);
}

}  // namespace

GradCheck run_check(ArraysFunction f, const Arrays& inputs, const CheckOptions& options,
                    const std::vector<std::string>& names) {
  Problem problem;
  problem.inputs = inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    problem.names.push_back(names.empty() ? fmt::format("input {}", i) : names[i]);
  for (std::size_t i = 0; i < options.parameters.size(); ++i) {
    problem.inputs.push_back(options.parameters[i]);
    problem.names.push_back(fmt::format("parameter {}", i));
  }
  Sandbox sandbox;
  // The captured parameters are replaced by the arguments that follow the function's own.
  problem.function = [&](const Arrays& arguments) {
    std::optional<Substitution> stand_ins;
    if (!options.parameters.empty())
      substitute(stand_ins, options.parameters, std::span(arguments).subspan(inputs.size()));
    return sandbox.run(options.replay, [&] {
      Arrays outputs = f({arguments.begin(), arguments.begin() + std::ssize(inputs)});
      for (NDArray& output : outputs) output = substituted(output);
      return outputs;
    });
  };
  return checking::check(std::move(problem), options, sandbox);
}

}  // namespace ndtape::detail
