#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ndtape/graph/graph.hpp"

namespace ndtape {

struct RunnerOptions {
  /// The names of the arrays that a call takes and gives, in order. By default the graph's inputs and outputs.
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
  explicit Runner(const Graph& graph, RunnerOptions options = {});

  /// The options, with the default inputs and outputs filled in.
  const RunnerOptions& options() const noexcept;

  /// The outputs in order, from the inputs in order.
  std::vector<NDArray> run(const std::vector<NDArray>& inputs) const;
  /// The same by name.
  NamedArrays run_named(const NamedArrays& inputs) const;

  /// Replaces these variables' values, all of them or, on an error, none. Calls go on meanwhile, and each sees either
  /// all the old weights or all the new ones.
  void set_weights(const NamedArrays& weights);
  /// Takes the value of every variable from the one of the same name in `trained`.
  void set_weights_from(const Graph& trained);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace ndtape
