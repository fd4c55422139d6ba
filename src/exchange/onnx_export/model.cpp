#include "exchange/onnx_export/model.hpp"

#include <algorithm>
#include <utility>

#include "ndtape/core/signed_indexing.hpp"
#include "ndtape/ops/ops.hpp"

namespace ndtape::detail::exporting {
namespace {

class OnnxSymbol final : public Symbol {
 public:
  OnnxSymbol(Model& model, int value, Shape shape) : id(value), model_(model), shape_(std::move(shape)) {
    std::uint32_t free = shape_.rank() < 0 ? 0xff : 0;
    for (int axis = 0; axis < shape_.rank(); ++axis) free |= shape_[axis] == unknown_size ? FreeSizes::bit(axis) : 0;
    shape_.set_free_sizes(FreeSizes::of(free, id));
  }

  std::optional<Arrays> answer(const Request& call) override {
    return lower(model_, call.op, call.operands, call.params);
  }
  const Shape& shape() const noexcept override { return shape_; }
  std::string name() const override { return nth(model_.values, id).name; }
  NDArray random_state() const override { refuse("it draws random numbers"); }
  NDArray assigned_before(const NDArray&, const NDArray&) const override { refuse("it writes to a variable"); }

  const int id;

 private:
  Model& model_;
  Shape shape_;
};

int id_behind(const NDArray& x) { return static_cast<const OnnxSymbol*>(symbol_of(x))->id; }

/// The dtype in which ONNX Runtime's CPU kernels run an op on this one. Those that are not listed take float32,
/// float64, int32 and int64.
DType kernel_dtype(std::string_view type, DType dtype) {
  // These lists have a space around each entry.
  constexpr std::string_view take_all =
      " Concat Flatten Gather GatherElements GatherND Identity Reshape Shape Slice Split Squeeze Transpose Unsqueeze"
      " And Not Or Xor MatMulInteger ";
  constexpr std::string_view lack_float64 =
      " Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cos Cosh Det Elu Erf Gelu HardSigmoid"
      " InstanceNormalization LRN LeakyRelu NonMaxSuppression RNN GRU LSTM Resize Sinh Softplus Softsign Tan ";
  // They give the same bits for uint64 as for int64.
  constexpr std::string_view ignore_sign =
      " Add BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CumSum Equal Expand MatMul Mul Neg Pad ScatterElements Sub Tile"
      " Trilu Where ";
  const auto is_among = [&](std::string_view list) { return list.find(fmt::format(" {} ", type)) != list.npos; };
  if (is_among(take_all)) return dtype;
  if (is_floating(dtype)) return is_half(dtype) || is_among(lack_float64) ? DType::float32 : dtype;
  if (dtype == DType::boolean && is_among(" Equal Expand Pad Tile Trilu ")) return dtype;
  if (dtype == DType::uint64 && !is_among(ignore_sign)) {
    if (is_among(" BitShift Clip Div Greater GreaterOrEqual Less LessOrEqual Max Min Mod Sign ")) return dtype;
    refuse("ONNX Runtime has no {} for uint64", type);
  }
  return item_size(dtype) == 8 || dtype == DType::uint32 || type == "Trilu" ? DType::int64 : DType::int32;
}

void prune_body(Body& body, std::vector<bool>& live) {
  const auto is_dead = [&](const Node& node) {
    return std::ranges::none_of(node.outputs, [&](int id) -> bool { return nth(live, id); });
  };
  for (const int id : body.outputs) nth(live, id) = true;
  for (std::size_t i = body.nodes.size(); i-- > 0;) {
    const Node& node = body.nodes[i];
    if (is_dead(node)) continue;
    for (const int id : node.inputs) {
      if (id != absent) nth(live, id) = true;
    }
    for (const Attribute& attribute : node.attributes) {
      if (const auto* inner = std::get_if<std::shared_ptr<Body>>(&attribute.value)) prune_body(**inner, live);
    }
  }
  std::erase_if(body.nodes, is_dead);
}

}  // namespace

int64_t code_of(DType dtype) {
  // In the order of DType.
  constexpr int64_t codes[] = {9, 3, 5, 6, 7, 2, 4, 12, 13, 10, 16, 1, 11};
  if (is_complex(dtype)) refuse("ONNX Runtime cannot compute with {}", dtype);
  return codes[static_cast<int>(dtype)];
}

int Model::add_value(Value value) {
  code_of(value.spec.dtype);
  values.push_back(std::move(value));
  return static_cast<int>(values.size()) - 1;
}

NDArray Model::handle(int id, const ArraySpec& spec) {
  NDArray x = without_data(spec);
  storage(x).lender = new OnnxSymbol(*this, id, spec.shape);
  storage(x).kind = Storage::Kind::symbolic;
  storage(x).has_free_sizes = !is_concrete(spec.shape);
  return x;
}

// To ops a list is one int64.
NDArray Model::handle(int id) {
  return handle(id, nth(values, id).is_sequence ? ArraySpec({}, DType::int64) : nth(values, id).spec);
}

int Model::id_of(const NDArray& x) {
  constexpr int64_t few = 16;
  if (!x.defined()) return absent;
  if (!is_known(x)) return id_behind(x);
  if (x.size() <= few) {
    const NDArray dense = x.copy();
    const std::string bytes(raw(dense).bytes(), static_cast<std::size_t>(x.size() * item_size(x.dtype())));
    const std::string key = fmt::format("{}{}", x.dtype(), x.shape()) + bytes;
    if (!small_constants_.contains(key)) small_constants_[key] = add_value({.spec = x, .data = dense});
    return small_constants_[key];
  }
  if (is_broadcast(raw(x))) {
    const NDArray sizes = array(list_of(x.shape()));
    return id_of(emit("Expand", {restrided(x, without_repeats(raw(x))), sizes}, x));
  }
  if (const int* known = large_constants_.find(x)) return *known;
  return large_constants_[x] = add_value({.spec = x, .data = x});
}

NDArray Model::input(const std::string& name, const ArraySpec& spec, const NDArray& usual) {
  return handle(graph.inputs.emplace_back(add_value({.spec = spec, .name = name, .data = usual})));
}

NDArray Model::weight(const std::string& name, const NDArray& data) {
  return handle(add_value({.spec = data, .name = name, .data = data}));
}

void Model::suggest_name(const NDArray& x, const std::string& name) {
  if (!is_known(x) && !in_subgraph() && nth(values, id_behind(x)).name.empty()) nth(values, id_behind(x)).name = name;
}

void Model::output(const std::string& name, const NDArray& x) {
  const int id = id_of(!is_known(x) && symbol_of(x)->name() == name ? x : emit("Identity", {x}, x));
  // A value that had the name may have been computed anew since.
  for (Value& other : values) {
    if (other.name == name) other.name.clear();
  }
  nth(values, id).name = name;
  nth(values, id).spec = x;
  graph.outputs.push_back(id);
}

Value Model::type_of(const NDArray& x) const {
  const bool is_sequence = !is_known(x) && nth(values, id_behind(x)).is_sequence;
  return {is_sequence ? nth(values, id_behind(x)).spec : ArraySpec(x), is_sequence};
}

Arrays Model::add_node(std::string_view type, const Arrays& inputs, const std::vector<Value>& outputs,
                       Attributes attributes) {
  Node node{std::string(type), {}, {}, std::move(attributes)};
  for (const NDArray& x : inputs) node.inputs.push_back(id_of(x));
  while (!node.inputs.empty() && node.inputs.back() == absent) node.inputs.pop_back();
  Arrays results;
  for (const Value& output : outputs) results.push_back(handle(node.outputs.emplace_back(add_value(output))));
  open_->nodes.push_back(std::move(node));
  return results;
}

Arrays Model::emit_all(std::string_view type, Arrays inputs, std::vector<ArraySpec> outputs, Attributes attributes) {
  const bool selects = type == "Where", compares = type == "Equal";
  const DType given = inputs.at(selects ? 1 : 0).dtype(), computed = kernel_dtype(type, given);
  for (std::size_t i = selects ? 1 : 0; i < inputs.size(); ++i) {
    if (inputs[i].defined() && inputs[i].dtype() == given) inputs[i] = cast(inputs[i], computed);
  }
  const bool gives_truth = compares || type.starts_with("Less") || type.starts_with("Greater");
  std::vector<Value> made;
  for (const ArraySpec& spec : outputs)
    made.push_back({{spec.shape, spec.dtype == given && !gives_truth ? computed : spec.dtype}});
  Arrays results = add_node(type, inputs, made, std::move(attributes));
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = cast(results[i], outputs[i].dtype);
  return results;
}

NDArray Model::cast(const NDArray& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (is_known(x) && !is_broadcast(raw(x))) return x.astype(dtype);
  return add_node("Cast", {x}, {{{static_shape(x), dtype}}}, {{"to", code_of(dtype)}})[0];
}

NDArray Model::described(const NDArray& x, const Shape& shape) {
  const Shape own = static_shape(x);
  if (is_known(x) || shape.rank() < 0 || shape == own) return x;
  if (!shapes_agree(own, shape)) refuse("its shape is {}, not {}", own, shape);
  Shape both = shape;
  for (int axis = 0; axis < own.rank(); ++axis) both[axis] = std::max(both[axis], own[axis]);
  return handle(id_behind(x), {both, x.dtype()});
}

Model::Subgraph Model::subgraph(const std::vector<Value>& parameters, BodyFunction build) {
  Subgraph made{std::make_shared<Body>(), {}};
  const struct Scope {
    Body *&open, *outer;
    ~Scope() { open = outer; }
  } scope{open_, std::exchange(open_, made.body.get())};
  Arrays arguments;
  for (const Value& parameter : parameters)
    arguments.push_back(handle(made.body->inputs.emplace_back(add_value(parameter))));
  // A result has to be made in the subgraph itself, and be listed once.
  for (const NDArray& x : build(arguments))
    made.body->outputs.push_back(id_of(add_node("Identity", {x}, {made.results.emplace_back(type_of(x))})[0]));
  return made;
}

std::vector<bool> Model::prune() {
  std::vector<bool> live(values.size());
  for (const int id : graph.inputs) nth(live, id) = true;
  prune_body(graph, live);
  return live;
}

}  // namespace ndtape::detail::exporting
