#include "fuzz/targets.hpp"

#include <algorithm>
#include <sstream>
#include <stdexcept>

#include "ndtape/ndtape.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::fuzz {
namespace {

/// With free sizes taken as 2.
bool is_small(const Shape& shape) {
  double size = 1;
  for (const std::int64_t length : shape) size *= static_cast<double>(std::max<std::int64_t>(length, 2));
  return size <= 20'000;
}

void use(const NDArray& x) {
  if (is_small(x.shape())) to_string(x);
}

void use(const NamedArrays& arrays) {
  for (const auto& entry : arrays) use(entry.second);
}

void use(const Graph& graph) {
  to_string(graph);
  if (!std::ranges::all_of(graph.variables(), [](const Variable& x) { return is_small(ArraySpec(x).shape); })) return;
  NamedArrays feeds;
  for (const Variable& input : graph.inputs()) {
    Shape shape = input.rank() < 0 ? Shape{2} : ArraySpec(input).shape;
    std::ranges::replace(shape, -1, 2);
    feeds.emplace(input.name(), ones(shape, input.dtype()));
  }
  std::vector<std::string> outputs;
  for (const Variable& output : graph.outputs()) outputs.emplace_back(output.name());
  struct FewIterations {
    FewIterations() { set_loop_limit(20); }
    ~FewIterations() { set_loop_limit(before); }
    std::int64_t before = loop_limit();
  } const few;
  // The second run is compiled.
  for (int run = 0; run < 2; ++run) use(graph.run(outputs, feeds));
  if (!outputs.empty() && is_floating(graph[outputs[0]].dtype())) graph.gradients(outputs[0], feeds);
}

/// An operand for each term of the equation, with an axis for each letter.
void contract(const std::string& equation) {
  std::vector<NDArray> operands;
  std::istringstream terms(equation.substr(0, equation.find("->")));
  for (std::string term; operands.size() < 6 && std::getline(terms, term, ',');) {
    const auto letters = std::ranges::count_if(term, [](unsigned char c) { return std::isalpha(c) != 0; });
    operands.push_back(
        ones(Shape::filled(static_cast<int>(std::min<std::int64_t>(letters + (term.find('.') != term.npos), 3)), 2)));
  }
  Tape tape;
  tape.watch(operands);
  tape.gradient(einsum(equation, operands), operands);
}

/// Hands the library a file that holds the bytes.
std::filesystem::path file_of(const std::string& bytes) {
  static const test::TemporaryFolder folder;
  return folder.write("input", bytes);
}

/// The same beside two shards.
std::filesystem::path index_of(const std::string& bytes) {
  static const test::TemporaryFolder folder;
  if (!std::filesystem::exists(folder / "2")) {
    save_safetensors(folder / "1", {{"a", ones({2})}, {"b", scalar(1)}});
    save_safetensors(folder / "2", {{"b", ones({0})}, {"c", scalar(true)}});
  }
  return folder.write("index", bytes);
}

}  // namespace

bool accepts(std::string_view target, const std::string& bytes) {
  try {
    if (target == "npy") {
      std::istringstream stream(bytes);
      use(load_npy(stream));
    } else if (target == "npz") {
      use(load_npz(file_of(bytes)));
    } else if (target == "safetensors") {
      use(load_safetensors(file_of(bytes)));
    } else if (target == "safetensors_index") {
      use(load_safetensors(index_of(bytes)));
    } else if (target == "ndtape") {
      use(Graph::load(file_of(bytes)));
    } else if (target == "onnx") {
      use(import_onnx(std::as_bytes(std::span(bytes))));
    } else if (target == "tensorflow") {
      use(import_tensorflow(std::as_bytes(std::span(bytes))));
    } else if (target == "einsum") {
      contract(bytes);
    } else {
      throw std::invalid_argument("there is no such fuzz target");
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace ndtape::fuzz
