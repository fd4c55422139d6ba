// Every op's samples are exported, with fixed and with free sizes, and imported again. With NDTAPE_KEEP_EXPORTS set to
// a folder the models stay there, for run_with_onnxruntime.py.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "ndtape/ndtape.hpp"
#include "support/arrays.hpp"
#include "support/samples.hpp"

namespace ndtape::test {
namespace {

/// The ops that networks are made of. Each has samples that must be written, even with a free first size.
constexpr std::string_view network_ops[] = {"add",
                                            "argmax",
                                            "attention",
                                            "avg_pool",
                                            "batch_norm",
                                            "concat",
                                            "conv",
                                            "conv_transpose",
                                            "einsum",
                                            "embedding",
                                            "gelu",
                                            "global_avg_pool",
                                            "group_norm",
                                            "gru",
                                            "index",
                                            "layer_norm",
                                            "linear",
                                            "lstm",
                                            "matmul",
                                            "max_pool",
                                            "mean",
                                            "one_hot",
                                            "pad",
                                            "prelu",
                                            "put",
                                            "resize",
                                            "rms_norm",
                                            "rnn",
                                            "softmax",
                                            "split",
                                            "stack",
                                            "take",
                                            "take_along_axis",
                                            "tile",
                                            "topk",
                                            "tril",
                                            "where"};

bool is_comparable(const Sample& sample) {
  const auto has_parts = [](const NDArray& x) { return is_complex(x.dtype()); };
  return !sample.special && !sample.inputs.empty() && !definition_of(find_op(sample.op)).traits.random &&
         std::ranges::none_of(sample.inputs, has_parts) && std::ranges::none_of(sample.outputs, has_parts);
}

/// Some float64 ops are written in float32.
bool agrees(const NDArray& y, const NDArray& expected) {
  if (y.shape() != expected.shape() || y.dtype() != expected.dtype()) return false;
  const double tolerance = detail::is_half(y.dtype()) ? 2e-2 : 1e-4;
  return is_floating(y.dtype()) ? allclose(y, expected, {tolerance, tolerance, true}) : array_equal(y, expected);
}

/// Frees the sizes of the first `free_axes` axes of the first `free_inputs` inputs. Gives the ops that were written.
std::set<std::string, std::less<>> expect_right_or_refused(int free_inputs, int free_axes) {
  const char* const keep = std::getenv("NDTAPE_KEEP_EXPORTS");  // NOLINT(concurrency-mt-unsafe)
  std::set<std::string, std::less<>> written;
  for (const Sample& sample : samples()) {
    if (!is_comparable(sample)) continue;
    const std::string name = fmt::format("{}_{}_{}_{}", sample.op, &sample - samples().data(), free_inputs, free_axes);
    std::ostringstream model;
    Graph graph;
    NamedArrays feeds, expected;
    try {
      std::vector<NDArray> inputs;
      for (const NDArray& x : sample.inputs) {
        Shape shape = x.shape();
        for (int axis = 0; std::ssize(inputs) < free_inputs && axis < std::min(free_axes, x.rank()); ++axis)
          shape[axis] = -1;
        inputs.push_back(
            graph.placeholder(feeds.emplace(fmt::format("x{}", inputs.size()), x).first->first, shape, x.dtype()));
      }
      for (const NDArray& y : find_op(sample.op).run(inputs, sample.attrs)) {
        const std::string output = fmt::format("y{}", expected.size());
        expected.emplace(output, sample.outputs.at(expected.size()));
        graph.mark_output(graph.name(output, y).name());
      }
      export_onnx(model, graph);
    } catch (const Error&) {
      continue;
    }
    written.insert(sample.op);
    try {
      const Graph imported = import_onnx(std::as_bytes(std::span(model.view())));
      for (const auto& [output, y] : expected)
        EXPECT_TRUE(agrees(imported[output].eval(feeds), y)) << name << ": " << sample.label;
    } catch (const Error& error) {
      ADD_FAILURE() << name << ": " << sample.label << ": " << error.what();
    }
    if (keep == nullptr) continue;
    feeds.merge(expected);
    std::ofstream(std::filesystem::path(keep) / (name + ".onnx"), std::ios::binary) << model.view();
    save_safetensors(std::filesystem::path(keep) / (name + ".safetensors"), feeds);
  }
  return written;
}

TEST(ExportedSamples, AreRightWithFixedSizesOrAFreeBatch) {
  for (const int free : {0, 1}) {
    const auto written = expect_right_or_refused(free, free);
    for (const std::string_view op : network_ops) EXPECT_TRUE(written.contains(op)) << op << ", " << free << " free";
  }
}

TEST(ExportedSamples, AreRightOrRefusedWithEverySizeFree) {
  EXPECT_TRUE(expect_right_or_refused(max_rank, max_rank).contains("matmul"));
}

}  // namespace
}  // namespace ndtape::test
