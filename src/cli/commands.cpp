#include "cli/commands.hpp"

#include <algorithm>
#include <set>

#include "check/check_graph.hpp"
#include "cli/files.hpp"
#include "formats/names.hpp"
#include "ndtape/core/print.hpp"

namespace ndtape::cli {
namespace {

using detail::refuse;
using detail::shown;

NamedArrays read_feeds(const Request& request) {
  NamedArrays feeds;
  for (const std::string& input : request.inputs) {
    const std::size_t equals = input.find('=');
    const std::string name = input.substr(0, equals), path = input.substr(equals + 1);
    const NamedArrays arrays = load_arrays(path);
    if (arrays.unread().contains(name))
      refuse("in {}, {} holds {}", shown(path), shown(name), arrays.unread().at(name));
    const auto found = arrays.size() == 1 && arrays.unread().empty() ? arrays.begin() : arrays.find(name);
    if (found == arrays.end())
      refuse("{} holds {} arrays, and none is named {}", shown(path), arrays.size(), shown(name));
    if (!feeds.emplace(name, found->second).second) refuse("the input {} is given twice", shown(name));
  }
  return feeds;
}

std::vector<std::string> wanted_names(const Request& request, const Graph& graph) {
  if (!request.outputs.empty()) return request.outputs;
  std::vector<std::string> names;
  for (const Variable& output : graph.outputs()) names.push_back(output.name());
  if (names.empty()) refuse("{} has no outputs; name one", shown(request.model));
  return names;
}

void describe(std::string_view name, const NDArray& x) { fmt::print("{:?}  {} {}\n", name, x.dtype(), x.shape()); }

void deliver(const Request& request, const NamedArrays& results) {
  if (!request.save.empty()) return save_arrays(request.save, results);
  for (const auto& [name, x] : results) {
    describe(name, x);
    fmt::print("{}\n", x);
  }
}

}  // namespace

void run(const Request& request) {
  const Graph graph = load_model(request.model, request.outputs);
  const std::vector<std::string> names = wanted_names(request, graph);
  if (!request.save.empty()) check_array_destination(request.save, std::set(names.begin(), names.end()).size());
  deliver(request, graph.run(names, read_feeds(request)));
}

void grad(const Request& request) {
  if (!request.save.empty()) check_array_destination(request.save, 1);
  deliver(request, load_model(request.model, request.outputs).gradients(request.outputs[0], read_feeds(request)));
}

bool check(const Request& request) {
  const Graph graph = load_model(request.model, request.outputs);
  detail::GraphData& data = data_of(graph);
  detail::ValueIds targets;
  for (const std::string& name : wanted_names(request, graph)) {
    if (detail::is_inexact(graph[name].dtype())) targets.push_back(data.find_at_top(name));
  }
  const std::optional<GradCheck> report = check_graph(data, targets, fitted_feeds("check", data, read_feeds(request)),
                                                      {.order = request.order, .replay = true, .seed = request.seed});
  if (!report)
    refuse("no floating result depends on a floating input or a trainable weight, so nothing can be checked");
  fmt::print("{}\n", *report);
  return report->ok();
}

void inspect(const std::string& path) {
  if (is_array_file(path)) {
    for (const auto& [name, member] : list_members(path)) {
      fmt::print("{:?}  {}{}\n", name, member.type, member.shape.rank() < 0 ? "" : ' ' + to_string(member.shape));
    }
    return;
  }
  const Graph graph = load_model(path);
  fmt::print("{}\n\n", graph);
  for (const Variable& input : graph.inputs()) {
    fmt::print("input   ");
    describe(input.name(), input);
  }
  for (const Variable& output : graph.outputs()) {
    fmt::print("output  ");
    describe(output.name(), output);
  }
}

void convert(const std::string& from, const std::string& to) {
  if (is_array_file(from)) return convert_arrays(from, to);
  if (!is_graph_file(to)) refuse("{} is no array file, and a model can only become a .ndtape file", shown(from));
  load_model(from).save(to);
}

void ops() {
  for (const Op& op : list_ops()) fmt::print("{}\n", op.name());
}

}  // namespace ndtape::cli
