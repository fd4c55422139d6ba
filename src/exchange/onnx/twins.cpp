// A twin's node has as inputs one result of the model's node, then that node's inputs, and then their twins. It has
// that node's attributes, and these: "twin.op", its type, or "twin.refuses"; "twin.output", the number of the result;
// "twin.outputs", how many its mapping is asked for; and "twin.inputs", the inputs that the twins belong to.

#include "exchange/onnx/twins.hpp"

#include <algorithm>

#include "exchange/onnx/mappings.hpp"
#include "formats/names.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

using Kind = Attribute::Kind;

enum class Role : std::uint8_t {
  /// Its results are constant between the steps of its inputs, even for floats.
  flat,
  /// It moves, picks or sums the elements of input 0. Its other inputs are settings or indices.
  maps_first,
  /// It computes the same on floats as on integers, but for rounding.
  maps_all,
  /// It dequantises its inputs.
  reads,
  /// It rounds to integers. Asked for one more output, its mapping gives those as floats with their gradient.
  quantizes,
  /// It takes and gives floats, which it quantises in between.
  quantizes_inside,
  refuses,
};

std::string_view without_domain(std::string_view op_type) { return op_type.substr(op_type.rfind('.') + 1); }

/// The input that is the zero point of the output, and gives it its dtype; -1 for none.
int output_zero_point(std::string_view type) {
  if (type == "QuantizeLinear") return 2;
  if (type == "QGemm" || type == "QLinearWhere") return 8;
  if (type == "QLinearConcat") return 1;
  if (type == "QLinearAdd" || type == "QLinearMul" || type == "QLinearConv" || type == "QLinearMatMul") return 7;
  return type.starts_with("QLinear") ? 4 : -1;
}

Role role_of(const SourceNode& n) {
  const std::string_view type = without_domain(n.op_type);
  const auto is = [&](std::initializer_list<std::string_view> types) { return std::ranges::count(types, type) > 0; };
  if (is({"DequantizeLinear", "MatMulIntegerToFloat", "QAttention"}) || (type == "QGemm" && !n.has(7)))
    return Role::reads;
  if (is({"ConvInteger", "DynamicQuantizeLinear", "MatMulInteger"}) || output_zero_point(type) >= 0)
    return Role::quantizes;
  if (is({"DynamicQuantizeLSTM", "DynamicQuantizeMatMul"})) return Role::quantizes_inside;
  if (is({"Abs", "Add", "Clip", "Concat", "Div", "MatMul", "Max", "Min", "Mul", "Neg", "Sub", "Sum", "Where"}))
    return Role::maps_all;
  if (is({"Cast",         "CastLike",       "CumSum",   "DepthToSpace", "Expand",    "Flatten",
          "Gather",       "GatherElements", "GatherND", "MaxPool",      "Pad",       "ReduceMax",
          "ReduceMin",    "ReduceSum",      "Relu",     "Reshape",      "Resize",    "Slice",
          "SpaceToDepth", "Split",          "Squeeze",  "Tile",         "Transpose", "Unsqueeze"}))
    return Role::maps_first;
  return is({"ArgMax", "ArgMin", "ConstantOfShape", "EyeLike", "NonZero", "OneHot", "Shape", "Sign", "Size"})
             ? Role::flat
             : Role::refuses;
}

/// How many outputs an op that quantises has of its own.
int own_outputs(std::string_view type) { return type == "DynamicQuantizeLinear" ? 3 : 1; }

/// Gives a zero that depends on its inputs, and refuses to differentiate it.
struct NoGradient : Definition {
  static constexpr std::string_view name = "straight_through";
  static constexpr Arity arity{1, Arity::any};
  struct Params {
    std::string op_type;
    void fields(Fields& field) { field("op", op_type); }
  };
  static Shape shape(Inputs, const Params&) { return {}; }
  static void kernel(const KernelCall& call) { std::fill_n(call.output().bytes(), item_size(call.output().dtype), 0); }
  static constexpr Saves saves{};
  static void gradients(Backward&, const Params& p) {
    refuse("quantised integers pass through the model's {}, which has no straight-through gradient", shown(p.op_type));
  }
};

NDArray as_floats(const NDArray& x) {
  return x.defined() && is_integer(x.dtype()) ? x.astype(item_size(x.dtype()) > 2 ? DType::float64 : DType::float32)
                                              : x;
}

bool has_twin(const Value& x) { return x.twin.defined(); }

/// Adds the node for one result. `sources` are the inputs whose twins count.
void link(ModelBuilder& builder, std::vector<Attribute> list, const Arrays& arrays, const Values& sources, int version,
          Value& result) {
  if (!result.array.defined() || is_known(result.array) || result.array.dtype() == DType::boolean) return;
  Arrays inputs{result.array};
  inputs.insert(inputs.end(), arrays.begin(), arrays.end());
  Attribute& positions = list.emplace_back(Attribute{"twin.inputs", Kind::integers});
  for (const Value& x : sources) {
    if (!has_twin(x)) continue;
    positions.integers.push_back(&x - sources.data());
    inputs.push_back(x.twin);
  }
  Attributes attrs(std::move(list));
  SourceNode node(twin_op_type, version, attrs, std::move(inputs), 1);
  const bool is_whole = is_integer(result.array.dtype());
  node.expected = {{result.array.shape(), is_whole ? DType::float32 : result.array.dtype()}};
  (is_whole ? result.twin : result.array) = map_or_defer(
      builder, deferred_op, [](SourceNode&) -> Arrays { throw NotYet(); }, node)[0];
}

/// The model's node on floats.
NDArray in_floats(SourceNode& n, Arrays inputs, const std::vector<int64_t>& positions, const Arrays& twins) {
  const std::string_view type = n.attrs.text("twin.op");
  const Mapping mapping = type == twin_op_type ? nullptr : find_mapping(type);
  if (mapping == nullptr) refuse("the op {} has no mapping", shown(type));
  SourceNode source(type, n.version, n.attrs, std::move(inputs), n.attrs.small("twin.outputs"));
  if (role_of(source) == Role::maps_all) std::ranges::transform(source.inputs, source.inputs.begin(), as_floats);
  for (std::size_t i = 0; i < twins.size(); ++i) {
    if (positions[i] < 0 || positions[i] >= std::ssize(source.inputs)) refuse("it has no input {}", positions[i]);
    nth(source.inputs, positions[i]) = as_floats(nth(source.inputs, positions[i])) + twins[i];
  }
  const Arrays outputs = mapping(source);
  const int output = n.attrs.small("twin.output");
  if (output < 0 || output >= std::ssize(outputs)) refuse("it has no output {}", output);
  return nth(outputs, output);
}

}  // namespace

bool may_be_differentiated(const NDArray& x) {
  return is_known(x) && is_inexact(x.dtype()) && (interceptors.recording_bodies > 0 || is_recorded(x));
}

void add_default_zero_point(SourceNode& n) {
  const std::string_view type = without_domain(n.op_type);
  const int input = output_zero_point(type);
  if (type == n.op_type || input <= 1 || type == "QLinearWhere" || n.has(input) || role_of(n) != Role::quantizes)
    return;
  n.inputs.resize(std::max<std::size_t>(n.inputs.size(), input + 1));
  n.inputs[input] = zeros({}, n[0].dtype());
}

void add_twins(ModelBuilder& builder, const SourceNode& n, const Values& inputs, Values& results) {
  const Role role = role_of(n);
  if (role == Role::refuses) return add_refusing_twins(builder, n.op_type, inputs, results);
  const std::string_view type = without_domain(n.op_type);
  Values sources = inputs;
  if (role == Role::maps_first) sources.resize(1);
  if (const int zero = output_zero_point(type); zero >= 0 && zero < std::ssize(sources)) nth(sources, zero) = {};
  const bool rounds = role == Role::quantizes || role == Role::quantizes_inside;
  if (role == Role::flat || (!rounds && std::ranges::none_of(sources, has_twin))) return;
  if (type.starts_with("Cast") && is_integer(results[0].array.dtype())) return void(results[0].twin = sources[0].twin);
  // The others are scales, zero points and indices.
  const std::size_t count =
      role == Role::quantizes || type == "MaxPool" ? 1 : std::min<std::size_t>(results.size(), n.outputs);
  const int outputs = role == Role::quantizes ? own_outputs(type) + 1 : n.outputs;
  if (role == Role::quantizes) results.resize(own_outputs(type));
  for (std::size_t i = 0; i < count; ++i) {
    std::vector<Attribute> list = n.attrs.list();
    list.push_back({.name = "twin.op", .kind = Kind::text, .text = n.op_type});
    list.push_back({"twin.output", Kind::integer, role == Role::quantizes ? outputs - 1 : static_cast<int64_t>(i)});
    list.push_back({"twin.outputs", Kind::integer, outputs});
    link(builder, std::move(list), n.inputs, sources, n.version, results[i]);
  }
}

void add_refusing_twins(ModelBuilder& builder, std::string_view op_type, const Values& inputs, Values& results) {
  if (std::ranges::none_of(inputs, has_twin)) return;
  for (Value& result : results)
    link(builder, {{.name = "twin.refuses", .kind = Kind::text, .text = op_type}}, {}, inputs, 0, result);
}

Arrays map_twin(SourceNode& n) {
  const NDArray& result = n[0];
  const bool is_whole = is_integer(result.dtype());
  if (std::ranges::none_of(n.inputs, may_be_differentiated)) {
    if (!is_whole) return {result};
    return {is_known(result) ? broadcast_to(zeros({}), result.shape()) : zeros_like(result, DType::float32)};
  }
  const std::vector<int64_t> positions = n.attrs.integers("twin.inputs");
  if (positions.size() >= n.inputs.size()) refuse("it has {} inputs, for {} twins", n.inputs.size(), positions.size());
  const auto first_twin = n.inputs.end() - std::ssize(positions);
  const Arrays twins(first_twin, n.inputs.end());
  if (n.attrs.has("twin.refuses")) {
    const NoGradient::Params params{std::string(n.attrs.text("twin.refuses"))};
    const NDArray zero = dispatch(private_op<NoGradient>(), operands_of(twins), &params);
    return {is_whole ? broadcast_to(zero, result.shape()) : result + zero.astype(result.dtype())};
  }
  const NDArray y = in_floats(n, {n.inputs.begin() + 1, first_twin}, positions, twins);
  return {is_whole ? in_dtype(y - stop_gradient(y), DType::float32) : in_dtype(y, result.dtype())};
}

bool TwinLanes::admit(const Values& values) {
  const std::size_t before = positions_.size();
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (has_twin(values[i])) positions_.insert(i);
  }
  return positions_.size() > before;
}

Values TwinLanes::spread(const Values& values) {
  if (admit(values)) throw Widened{this};
  Values all;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Value& x = values[i];
    all.emplace_back(x).twin = NDArray();
    if (positions_.contains(i)) all.push_back({has_twin(x) ? x.twin : zeros_like(x.array, DType::float32)});
  }
  return all;
}

Values TwinLanes::gathered(const Values& all) const {
  Values values;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const bool has_lane = positions_.contains(values.size()) && i + 1 < all.size();
    values.push_back(all[i]);
    if (has_lane) values.back().twin = all[++i].array;
  }
  return values;
}

std::size_t TwinLanes::width(std::size_t count) const {
  return count + static_cast<std::size_t>(std::distance(positions_.begin(), positions_.lower_bound(count)));
}

}  // namespace ndtape::detail::importing::onnx
