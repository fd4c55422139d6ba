#pragma once

// Recurrences over sequences [N, T, features].

#include <cstdint>
#include <utility>
#include <vector>

#include "ndtape/ops/extrema.hpp"
#include "ndtape/ops/recurrent_cells.hpp"

namespace ndtape {

enum class Nonlinearity : std::uint8_t { tanh, relu };

/// A step that `lengths` or `mask` leaves out keeps the state as it was and outputs zeros, whatever its input holds.
struct GruOptions {
  /// The initial state [N, H]; zeros by default.
  NDArray hidden = {};
  /// How many steps of each sequence count, as integers [N].
  NDArray lengths = {};
  /// [N, T], and 0 for the steps that do not count.
  NDArray mask = {};
  /// Whether to run from the last step to the first. Outputs stay at the positions of their inputs.
  bool reverse = false;
};

struct RnnOptions {
  NDArray hidden = {};
  NDArray lengths = {};
  NDArray mask = {};
  bool reverse = false;
  Nonlinearity nonlinearity = Nonlinearity::tanh;
};

struct LstmOptions {
  NDArray hidden = {};
  /// The initial cell state [N, H]; zeros by default.
  NDArray cell = {};
  NDArray lengths = {};
  NDArray mask = {};
  bool reverse = false;
};

/// The hidden state after every step [N, T, H], and after the last one that counts [N, H].
struct RecurrentResult {
  NDArray output, hidden;
};

struct LstmResult {
  NDArray output, hidden, cell;
};

struct LastTimeStepOptions {
  /// The batch is the first of the other axes.
  int time_axis = 1;
};

namespace detail::ops {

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

inline auto recurrence_inputs(Inputs in, const RecurrenceParams& p) {
  return flagged_inputs(
      in, 3, {p.has_bias_ih, p.has_bias_hh, p.has_hidden, p.has_cell, p.has_peepholes, p.has_lengths, p.has_mask});
}

inline void require_sequence_shape(std::string_view what, const NDArray* x, std::string_view pattern,
                                   const Shape& wanted) {
  if (x != nullptr && x->rank() >= 0 && !shapes_agree(x->shape(), wanted)) {
    refuse("{} has shape {}, and must be {}, here {}", what, x->shape(), pattern, wanted);
  }
}

/// The size along an axis, where the array has the rank that it should.
inline std::int64_t size_if_ranked(const NDArray& x, int rank, int axis) {
  return x.rank() == rank ? x.shape()[axis] : unknown_size;
}

/// [N, T, 1] and true for the steps that count, or undefined where all do.
inline NDArray counted_steps(const NDArray* lengths, const NDArray* mask, std::int64_t steps) {
  NDArray counted;
  if (lengths != nullptr) counted = apply_with<LengthMask>({steps}, *lengths);
  if (mask != nullptr) counted = counted.defined() ? logical_and(counted, *mask) : in_dtype(*mask, DType::boolean);
  return counted.defined() ? expand_dims(counted, 2) : counted;
}

inline std::vector<Shape> recurrence_shapes(CellKind cell, Inputs in, const RecurrenceParams& p) {
  const auto [bias_ih, bias_hh, hidden, memory, peepholes, lengths, mask] = recurrence_inputs(in, p);
  const NDArray& x = in[0];
  if (x.rank() >= 0 && x.rank() != 3) refuse("x has shape {}, and must be [N, T, features]", x.shape());
  const std::int64_t batch = size_if_ranked(x, 3, 0), steps = size_if_ranked(x, 3, 1);
  const std::int64_t units = size_if_ranked(in[2], 2, 1), rows = element_count({gate_count(cell), units});
  require_sequence_shape("weight_hh", &in[2], "[gates * H, H]", {rows, units});
  require_sequence_shape("weight_ih", &in[1], "[gates * H, features]", {rows, size_if_ranked(x, 3, 2)});
  require_sequence_shape("bias_ih", bias_ih, "[gates * H]", {rows});
  require_sequence_shape("bias_hh", bias_hh, "[gates * H]", {rows});
  require_sequence_shape("hidden", hidden, "[N, H]", {batch, units});
  require_sequence_shape("cell", memory, "[N, H]", {batch, units});
  require_sequence_shape("peepholes", peepholes, "[3 * H]", {element_count({3, units})});
  require_sequence_shape("lengths", lengths, "[N]", {batch});
  require_sequence_shape("mask", mask, "[N, T]", {batch, steps});
  if (lengths != nullptr && !is_integer(lengths->dtype())) refuse("lengths must be integers, not {}", lengths->dtype());
  if (p.clip && !(*p.clip > 0)) refuse("clip is {}, and must be positive", *p.clip);
  std::vector<Shape> shapes(cell == CellKind::lstm ? 3 : 2, Shape{batch, units});
  shapes[0] = {batch, steps, units};
  return shapes;
}

inline std::vector<NDArray> compose_recurrence(CellKind cell, Inputs in, const RecurrenceParams& p) {
  const auto [bias_ih, bias_hh, hidden, memory, peepholes, lengths, mask] = recurrence_inputs(in, p);
  const DType dtype = in[0].dtype();
  const std::int64_t batch = in[0].shape()[0], steps = in[0].shape()[1], units = in[2].shape()[1];
  const auto converted = [&](const NDArray* x) { return x != nullptr ? in_dtype(*x, dtype) : NDArray(); };
  const auto initial = [&](const NDArray* x) { return x != nullptr ? converted(x) : zeros({batch, units}, dtype); };
  const auto results = [&](const NDArray& output, const LstmState& last) {
    return cell == CellKind::lstm ? std::vector{output, last.hidden, last.cell} : std::vector{output, last.hidden};
  };

  LstmState state{initial(hidden), cell == CellKind::lstm ? initial(memory) : NDArray()};
  if (batch == 0 || steps == 0 || units == 0) {
    return results(zeros({batch, steps, units}, dtype),
                   {state.hidden.copy(), state.cell.defined() ? state.cell.copy() : NDArray()});
  }

  NDArray input_bias = converted(bias_ih), hidden_bias = converted(bias_hh);
  if (cell != CellKind::gru && hidden_bias.defined()) {
    input_bias = input_bias.defined() ? input_bias + hidden_bias : hidden_bias;
    hidden_bias = NDArray();
  }
  // A NaN in a step that does not count would reach the gradient of the weights through the product.
  const NDArray counted = counted_steps(lengths, mask, steps), x = counted.defined() ? where(counted, in[0], 0) : in[0];
  const NDArray projected = linear(as_rows(swapaxes(x, 0, 1)), in[1], input_bias);

  const RecurrentCell step(p, in[2], hidden_bias, converted(peepholes));
  PoolVector<NDArray> outputs(static_cast<std::size_t>(steps));
  for (std::int64_t turn = 0; turn < steps; ++turn) {
    const std::int64_t t = p.reverse ? steps - 1 - turn : turn;
    LstmState next = step(cell, narrow(projected, 0, t * batch, batch), state);
    if (counted.defined()) {
      const NDArray counts = counted(all(), t);
      next.hidden = where(counts, next.hidden, state.hidden);
      if (next.cell.defined()) next.cell = where(counts, next.cell, state.cell);
    }
    state = std::move(next);
    outputs[static_cast<std::size_t>(t)] = state.hidden;
  }
  const AxisParams side_by_side{1};
  const NDArray output = reshape(dispatch(op_of<Concat>(), operands_of(outputs), &side_by_side), {batch, steps, units});
  return results(counted.defined() ? where(counted, output, 0) : output, state);
}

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

struct LastTimeStep : Definition {
  static constexpr std::string_view name = "last_time_step";
  static constexpr Arity arity{1, 2};
  static constexpr InputSet promoted = InputSet::only(0);
  struct Params : LastTimeStepOptions {
    void fields(Fields& field) { field("time_axis", time_axis); }
  };
  static Shape shape(Inputs in, const Params& p) {
    const Shape& x = in[0].shape();
    if (x.rank() < 2) refuse("x has shape {}, and needs an axis of sequences and one of time", x);
    const int axis = normalize_axis(p.time_axis, x.rank());
    if (x[axis] == 0) refuse("x of {} has no steps along axis {}", x, axis);
    Shape shape = joined(sub_shape(x, 0, axis), sub_shape(x, axis + 1, x.rank()));
    require_sequence_shape("mask", in.size() == 2 ? &in[1] : nullptr, "[N, T]", {shape[0], x[axis]});
    return shape;
  }
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray x = moveaxis(in[0], normalize_axis(p.time_axis, in[0].rank()), 1);
    if (in.size() == 1 || x.size() == 0) return x(all(), -1).copy();
    const NDArray indices[] = {arange(x.shape()[0]),
                               max(where(in_dtype(in[1], DType::boolean), arange(x.shape()[1]), 0), 1)};
    return take_at(x, indices, {});
  }
};

using SequenceOps = OpList<Rnn, Gru, Lstm, LengthMask, LastTimeStep>;

template <class Def> std::vector<NDArray> dispatch_recurrence(Operands operands, const RecurrenceParams& p) {
  const typename Def::Params params{p};
  return dispatch_all(op_of<Def>(), operands, &params);
}

/// Runs the op `rnn`, `gru` or `lstm`. Gives the output, the last hidden state and an LSTM's last cell state.
inline std::vector<NDArray> run_recurrence(CellKind cell, const NDArray& x, const RecurrentWeights& weights,
                                           const RecurrenceInputs& inputs, const RecurrenceVariant& variant) {
  if (cell != CellKind::lstm && (inputs.cell.defined() || inputs.peepholes.defined())) {
    fail(cell == CellKind::gru ? Gru::name : Rnn::name, "only an LSTM has a cell state and peepholes");
  }
  const RecurrenceParams p{variant,
                           weights.bias_ih.defined(),
                           weights.bias_hh.defined(),
                           inputs.hidden.defined(),
                           inputs.cell.defined(),
                           inputs.peepholes.defined(),
                           inputs.lengths.defined(),
                           inputs.mask.defined()};
  const PoolVector<Operand> operands = present_operands(
      {&x, &weights.weight_ih, &weights.weight_hh}, {&weights.bias_ih, &weights.bias_hh, &inputs.hidden, &inputs.cell,
                                                     &inputs.peepholes, &inputs.lengths, &inputs.mask});
  if (cell == CellKind::lstm) return dispatch_recurrence<Lstm>(operands, p);
  return cell == CellKind::gru ? dispatch_recurrence<Gru>(operands, p) : dispatch_recurrence<Rnn>(operands, p);
}

/// A cell is a sequence of one step.
template <class Run> auto single_step(std::string_view caller, const NDArray& x, const Run& run) {
  return on_behalf_of(caller, [&] {
    require_defined(caller, x, "x");
    if (x.rank() >= 0 && x.rank() != 2) refuse("x has shape {}, and must be [N, features]", x.shape());
    return run(expand_dims(x, 1));
  });
}

}  // namespace detail::ops

/// h = tanh(x · weight_ihᵀ + h · weight_hhᵀ + biases), or the same with relu, at each step of `x` [N, T, features].
inline RecurrentResult rnn(const NDArray& x, const RecurrentWeights& weights, const RnnOptions& options = {}) {
  const detail::ops::GateFunction function =
      options.nonlinearity == Nonlinearity::relu ? detail::ops::GateFunction::relu : detail::ops::GateFunction::tanh;
  const std::vector<NDArray> y =
      detail::ops::run_recurrence(detail::ops::CellKind::rnn, x, weights,
                                  {.hidden = options.hidden, .lengths = options.lengths, .mask = options.mask},
                                  {.reverse = options.reverse, .candidate = {function}});
  return {y[0], y[1]};
}

/// A gated recurrent unit over `x` [N, T, features], as PyTorch defines it.
inline RecurrentResult gru(const NDArray& x, const RecurrentWeights& weights, const GruOptions& options = {}) {
  const std::vector<NDArray> y = detail::ops::run_recurrence(
      detail::ops::CellKind::gru, x, weights,
      {.hidden = options.hidden, .lengths = options.lengths, .mask = options.mask}, {.reverse = options.reverse});
  return {y[0], y[1]};
}

/// A long short-term memory over `x` [N, T, features], as PyTorch defines it.
inline LstmResult lstm(const NDArray& x, const RecurrentWeights& weights, const LstmOptions& options = {}) {
  const std::vector<NDArray> y = detail::ops::run_recurrence(
      detail::ops::CellKind::lstm, x, weights,
      {.hidden = options.hidden, .cell = options.cell, .lengths = options.lengths, .mask = options.mask},
      {.reverse = options.reverse});
  return {y[0], y[1], y[2]};
}

/// One step of `rnn` on `x` [N, features]. An undefined state stands for zeros.
inline NDArray rnn_cell(const NDArray& x, const NDArray& hidden, const RecurrentWeights& weights,
                        Nonlinearity nonlinearity = Nonlinearity::tanh) {
  return detail::ops::single_step("rnn_cell", x, [&](const NDArray& sequence) {
    return rnn(sequence, weights, {.hidden = hidden, .nonlinearity = nonlinearity}).hidden;
  });
}

/// One step of `gru` on `x` [N, features]. An undefined state stands for zeros.
inline NDArray gru_cell(const NDArray& x, const NDArray& hidden, const RecurrentWeights& weights) {
  return detail::ops::single_step(
      "gru_cell", x, [&](const NDArray& sequence) { return gru(sequence, weights, {.hidden = hidden}).hidden; });
}

/// One step of `lstm` on `x` [N, features]. An undefined state stands for zeros.
inline LstmState lstm_cell(const NDArray& x, const LstmState& state, const RecurrentWeights& weights) {
  return detail::ops::single_step("lstm_cell", x, [&](const NDArray& sequence) {
    const LstmResult next = lstm(sequence, weights, {.hidden = state.hidden, .cell = state.cell});
    return LstmState{next.hidden, next.cell};
  });
}

/// For each sequence, a copy of the step of the last non-zero entry in its row of `mask` [N, T], or of step 0 if there
/// is none. Without a mask, the final step.
inline NDArray last_time_step(const NDArray& x, const NDArray& mask = {}, const LastTimeStepOptions& options = {}) {
  return mask.defined() ? detail::apply_with<detail::ops::LastTimeStep>({options}, x, mask)
                        : detail::apply_with<detail::ops::LastTimeStep>({options}, x);
}

}  // namespace ndtape
