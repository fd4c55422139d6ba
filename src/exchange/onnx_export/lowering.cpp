// What dispatch does for arrays, done for a model's values: promotion, and then a rule or the op's own composition.

#include <algorithm>
#include <unordered_map>

#include "exchange/onnx_export/rules.hpp"
#include "ndtape/dispatch/op_def.hpp"
#include "runtime/promotion.hpp"

namespace ndtape::detail::exporting {
namespace {

Rule find_rule(std::string_view name) {
  static const auto& table = *[] {
    auto* all = new std::unordered_map<std::string_view, Rule>;
    for (const Rules& rules : {elementwise_rules(), array_rules(), reduction_rules(), network_rules(), list_rules()})
      all->insert(rules.begin(), rules.end());
    return all;
  }();
  const auto found = table.find(name);
  return found != table.end() ? found->second : nullptr;
}

/// Reading a free size is meanwhile an error, so parts that hold for one size only cannot get into the model.
Arrays composed(const OpDef& op, const Lowering& call) {
  std::vector<const NDArray*> pointers;
  for (const NDArray& x : call.in) pointers.push_back(&x);
  const Inputs inputs(pointers.data(), static_cast<int>(pointers.size()));
  // These read the batch size only to check the input's layout.
  const bool passes_batch_on = op.name == "resize" || op.name.starts_with("adaptive_");
  const bool may_read = passes_batch_on && is_concrete(ops::without_axis(call[0].shape(), 0));
  const struct Scope {
    int outer;
    ~Scope() { interceptors.handling_free_sizes = outer; }
  } scope{std::exchange(interceptors.handling_free_sizes, may_read ? 1 : 0)};
  try {
    return op.compose != nullptr ? Arrays{op.compose(inputs, call.params)} : op.compose_all(inputs, call.params);
  } catch (const Error&) {
    const auto free = std::ranges::find_if(call.in, [](const NDArray& x) { return !is_concrete(raw(x).shape); });
    if (free == call.in.end()) throw;
    refuse("it cannot follow the free sizes of {}; fix them by the shapes of the inputs", raw(*free).shape);
  }
}

}  // namespace

Ints Lowering::axes() const {
  const AxisSet chosen(attrs.get<Axes>("axes"), in[0].rank());
  Ints listed;
  for (int axis = 0; axis < in[0].rank(); ++axis) {
    if (chosen.contains(axis)) listed.push_back(axis);
  }
  return listed;
}

Arrays Lowering::flagged(int first, std::initializer_list<std::string_view> names) const {
  Arrays arrays;
  for (const std::string_view name : names) arrays.push_back(attrs.get(name, false) ? nth(in, first++) : NDArray());
  return arrays;
}

Arrays lower(Model& model, const OpDef& op, Operands operands, const void* params) {
  const HandlingFreeSizes handling;
  if (op.custom != nullptr) refuse("it is a custom op, which ONNX does not have");
  const std::vector<ArraySpec> specs = infer(op, operands, params);
  const DType common = common_type(op, operands, params);
  const bool only_moves = op.form == OpDef::Form::view || op.traits.moves_elements || op.traits.shapes_only ||
                          (op.form == OpDef::Form::composite && (op.accepts & booleans) != 0);
  const DType computed = is_half(common) && !only_moves ? DType::float32 : common;
  Lowering call{model, {}, op.params->to_attrs(params), params, specs};
  for (const Operand& x : operands) {
    const bool promoted = op.promoted.contains(static_cast<int>(call.in.size()));
    if (op.compares && operand_dtype(x) == DType::uint64 && !is_integer(common))
      refuse("ONNX cannot compare uint64 with numbers that have a sign");
    // x == 0.1 must hold for the half nearest to 0.1.
    const DType of_number = !promoted ? operand_dtype(x) : op.compares ? common : computed;
    const NDArray given = x.array() != nullptr ? *x.array() : from_scalar(Internals::scalar(x), of_number);
    call.in.push_back(promoted ? ops::in_dtype(given, computed) : given);
  }
  if (op.name == "onnx_node" || op.name == "tensorflow_node") return lower_imported(model, op, call.in, params);
  for (ArraySpec& spec : call.results) spec.dtype = spec.dtype == common ? computed : spec.dtype;
  const bool needs_ranks =
      !op.elementwise && !op.traits.shapes_only && !op.name.starts_with("reshape") && !op.name.starts_with("list_");
  if (needs_ranks && std::ranges::any_of(call.in, [](const NDArray& x) { return x.rank() < 0; }))
    refuse("the rank of one of its inputs is only known when it runs");

  const Rule rule = find_rule(op.name);
  Arrays outputs = rule != nullptr ? rule(call).arrays : Arrays();
  if (outputs.empty()) {
    if (op.form != OpDef::Form::composite) refuse("ONNX has no op for {}", op.name);
    outputs = composed(op, call);
  }
  for (std::size_t i = 0; i < specs.size(); ++i)
    outputs.at(i) = model.described(model.cast(outputs.at(i), specs[i].dtype), specs[i].shape);
  return outputs;
}

}  // namespace ndtape::detail::exporting
