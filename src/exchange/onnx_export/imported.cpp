// Imported nodes whose mappings wait for a run. If they still must, they are written as the nodes that they were.

#include <algorithm>
#include <map>

#include "exchange/node.hpp"
#include "exchange/onnx_export/rules.hpp"

namespace ndtape::detail::exporting {
namespace {

using Kind = importing::Attribute::Kind;

/// The ops that mean the same in `opset` as in any from the one given here on, apart from `moved_attribute`.
const std::map<std::string_view, int>& unchanged_since() {
  static const std::map<std::string_view, int> versions = {{"AveragePool", 7},
                                                           {"CenterCropPad", 18},
                                                           {"Conv", 1},
                                                           {"ConvTranspose", 11},
                                                           {"CumSum", 11},
                                                           {"DepthToSpace", 1},
                                                           {"Expand", 8},
                                                           {"Flatten", 1},
                                                           {"GRU", 7},
                                                           {"GridSample", 20},
                                                           {"InstanceNormalization", 6},
                                                           {"LRN", 1},
                                                           {"LSTM", 7},
                                                           {"LayerNormalization", 17},
                                                           {"MaxPool", 8},
                                                           {"NonMaxSuppression", 10},
                                                           {"Pad", 11},
                                                           {"RNN", 7},
                                                           {"Range", 11},
                                                           {"ReduceMax", 1},
                                                           {"ReduceMean", 1},
                                                           {"ReduceMin", 1},
                                                           {"ReduceProd", 1},
                                                           {"ReduceSum", 1},
                                                           {"Reshape", 5},
                                                           {"Resize", 11},
                                                           {"RoiAlign", 16},
                                                           {"Slice", 1},
                                                           {"SpaceToDepth", 1},
                                                           {"Split", 2},
                                                           {"Squeeze", 1},
                                                           {"Tile", 6},
                                                           {"TopK", 10},
                                                           {"Trilu", 14},
                                                           {"Unsqueeze", 1}};
  return versions;
}

/// The input that an attribute of an early opset has become, or 0.
std::size_t moved_attribute(std::string_view type, std::string_view name) {
  if (type == "Slice") return name == "starts" ? 1 : name == "ends" ? 2 : 3;
  return name == "split" || (name == "axes" && (type.starts_with("Reduce") || type.ends_with("queeze"))) ? 1 : 0;
}

Arrays as_it_was(Model& model, importing::SourceNode& n) {
  if (n.op_type == "ConstantOfShape") return {broadcast_to(reshape(n[1], {}), n[0])};
  const auto since = unchanged_since().find(n.op_type);
  if (since == unchanged_since().end() || n.version < since->second) return {};
  Attributes attributes;
  for (const importing::Attribute& x : n.attrs.list()) {
    if (x.name == "stash_type" && n.op_type == "Range") continue;
    if (x.text == "tf_half_pixel_for_nn" || (x.name == "mode" && n.op_type == "SpaceToDepth")) return {};
    if (const std::size_t input = moved_attribute(n.op_type, x.name)) {
      n.inputs.resize(std::max(n.inputs.size(), input + 1));
      n.inputs[input] = array(x.integers);
      continue;
    }
    Attribute::Value& value = attributes.emplace_back(Attribute{std::string(x.name), x.integer}).value;
    if (x.kind == Kind::real) value = static_cast<float>(x.real);
    if (x.kind == Kind::text) value = std::string(x.text);
    if (x.kind == Kind::integers) value = x.integers;
    if (x.kind == Kind::reals) value = x.reals;
    if (x.kind == Kind::texts) value = std::vector<std::string>(x.texts.begin(), x.texts.end());
  }
  if (n.op_type == "Split" && !n.has(1) && !n.attrs.has("num_outputs"))
    attributes.push_back({"num_outputs", n.outputs});
  // Opset 11 has empty arrays where later ones leave inputs out.
  for (std::size_t i = 1; n.op_type == "Resize" && i < n.inputs.size(); ++i) {
    if (n.inputs[i].defined() && n.inputs[i].size() == 0) n.inputs[i] = NDArray();
  }
  // Its bounds must all have one dtype.
  for (std::size_t i = 1; n.op_type == "Slice" && i < n.inputs.size(); ++i) {
    if (n.inputs[i].defined()) n.inputs[i] = model.cast(n.inputs[i], DType::int64);
  }
  return model.emit_all(n.op_type, n.inputs, n.expected, std::move(attributes));
}

Arrays from_tensorflow(Model& model, const importing::SourceNode& n) {
  const DType dtype = n.expected[0].dtype;
  if (n.op_type == "Range") return {model.emit("Range", n.inputs, {free_sizes(1), dtype})};
  if (n.op_type == "Tile" && n[0].rank() > 0)
    return {model.emit("Tile", {n[0], model.cast(n[1], DType::int64)}, {free_sizes(n[0].rank()), dtype})};
  return {};
}

}  // namespace

Arrays lower_imported(Model& model, const OpDef& op, const Arrays& inputs, const void* params) {
  std::vector<const NDArray*> pointers;
  for (const NDArray& x : inputs) pointers.push_back(&x);
  const Inputs in(pointers.data(), static_cast<int>(pointers.size()));
  try {
    return op.compose_all(in, params);
  } catch (const importing::NotYet&) {
    return importing::with_deferred_node(in, params, [&](importing::SourceNode& n) {
      Arrays outputs = op.name == "onnx_node" ? as_it_was(model, n) : from_tensorflow(model, n);
      if (outputs.empty())
        refuse("{} needs sizes or values that only a run knows; fixing the shapes of the inputs may help", n.op_type);
      return outputs;
    });
  }
}

}  // namespace ndtape::detail::exporting
