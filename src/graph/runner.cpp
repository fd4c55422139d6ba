#include "ndtape/graph/runner.hpp"

#include <algorithm>
#include <mutex>

#include "formats/names.hpp"
#include "runtime/thread_limit.hpp"

namespace ndtape {
namespace {

using namespace detail;

std::vector<std::string> names_of(const std::vector<Variable>& variables) {
  std::vector<std::string> names;
  for (const Variable& variable : variables) names.push_back(variable.name());
  return names;
}

bool lists(const std::vector<std::string>& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

bool is_weight(const Variable& variable) {
  return variable.role() == Role::trainable || variable.role() == Role::frozen;
}

RunnerOptions completed(RunnerOptions options, const Graph& graph) {
  if (options.inputs.empty()) options.inputs = names_of(graph.inputs());
  if (options.outputs.empty()) options.outputs = names_of(graph.outputs());
  if (options.outputs.empty()) refuse("the graph has no outputs");
  if (options.threads < 0) refuse("threads is {}, and must be 0 or more", options.threads);
  for (const auto& [name, dtype] : options.casts) {
    if (!lists(options.inputs, name) && !lists(options.outputs, name))
      refuse("there is a cast for {}, which is neither an input nor an output", shown(name));
  }
  return options;
}

}  // namespace

struct Runner::State {
  /// One set of weights, which never changes. A call keeps the one that it began with.
  struct Snapshot {
    Snapshot(const Graph& own, const RunnerOptions& options)
        : graph(own), function(graph.function(options.inputs, options.outputs)) {}
    Graph graph;
    GraphFunction function;
  };

  State(const Graph& graph, RunnerOptions given)
      : options(completed(std::move(given), graph)), current(std::make_shared<Snapshot>(graph.clone(), options)) {}

  std::shared_ptr<const Snapshot> snapshot() {
    const std::lock_guard lock(reading);
    return current;
  }

  void cast(std::vector<NDArray>& arrays, const std::vector<std::string>& names) const {
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      const auto wanted = options.casts.find(names[i]);
      if (wanted != options.casts.end() && arrays[i].dtype() != wanted->second)
        arrays[i] = arrays[i].astype(wanted->second);
    }
  }

  const RunnerOptions options;
  std::shared_ptr<const Snapshot> current;
  /// The first guards `current`; the second keeps two updates from losing one another.
  std::mutex reading, updating;
};

Runner::Runner(const Graph& graph, RunnerOptions options)
    : state_(on_behalf_of("Runner", [&] { return std::make_shared<State>(graph, std::move(options)); })) {}

const RunnerOptions& Runner::options() const noexcept { return state_->options; }

std::vector<NDArray> Runner::run(const std::vector<NDArray>& inputs) const {
  const RunnerOptions& given = options();
  if (inputs.size() != given.inputs.size())
    fail("Runner", "it takes {} arrays, not {}", given.inputs.size(), inputs.size());
  const ThreadLimit limit(given.threads);
  std::vector<NDArray> arrays = inputs;
  state_->cast(arrays, given.inputs);
  arrays = state_->snapshot()->function.run(arrays);
  state_->cast(arrays, given.outputs);
  return arrays;
}

NamedArrays Runner::run_named(const NamedArrays& inputs) const {
  for (const auto& [name, x] : inputs) {
    if (!lists(options().inputs, name)) fail("Runner", "{} is not one of its inputs", shown(name));
  }
  std::vector<NDArray> arrays;
  for (const std::string& name : options().inputs) {
    const auto found = inputs.find(name);
    if (found == inputs.end()) fail("Runner", "the input {} is missing", shown(name));
    arrays.push_back(found->second);
  }
  arrays = run(arrays);
  NamedArrays results;
  for (std::size_t i = 0; i < arrays.size(); ++i) results.emplace(options().outputs[i], arrays[i]);
  return results;
}

void Runner::set_weights(const NamedArrays& weights) {
  on_behalf_of("Runner::set_weights", [&] {
    const std::lock_guard one_at_a_time(state_->updating);
    Graph graph = state_->snapshot()->graph.clone();
    for (const auto& [name, x] : weights) {
      if (!is_weight(graph[name])) refuse("{} is not a variable", shown(name));
      graph.set(name, x);
    }
    std::shared_ptr<const State::Snapshot> next = std::make_shared<State::Snapshot>(graph, options());
    const std::lock_guard lock(state_->reading);
    state_->current.swap(next);
  });
}

void Runner::set_weights_from(const Graph& trained) {
  NamedArrays weights;
  on_behalf_of("Runner::set_weights_from", [&] {
    for (const Variable& variable : state_->snapshot()->graph.variables()) {
      if (is_weight(variable)) weights.emplace(variable.name(), trained.get(variable.name()));
    }
  });
  set_weights(weights);
}

}  // namespace ndtape
