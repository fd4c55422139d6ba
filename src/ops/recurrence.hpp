#pragma once

#include <optional>
#include <vector>

#include "ndtape/dispatch/dispatch.hpp"
#include "ndtape/ops/sequences.hpp"

namespace ndtape::detail::ops {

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

void recurrence_fields(CellKind cell, RecurrenceParams& p, Fields& field);
std::vector<Shape> recurrence_shapes(CellKind cell, Inputs in, const RecurrenceParams& p);
std::vector<NDArray> compose_recurrence(CellKind cell, Inputs in, const RecurrenceParams& p);

/// Runs the op `rnn`, `gru` or `lstm`. Gives the output, the last hidden state and an LSTM's last cell state.
std::vector<NDArray> run_recurrence(CellKind cell, const NDArray& x, const RecurrentWeights& weights,
                                    const RecurrenceInputs& inputs, const RecurrenceVariant& variant);

template <CellKind Kind> struct Recurrence : Definition {
  static constexpr Arity arity{3, Kind == CellKind::lstm ? 10 : 8};
  static constexpr InputSet promoted = InputSet::only(0) | InputSet::only(1) | InputSet::only(2);
  static constexpr Kinds accepts = floats;
  static constexpr bool needs_float = true;
  static constexpr bool any_rank = true;
  struct Params : RecurrenceParams {
    void fields(Fields& field) { recurrence_fields(Kind, *this, field); }
  };
  static std::vector<Shape> shapes(Inputs in, const Params& p) { return recurrence_shapes(Kind, in, p); }
  static std::vector<NDArray> compose(Inputs in, const Params& p) { return compose_recurrence(Kind, in, p); }
};

struct Rnn : Recurrence<CellKind::rnn> {
  static constexpr std::string_view name = "rnn";
};

struct Gru : Recurrence<CellKind::gru> {
  static constexpr std::string_view name = "gru";
};

struct Lstm : Recurrence<CellKind::lstm> {
  static constexpr std::string_view name = "lstm";
};

/// From lengths [N], a mask [N, steps] that is true for so many steps. Refuses a length that is out of range.
struct LengthMask : Definition {
  static constexpr std::string_view name = "length_mask";
  static constexpr Kinds accepts = integers;
  struct Params {
    std::int64_t steps = 0;
    void fields(Fields& field) { field.required("steps", steps); }
  };
  static DType result_type(DType) { return DType::boolean; }
  static Shape shape(Inputs in, const Params& p) {
    if (in[0].rank() != 1) refuse("the lengths have shape {}, and must have one axis", in[0].shape());
    if (p.steps < 0) refuse("steps is {}, and must not be negative", p.steps);
    return {in[0].shape()[0], p.steps};
  }
};

struct LastTimeStep : Definition {
  static constexpr std::string_view name = "last_time_step";
  static constexpr Arity arity{1, 2};
  static constexpr InputSet promoted = InputSet::only(0);
  struct Params : LastTimeStepOptions {
    void fields(Fields& field) { field("time_axis", time_axis); }
  };
  static Shape shape(Inputs in, const Params& p);
  static NDArray compose(Inputs in, const Params& p);
};

using SequenceOps = OpList<Rnn, Gru, Lstm, LengthMask, LastTimeStep>;

}  // namespace ndtape::detail::ops
