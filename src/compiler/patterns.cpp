#include "compiler/patterns.hpp"

#include <algorithm>
#include <span>
#include <string>

namespace ndtape::detail::compiling {
namespace {

using Kind = Term::Kind;

bool is_call_of(const Node& node, std::string_view op) {
  return node.kind == NodeKind::op && node.op->custom == nullptr && node.op->name == op;
}

/// A search with backtracking. Each function tries its own part, and then `rest`, which is all that remains to match.
class Search {
  using Rest = FunctionRef<bool()>;

 public:
  Search(const MatchContext& context, ValueId root)
      : context_(context), graph_(context.graph), dtype_(floating_dtype(graph_.spec(root).dtype)), root_(root) {}

  Bindings run(const Pattern& pattern) {
    if (!matches(*pattern.term(), root_, [&] { return context_.accepts(bindings_); })) return {};
    return std::move(bindings_);
  }

 private:
  bool matches(const Term& term, const NodeInput& x, Rest rest, int skipped = 0) {
    constexpr int most_skipped = 4;
    const auto as_choice = [&](const Pattern& choice) { return matches(*choice.term(), x, rest); };
    if (term.kind == Kind::either) return std::ranges::any_of(term.parts, as_choice);
    if (matches_here(term, x, rest)) return true;
    const Node* node = skipped < most_skipped && x.value != root_ ? free_node(x) : nullptr;
    return node != nullptr && passes_on(*node) &&
           with({nullptr, x, node}, [&] { return matches(term, node->inputs[0], rest, skipped + 1); });
  }

  bool matches_here(const Term& term, const NodeInput& x, Rest rest) {
    if (term.kind == Kind::op) return matches_node(term, x, rest);
    if (term.kind == Kind::twinned) return matches_twin(term, x, rest) || matches(*term.parts[0].term(), x, rest);
    if (term.kind == Kind::constant) return is_number(x) && with({&term, x}, rest);
    if (const auto bound = std::ranges::find(bindings_, &term, &Binding::term); bound != bindings_.end())
      return is_same(bound->input, x) && rest();
    if (term.kind == Kind::shared) return with({&term, x}, [&] { return matches(*term.parts[0].term(), x, rest); });
    if (term.kind == Kind::number) return is_number(x) && with({&term, x}, rest);
    if (x.value == no_id) return false;
    const DType dtype = graph_.spec(x.value).dtype;
    const bool fits = term.kind == Kind::integers ? is_integer(dtype)
                                                  : dtype == (term.kind == Kind::condition ? DType::boolean : dtype_);
    return fits && with({.term = &term, .input = x, .dtype = dtype},
                        [&] { return term.kind == Kind::outside ? matches_outside(term, x, rest) : rest(); });
  }

  bool matches_outside(const Term& term, const NodeInput& x, Rest rest) {
    const std::size_t first = bindings_.size();
    return matches(*term.parts[0].term(), x, [&] {
      for (Binding& inner : std::span(bindings_).subspan(first)) {
        inner.is_outside = true;
        const ValueId value = inner.input.value;
        if (value != no_id && context_.is_free(value) && graph_.node_of(value).kind == NodeKind::constant)
          inner.node = &graph_.node_of(value);
      }
      return rest();
    });
  }

  bool matches_twin(const Term& term, const NodeInput& x, Rest rest) {
    const Node* node = free_node(x);
    return node != nullptr && is_twin(*node) && with({nullptr, x, node}, [&] {
             return matches(*term.parts[0].term(), node->inputs[0], [&] { return with_witnesses(*node, 1, rest); });
           });
  }

  bool with_witnesses(const Node& node, std::size_t next, Rest rest) {
    static const auto* const witness = new Term{Kind::witness};
    if (next == node.inputs.size()) return rest();
    return with({witness, node.inputs[next]}, [&] { return with_witnesses(node, next + 1, rest); });
  }

  bool matches_node(const Term& term, const NodeInput& x, Rest rest) {
    const Node* node = free_node(x);
    if (node == nullptr || !is_call_of(*node, term.op) || node->inputs.size() != term.parts.size()) return false;
    return with({&term, x, node}, [&] {
      const bool commutes = term.op == "add" || term.op == "multiply";
      return matches_inputs(term, *node, 0, false, rest) || (commutes && matches_inputs(term, *node, 0, true, rest));
    });
  }

  bool matches_inputs(const Term& term, const Node& node, std::size_t next, bool swapped, Rest rest) {
    if (next == term.parts.size()) return rest();
    return matches(*term.parts[next].term(), node.inputs[swapped ? 1 - next : next],
                   [&] { return matches_inputs(term, node, next + 1, swapped, rest); });
  }

  bool with(const Binding& binding, Rest rest) {
    bindings_.push_back(binding);
    if (rest()) return true;
    bindings_.pop_back();
    return false;
  }

  const Node* free_node(const NodeInput& x) const {
    if (x.value == no_id || !context_.is_free(x.value)) return nullptr;
    const Node& node = graph_.node_of(x.value);
    return node.block == graph_.node_of(root_).block && node.after.empty() ? &node : nullptr;
  }

  bool passes_on(const Node& node) const {
    return node.kind == NodeKind::identity ||
           (is_call_of(node, "astype") && holds_result(node.first_output) && holds_result(node.inputs[0]));
  }

  bool holds_result(const NodeInput& x) const {
    if (x.value == no_id) return false;
    const DType dtype = graph_.spec(x.value).dtype;
    return is_floating(dtype) && promote_types(dtype, dtype_) == dtype;
  }

  bool is_number(const NodeInput& x) const {
    if (x.value == no_id) return !is_complex(x.number.dtype());
    const ArraySpec& spec = graph_.spec(x.value);
    const auto may_be_one = [&](std::int64_t size) { return size == 1 || (size < 0 && spec.shape.rank() == 1); };
    return !is_complex(spec.dtype) && context_.is_fixed(x.value) &&
           (spec.shape.rank() < 0 || std::ranges::all_of(spec.shape, may_be_one));
  }

  static bool is_same(const NodeInput& a, const NodeInput& b) {
    return a.value == b.value && (a.value != no_id || a.number.to<double>() == b.number.to<double>());
  }

  const MatchContext& context_;
  const GraphData& graph_;
  DType dtype_;
  ValueId root_;
  Bindings bindings_;
};

}  // namespace

Pattern::Pattern(Term term) : term_(std::make_shared<const Term>(std::move(term))) {}
Pattern::Pattern(double constant) : Pattern(Term{.kind = Kind::constant, .constant = constant}) {}

Pattern any_array() { return Pattern(Term{Kind::array}); }
Pattern any_integers() { return Pattern(Term{Kind::integers}); }
Pattern any_condition() { return Pattern(Term{Kind::condition}); }
Pattern any_number() { return Pattern(Term{Kind::number}); }
Pattern shared(const Pattern& pattern) { return Pattern(Term{Kind::shared, {pattern}}); }
Pattern outside(const Pattern& pattern) { return Pattern(Term{Kind::outside, {pattern}}); }
Pattern twinned(const Pattern& pattern) { return Pattern(Term{Kind::twinned, {pattern}}); }
Pattern either(std::vector<Pattern> choices) { return Pattern(Term{Kind::either, std::move(choices)}); }

Pattern node_of(std::string_view op, std::vector<Pattern> inputs) {
  return Pattern(Term{Kind::op, std::move(inputs), op});
}

Pattern operator+(const Pattern& a, const Pattern& b) { return node_of("add", {a, b}); }
Pattern operator-(const Pattern& a, const Pattern& b) { return node_of("subtract", {a, b}); }
Pattern operator*(const Pattern& a, const Pattern& b) { return node_of("multiply", {a, b}); }
Pattern operator/(const Pattern& a, const Pattern& b) { return node_of("divide", {a, b}); }

bool is_twin(const Node& node) {
  return is_call_of(node, "onnx_node") && node.outputs == 1 && node.inputs[0].value != no_id &&
         node.op->params->to_attrs(node.params->get()).get<std::string>("op") == "ndtape.Twin";
}

Bindings match(const Pattern& pattern, ValueId root, const MatchContext& context) {
  return Search(context, root).run(pattern);
}

}  // namespace ndtape::detail::compiling
