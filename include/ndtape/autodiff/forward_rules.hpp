#pragma once

// The tangents of one call's outputs. Few ops have a forward rule of their own: a linear op is its own, an element-wise
// op's is its gradient rule, and for any other the gradient rule, which is linear in the upstream gradient, is
// transposed by a tape that lasts for this one call.

#include <utility>
#include <vector>

#include "ndtape/autodiff/tape.hpp"
#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/joining.hpp"

namespace ndtape::detail {

/// The gradient rule of a call that has just run, for the upstream gradient of one output.
class RuleOfCall final : Backward {
 public:
  /// Each gradient is for the input of that number, and may be larger than it if that was broadcast.
  using Terms = std::vector<std::pair<int, NDArray>>;

  /// For the inputs that have a tangent, or just for the one named `only`.
  static Terms run(const Call& call, const Arrays& tangents, int output, const NDArray& upstream, int only = -1) {
    if (call.op.gradients == nullptr) fail(call.op.name, "it has no gradient rule");
    RuleOfCall rule(call, tangents, only);
    nth(rule.upstream_, output) = upstream;
    try {
      call.op.gradients(call.op, rule, call.params);
    } catch (const Error& error) {
      if (error.op() == unnamed) throw Error(call.op.name, error.cause());
      fail(call.op.name, "its gradient failed: {}", error.what());
    }
    return std::move(rule.terms_);
  }

 private:
  RuleOfCall(const Call& call, const Arrays& tangents, int only)
      : call_(call), tangents_(tangents), only_(only), upstream_(call.outputs.size()) {}

  int num_inputs() const override { return call_.inputs.size(); }
  int num_outputs() const override { return static_cast<int>(call_.outputs.size()); }
  int num_intermediates() const override { return call_.intermediates; }
  bool needs(int input) const override { return only_ >= 0 ? input == only_ : nth(tangents_, input).defined(); }
  const NDArray& input(int index) const override { return call_.inputs[index]; }
  const NDArray& output(int index) const override { return nth(call_.outputs, index); }
  Layout layout(int input) const override { return raw(call_.inputs[input]); }
  const NDArray& upstream(int output) const override { return nth(upstream_, output); }
  NDArray take_upstream() override { return upstream_[0].copy(); }
  void add_gradients_of(ArraysFunction equivalent) override { detail::add_gradients_of(*this, equivalent); }
  void add(int input, NDArray gradient) override {
    if (needs(input) && gradient.defined()) terms_.emplace_back(input, std::move(gradient));
  }
  void add_sparse(int input, FunctionRef<void(const NDArray&)> add_in_place) override {
    const NDArray gradient = zeros_like(call_.inputs[input]);
    add_in_place(gradient);
    add(input, gradient);
  }

  const Call& call_;
  const Arrays& tangents_;
  int only_;
  Arrays upstream_;
  Terms terms_;
};

/// Undefined stands for zero.
inline void add_term(NDArray& total, NDArray term) { total = total.defined() ? total + term : std::move(term); }

/// The op's inputs with tangents in place of the promoted ones.
inline Arrays linear_inputs(const Call& call, const Arrays& tangents) {
  Arrays inputs = ops::arrays_of(call.inputs);
  for (int i = 0; i < call.inputs.size(); ++i) {
    if (!call.op.promoted.contains(i)) continue;
    const NDArray& x = call.inputs[i];
    nth(inputs, i) = nth(tangents, i).defined() ? nth(tangents, i) : broadcast_to(zeros({}, x.dtype()), x.shape());
  }
  return inputs;
}

inline NDArray transposed_rule(const Call& call, const Arrays& tangents, int output) {
  const NDArray& y = nth(call.outputs, output);
  // Any values would do for a linear map. Uneven ones keep a rule away from its special cases.
  const NDArray upstream = reshape(linspace(0.5, 1.5, y.size(), {.dtype = y.dtype()}), y.shape());
  Tape tape;
  tape.watch(upstream);
  Arrays gradients, weights;
  for (auto& [input, gradient] : RuleOfCall::run(call, tangents, output, upstream)) {
    const NDArray& t = nth(tangents, input);
    weights.push_back(
        broadcast_to(is_complex(t.dtype()) && !is_complex(gradient.dtype()) ? real(t) : t, gradient.shape()));
    gradients.push_back(std::move(gradient));
  }
  return gradients.empty() ? NDArray() : tape.gradients(gradients, {upstream}, weights)[0];
}

/// For a backward that cannot be differentiated: it is called for each row of the Jacobian.
inline NDArray row_by_row(const Call& call, const Arrays& tangents, int output) {
  const NDArray& y = nth(call.outputs, output);
  const auto along = [&](const NDArray& upstream) {
    NDArray total = zeros({}, real_dtype(y.dtype()));
    for (const auto& [input, gradient] : RuleOfCall::run(call, tangents, output, upstream))
      total = total + sum(real(ops::times(nth(tangents, input), gradient)));
    return total;
  };
  Arrays rows;
  for (std::int64_t i = 0; i < y.size(); ++i) {
    const NDArray unit = reshape(eye(1, {y.size(), i, y.dtype()}), y.shape());
    rows.push_back(is_complex(y.dtype()) ? complex(along(unit), along(unit * std::complex<float>(0, 1))) : along(unit));
  }
  return reshape(stack(rows), y.shape());
}

/// The tangent of a floating or complex output that is not empty; undefined for zero. It may need a broadcast or a
/// cast.
inline NDArray tangent_of(const Call& call, const Arrays& tangents, int output) {
  const OpDef& op = call.op;
  bool only_promoted = true, is_real = !is_complex(nth(call.outputs, output).dtype());
  for (int i = 0; i < call.inputs.size(); ++i) {
    only_promoted &= op.promoted.contains(i) || !nth(tangents, i).defined();
    is_real &= !is_complex(call.inputs[i].dtype());
  }
  if (op.linearity == Linearity::in_all_together && only_promoted)
    return dispatch(op, operands_of(linear_inputs(call, tangents)), call.params);
  const bool is_product = op.linearity == Linearity::in_each_of_two && call.inputs.size() == 2;
  if (is_product || (op.elementwise && is_real)) {
    NDArray total;
    for (int i = 0; i < call.inputs.size(); ++i) {
      const NDArray& t = nth(tangents, i);
      if (!t.defined()) continue;
      if (is_product) {
        const Operand operands[] = {i == 0 ? t : call.inputs[0], i == 1 ? t : call.inputs[1]};
        add_term(total, dispatch(op, operands, call.params));
        continue;
      }
      for (auto& [input, term] : RuleOfCall::run(call, tangents, 0, t, i)) add_term(total, std::move(term));
    }
    return total;
  }
  try {
    return transposed_rule(call, tangents, output);
  } catch (const Error&) {
    if (op.custom == nullptr) throw;
  }
  return row_by_row(call, tangents, output);
}

}  // namespace ndtape::detail
