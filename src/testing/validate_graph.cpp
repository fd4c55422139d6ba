#include <filesystem>

#include <unistd.h>

#include "check/check_graph.hpp"
#include "check/sandbox.hpp"
#include "formats/graph_format.hpp"
#include "ndtape/check/validation.hpp"

namespace ndtape {
namespace {

using namespace detail;
constexpr std::string_view caller = "validate_graph";

/// The graph as it comes back from a file. Its custom ops need not be registered.
Graph reloaded(const Graph& graph) {
  std::vector<Op> custom_ops;
  locked(caller, data_of(graph), [&] {
    for (const Node& node : data_of(graph).nodes) {
      if (!node.discarded && node.op != nullptr && node.op->custom != nullptr) custom_ops.emplace_back(node.op);
    }
  });
  struct Scratch {
    ~Scratch() { unlink(path.c_str()); }
    std::string path = std::filesystem::temp_directory_path() / "ndtape-XXXXXX";
  } scratch;
  const int descriptor = mkstemp(scratch.path.data());
  if (descriptor < 0) fail(caller, "cannot make the temporary file \"{}\"", scratch.path);
  close(descriptor);
  graph.save(scratch.path);
  return load_graph(scratch.path, custom_ops);
}

/// A run that leaves no mark, so that assign nodes and random draws do the same each time.
NamedArrays run_apart(const Graph& graph, const std::vector<std::string>& names, const NamedArrays& feeds) {
  return Sandbox().run(false, [&] { return graph.run(names, feeds); });
}

}  // namespace

testing::Validation testing::validate_graph(const Graph& graph, const NamedArrays& feeds,
                                            const ValidateGraphOptions& options) {
  if (options.order < 0) fail(caller, "order is {}, and must be 0 or more", options.order);
  std::vector<std::string> names;
  for (const auto& [name, array] : options.expected) {
    require_data(caller, array, fmt::format("the expected \"{}\"", name));
    names.push_back(name);
  }
  std::vector<std::string> targets = options.gradients_of;
  for (const Variable& loss : targets.empty() ? graph.losses() : std::vector<Variable>())
    targets.push_back(loss.name());
  names.insert(names.end(), targets.begin(), targets.end());
  for (const Variable& output : names.empty() ? graph.outputs() : std::vector<Variable>())
    names.push_back(output.name());
  if (names.empty()) fail(caller, "the graph has no results");
  if (targets.empty()) targets = names;

  Validation result{"the graph", {}, {}, {}};
  const auto compare = [&](const NamedArrays& actual, const NamedArrays& expected, const Tolerance& tolerance,
                           std::string_view context) {
    for (const auto& [name, array] : expected) {
      const std::string difference = describe_difference(actual.at(name), array, tolerance);
      if (!difference.empty())
        result.failures.push_back(fmt::format("\"{}\" differs {}, {}", name, context, difference));
    }
  };
  try {
    const NamedArrays outputs = run_apart(graph, names, feeds);
    compare(outputs, options.expected, options.tolerance, "from the expected one");
    if (!options.expected.empty()) result.checked.emplace_back("the expected outputs");

    const Graph copy = reloaded(graph);
    compare(run_apart(copy, names, feeds), outputs, {0, 0}, "after a save and a load");
    result.checked.emplace_back("a save and a load");

    if (options.order == 0) return result;
    GraphData& data = data_of(graph);
    ValueIds values;
    locked(caller, data, [&] {
      for (const std::string& name : targets) {
        if (is_inexact(outputs.at(name).dtype()) && outputs.at(name).size() > 0) values.push_back(data.find(name));
      }
    });
    const auto report = check_graph(data, values, fitted_feeds(caller, data, feeds),
                                    {.order = options.order, .replay = true, .seed = options.seed});
    if (!report)
      result.skipped.emplace_back(
          "gradients, since no floating result depends on a floating placeholder or a trainable variable");
    if (report)
      (report->ok() ? result.checked : result.failures)
          .push_back(report->ok() ? fmt::format("gradients to order {}", options.order) : to_string(*report));
  } catch (const Error& error) {
    result.failures.push_back(fmt::format("it throws \"{}\"", error.what()));
  }
  return result;
}

}  // namespace ndtape
