#pragma once

// One step of a plain RNN, a GRU or an LSTM, with the variants that ONNX has.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "ndtape/ops/network_activations.hpp"

namespace ndtape {

/// PyTorch's layout for H hidden units and G gates: [G H, features], [G H, H], and two optional biases [G H].
/// An LSTM's gates are input, forget, cell and output; a GRU's are reset, update and new.
struct RecurrentWeights {
  NDArray weight_ih = {};
  NDArray weight_hh = {};
  NDArray bias_ih = {};
  NDArray bias_hh = {};
};

struct LstmState {
  NDArray hidden, cell;
};

namespace detail::ops {

/// An activation inside a recurrence. The functions, and what `alpha` and `beta` mean to each, are those of ONNX.
struct GateActivation {
  enum class Function : std::uint8_t {
    tanh,
    relu,
    sigmoid,
    affine,
    leaky_relu,
    thresholded_relu,
    scaled_tanh,
    hard_sigmoid,
    elu,
    softsign,
    softplus
  };
  Function function = Function::tanh;
  double alpha = 1;
  double beta = 0;
};

/// How a recurrence departs from PyTorch's. Each op reads the fields that apply to it.
struct RecurrenceVariant {
  bool reverse = false;
  /// Of the gates of an LSTM or a GRU: ONNX's f.
  GateActivation gate = {GateActivation::Function::sigmoid};
  /// Of the proposed state: ONNX's g, and a plain RNN's only one.
  GateActivation candidate = {};
  /// Of an LSTM's cell state on its way out: ONNX's h.
  GateActivation output = {};
  /// Bounds the magnitude of what `gate` and `candidate` are given.
  std::optional<double> clip = {};
  /// Whether an LSTM's forget gate is 1 minus its input gate.
  bool coupled_gates = false;
  /// Whether a GRU resets the state before multiplying it by the weights: ONNX's linear_before_reset = 0.
  bool reset_before_product = false;
};

/// The optional inputs of a recurrence, in the order in which they follow x, the weights and the biases.
struct RecurrenceInputs {
  NDArray hidden = {};
  NDArray cell = {};
  /// [3 H]: how much of the cell state an LSTM's input, forget and output gates see.
  NDArray peepholes = {};
  NDArray lengths = {};
  NDArray mask = {};
};

struct RecurrenceParams : RecurrenceVariant {
  bool has_bias_ih = false, has_bias_hh = false, has_hidden = false, has_cell = false, has_peepholes = false;
  bool has_lengths = false, has_mask = false;
};

enum class CellKind : std::uint8_t { rnn, gru, lstm };

using GateFunction = GateActivation::Function;

inline void activation_fields(const std::string& role, GateActivation& activation, Fields& field) {
  static constexpr std::string_view names[] = {
      "tanh",        "relu",         "sigmoid", "affine",   "leaky_relu", "thresholded_relu",
      "scaled_tanh", "hard_sigmoid", "elu",     "softsign", "softplus"};
  field.choice(role, activation.function, names);
  field(role + "_alpha", activation.alpha);
  field(role + "_beta", activation.beta);
}

inline void recurrence_fields(CellKind cell, RecurrenceParams& p, Fields& field) {
  field("has_bias_ih", p.has_bias_ih);
  field("has_bias_hh", p.has_bias_hh);
  field("has_hidden", p.has_hidden);
  if (cell == CellKind::lstm) {
    field("has_cell", p.has_cell);
    field("has_peepholes", p.has_peepholes);
  }
  field("has_lengths", p.has_lengths);
  field("has_mask", p.has_mask);
  field("reverse", p.reverse);
  field("clip", p.clip);
  if (cell != CellKind::rnn) activation_fields("gate", p.gate, field);
  activation_fields("candidate", p.candidate, field);
  if (cell == CellKind::gru) field("reset_before_product", p.reset_before_product);
  if (cell == CellKind::lstm) {
    activation_fields("output", p.output, field);
    field("coupled_gates", p.coupled_gates);
  }
}

inline NDArray activated(const GateActivation& f, const NDArray& x) {
  switch (f.function) {
    case GateFunction::tanh:
      return tanh(x);
    case GateFunction::relu:
      return relu(x);
    case GateFunction::sigmoid:
      return sigmoid(x);
    case GateFunction::affine:
      return x * f.alpha + f.beta;
    case GateFunction::leaky_relu:
      return leaky_relu(x, f.alpha);
    case GateFunction::thresholded_relu:
      return where(x <= f.alpha, 0, x);
    case GateFunction::scaled_tanh:
      return tanh(x * f.beta) * f.alpha;
    case GateFunction::hard_sigmoid:
      return hard_sigmoid(x, f.alpha, f.beta);
    case GateFunction::elu:
      return elu(x, f.alpha);
    case GateFunction::softsign:
      return softsign(x);
    case GateFunction::softplus:
      return softplus(x);
  }
  refuse("an activation is none of those that it knows");
}

constexpr std::int64_t gate_count(CellKind cell) { return cell == CellKind::lstm ? 4 : cell == CellKind::gru ? 3 : 1; }

/// The steps of one recurrence on concrete arrays.
class RecurrentCell {
 public:
  /// `bias_hh` is only for a GRU: for the others it is part of each step's input.
  RecurrentCell(const RecurrenceParams& p, const NDArray& weight_hh, NDArray bias_hh, NDArray peepholes)
      : p_(p),
        units_(weight_hh.shape()[1]),
        recurrent_(transpose(weight_hh)),
        bias_(std::move(bias_hh)),
        peepholes_(std::move(peepholes)) {}

  /// `input` is this step's x · weight_ihᵀ + bias.
  LstmState operator()(CellKind cell, const NDArray& input, const LstmState& state) const {
    if (cell == CellKind::lstm) return lstm_step(input, state);
    if (cell == CellKind::gru) return {gru_step(input, state.hidden), {}};
    return {candidate(matmul(state.hidden, recurrent_) + input), {}};
  }

 private:
  NDArray part(const NDArray& x, int first, int count = 1) const {
    return narrow(x, -1, first * units_, count * units_);
  }
  NDArray bounded(const NDArray& x) const { return p_.clip ? clip(x, -*p_.clip, *p_.clip) : x; }
  NDArray gate(const NDArray& x) const { return activated(p_.gate, bounded(x)); }
  NDArray candidate(const NDArray& x) const { return activated(p_.candidate, bounded(x)); }
  NDArray peeping(const NDArray& x, int which, const NDArray& cell) const {
    return peepholes_.defined() ? x + part(peepholes_, which) * cell : x;
  }

  LstmState lstm_step(const NDArray& input, const LstmState& state) const {
    const NDArray z = matmul(state.hidden, recurrent_) + input;
    const NDArray admit = gate(peeping(part(z, 0), 0, state.cell));
    const NDArray keep = p_.coupled_gates ? 1 - admit : gate(peeping(part(z, 1), 1, state.cell));
    const NDArray cell = keep * state.cell + admit * candidate(part(z, 2));
    return {gate(peeping(part(z, 3), 2, cell)) * activated(p_.output, cell), cell};
  }

  /// h · weight_hhᵀ + bias_hh for some of the gates.
  NDArray fed_back(const NDArray& h, int first, int count) const {
    NDArray product = matmul(h, part(recurrent_, first, count));
    return bias_.defined() ? std::move(product) + part(bias_, first, count) : std::move(product);
  }

  NDArray gru_step(const NDArray& input, const NDArray& h) const {
    const NDArray fed = fed_back(h, 0, p_.reset_before_product ? 2 : 3);
    const NDArray gates = gate(part(input, 0, 2) + part(fed, 0, 2)), reset = part(gates, 0), update = part(gates, 1);
    const NDArray past = p_.reset_before_product ? fed_back(reset * h, 2, 1) : reset * part(fed, 2);
    const NDArray proposed = candidate(part(input, 2) + past);
    return proposed + update * (h - proposed);
  }

  const RecurrenceParams& p_;
  std::int64_t units_;
  NDArray recurrent_, bias_, peepholes_;
};

}  // namespace detail::ops
}  // namespace ndtape
