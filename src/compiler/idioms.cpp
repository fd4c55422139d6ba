// Finds the idioms of idiom_rules.cpp and quantized_rules.cpp in a run's nodes, and checks at each run what holds for
// all of them.

#include "ndtape/graph/idioms.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "compiler/idiom_rules.hpp"
#include "ndtape/autodiff/checkpoint.hpp"
#include "ndtape/dispatch/dispatch.hpp"
#include "ndtape/ops/ops.hpp"
#include "runtime/replaced_kernels.hpp"

namespace ndtape::detail {

struct IdiomForm {
  const GraphData& graph;
  /// Null for the twin of another idiom's result. Its inputs are that result and an inner value.
  const compiling::IdiomRule* rule;
  /// The inputs come first.
  compiling::Bindings bindings;
  DType dtype;
};

namespace compiling {
namespace {

using Kind = Term::Kind;

bool is_input(const Binding& x) { return x.term != nullptr && x.term->is_input() && !x.is_outside; }

class IdiomFinder {
 public:
  IdiomFinder(const GraphData& graph, const std::vector<NodeId>& needed, const ValueIds& wanted, const ValueIds& fed)
      : graph_(graph), closed_(fed.begin(), fed.end()) {
    for (const ValueId value : wanted) ++uses_[value];
    for (const NodeId id : needed) {
      const Node& node = graph.nodes[id];
      for_each_use(graph, node, [&](ValueId value) { ++uses_[value]; });
      if (is_twin(node)) twins_.emplace(node.inputs[0].value, id);
      for (ValueId value = node.first_output; value < node.first_output + node.outputs; ++value) {
        if (!closed_.contains(value) && gives_fixed_values(node)) fixed_.insert(value);
      }
    }
  }

  /// Adds the idiom that ends in this node, if any. No later one may then take its nodes.
  void take(const Node& root, std::vector<Idiom>& idioms) {
    if (root.kind != NodeKind::op || root.outputs != 1) return;
    const DType dtype = graph_.spec(root.first_output).dtype;
    if (!is_floating(dtype) && dtype != DType::int8 && dtype != DType::uint8) return;
    const auto is_free = [&](ValueId value) { return !closed_.contains(value); };
    const auto is_fixed = [&](ValueId value) { return fixed_.contains(value); };
    const auto accepts = [&](const Bindings& bindings) { return is_self_contained(bindings); };
    for (const IdiomRule& rule : is_floating(dtype) ? idiom_rules() : quantized_rules()) {
      const Bindings bindings = match(rule.pattern, root.first_output, {graph_, is_free, is_fixed, accepts});
      if (bindings.empty()) continue;
      Idiom idiom{nodes_of(bindings), {}, {}};
      for (const NodeId node : idiom.nodes) closed_.insert(graph_.nodes[node].first_output);
      Bindings ordered;
      std::ranges::copy_if(bindings, std::back_inserter(ordered), is_input);
      for (const Binding& x : ordered) idiom.inputs.push_back(x.input);
      std::ranges::remove_copy_if(bindings, std::back_inserter(ordered), is_input);
      idiom.form = std::make_shared<const IdiomForm>(IdiomForm{graph_, &rule, std::move(ordered), dtype});
      if (std::optional<Idiom> twin = twin_of(idiom.nodes)) idioms.push_back(std::move(*twin));
      return idioms.push_back(std::move(idiom));
    }
  }

 private:
  /// The twin of quantised integers takes the floats that they were rounded from, which a fused op does not make.
  std::optional<Idiom> twin_of(const std::vector<NodeId>& nodes) const {
    const ValueId result = graph_.nodes[nodes.back()].first_output;
    const auto twin = twins_.find(result);
    if (twin == twins_.end() || !is_integer(graph_.spec(result).dtype)) return std::nullopt;
    const Node& node = graph_.nodes[twin->second];
    if (closed_.contains(node.first_output) || !node.after.empty()) return std::nullopt;
    for (const NodeInput& x : node.inputs) {
      if (x.value == no_id || x.value == result || !std::ranges::binary_search(nodes, graph_.values[x.value].node))
        continue;
      return Idiom{{twin->second},
                   {result, x},
                   std::make_shared<const IdiomForm>(IdiomForm{graph_, nullptr, {}, DType::float32})};
    }
    return std::nullopt;
  }

  bool gives_fixed_values(const Node& node) const {
    if (node.kind != NodeKind::op && node.kind != NodeKind::identity) return node.kind == NodeKind::constant;
    if (node.kind == NodeKind::op && node.op->custom != nullptr) return false;
    const auto is_fixed = [&](const NodeInput& x) { return x.value == no_id || fixed_.contains(x.value); };
    return (node.kind == NodeKind::op && node.op->traits.shapes_only) || std::ranges::all_of(node.inputs, is_fixed);
  }

  std::vector<NodeId> nodes_of(const Bindings& bindings) const {
    std::vector<NodeId> nodes;
    for (const Binding& x : bindings) {
      if (x.node != nullptr && !x.is_outside) nodes.push_back(graph_.values[x.input.value].node);
    }
    std::ranges::sort(nodes);
    nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
    return nodes;
  }

  /// Whether the inner values have no use but as inputs of the match's own nodes, and of its result's twin.
  bool is_self_contained(const Bindings& bindings) const {
    const std::vector<NodeId> nodes = nodes_of(bindings);
    std::vector<NodeId> users = nodes;
    if (const std::optional<Idiom> twin = twin_of(nodes)) users.push_back(twin->nodes[0]);
    return std::all_of(nodes.begin(), nodes.end() - 1, [&](NodeId inner) {
      const ValueId value = graph_.nodes[inner].first_output;
      std::int64_t uses = 0;
      for (const NodeId node : users) uses += std::ranges::count(graph_.nodes[node].inputs, value, &NodeInput::value);
      return uses == uses_.at(value) &&
             std::ranges::none_of(bindings, [&](const Binding& x) { return is_input(x) && x.input.value == value; });
    });
  }

  const GraphData& graph_;
  /// The values that are fed, or that an idiom has taken.
  std::unordered_set<ValueId> closed_;
  std::unordered_set<ValueId> fixed_;
  std::unordered_map<ValueId, std::int64_t> uses_;
  /// By the value that they stand beside.
  std::unordered_map<ValueId, NodeId> twins_;
};

/// The reference backend is the oracle, a recorder copies the graph as it is, and the NaN guard judges each node.
bool needs_every_node(const IdiomForm& form) {
  bool needs = current_backend == Backend::reference;
  for_each_listener([&](const Interceptor& one) { needs |= one.traits.vets_results; });
  const auto is_replaced = [](const Binding& x) {
    return x.node != nullptr && x.node->kind == NodeKind::op && has_replaced_kernel(*x.node->op);
  };
  const auto calls_replaced = [](std::string_view op) { return has_replaced_kernel(builtin_op(op)); };
  if (needs || kernel_replacements() == 0) return needs;
  return std::ranges::any_of(form.bindings, is_replaced) || std::ranges::any_of(form.rule->called, calls_replaced);
}

/// Whether the array is one number, which nothing has to follow through the nodes. A recorded body takes all that it
/// captures to vary.
bool is_plain_number(const NDArray& given) {
  const NDArray x = substituted(given);
  return has_data(x) && x.size() == 1 && !is_example(x) && !is_recorded(x) && interceptors.recording_bodies == 0;
}

double number_in(const Operand& operand) {
  if (operand.array() == nullptr) return Internals::scalar(operand).to<double>();
  const NDArray x = substituted(*operand.array());
  // A plan then checks the value at each run, unless it has folded it.
  for_each_listener([&](Interceptor& one) { one.before_branch(x); });
  const Unobserved unobserved;
  return x.item<double>();
}

bool inputs_fit(const IdiomForm& form, std::span<const Operand> operands) {
  int array_rank = 0, number_rank = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const NDArray* x = operands[i].array();
    if (x == nullptr) continue;
    const Kind kind = form.bindings[i].term->kind;
    const bool is_number = kind == Kind::number || kind == Kind::constant;
    if (!has_data(*x) || x->size() == 0 || (is_number && !is_plain_number(*x))) return false;
    if ((kind == Kind::array || kind == Kind::outside) && x->dtype() != floating_dtype(form.dtype)) return false;
    int& rank = is_number ? number_rank : array_rank;
    rank = std::max(rank, x->rank());
  }
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Term& term = *form.bindings[i].term;
    if (term.kind == Kind::constant && !is_rounding_of(number_in(operands[i]), term.constant, form.dtype)) return false;
  }
  // A number with more axes would add them to the result.
  return number_rank <= array_rank;
}

/// Where the integers exist without their floats, the fused op made them, so nothing is differentiated.
NDArray twin_of_fused(const NDArray& integers, const NDArray& floats) {
  return has_data(integers) && !floats.defined() ? broadcast_to(zeros({}), integers.shape()) : NDArray();
}

}  // namespace

bool holds_throughout(const NDArray& condition) {
  const NDArray verdict = all(condition);
  return is_plain_number(verdict) && number_in(verdict) != 0;
}

bool is_rounding_of(double x, double exact, DType dtype) {
  if (exact == std::round(exact)) return x == exact;
  return std::abs(x - exact) <= epsilon(dtype) * std::abs(exact);
}

Operand* Matched::operand(const Pattern& pattern) const {
  const auto found = std::ranges::find(bindings_, pattern.term(), &Binding::term);
  return found != bindings_.end() && !found->is_outside ? &operands_[found - bindings_.begin()] : nullptr;
}

bool Matched::has(const Pattern& pattern) const {
  return std::ranges::count(bindings_, pattern.term(), &Binding::term) > 0;
}

NDArray Matched::array(const Pattern& pattern) const {
  const auto found = std::ranges::find(bindings_, pattern.term(), &Binding::term);
  if (found == bindings_.end()) return {};
  if (!found->is_outside) return *operand(pattern)->array();
  const std::lock_guard lock(graph_.mutex);
  return found->node != nullptr ? found->node->array : NDArray();
}

DType Matched::dtype(const Pattern& pattern) const {
  return std::ranges::find(bindings_, pattern.term(), &Binding::term)->dtype;
}

bool Matched::is_differentiated() const {
  const auto is_followed = [](const Operand& x) {
    return x.array() != nullptr && is_recorded(substituted(*x.array()));
  };
  // A checkpoint's first run has no tape, and must use the arrays that its second will.
  bool runs_again = false;
  for_each_listener([&](const Interceptor& one) { runs_again |= dynamic_cast<const CaptureFinder*>(&one) != nullptr; });
  return runs_again || interceptors.recording_bodies > 0 || std::ranges::any_of(operands_, is_followed);
}

Operand Matched::last_use(const Pattern& pattern) const { return std::move(*operand(pattern)); }

double Matched::number(const Pattern& pattern, double otherwise) const {
  return has(pattern) ? number_in(*operand(pattern)) : otherwise;
}

}  // namespace compiling

std::vector<Idiom> find_idioms(const GraphData& graph, const std::vector<NodeId>& needed, const ValueIds& wanted,
                               const ValueIds& fed) {
  compiling::IdiomFinder finder(graph, needed, wanted, fed);
  std::vector<Idiom> idioms;
  // From the last node, so that a longer form is found before its parts.
  for (std::size_t i = needed.size(); i-- > 0;) finder.take(graph.nodes[needed[i]], idioms);
  return idioms;
}

NDArray run_idiom(const Idiom& idiom, std::span<Operand> operands) {
  const IdiomForm& form = *idiom.form;
  if (form.rule == nullptr) return compiling::twin_of_fused(*operands[0].array(), *operands[1].array());
  if (compiling::needs_every_node(form) || !compiling::inputs_fit(form, operands)) return {};
  return form.rule->fused({form.graph, form.bindings, operands, form.dtype});
}

}  // namespace ndtape::detail
