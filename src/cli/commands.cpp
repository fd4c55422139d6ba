#include "cli/commands.hpp"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <filesystem>
#include <set>

#include <unistd.h>

#include "check/check_graph.hpp"
#include "cli/files.hpp"
#include "cli/summary.hpp"
#include "formats/extensions.hpp"
#include "formats/names.hpp"
#include "ndtape/check/profiler.hpp"
#include "ndtape/core/print.hpp"
#include "ndtape/core/threads.hpp"
#include "ndtape/ops/ops.hpp"

namespace ndtape::cli {
namespace {

using detail::refuse;
using detail::shown;

/// Each source is NAME=FILE, or a file all of whose arrays count.
NamedArrays read_arrays(const std::vector<std::string>& sources) {
  NamedArrays all;
  const auto add = [&](const std::string& name, const NDArray& x) {
    if (!all.emplace(name, x).second) refuse("{} is given twice", shown(name));
  };
  for (const std::string& source : sources) {
    const std::size_t equals = source.find('=');
    if (equals == std::string::npos || std::filesystem::is_regular_file(source)) {
      for (const auto& [name, x] : load_arrays(source)) add(name, x);
      continue;
    }
    const std::string name = source.substr(0, equals), path = source.substr(equals + 1);
    const NamedArrays arrays = load_arrays(path);
    if (arrays.unread().contains(name))
      refuse("in {}, {} holds {}", shown(path), shown(name), arrays.unread().at(name));
    const auto found = arrays.size() == 1 && arrays.unread().empty() ? arrays.begin() : arrays.find(name);
    if (found == arrays.end())
      refuse("{} holds {} arrays, and none is named {}", shown(path), arrays.size(), shown(name));
    add(name, found->second);
  }
  return all;
}

std::map<std::string, Shape> read_shapes(const Request& request) {
  std::map<std::string, Shape> shapes;
  for (const std::string& text : request.shapes) {
    const std::size_t equals = text.rfind('=');
    Shape& shape = shapes[text.substr(0, equals)] = Shape();
    for (const char *next = text.data() + equals + 1, *end = text.data() + text.size(); next < end; ++next) {
      std::int64_t size = 0;
      const auto [stop, error] = std::from_chars(next, end, size);
      if (error != std::errc() || (*stop != ',' && stop != end) || shape.rank() == max_rank)
        refuse("{} must be NAME=SIZE,SIZE...", shown(text));
      shape.push_back(size);
      if (stop == end) break;
      next = stop;
    }
  }
  return shapes;
}

/// Adds random floats, or integers and booleans of 1, for the inputs that have no array. A free size is 1.
void make_up_feeds(const Graph& graph, const std::map<std::string, Shape>& shapes, NamedArrays& feeds) {
  for (const auto& given : shapes) graph[given.first];
  for (const Variable& input : graph.inputs()) {
    const std::string name = input.name();
    const detail::GraphData& data = data_of(graph);
    if (feeds.contains(name) || (data.node_of(data.find(name)).array.defined() && !shapes.contains(name))) continue;
    Shape shape = shapes.contains(name) ? shapes.at(name) : ArraySpec(input).shape;
    if (shape.rank() < 0) refuse("the input {} has no known rank; give it an --input or a --shape", shown(name));
    for (std::int64_t& size : shape) size = size == -1 ? 1 : size;
    feeds[name] = detail::is_inexact(input.dtype()) ? random::normal(shape, input.dtype()) : ones(shape, input.dtype());
    fmt::print("made up {:?}  {} {}\n", name, input.dtype(), shape);
  }
}

/// Prints how a result compares. Integers and booleans must be equal.
bool compare(const Request& request, const std::string& name, const NDArray& x, const NDArray& expected) {
  const bool is_inexact = detail::is_inexact(x.dtype());
  if (x.shape() != expected.shape() || is_inexact != detail::is_inexact(expected.dtype())) {
    fmt::print("{:?}  differs: it is {} {}, not {} {}\n", name, x.dtype(), x.shape(), expected.dtype(),
               expected.shape());
    return false;
  }
  const NDArray same = is_inexact ? isclose(x, expected, {request.rtol, request.atol, true}) : x == expected;
  const auto wrong = sum(!same).item<std::int64_t>();
  const DType wide = promote_types(promote_types(x.dtype(), expected.dtype()), DType::float64);
  const NDArray errors = where(same & !isfinite(x), 0, abs(x.astype(wide) - expected.astype(wide)));
  fmt::print("{:?}  {}; the largest error is {:.3g}\n", name,
             wrong == 0 ? "agrees" : fmt::format("differs in {} of {} elements", wrong, x.size()),
             x.size() > 0 ? max(errors).item<double>() : 0);
  return wrong == 0;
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

bool run(const Request& given) {
  Request request = given;
  const NamedArrays expected = read_arrays(request.expected);
  if (expected.empty() && !request.expected.empty()) refuse("there is no array to compare with");
  // What is saved is the same with a comparison as without.
  const bool chooses_outputs = !request.outputs.empty() || request.save.empty();
  for (const auto& [name, x] : chooses_outputs ? expected : NamedArrays()) request.outputs.push_back(name);
  const Graph graph = load_model(request.model, {.outputs = request.outputs});
  const std::vector<std::string> names = wanted_names(request, graph);
  if (!request.save.empty()) check_array_destination(request.save, std::set(names.begin(), names.end()).size());
  for (const auto& [name, x] : expected) {
    if (std::ranges::count(names, name) == 0)
      refuse("{} is expected, and is no output; name it with --output", shown(name));
  }
  const NamedArrays results = graph.run(names, read_arrays(request.inputs));
  if (expected.empty() || !request.save.empty()) deliver(request, results);
  bool agrees = true;
  for (const auto& [name, x] : expected) agrees &= compare(request, name, results.at(name), x);
  return agrees;
}

void bench(const Request& request) {
  constexpr double usual_milliseconds = 2000;
  constexpr int warm_ups = 2, least_runs = 5, most_runs = 10000, most_profiled = 10;
  const Graph graph = load_model(request.model, {.outputs = request.outputs});
  const std::vector<std::string> names = wanted_names(request, graph);
  NamedArrays feeds = read_arrays(request.inputs);
  make_up_feeds(graph, read_shapes(request), feeds);
  const auto timed = [&] {
    const auto start = std::chrono::steady_clock::now();
    graph.run(names, feeds);
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  };
  const double first = timed();
  // A graph is planned once its shapes repeat.
  double last = 0;
  for (int i = 0; i < warm_ups; ++i) last = timed();
  const int runs = request.runs > 0
                       ? request.runs
                       : static_cast<int>(std::clamp<double>(usual_milliseconds / last, least_runs, most_runs));
  std::vector<double> times(static_cast<std::size_t>(runs));
  std::ranges::generate(times, timed);
  std::ranges::sort(times);
  fmt::print(
      "median {:.4g} ms, fastest {:.4g} ms, slowest {:.4g} ms, of {} runs on {} threads; the first took {:.4g} ms\n",
      times[times.size() / 2], times.front(), times.back(), runs, num_threads(), first);
  Profiler profiler;
  const int profiled = std::min(runs, most_profiled);
  for (int i = 0; i < profiled; ++i) timed();
  profiler.stop();
  double total = 0;
  for (const ProfileRow& row : profiler.rows()) total += row.forward.seconds;
  fmt::print("\n{:>8}  {:>10}  {:>6}  op, in one run\n", "calls", "ms", "share");
  for (const ProfileRow& row : profiler.rows()) {
    fmt::print("{:8}  {:10.3f}  {:5.1f}%  {}\n", row.forward.calls / profiled, 1e3 * row.forward.seconds / profiled,
               100 * row.forward.seconds / total, detail::printable(row.op));
  }
}

void grad(const Request& request) {
  if (!request.save.empty()) check_array_destination(request.save, 1);
  deliver(request, load_model(request.model, {.outputs = request.outputs})
                       .gradients(request.outputs[0], read_arrays(request.inputs)));
}

/// Only a terminal gets it, on a line that is blank again at the end.
void show_progress(double done) {
  if (isatty(STDERR_FILENO) == 0) return;
  fmt::print(stderr, "\r{:14}\r", done < 1 ? fmt::format("checking: {:.0f}%", 100 * done) : "");
}

bool check(const Request& request) {
  const Graph graph = load_model(request.model, {.outputs = request.outputs});
  detail::GraphData& data = data_of(graph);
  detail::ValueIds targets;
  for (const std::string& name : wanted_names(request, graph)) {
    if (detail::is_inexact(graph[name].dtype())) targets.push_back(data.find_at_top(name));
  }
  const std::optional<GradCheck> report =
      check_graph(data, targets, fitted_feeds("check", data, read_arrays(request.inputs)),
                  {.order = request.order, .replay = true, .seed = request.seed, .progress = show_progress});
  if (!report)
    refuse("no floating result depends on a floating input or a trainable weight, so nothing can be checked");
  fmt::print("{}\n", *report);
  return report->ok();
}

void inspect(const std::string& path, bool full) {
  if (is_array_file(path)) {
    for (const auto& [name, member] : list_members(path)) {
      fmt::print("{:?}  {}{}\n", name, member.type, member.shape.rank() < 0 ? "" : ' ' + to_string(member.shape));
    }
    return;
  }
  print_model(path, full);
}

void convert(const Request& request) {
  const std::string &from = request.model, &to = request.save;
  const bool is_onnx = detail::extension_of(to) == ".onnx";
  if (!request.shapes.empty() && !is_onnx) refuse("--shape is only for writing an .onnx file");
  if (!request.outputs.empty() && (is_array_file(from) || (is_graph_file(from) && !is_onnx)))
    refuse("--output is only for importing a model, or for writing an .onnx file");
  if (is_array_file(from)) return convert_arrays(from, to);
  if (!is_onnx && !is_graph_file(to) && !is_array_file(to))
    refuse(
        "{} is no array file, and a model can become an .onnx or .ndtape file, or its weights a .safetensors or .npz "
        "file",
        shown(from));
  const Graph graph = load_model(from, {.outputs = request.outputs});
  if (is_onnx) return export_onnx(to, graph, {.outputs = request.outputs, .shapes = read_shapes(request)});
  is_graph_file(to) ? graph.save(to) : save_arrays(to, graph.state());
}

void ops() {
  for (const Op& op : list_ops()) fmt::print("{}\n", op.name());
}

}  // namespace ndtape::cli
