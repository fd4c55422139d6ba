#include "fuzz/targets.hpp"
#include "ndtape/ndtape.hpp"
#include "onnx/models.hpp"
#include "support/temporary_folder.hpp"
#include "tensorflow/graph_writer.hpp"

namespace ndtape::fuzz {
namespace {

using Seeds = std::vector<std::string>;

template <class Save> std::string saved(const Save& save) {
  const test::TemporaryFolder folder;
  save(folder / "seed");
  return folder.read("seed");
}

Seeds array_files(std::string_view target) {
  Seeds files;
  for (const DType dtype :
       {DType::boolean, DType::int16, DType::uint64, DType::float16, DType::float32, DType::complex128}) {
    const NDArray x = reshape(arange(6), {2, 3}).astype(dtype);
    for (const NDArray& view : {x, transpose(x), NDArray(x(0, 1)), NDArray(x(range(0, 0)))}) {
      const NamedArrays arrays{{"x", view}, {"größe/y", x}};
      files.push_back(saved([&](const std::filesystem::path& path) {
        if (target == "npy") return save_npy(path, view);
        if (target == "npz") return save_npz(path, arrays, {.compress = files.size() % 3 == 0});
        save_safetensors(path, arrays);
      }));
    }
  }
  if (target == "safetensors") {
    const std::string header =
        R"({"a":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[0,2]},"b":{"dtype":"F4","shape":[2],"data_offsets":[2,3]}})";
    files.push_back(static_cast<char>(header.size()) + std::string(7, '\0') + header + "123");
  }
  return files;
}

Seeds onnx_models() {
  using namespace test::onnx;
  const Text x = input("x", {-1, 2, 4, 4}), y = output("y"), w = floats("w", {2, 2, 1, 1}, {1, 2, 3, 4});
  const Text pair = ints("i", {2}, {0, 1}), scale = floats("s", {2}, {1, 2});
  const Text branch = node("Neg", {"x"}, {"b"}) + output("b");
  const Text body = input("n", {}, int64_type) + input("c", {}, bool_type) + input("v", {-1, 2, 4, 4}) +
                    node("Add", {"v", "x"}, {"u"}) + output("c") + output("u");
  return {
      model(x + w +
            node("Conv", {"x", "w"}, {"h"}, ints_attribute("strides", {2, 1}) + ints_attribute("pads", {1, 0, 1, 0})) +
            node("MaxPool", {"h"}, {"y"},
                 ints_attribute("kernel_shape", {2, 2}) + text_attribute("auto_pad", "SAME_UPPER")) +
            y),
      model(x + scale + node("BatchNormalization", {"x", "s", "s", "s", "s"}, {"h"}, float_attribute("epsilon", 0.1F)) +
                node("Softmax", {"h"}, {"y"}, int_attribute("axis", 1)) + y,
            11),
      model(x + pair + node("Gather", {"x", "i"}, {"h"}, int_attribute("axis", 2)) +
            node("ReduceSum", {"h", "i"}, {"y"}) + y),
      model(x + node("Shape", {"x"}, {"s"}) + node("Reshape", {"x", "s"}, {"h"}) + node("MatMul", {"h", "x"}, {"y"}) +
            y),
      model(x + floats("s", {4}, {1, 1, 2, 0.5}) +
            node("Resize", {"x", "", "s"}, {"y"}, text_attribute("mode", "linear")) + y),
      model(x + input("p", {}, bool_type) + y +
            node("If", {"p"}, {"y"}, graph_attribute("then_branch", branch) + graph_attribute("else_branch", branch))),
      model(x + ints("m", {}, {3}) + node("Loop", {"m", "", "x"}, {"y"}, graph_attribute("body", body)) + y),
      model(x + node("f", {"x"}, {"y"}, domain("local")) + y) +
          function("f", {"a"}, {"b"}, node("Tanh", {"a"}, {"b"}, "", 7))};
}

Seeds tensorflow_graphs() {
  using namespace test::tf;
  const auto start = [] { return GraphWriter().input("x", {-1, 4, 4, 2}).constant("i", array({0, 1})); };
  const Attributes window{{"strides", integers({1, 2, 1, 1})}, {"padding", text("SAME")}};
  const Attributes frame{{"frame_name", text("loop")}};
  return {start().constant("w", ones({2, 2, 2, 1}, DType::float64)).node("y", "Conv2D", {"x", "w"}, window).bytes(),
          start().node("h", "Sum", {"x", "i"}, {{"keep_dims", flag(true)}}).node("y", "Softmax", {"h"}).bytes(),
          start()
              .constant("j", array({2, 3}))
              .constant("k", array({1, 2}))
              .node("y", "StridedSlice", {"x", "i", "j", "k"}, {{"end_mask", integer(1)}})
              .bytes(),
          start().node("s", "Shape", {"x"}).node("h", "Reshape", {"x", "s"}).node("y", "Mul", {"h", "x", "^i"}).bytes(),
          start()
              .tensor("c", {{4, 2}, DType::float32}, real_number(5, 1))
              .node("y", "Cast", {"c"}, {{"DstT", type(DType::int64)}})
              .bytes(),
          start()
              .input("p", {}, DType::boolean)
              .node("s", "Switch", {"x", "p"})
              .node("n", "Neg", {"s:1"})
              .node("y", "Merge", {"s", "n"})
              .bytes(),
          GraphWriter()
              .input("x", {})
              .node("e", "Enter", {"x"}, frame)
              .node("m", "Merge", {"e", "next"})
              .constant("end", scalar(9.0), {"^m"})
              .node("less", "Less", {"m", "end"})
              .node("c", "LoopCond", {"less"})
              .node("s", "Switch", {"m", "c"})
              .node("more", "Add", {"s:1", "s:1"})
              .node("next", "NextIteration", {"more"})
              .node("y", "Exit", {"s"})
              .bytes(),
          start()
              .define("f", {"a"}, GraphWriter().node("b", "Tanh", {"a"}), {"b:y:0"})
              .node("y", "PartitionedCall", {"x"}, {{"f", function("f")}})
              .bytes()};
}

Seeds graph_files() {
  std::vector<Graph> graphs;
  for (const std::string& bytes : onnx_models()) graphs.push_back(test::onnx::imported(bytes));
  for (const std::string& bytes : tensorflow_graphs()) graphs.push_back(test::tf::imported(bytes));
  Graph& graph = graphs.emplace_back();
  const Variable w = graph.variable("w", ones({2, 2}));
  graph.name(
      "y", graph.after({graph.assign(w, w + 1)}, sum(dropout(einsum("ij,jk", {w, linalg::inv(w + eye(2))}), 0.5), 0)));
  graph.mark_loss("y");
  Seeds files;
  for (const Graph& each : graphs) files.push_back(saved([&](const std::filesystem::path& path) { each.save(path); }));
  return files;
}

}  // namespace

std::vector<std::string> seeds(std::string_view target) {
  if (target == "einsum") return {"ij,jk->ik", "ii", "...ij, ...jk", "i,i,i->", "ab,cd,bC->Cda", "i...i->...", ",a"};
  if (target == "safetensors_index") {
    return {
        R"({"weight_map": {"a": "1"}})",
        R"({"metadata": {"total_size": 9, "more": [null, true, -1.5]}, "weight_map": {"a": "./1", "b": "2", "c": "2"}})"};
  }
  if (target == "onnx") return onnx_models();
  if (target == "tensorflow") return tensorflow_graphs();
  return target == "ndtape" ? graph_files() : array_files(target);
}

}  // namespace ndtape::fuzz
