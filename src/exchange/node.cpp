// A deferred op's attributes are "op", "version", "absent" (the inputs that are left out), "dtype.i" and "shape.i" for
// each output, and each of the node's own as "KIND:NAME". A list is stored as text, with a line for each entry.

#include "exchange/node.hpp"

#include <algorithm>
#include <charconv>

#include "exchange/builder.hpp"
#include "formats/names.hpp"
#include "ndtape/dispatch/make_op.hpp"
#include "ndtape/graph/symbols.hpp"

namespace ndtape::detail::importing {
namespace {

using Kind = Attribute::Kind;

constexpr std::string_view kind_prefixes[] = {
    "integer:", "real:", "text:", "dtype:", "shape:", "array:", "integers:", "reals:", "texts:"};

template <class List> std::string as_lines(const List& list) {
  std::string text;
  for (const auto& entry : list) text += fmt::format("{}\n", entry);
  return text;
}

template <class T> std::vector<T> from_lines(std::string_view text) {
  std::vector<T> list;
  for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos; text.remove_prefix(end + 1)) {
    const std::string_view line = text.substr(0, end);
    if constexpr (std::is_same_v<T, std::string_view>) {
      list.push_back(line);
    } else if (std::from_chars(line.data(), line.data() + line.size(), list.emplace_back()).ptr != line.data() + end) {
      refuse("{} is no number", shown(line));
    }
  }
  return list;
}

void store(const Attribute& x, Attrs& attrs) {
  if (x.kind == Kind::array || x.kind == Kind::other) return;
  attrs.set(fmt::format("{}{}", kind_prefixes[static_cast<int>(x.kind)], x.name),
            x.kind == Kind::integer    ? Attr(x.integer)
            : x.kind == Kind::real     ? Attr(x.real)
            : x.kind == Kind::dtype    ? Attr(x.dtype)
            : x.kind == Kind::shape    ? (x.shape.rank() < 0 ? Attr() : Attr(x.shape))
            : x.kind == Kind::text     ? Attr(std::string(x.text))
            : x.kind == Kind::integers ? Attr(as_lines(x.integers))
            : x.kind == Kind::reals    ? Attr(as_lines(x.reals))
                                       : Attr(as_lines(x.texts)));
}

class DeferredNode {
 public:
  explicit DeferredNode(const Attrs& attrs)
      : stored(attrs),
        op_type(attrs.get<std::string>("op")),
        version(attrs.get<int>("version", 0)),
        absent(attrs.get<Ints>("absent", {})) {
    for (int i = 0; i == 0 || attrs.find(fmt::format("dtype.{}", i)) != nullptr; ++i) {
      results.emplace_back(attrs.get<Shape>(fmt::format("shape.{}", i), Shape::unknown()),
                           attrs.get<DType>(fmt::format("dtype.{}", i)));
    }
    for (const auto& [name, value] : stored) {
      const auto* prefix = std::ranges::find(kind_prefixes, std::string_view(name).substr(0, name.find(':') + 1));
      if (prefix != std::end(kind_prefixes))
        read(static_cast<Kind>(prefix - kind_prefixes), std::string_view(name).substr(prefix->size()), value);
    }
  }

  Arrays with_node(Inputs in, FunctionRef<Arrays(SourceNode&)> use) const {
    Arrays inputs;
    for (int next = 0; next < in.size();)
      inputs.push_back(std::ranges::count(absent, std::ssize(inputs)) > 0 ? NDArray() : in[next++]);
    Attributes attributes(attributes_);
    SourceNode node(op_type, version, attributes, std::move(inputs), static_cast<int>(results.size()));
    return use(node);
  }

  Arrays run(Inputs in, FindMapping find) const {
    const Mapping mapping = find(op_type);
    if (mapping == nullptr) refuse("the op {} has no mapping", shown(op_type));
    try {
      return checked(with_node(in, [&](SourceNode& node) { return mapping(node); }));
    } catch (const Error& error) {
      refuse("{}: {}", op_type, error.op() == unnamed ? error.cause() : error.what());
    }
  }

  Attrs stored;
  std::string op_type;
  int version;
  Ints absent;
  std::vector<ArraySpec> results;

 private:
  void read(Kind kind, std::string_view name, const Attr& value) {
    Attribute& x = attributes_.emplace_back(Attribute{name, kind});
    const auto text = [&]() -> std::string_view { return texts_.emplace_back(value.as<std::string>()); };
    if (kind == Kind::integer) x.integer = value.as<std::int64_t>();
    if (kind == Kind::real) x.real = value.as<double>();
    if (kind == Kind::dtype) x.dtype = value.as<DType>();
    if (kind == Kind::shape) x.shape = value.has_value() ? value.as<Shape>() : Shape::unknown();
    if (kind == Kind::text) x.text = text();
    if (kind == Kind::integers) x.integers = from_lines<std::int64_t>(text());
    if (kind == Kind::reals) x.reals = from_lines<float>(text());
    if (kind == Kind::texts) x.texts = from_lines<std::string_view>(text());
  }

  Arrays checked(Arrays outputs) const {
    if (outputs.size() < results.size()) refuse("it gave {} outputs, not {}", outputs.size(), results.size());
    outputs.resize(results.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      require_defined(unnamed, outputs[i], "an output");
      // The checker runs a model in float64.
      const DType dtype = outputs[i].dtype(), promised = results[i].dtype;
      const bool widened =
          is_inexact(promised) && kind_of(dtype) == kind_of(promised) && item_size(dtype) > item_size(promised);
      if ((dtype != promised && !widened) || !shapes_agree(outputs[i].shape(), results[i].shape))
        refuse("it gave {} {}, not {} {}", outputs[i].dtype(), outputs[i].shape(), results[i].dtype, results[i].shape);
    }
    return outputs;
  }

  /// What the attributes are views of, beside `stored`.
  std::deque<std::string> texts_;
  std::vector<Attribute> attributes_;
};

using Shared = std::shared_ptr<const DeferredNode>;

}  // namespace

const NDArray& SourceNode::operator[](int input) const {
  if (!has(input)) refuse("input {} is missing", input);
  return inputs[input];
}

int SourceNode::rank(const NDArray& x) {
  if (x.rank() < 0) throw NotYet();
  return x.rank();
}

std::int64_t SourceNode::size(const NDArray& x, std::int64_t axis) {
  const std::int64_t found = x.shape()[normalize_axis(axis, rank(x))];
  if (found == unknown_size) throw NotYet();
  return found;
}

const Shape& SourceNode::shape(const NDArray& x) {
  if (!is_concrete(x.shape())) throw NotYet();
  return x.shape();
}

const NDArray& SourceNode::known(int input) const {
  if (symbol_of((*this)[input]) != nullptr) throw NotYet();
  return inputs[input];
}

int SourceNode::small(int input) const {
  const std::int64_t value = integer(input);
  if (value < -(1 << 30) || value > 1 << 30) refuse("input {} is out of range: {}", input, value);
  return static_cast<int>(value);
}

Ints SourceNode::ints(int input) const {
  if (known(input).size() > max_rank) refuse("input {} has more than {} entries", input, max_rank);
  return known(input).to_vector<std::int64_t>();
}

NDArray widened_half(const NDArray& x) { return x.defined() && is_half(x.dtype()) ? x.astype(DType::float32) : x; }

Arrays map_in_float32(Mapping mapping, SourceNode& node, int like) {
  const DType dtype = node[like].dtype();
  for (NDArray& x : node.inputs) x = widened_half(x);
  if (!is_half(dtype)) return mapping(node);
  try {
    Arrays outputs = mapping(node);
    for (NDArray& y : outputs) {
      if (y.defined() && y.dtype() == DType::float32) y = y.astype(dtype);
    }
    return outputs;
  } catch (...) {
    // The node may be put off, with these as its outputs.
    for (ArraySpec& spec : node.expected) {
      if (spec.dtype == DType::float32) spec.dtype = dtype;
    }
    throw;
  }
}

std::shared_ptr<OpDef> blank_deferred_op(std::string_view name) {
  static constexpr ParamsType type{
      .size = sizeof(Shared),
      .copy = [](void* to, const void* from) { new (to) Shared(as<Shared>(from)); },
      .destroy = [](void* node) { static_cast<Shared*>(node)->~Shared(); },
      .from_attrs = [](void* to, const Attrs& attrs) { new (to) Shared(std::make_shared<DeferredNode>(attrs)); },
      .to_attrs = [](const void* from) { return as<Shared>(from)->stored; },
  };
  std::shared_ptr<OpDef> op = blank_op(name);
  op->form = OpDef::Form::composite;
  op->arity = {1, Arity::any};
  op->any_rank = true;
  op->params = &type;
  op->result_type = [](DType, const void* node, int output) { return as<Shared>(node)->results[output].dtype; };
  op->shapes = [](Inputs, const void* node) {
    std::vector<Shape> shapes;
    for (const ArraySpec& result : as<Shared>(node)->results) shapes.push_back(result.shape);
    return shapes;
  };
  return op;
}

Arrays run_deferred(Inputs in, const void* node, FindMapping find) { return as<Shared>(node)->run(in, find); }

Arrays with_deferred_node(Inputs in, const void* node, FunctionRef<Arrays(SourceNode&)> use) {
  return as<Shared>(node)->with_node(in, [&](SourceNode& n) { return n.expected = as<Shared>(node)->results, use(n); });
}

Arrays map_or_defer(ModelBuilder& builder, std::string_view deferred, Mapping mapping, SourceNode& node) {
  GraphData& data = data_of(builder.graph());
  const std::lock_guard lock(data.mutex);
  const auto first_new = static_cast<NodeId>(data.nodes.size());
  const Arrays given = node.inputs;
  bool is_too_large = false;
  try {
    const MemoryBudget::Scope limited(builder.folding_budget);
    return mapping(node);
  } catch (const NotYet&) {  // NOLINT(bugprone-empty-catch): it leaves the work to the runs
  } catch (const MemoryBudget::Exceeded&) {
    is_too_large = true;
  }
  for (NodeId id = first_new; id < std::ssize(data.nodes); ++id) data.discard(id);
  const auto is_known_half = [](const NDArray& x) { return is_known(x) && is_half(x.dtype()); };
  if (is_too_large && std::ranges::any_of(given, is_known_half)) {
    // Widening these may have stopped the mapping before it read anything. As variables, they are widened by the runs.
    node.inputs = given;
    for (NDArray& x : node.inputs) {
      if (is_known_half(x)) x = builder.deferred(x);
    }
    return map_or_defer(builder, deferred, mapping, node);
  }
  Attrs attrs{{"op", std::string(node.op_type)}, {"version", node.version}};
  Arrays present;
  Ints absent;
  for (const NDArray& x : given) x.defined() ? present.push_back(x) : absent.push_back(&x - given.data());
  if (std::ranges::all_of(present, is_known)) present.at(0) = builder.deferred(present.at(0));
  if (!absent.empty()) attrs.set("absent", absent);
  for (const Attribute& attribute : node.attrs.list()) store(attribute, attrs);
  for (int i = 0; i < std::max(node.outputs, 1); ++i) {
    const ArraySpec spec =
        i < std::ssize(node.expected) ? node.expected[i] : ArraySpec(Shape::unknown(), present.at(0).dtype());
    attrs.set(fmt::format("dtype.{}", i), spec.dtype);
    if (spec.shape.rank() >= 0) attrs.set(fmt::format("shape.{}", i), spec.shape);
  }
  return find_op(deferred).run(present, attrs);
}

}  // namespace ndtape::detail::importing
