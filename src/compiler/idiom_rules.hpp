#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "compiler/patterns.hpp"

namespace ndtape::detail::compiling {

/// What a pattern's terms stand for in one run.
class Matched {
 public:
  /// The bindings begin with the inputs, for each of which there is an operand.
  Matched(const GraphData& graph, const Bindings& bindings, std::span<Operand> operands, DType result)
      : graph_(graph), bindings_(bindings), operands_(operands), result_(result) {}

  /// Whether the match includes this term, which it may not if it is a choice.
  bool has(const Pattern& pattern) const;
  /// Undefined where the match lacks the term, or has no array for it.
  NDArray array(const Pattern& pattern) const;
  /// Of an array that the match includes.
  DType dtype(const Pattern& pattern) const;
  DType result_dtype() const { return result_; }
  /// Whether a derivative may be taken through any input, now or when the run is repeated.
  bool is_differentiated() const;
  /// The same as an operand that may lend its buffer to the result.
  Operand last_use(const Pattern& pattern) const;
  double number(const Pattern& pattern, double otherwise = 0) const;

  /// The attributes of each node of this op.
  template <class Def> PoolVector<const typename Def::Params*> params() const {
    PoolVector<const typename Def::Params*> all;
    for (const Binding& x : bindings_) {
      if (x.node != nullptr && x.term != nullptr && x.term->op == Def::name)
        all.push_back(static_cast<const typename Def::Params*>(x.node->params->get()));
    }
    return all;
  }

 private:
  /// Null where the match lacks the term.
  Operand* operand(const Pattern& pattern) const;

  const GraphData& graph_;
  const Bindings& bindings_;
  std::span<Operand> operands_;
  DType result_;
};

struct IdiomRule {
  Pattern pattern;
  /// Gives an undefined array where the shapes, the numbers or the attributes do not fit.
  std::function<NDArray(const Matched&)> fused;
  /// The ops that the pattern's composite ones call.
  std::vector<std::string_view> called = {};
};

/// Those with a floating result, and those that give int8 or uint8.
const std::vector<IdiomRule>& idiom_rules();
const std::vector<IdiomRule>& quantized_rules();

/// Whether a boolean array is true throughout. A plan checks that at each run, unless it follows from constants.
bool holds_throughout(const NDArray& condition);

/// Whether `x` is `exact` as that would be rounded to the dtype, give or take the last digit.
bool is_rounding_of(double x, double exact, DType dtype);

}  // namespace ndtape::detail::compiling
