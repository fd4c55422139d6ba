#include "ndtape/ops/sequences.hpp"

#include <string>

#include "backends/reference/kernels.hpp"
#include "ndtape/ops/network_activations.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ops/composing.hpp"
#include "ops/recurrence.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

using GateFunction = GateActivation::Function;

void activation_fields(const std::string& role, GateActivation& activation, Fields& field) {
  static constexpr std::string_view names[] = {
      "tanh",        "relu",         "sigmoid", "affine",   "leaky_relu", "thresholded_relu",
      "scaled_tanh", "hard_sigmoid", "elu",     "softsign", "softplus"};
  field.choice(role, activation.function, names);
  field(role + "_alpha", activation.alpha);
  field(role + "_beta", activation.beta);
}

NDArray activated(const GateActivation& f, const NDArray& x) {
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

auto recurrence_inputs(Inputs in, const RecurrenceParams& p) {
  return flagged_inputs(
      in, 3, {p.has_bias_ih, p.has_bias_hh, p.has_hidden, p.has_cell, p.has_peepholes, p.has_lengths, p.has_mask});
}

void require_sequence_shape(std::string_view what, const NDArray* x, std::string_view pattern, const Shape& wanted) {
  if (x != nullptr && x->rank() >= 0 && !shapes_agree(x->shape(), wanted)) {
    refuse("{} has shape {}, and must be {}, here {}", what, x->shape(), pattern, wanted);
  }
}

/// The size along an axis, where the array has the rank that it should.
std::int64_t size_if_ranked(const NDArray& x, int rank, int axis) {
  return x.rank() == rank ? x.shape()[axis] : unknown_size;
}

/// The steps of one recurrence on concrete arrays.
class Stepper {
 public:
  /// `bias_hh` is only for a GRU: for the others it is part of each step's input.
  Stepper(const RecurrenceParams& p, const NDArray& weight_hh, NDArray bias_hh, NDArray peepholes)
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

/// [N, T, 1] and true for the steps that count, or undefined where all do.
NDArray counted_steps(const NDArray* lengths, const NDArray* mask, std::int64_t steps) {
  NDArray counted;
  if (lengths != nullptr) counted = apply_with<LengthMask>({steps}, *lengths);
  if (mask != nullptr) counted = counted.defined() ? logical_and(counted, *mask) : in_dtype(*mask, DType::boolean);
  return counted.defined() ? expand_dims(counted, 2) : counted;
}

template <class Def> std::vector<NDArray> dispatch_recurrence(Operands operands, const RecurrenceParams& p) {
  const typename Def::Params params{p};
  return dispatch_all(op_of<Def>(), operands, &params);
}

/// A cell is a sequence of one step.
template <class Run> auto single_step(std::string_view caller, const NDArray& x, const Run& run) {
  return on_behalf_of(caller, [&] {
    require_defined(caller, x, "x");
    if (x.rank() >= 0 && x.rank() != 2) refuse("x has shape {}, and must be [N, features]", x.shape());
    return run(expand_dims(x, 1));
  });
}

}  // namespace

void recurrence_fields(CellKind cell, RecurrenceParams& p, Fields& field) {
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

std::vector<Shape> recurrence_shapes(CellKind cell, Inputs in, const RecurrenceParams& p) {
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

std::vector<NDArray> compose_recurrence(CellKind cell, Inputs in, const RecurrenceParams& p) {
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

  const Stepper step(p, in[2], hidden_bias, converted(peepholes));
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

std::vector<NDArray> run_recurrence(CellKind cell, const NDArray& x, const RecurrentWeights& weights,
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

Shape LastTimeStep::shape(Inputs in, const Params& p) {
  const Shape& x = in[0].shape();
  if (x.rank() < 2) refuse("x has shape {}, and needs an axis of sequences and one of time", x);
  const int axis = normalize_axis(p.time_axis, x.rank());
  if (x[axis] == 0) refuse("x of {} has no steps along axis {}", x, axis);
  Shape shape = joined(sub_shape(x, 0, axis), sub_shape(x, axis + 1, x.rank()));
  require_sequence_shape("mask", in.size() == 2 ? &in[1] : nullptr, "[N, T]", {shape[0], x[axis]});
  return shape;
}

NDArray LastTimeStep::compose(Inputs in, const Params& p) {
  const NDArray x = moveaxis(in[0], normalize_axis(p.time_axis, in[0].rank()), 1);
  if (in.size() == 1 || x.size() == 0) return x(all(), -1).copy();
  const NDArray indices[] = {arange(x.shape()[0]),
                             max(where(in_dtype(in[1], DType::boolean), arange(x.shape()[1]), 0), 1)};
  return take_at(x, indices, {});
}

}  // namespace detail::ops

using detail::ops::CellKind;

void detail::add_sequence_ops(OpTable& table) {
  add_ops<ops::SequenceOps>(table);
  reference::add_kernel(table, "length_mask", integer_types, []<class T>(T, const KernelCall& call) {
    const RawArray& lengths = call.input(0);
    const std::int64_t steps = call.output().shape[1];
    for (std::int64_t i = 0; i < lengths.size; ++i) {
      const std::int64_t length = clamped(lengths.data<const T>()[i * lengths.strides[0]]);
      if (length < 0 || length > steps)
        refuse("sequence {} has length {}, which must be from 0 to {}", i, length, steps);
      std::fill_n(std::fill_n(call.output().data<bool>() + i * steps, length, true), steps - length, false);
    }
  });
}

RecurrentResult rnn(const NDArray& x, const RecurrentWeights& weights, const RnnOptions& options) {
  using detail::ops::GateFunction;
  const GateFunction function = options.nonlinearity == Nonlinearity::relu ? GateFunction::relu : GateFunction::tanh;
  const std::vector<NDArray> y = run_recurrence(
      CellKind::rnn, x, weights, {.hidden = options.hidden, .lengths = options.lengths, .mask = options.mask},
      {.reverse = options.reverse, .candidate = {function}});
  return {y[0], y[1]};
}

RecurrentResult gru(const NDArray& x, const RecurrentWeights& weights, const GruOptions& options) {
  const std::vector<NDArray> y = run_recurrence(
      CellKind::gru, x, weights, {.hidden = options.hidden, .lengths = options.lengths, .mask = options.mask},
      {.reverse = options.reverse});
  return {y[0], y[1]};
}

LstmResult lstm(const NDArray& x, const RecurrentWeights& weights, const LstmOptions& options) {
  const std::vector<NDArray> y =
      run_recurrence(CellKind::lstm, x, weights,
                     {.hidden = options.hidden, .cell = options.cell, .lengths = options.lengths, .mask = options.mask},
                     {.reverse = options.reverse});
  return {y[0], y[1], y[2]};
}

NDArray rnn_cell(const NDArray& x, const NDArray& hidden, const RecurrentWeights& weights, Nonlinearity nonlinearity) {
  return detail::ops::single_step("rnn_cell", x, [&](const NDArray& sequence) {
    return rnn(sequence, weights, {.hidden = hidden, .nonlinearity = nonlinearity}).hidden;
  });
}

NDArray gru_cell(const NDArray& x, const NDArray& hidden, const RecurrentWeights& weights) {
  return detail::ops::single_step(
      "gru_cell", x, [&](const NDArray& sequence) { return gru(sequence, weights, {.hidden = hidden}).hidden; });
}

LstmState lstm_cell(const NDArray& x, const LstmState& state, const RecurrentWeights& weights) {
  return detail::ops::single_step("lstm_cell", x, [&](const NDArray& sequence) {
    const LstmResult next = lstm(sequence, weights, {.hidden = state.hidden, .cell = state.cell});
    return LstmState{next.hidden, next.cell};
  });
}

NDArray last_time_step(const NDArray& x, const NDArray& mask, const LastTimeStepOptions& options) {
  using detail::ops::LastTimeStep;
  return mask.defined() ? detail::apply_with<LastTimeStep>({options}, x, mask)
                        : detail::apply_with<LastTimeStep>({options}, x);
}

}  // namespace ndtape
