#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ndtape/core/thread_limit.hpp"
#include "ndtape/graph/graph.hpp"

namespace ndtape {
namespace detail {

/// Gives the weights the strides that their kernels prefer. No one else may hold the graph or its arrays.
void pack_weights(GraphData& graph);

}  // namespace detail

struct RunnerOptions {
  /// The names of the arrays that a call takes and gives, in order. By default the graph's outputs, and those of its
  /// inputs that they need.
  std::vector<std::string> inputs = {};
  std::vector<std::string> outputs = {};
  /// The most threads that one call may use. 0 leaves it to `num_threads()`.
  int threads = 0;
  /// By name: the dtype to convert an input to before the graph takes it, or an output to before it is returned.
  std::map<std::string, DType> casts = {};

  std::string to_json() const;
  /// A field that is missing keeps its default, and one that is unknown is refused.
  static RunnerOptions from_json(std::string_view text);

  friend bool operator==(const RunnerOptions&, const RunnerOptions&) = default;
};

/// A graph made ready for repeated calls from any number of threads. It has weights of its own, so training the
/// graph that it came from changes nothing until `set_weights`. Copies of a runner share them.
class Runner {
 public:
  explicit Runner(const Graph& graph, RunnerOptions options = {}) : state_(state_of(graph, std::move(options))) {}
  /// Takes over the weights of a graph that has no other handle, and so needs half the memory.
  explicit Runner(Graph&& graph, RunnerOptions options = {}) : state_(state_of(std::move(graph), std::move(options))) {}

  /// The options, with the default inputs and outputs filled in.
  const RunnerOptions& options() const noexcept { return state_->options; }

  /// The outputs in order, from the inputs in order.
  std::vector<NDArray> run(const std::vector<NDArray>& inputs) const {
    handle_.read();
    const RunnerOptions& given = options();
    if (inputs.size() != given.inputs.size())
      detail::fail("Runner", "it takes {} arrays, not {}", given.inputs.size(), inputs.size());
    const detail::ThreadLimit limit(given.threads);
    std::vector<NDArray> arrays;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (lists(state_->needed, given.inputs[i])) arrays.push_back(state_->cast(inputs[i], given.inputs[i]));
    }
    arrays = state_->snapshot()->function.run(arrays);
    for (std::size_t i = 0; i < arrays.size(); ++i) arrays[i] = state_->cast(arrays[i], given.outputs[i]);
    return arrays;
  }

  /// The same by name. An input of the graph that the outputs do not need may be given or left out.
  NamedArrays run_named(const NamedArrays& inputs) const {
    for (const auto& [name, x] : inputs) {
      if (!lists(options().inputs, name) && !lists(state_->unneeded, name))
        detail::fail("Runner", "{:?} is not one of its inputs", name);
    }
    std::vector<NDArray> arrays;
    for (const std::string& name : options().inputs) {
      const auto found = inputs.find(name);
      if (found == inputs.end() && lists(state_->needed, name))
        detail::fail("Runner", "the input {:?} is missing", name);
      arrays.push_back(found != inputs.end() ? found->second : NDArray());
    }
    arrays = run(arrays);
    NamedArrays results;
    for (std::size_t i = 0; i < arrays.size(); ++i) results.emplace(options().outputs[i], arrays[i]);
    return results;
  }

  /// Replaces these variables' values, all of them or, on an error, none. Calls go on meanwhile, and each sees either
  /// all the old weights or all the new ones.
  void set_weights(const NamedArrays& weights) {
    detail::on_behalf_of("Runner::set_weights", [&] {
      const std::lock_guard one_at_a_time(state_->updating);
      Graph graph = state_->snapshot()->graph.clone();
      for (const auto& [name, x] : weights) {
        if (!is_weight(graph[name])) detail::refuse("{:?} is not a variable", name);
        graph.set(name, x);
      }
      std::shared_ptr<const Snapshot> next = state_->snapshot_of(graph);
      const std::lock_guard lock(state_->reading);
      state_->current.swap(next);
      state_->weights.change();
    });
  }

  /// Takes the value of every variable from the one of the same name in `trained`.
  void set_weights_from(const Graph& trained) {
    NamedArrays weights;
    detail::on_behalf_of("Runner::set_weights_from", [&] {
      for (const Variable& variable : state_->snapshot()->graph.variables()) {
        if (is_weight(variable)) weights.emplace(variable.name(), trained.get(variable.name()));
      }
    });
    set_weights(weights);
  }

 private:
  using Names = std::vector<std::string>;

  static bool lists(const Names& names, std::string_view name) { return std::ranges::find(names, name) != names.end(); }
  static bool is_weight(const Variable& variable) {
    return variable.role() == Role::trainable || variable.role() == Role::frozen;
  }

  /// One set of weights, which never changes. A call keeps the one that it began with.
  struct Snapshot {
    Graph graph;
    GraphFunction function;
  };

  struct State {
    template <class Source> State(Source&& graph, RunnerOptions given) : options(std::move(given)) {
      if (options.outputs.empty()) {
        for (const Variable& output : graph.outputs()) options.outputs.push_back(output.name());
      }
      if (options.outputs.empty()) detail::refuse("the graph has no outputs");
      if (options.threads < 0) detail::refuse("threads is {}, and must be 0 or more", options.threads);
      graph.function(options.inputs, options.outputs);
      find_needed_inputs(graph);
      for (const auto& [name, dtype] : options.casts) {
        if (!lists(options.inputs, name) && !lists(options.outputs, name) && !lists(unneeded, name))
          detail::refuse("there is a cast for {:?}, which is neither an input nor an output", name);
      }
      current = snapshot_of(std::forward<Source>(graph).clone());
    }

    void find_needed_inputs(const Graph& graph) {
      const detail::GraphData& data = data_of(graph);
      const std::lock_guard lock(data.mutex);
      detail::ValueIds wanted, fed;
      for (const std::string& name : options.outputs) wanted.push_back(data.find(name));
      for (const std::string& name : options.inputs) fed.push_back(data.find(name));
      std::set<detail::ValueId> used(wanted.begin(), wanted.end());
      for (const detail::NodeId node : needed_nodes(data, wanted, fed))
        for_each_use(data, data.nodes[node], [&](detail::ValueId value) { used.insert(value); });
      for (const Variable& input : graph.inputs()) {
        if (!used.contains(data.find(input.name()))) {
          unneeded.push_back(input.name());
        } else if (fed.empty()) {
          options.inputs.push_back(input.name());
        }
      }
      for (const std::string& name : options.inputs) {
        if (used.contains(data.find(name))) needed.push_back(name);
      }
    }

    std::shared_ptr<const Snapshot> snapshot_of(const Graph& own) const {
      detail::pack_weights(data_of(own));
      return std::make_shared<Snapshot>(Snapshot{own, own.function(needed, options.outputs)});
    }

    std::shared_ptr<const Snapshot> snapshot() {
      const std::lock_guard lock(reading);
      weights.read();
      return current;
    }

    NDArray cast(const NDArray& x, const std::string& name) const {
      const auto wanted = options.casts.find(name);
      return wanted != options.casts.end() ? detail::ops::in_dtype(x, wanted->second) : x;
    }

    RunnerOptions options;
    /// Those of its inputs that the outputs need, and those of the graph's that they do not.
    Names needed, unneeded;
    std::shared_ptr<const Snapshot> current;
    detail::Dependency weights;
    /// The first guards `current` and `weights`; the second keeps two updates from losing one another.
    std::mutex reading, updating;
  };

  template <class Source> static std::shared_ptr<State> state_of(Source&& graph, RunnerOptions options) {
    return detail::on_behalf_of(
        "Runner", [&] { return std::make_shared<State>(std::forward<Source>(graph), std::move(options)); });
  }

  std::shared_ptr<State> state_;
  detail::Dependency handle_;
};

}  // namespace ndtape
