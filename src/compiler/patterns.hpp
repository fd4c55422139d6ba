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
  enum class Kind : std::uint8_t {
    array,
    integers,
    condition,
    witness,
    outside,
    number,
    constant,
    op,
    twinned,
    either,
    shared
  };

  bool is_input() const noexcept { return kind <= Kind::constant; }

  Kind kind;
  std::vector<Pattern> parts = {};
  std::string_view op = {};
  double constant = 0;
};

// Each of these five stands for the same value wherever it appears in a pattern.

/// An array of the match's floating dtype.
Pattern any_array();
Pattern any_integers();
/// A boolean array.
Pattern any_condition();
/// A C++ number, or one element that follows from constants and sizes alone.
Pattern any_number();
Pattern shared(const Pattern& pattern);

/// A node of a built-in op, whatever its attributes. Those of `add` and `multiply` match in either order.
Pattern node_of(std::string_view op, std::vector<Pattern> inputs);
/// An array that is computed in this way, by nodes that run anyway and so may have other users. The inputs of those may
/// be gone when the match runs, so it has arrays only for those that are constants of the graph.
Pattern outside(const Pattern& pattern);
/// This, or the twin node that passes it on. That node's other inputs become witnesses: they are not read, and nothing
/// may differentiate them.
Pattern twinned(const Pattern& pattern);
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
  /// Null unless the match includes the node, or it is a constant within an `outside` pattern.
  const Node* node = nullptr;
  /// Whether it lies within an `outside` pattern.
  bool is_outside = false;
  /// Of an input that is a value.
  DType dtype = DType::float32;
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

/// The root's, or float32 for quantised integers.
inline DType floating_dtype(DType root) { return is_floating(root) ? root : DType::float32; }

/// Whether the node carries a straight-through gradient beside its input 0, as exchange/onnx/twins.hpp describes.
bool is_twin(const Node& node);

/// The first accepted way in which the pattern gives `root`; empty for none. It sees through identity nodes, and
/// through casts to floats that hold the match's floating dtype.
Bindings match(const Pattern& pattern, ValueId root, const MatchContext& context);

}  // namespace ndtape::detail::compiling
