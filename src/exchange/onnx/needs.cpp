#include "exchange/onnx/needs.hpp"

#include <algorithm>
#include <unordered_set>

#include "exchange/protobuf.hpp"
#include "formats/names.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

/// The floating inputs of ONNX's own ops that are not learned, as a bit for each.
const std::map<std::string_view, unsigned>& setting_inputs() {
  static const std::map<std::string_view, unsigned> inputs = {
      {"CastLike", 0b10},
      {"Clip", 0b110},
      {"DequantizeLinear", 0b10},
      {"Dropout", 0b10},
      {"Equal", 0b11},
      {"EyeLike", 0b1},
      {"Greater", 0b11},
      {"GreaterOrEqual", 0b11},
      {"Less", 0b11},
      {"LessOrEqual", 0b11},
      {"NegativeLogLikelihoodLoss", 0b100},
      {"NonMaxSuppression", 0b11000},
      {"OneHot", 0b111},
      {"Pad", 0b100},
      {"Pow", 0b10},
      {"QLinearConv", 0b1010010},
      {"QLinearMatMul", 0b1010010},
      {"QuantizeLinear", 0b10},
      {"RandomNormalLike", 0b1},
      {"RandomUniformLike", 0b1},
      {"Range", 0b111},
      {"Resize", 0b110},
      {"RoiAlign", 0b10},
      {"RotaryEmbedding", 0b110},
      {"STFT", 0b100},
      {"Shape", 0b1},
      {"Size", 0b1},
      {"SoftmaxCrossEntropyLoss", 0b100},
      {"Upsample", 0b10},
  };
  return inputs;
}

/// The same for an op of the domain com.microsoft. They are scales and tables of angles.
bool is_runtime_setting(std::string_view op_type, std::size_t input) {
  static const std::map<std::string_view, unsigned> inputs = {{"DequantizeLinear", 0b10},
                                                              {"DynamicQuantizeLSTM", 0b10100000000},
                                                              {"DynamicQuantizeMatMul", 0b100},
                                                              {"GatherBlockQuantized", 0b100},
                                                              {"GroupQueryAttention", 0b110000000},
                                                              {"MatMulIntegerToFloat", 0b1100},
                                                              {"MatMulNBits", 0b1100},
                                                              {"QAttention", 0b11000},
                                                              {"QEmbedLayerNormalization", 0b1111100000000},
                                                              {"QGemm", 0b10010010},
                                                              {"QuantizeLinear", 0b10},
                                                              {"RotaryEmbedding", 0b1100}};
  if (op_type == "QLinearConcat") return input % 3 == 0;
  if (op_type == "QLinearWhere") return input == 2 || input == 5 || input == 7;
  if (op_type == "QLinearAdd" || op_type == "QLinearMul") return input == 1 || input == 4 || input == 6;
  if (op_type.starts_with("QLinear")) return input > 0;
  const auto found = inputs.find(op_type);
  return found != inputs.end() && input < 16 && (found->second >> input & 1) != 0;
}

Use use_by_op(const RawNode& node, std::size_t input) {
  if (node.domain == "com.microsoft" && is_runtime_setting(node.op_type, input)) return Use::constant;
  if (!node.domain.empty() || input > 8) return Use::weight;
  if (node.op_type == "BatchNormalization" && input >= 3) return Use::statistic;
  const auto found = setting_inputs().find(node.op_type);
  return found != setting_inputs().end() && (found->second >> input & 1) != 0 ? Use::constant : Use::weight;
}

void note_use(Needs& needs, std::string_view name, Use use) {
  Use& noted = needs.uses.try_emplace(name, use).first->second;
  noted = std::min(noted, use);
}

Use noted_use(const Needs& needs, std::string_view name) {
  const auto found = needs.uses.find(name);
  return found != needs.uses.end() ? found->second : Use::constant;
}

Use use_of_outputs(const Needs& needs, const RawNode& node) {
  Use use = Use::constant;
  for (const std::string_view output : node.outputs) use = std::min(use, noted_use(needs, output));
  return use;
}

}  // namespace

Use Needs::use_of_input(const RawNode& node, std::size_t input) const {
  return std::max(use_by_op(node, input), use_of_outputs(*this, node));
}

bool NeedFinder::is_skipped(const RawNode& node) {
  if (!builder_.options().skip) return false;
  std::vector<Attribute> list;
  for (const RawAttribute& raw : node.attributes) {
    // The filter's answer may then differ from call to call.
    if (!raw.reference.empty()) return false;
    list.push_back(decoder_.attribute(raw));
  }
  Attributes attributes(std::move(list));
  return builder_.skips({node.name, node.op_type, attributes});
}

NeedFinder::Reads NeedFinder::reads_of(const RawNode& node, int depth) {
  const bool skipped = is_skipped(node), own = skipped || builder_.has_override(node.name, node.op_type);
  const Function* function = own ? nullptr : model_.function_for(node);
  Reads reads;
  for (std::size_t i = 0; i < node.inputs.size() && (i == 0 || !skipped); ++i) {
    if (node.inputs[i].empty()) continue;
    const bool is_argument = function != nullptr && i < function->body.inputs.size();
    reads.emplace_back(node.inputs[i], is_argument ? noted_use(of(function->body, depth + 1), function->body.inputs[i])
                                                   : use_by_op(node, i));
  }
  for (const RawAttribute& attribute : node.attributes) {
    if (own || !attribute.graph) continue;
    const auto& captured = of(*attribute.graph, depth + 1).captured;
    reads.insert(reads.end(), captured.begin(), captured.end());
  }
  return reads;
}

const Needs& NeedFinder::of(const Body& body, int depth) {
  if (const auto found = found_.find(&body); found != found_.end()) return found->second;
  Needs needs = of_values(body, body.outputs, depth);
  return found_[&body] = std::move(needs);
}

Needs NeedFinder::of_values(const Body& body, const Names& wanted, int depth) {
  check_nesting(depth);
  std::unordered_set<std::string_view> sources(body.inputs.begin(), body.inputs.end());
  for (const Initializer& initializer : body.initializers) sources.insert(initializer.name);
  std::unordered_map<std::string_view, const RawNode*> makers;
  for (const RawNode& node : body.nodes) {
    for (const std::string_view output : node.outputs) {
      if (!output.empty() && (sources.contains(output) || !makers.emplace(output, &node).second))
        refuse("the value {} is made twice", shown(output));
    }
  }

  // A depth-first walk with a stack of its own, because chains can be long and some writers do not sort their nodes.
  struct Visit {
    Reads reads;
    std::size_t next = 0;
    bool done = false;
  };
  std::unordered_map<const RawNode*, Visit> visits;
  std::vector<const RawNode*> path;
  Needs needs;
  bool is_sorted = true;
  const auto reach = [&](std::string_view name) {
    const auto maker = makers.find(name);
    if (maker == makers.end()) return;
    is_sorted &= path.empty() || maker->second < path.back();
    const auto [visit, is_new] = visits.try_emplace(maker->second);
    if (!is_new && !visit->second.done) refuse("the value {} depends on itself", shown(name));
    if (!is_new) return;
    visit->second.reads = reads_of(*maker->second, depth);
    path.push_back(maker->second);
  };
  for (const std::string_view name : wanted) {
    note_use(needs, name, Use::weight);
    for (reach(name); !path.empty();) {
      Visit& visit = visits[path.back()];
      if (visit.next < visit.reads.size()) {
        reach(visit.reads[visit.next++].first);
        continue;
      }
      visit.done = true;
      needs.nodes.push_back(path.back());
      path.pop_back();
    }
  }
  if (is_sorted) std::ranges::sort(needs.nodes);

  // What only goes into a setting is a setting too.
  for (auto node = needs.nodes.rbegin(); node != needs.nodes.rend(); ++node) {
    const Use result = use_of_outputs(needs, **node);
    for (const auto& [name, use] : visits[*node].reads) note_use(needs, name, std::max(use, result));
  }
  for (const auto& [name, use] : needs.uses) {
    if (!sources.contains(name) && !makers.contains(name)) needs.captured.emplace(name, use);
  }
  return needs;
}

}  // namespace ndtape::detail::importing::onnx
