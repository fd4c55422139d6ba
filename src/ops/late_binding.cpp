// The op "call_with" stores the name of the op to run as "op", that op's fixed attributes as "fixed.NAME", the input
// that holds a late one as "late.NAME", and output i as "dtype.i" and "shape.i". The op's own inputs come first.

#include "ops/late_binding.hpp"

#include <algorithm>

#include "dispatch/make_op.hpp"
#include "dispatch/symbol.hpp"
#include "ndtape/ops/late_binding.hpp"

namespace ndtape::detail {
namespace {

constexpr std::string_view late_call_name = "call_with", fixed_prefix = "fixed.", late_prefix = "late.";

Attr attribute_from(std::string_view name, const NDArray& x) {
  if (is_inexact(x.dtype()) || x.rank() > 1)
    refuse("\"{}\" must be one integer or a list of them, not {} {}", name, x.dtype(), x.shape());
  if (x.size() != 1) return Ints(x.to_vector<std::int64_t>());
  return x.dtype() == DType::boolean ? Attr(x.item<bool>()) : Attr(x.item<std::int64_t>());
}

struct LateCall {
  explicit LateCall(const Attrs& attrs) : stored(attrs), op(find_op(attrs.get<std::string>("op"))) {
    if (op.name() == late_call_name) refuse("it cannot run itself");
    for (const auto& [name, value] : attrs) {
      if (name.starts_with(fixed_prefix)) fixed.set(name.substr(fixed_prefix.size()), value);
      if (name.starts_with(late_prefix)) late.emplace_back(name.substr(late_prefix.size()), attrs.get<int>(name));
    }
    for (int i = 0; i == 0 || attrs.find(fmt::format("dtype.{}", i)) != nullptr; ++i) {
      results.emplace_back(attrs.get<Shape>(fmt::format("shape.{}", i), Shape::unknown()),
                           attrs.get<DType>(fmt::format("dtype.{}", i)));
    }
  }

  std::vector<Shape> shapes(Inputs in) const {
    for (const auto& [name, input] : late) {
      if (input < 0 || input < in.size() - std::ssize(late) || input >= in.size())
        refuse("input {} cannot hold \"{}\"", input, name);
    }
    std::vector<Shape> known;
    for (const ArraySpec& result : results) known.push_back(result.shape);
    return known;
  }

  std::vector<NDArray> run(Inputs in) const {
    Attrs attrs = fixed;
    for (const auto& [name, input] : late) attrs.set(name, attribute_from(name, in[input]));
    std::vector<NDArray> inputs;
    for (int i = 0; i < in.size() - std::ssize(late); ++i) inputs.push_back(in[i]);
    std::vector<NDArray> outputs;
    try {
      outputs = op.run(inputs, attrs);
    } catch (const Error& error) {
      refuse("{}", error.what());
    }
    if (outputs.size() != results.size())
      refuse("{} gave {} outputs, not {}", op.name(), outputs.size(), results.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].dtype() != results[i].dtype || !shapes_agree(outputs[i].shape(), results[i].shape)) {
        refuse("{} gave {} {}, not {} {}", op.name(), outputs[i].dtype(), outputs[i].shape(), results[i].dtype,
               results[i].shape);
      }
    }
    return outputs;
  }

  Attrs stored;
  Op op;
  Attrs fixed;
  std::vector<std::pair<std::string, int>> late;
  std::vector<ArraySpec> results;
};

constexpr ParamsType late_call_type{
    .size = sizeof(LateCall),
    .copy = [](void* to, const void* from) { new (to) LateCall(as<LateCall>(from)); },
    .destroy = [](void* call) { static_cast<LateCall*>(call)->~LateCall(); },
    .from_attrs = [](void* to, const Attrs& attrs) { new (to) LateCall(attrs); },
    .to_attrs = [](const void* from) { return as<LateCall>(from).stored; },
};

}  // namespace

std::shared_ptr<OpDef> make_late_call() {
  std::shared_ptr<OpDef> op = blank_op(late_call_name);
  op->form = OpDef::Form::composite;
  op->arity = {1, Arity::any};
  op->any_rank = true;
  op->params = &late_call_type;
  op->result_type = [](DType, const void* call, int output) { return as<LateCall>(call).results[output].dtype; };
  op->shapes = [](Inputs in, const void* call) { return as<LateCall>(call).shapes(in); };
  op->compose_all = [](Inputs in, const void* call) { return as<LateCall>(call).run(in); };
  return op;
}

std::vector<NDArray> ops::call_with(std::string_view op, const std::vector<NDArray>& inputs, const Attrs& attrs,
                                    const NamedArrays& late, std::vector<ArraySpec> results) {
  Attrs fixed = attrs, stored{{"op", std::string(op)}};
  std::vector<NDArray> operands = inputs;
  for (const auto& [name, x] : late) {
    if (symbol_of(x) == nullptr) {
      fixed.set(name, on_behalf_of(op, [&, &name = name, &x = x] { return attribute_from(name, x); }));
    } else {
      stored.set(std::string(late_prefix) + name, static_cast<int>(operands.size()));
      operands.push_back(x);
    }
  }
  if (operands.size() == inputs.size()) return find_op(op).run(inputs, fixed);

  for (const auto& [name, value] : fixed) stored.set(std::string(fixed_prefix) + name, value);
  if (results.empty()) results.emplace_back(Shape::unknown(), operands[0].dtype());
  for (std::size_t i = 0; i < results.size(); ++i) {
    stored.set(fmt::format("dtype.{}", i), results[i].dtype);
    if (results[i].shape.rank() >= 0) stored.set(fmt::format("shape.{}", i), results[i].shape);
  }
  return find_op(late_call_name).run(operands, stored);
}

}  // namespace ndtape::detail
