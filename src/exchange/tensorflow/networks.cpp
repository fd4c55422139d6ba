// Normalisation, losses, fake quantisation and fused recurrent cells.

#include "exchange/tensorflow/mappings.hpp"
#include "ndtape/ops/normalization.hpp"
#include "ndtape/ops/rearranging.hpp"

namespace ndtape::detail::importing::tensorflow {
namespace {

Arrays bias_add(Node& node) {
  if (node.attrs.choice("data_format", {"NHWC", "NCHW"}, "NHWC") == 0) return {node[0] + node[1]};
  expect(node, {node[0]});
  return {node[0] + reshape(node[1], ops::along_axis(require_rank(node[0], 2), 1, -1))};
}

/// The outputs after the third are for TensorFlow's own gradient op, and are left out.
Arrays fused_batch_norm(Node& node) {
  const bool channels_last = node.attrs.choice("data_format", {"NHWC", "NCHW", "NDHWC", "NCDHW"}, "NHWC") % 2 == 0;
  const double epsilon = node.attrs.real("epsilon", 1e-4), share = node.attrs.real("exponential_avg_factor", 1);
  const bool training = node.attrs.flag("is_training", true);
  const DType dtype = node[1].dtype();
  expect(node, {node[0], {of_rank(1), dtype}, {of_rank(1), dtype}});
  const int rank = require_rank(node[0], 4, 5), channel_axis = channels_last ? rank - 1 : 1;
  const NDArray x = in_dtype(node[0], dtype);
  if (!training) {
    const NDArray y =
        batch_norm(x, node[3], node[4], node[1], node[2], {.epsilon = epsilon, .channels_last = channels_last});
    return {in_dtype(y, node[0].dtype()), node[3], node[4]};
  }
  Ints others;
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != channel_axis) others.push_back(axis);
  }
  const auto count = static_cast<double>(element_count(ops::without_axis(Node::shape(x), channel_axis)));
  const auto spread = [&](const NDArray& vector) { return reshape(vector, ops::along_axis(rank, channel_axis, -1)); };
  const auto moved = [&](int input, const NDArray& to) {
    return share == 1 ? to : (1 - share) * node[input] + share * to;
  };
  const Moments batch = moments(x, others);
  const NDArray y = (x - spread(batch.mean)) * spread(node[1] / sqrt(batch.variance + epsilon)) + spread(node[2]);
  return {in_dtype(y, node[0].dtype()), moved(3, batch.mean),
          moved(4, batch.variance * (count / std::max(count - 1, 1.0)))};
}

Arrays cross_entropy(Node& node) {
  const NDArray logs = log_softmax(node[0]);
  return {-sum(ops::times(node[1], logs), -1), exp(logs) - node[1]};
}

Arrays sparse_cross_entropy(Node& node) {
  const NDArray &logits = node[0], &labels = node[1];
  wait_for_run(node, {{labels.shape(), logits.dtype()}, logits});
  require_rank(logits, 2, 2);
  ops::agreed_shape("the batch", {logits.shape()[0]}, "the labels", labels.shape());
  const NDArray classes =
      ops::provided((labels >= 0) & (labels < logits.shape()[1]), "a label is out of range", labels);
  const NDArray logs = log_softmax(logits), chosen = expand_dims(classes, 1) == arange(logits.shape()[1]);
  return {-sum(where(chosen, logs, 0), 1), exp(logs) - chosen.astype(logs.dtype())};
}

/// As in TensorFlow, the gradient passes through the rounding as if it were not there.
Arrays fake_quantized(Node& node) {
  const int bits = node.attrs.small("num_bits", 8);
  if (bits < 2 || bits > 16) refuse("num_bits is {}, and must be 2 to 16", bits);
  const int least = node.attrs.flag("narrow_range", false) ? 1 : 0, most = (1 << bits) - 1;
  const NDArray low = node.has(1) ? node[1] : scalar(node.attrs.real("min", -6), DType::float32);
  const NDArray high = node.has(1) ? node[2] : scalar(node.attrs.real("max", 6), DType::float32);
  const auto with_gradient_of = [](const NDArray& x, const NDArray& value) {
    return stop_gradient(value) + (x - stop_gradient(x));
  };
  // The range is moved so that zero is one of its levels.
  const NDArray step = (high - low) / (most - least), zero = clip(floor(least - low / step + 0.5), least, most);
  const NDArray first = (least - zero) * step, last = (most - zero) * step;
  const NDArray clipped = where(node[0] < first, with_gradient_of(low, first),
                                where(node[0] > last, with_gradient_of(high, last), node[0]));
  const NDArray level = floor((clipped - first) * ((most - least) / (high - low)) + 0.5);
  return {where(logical_and(low == 0, high == 0), 0, with_gradient_of(clipped, level * step + first))};
}

/// Block `index` of the columns.
NDArray columns(const NDArray& x, int index, int64_t width) { return narrow(x, 1, index * width, width); }

/// One step of LSTMBlockCell and BlockLSTM. The weights' columns are in the order i, ci, f, o.
class LstmCell {
 public:
  /// `weights` is the input that holds the matrix. Three peepholes and the bias follow it.
  LstmCell(Node& node, int weights)
      : forget_bias_(node.attrs.real("forget_bias", 1)),
        clip_(node.attrs.real("cell_clip", 3)),
        peeps_(node.attrs.flag("use_peephole", false)),
        node_(node),
        weights_(weights) {}

  /// Gives i, cs, f, o, ci, co and h.
  Arrays step(const NDArray& x, const NDArray& state, const NDArray& hidden) const {
    const int64_t width = Node::size(node_[weights_], 1) / 4;
    const NDArray sums = matmul(concat({x, hidden}, 1), node_[weights_]) + node_[weights_ + 4];
    require_rank(sums, 2, 2);
    const auto gate = [&](const NDArray& total, int peephole, const NDArray& seen) {
      return sigmoid(peeps_ ? total + seen * node_[weights_ + peephole] : total);
    };
    const NDArray input = gate(columns(sums, 0, width), 1, state), proposed = tanh(columns(sums, 1, width));
    const NDArray forget = gate(columns(sums, 2, width) + forget_bias_, 2, state);
    NDArray next = proposed * input + state * forget;
    if (clip_ > 0) next = clip(next, -clip_, clip_);
    const NDArray output = gate(columns(sums, 3, width), 3, next), squashed = tanh(next);
    return {input, next, forget, output, proposed, squashed, squashed * output};
  }

 private:
  double forget_bias_, clip_;
  bool peeps_;
  const Node& node_;
  int weights_;
};

Arrays lstm_cell(Node& node) {
  const LstmCell cell(node, 3);
  expect(node, std::vector<ArraySpec>(7, {of_rank(2), node[0].dtype()}));
  return cell.step(node[0], node[1], node[2]);
}

/// The steps from `seq_len_max` on are zeros.
Arrays block_lstm(Node& node) {
  const LstmCell cell(node, 4);
  const NDArray& x = node[1];
  wait_for_run(node, std::vector<ArraySpec>(7, {of_rank(3), x.dtype()}));
  require_rank(x, 3, 3);
  const int64_t steps = node.integer(0), room = x.shape()[0];
  if (steps < 0 || steps > room) refuse("seq_len_max is {}, and there are {} steps", steps, room);
  if (steps == 0 || node[2].size() == 0) return Arrays(7, zeros(joined({room}, node[2].shape()), x.dtype()));
  std::array<Arrays, 7> history;
  NDArray state = node[2], hidden = node[3];
  for (int64_t t = 0; t < steps; ++t) {
    const Arrays parts = cell.step(x(t), state, hidden);
    for (std::size_t i = 0; i < parts.size(); ++i) history[i].push_back(parts[i]);
    state = parts[1];
    hidden = parts[6];
  }
  Arrays results;
  for (const Arrays& part : history) results.push_back(pad(stack(part), {0, 0, 0}, {room - steps, 0, 0}));
  return results;
}

Arrays gru_cell(Node& node) {
  const NDArray &x = node[0], &hidden = node[1];
  expect(node, std::vector<ArraySpec>(4, {of_rank(2), x.dtype()}));
  const int64_t width = Node::size(node[3], 1);
  const NDArray gates = sigmoid(matmul(concat({x, hidden}, 1), node[2]) + node[4]);
  require_rank(gates, 2, 2);
  const NDArray reset = columns(gates, 0, width), update = columns(gates, 1, width);
  const NDArray proposed = tanh(matmul(concat({x, hidden * reset}, 1), node[3]) + node[5]);
  return {reset, update, proposed, update * (hidden - proposed) + proposed};
}

constexpr Entry network_entries[] = {
    {"BiasAdd", bias_add},
    {"BiasAddV1", bias_add},
    {"FusedBatchNorm", rounded_once<fused_batch_norm>},
    {"FusedBatchNormV2", fused_batch_norm},
    {"FusedBatchNormV3", fused_batch_norm},
    {"Softmax", [](Node& n) -> Arrays { return {softmax(n[0])}; }},
    {"LogSoftmax", [](Node& n) -> Arrays { return {log_softmax(n[0])}; }},
    {"SoftmaxCrossEntropyWithLogits", rounded_once<cross_entropy>},
    {"SparseSoftmaxCrossEntropyWithLogits", rounded_once<sparse_cross_entropy>},
    {"FakeQuantWithMinMaxArgs", fake_quantized},
    {"FakeQuantWithMinMaxVars", fake_quantized},
    {"FakeQuantWithMinMaxVarsPerChannel", fake_quantized},
    {"LSTMBlockCell", rounded_once<lstm_cell>},
    {"BlockLSTM", rounded_once<block_lstm, 1>},
    {"GRUBlockCell", rounded_once<gru_cell>},
};

}  // namespace

Entries network_mappings() { return network_entries; }

}  // namespace ndtape::detail::importing::tensorflow
