#pragma once

// Patterns over a graph's nodes, written as the expressions that they match.

#include <memory>
#include <string_view>
#include <vector>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/graph/graph_data.hpp"

namespace ndtape::detail::compiling {

struct Term;

/// A handle. Its copies are the same term, by which a match is looked up.
class Pattern {
 public:
  explicit Pattern(Term term);
  /// A number that a run has to find equal to this, to rounding.
  Pattern(double constant);

  const Term* term() const noexcept { return term_.get(); }

 private:
  std::shared_ptr<const Term> term_;
};

struct Term {
  enum class Kind : std::uint8_t { array, condition, number, constant, op, either, shared };

  bool is_input() const noexcept { return kind <= Kind::constant; }

  Kind kind;
  std::vector<Pattern> parts = {};
  std::string_view op = {};
  double constant = 0;
};

// Each of these four stands for the same value wherever it appears in a pattern.

/// An array of the result's dtype.
Pattern any_array();
/// A boolean array.
Pattern any_condition();
/// A C++ number, or one element that follows from constants and sizes alone.
Pattern any_number();
Pattern shared(const Pattern& pattern);

/// A node of a built-in op, whatever its attributes. Those of `add` and `multiply` match in either order.
Pattern node_of(std::string_view op, std::vector<Pattern> inputs);
/// The first of these that leads to a match.
Pattern either(std::vector<Pattern> choices);

Pattern operator+(const Pattern& a, const Pattern& b);
Pattern operator-(const Pattern& a, const Pattern& b);
Pattern operator*(const Pattern& a, const Pattern& b);
Pattern operator/(const Pattern& a, const Pattern& b);

struct Binding {
  /// Null for a node that only passes a value on.
  const Term* term;
  NodeInput input;
  /// Null unless the match includes the node.
  const Node* node = nullptr;
};
using Bindings = std::vector<Binding>;

/// What a match has to know of the run.
struct MatchContext {
  const GraphData& graph;
  /// Whether the value's node may be part of a match.
  FunctionRef<bool(ValueId)> is_free;
  /// Whether the value follows from constants and sizes alone.
  FunctionRef<bool(ValueId)> is_fixed;
  FunctionRef<bool(const Bindings&)> accepts;
};

/// The first accepted way in which the pattern gives `root`; empty for none. It sees through identity nodes, and
/// through casts to floats that hold the root's dtype.
Bindings match(const Pattern& pattern, ValueId root, const MatchContext& context);

}  // namespace ndtape::detail::compiling
