// Recurrences and attention.

#include <cmath>
#include <limits>

#include "io/names.hpp"
#include "io/onnx/mappings.hpp"
#include "ndtape/ops/attention.hpp"
#include "ndtape/ops/network_activations.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ops/recurrence.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

using ops::CellKind;
using ops::GateActivation;

/// Each function that has an alpha or a beta takes the next from their lists.
std::vector<GateActivation> gate_activations(SourceNode& n) {
  using enum GateActivation::Function;
  struct Known {
    std::string_view name;
    GateActivation defaults;
    int numbers;
  };
  static constexpr Known table[] = {{"Tanh", {tanh}, 0},
                                    {"Relu", {relu}, 0},
                                    {"Sigmoid", {sigmoid}, 0},
                                    {"Affine", {affine}, 2},
                                    {"LeakyRelu", {leaky_relu, 0.01}, 1},
                                    {"ThresholdedRelu", {thresholded_relu}, 1},
                                    {"ScaledTanh", {scaled_tanh, 1, 1}, 2},
                                    {"HardSigmoid", {hard_sigmoid, 0.2, 0.5}, 2},
                                    {"Elu", {elu}, 1},
                                    {"Softsign", {softsign}, 0},
                                    {"Softplus", {softplus}, 0}};
  const std::vector<float> alphas = n.attrs.reals("activation_alpha"), betas = n.attrs.reals("activation_beta");
  auto alpha = alphas.begin(), beta = betas.begin();
  std::vector<GateActivation> activations;
  for (const std::string_view name : n.attrs.texts("activations")) {
    // Exporters differ in case.
    const Known* known = std::ranges::find_if(table, [&](const Known& entry) {
      return std::ranges::equal(entry.name, name, [](char a, char b) { return (a | ' ') == (b | ' '); });
    });
    if (known == std::end(table)) unsupported("the activation {}", shown(name));
    GateActivation& activation = activations.emplace_back(known->defaults);
    if (known->numbers > 0 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (known->numbers > 1 && beta != betas.end()) activation.beta = *beta++;
  }
  return activations;
}

/// The equal blocks of the first axis, in another order.
NDArray reordered(const NDArray& x, const Ints& order) {
  const Arrays blocks = split(x, order.rank());
  Arrays chosen;
  for (const int64_t block : order) chosen.push_back(blocks[block]);
  return concat(chosen);
}

template <CellKind Cell> Arrays map_recurrence(SourceNode& n) {
  constexpr bool is_lstm = Cell == CellKind::lstm, is_gru = Cell == CellKind::gru;
  constexpr int functions = is_lstm ? 3 : is_gru ? 2 : 1;
  // ONNX has an LSTM's gates as input, output, forget and cell, and a GRU's as update, reset and new.
  const Ints gates = is_lstm ? Ints{0, 2, 3, 1} : is_gru ? Ints{1, 0, 2} : Ints{0};
  const int direction = n.attrs.choice("direction", {"forward", "reverse", "bidirectional"}, "forward");
  const int directions = direction == 2 ? 2 : 1;
  const bool batch_first = n.attrs.flag("layout", false);
  const std::vector<GateActivation> activations = gate_activations(n);
  // The weights' shapes and the list of outputs say the same.
  n.attrs.ignore({"hidden_size", "output_sequence"});
  if (!activations.empty() && std::ssize(activations) < int64_t{functions} * directions)
    refuse("it has {} activations, and needs {}", activations.size(), functions * directions);
  ops::RecurrenceVariant variant;
  if (n.attrs.has("clip")) variant.clip = n.attrs.real("clip");
  if (is_lstm) variant.coupled_gates = n.attrs.flag("input_forget", false);
  if (is_gru) variant.reset_before_product = !n.attrs.flag("linear_before_reset", false);
  if (SourceNode::size(n[1], 0) != directions) refuse("weights of {} are not for its directions", n[1].shape());

  const NDArray x = batch_first ? n[0] : permute(n[0], {1, 0, 2});
  std::vector<Arrays> results(is_lstm ? 3 : 2);
  for (int d = 0; d < directions; ++d) {
    variant.reverse = direction == 1 || d == 1;
    if (!activations.empty()) {
      const GateActivation* own = activations.data() + int64_t{d} * functions;
      variant.gate = own[0];
      variant.candidate = own[functions > 1 ? 1 : 0];
      variant.output = own[functions - 1];
    }
    RecurrentWeights weights{reordered(n[1](d), gates), reordered(n[2](d), gates)};
    if (n.has(3)) {
      const Arrays biases = split(n[3](d), 2);
      weights.bias_ih = reordered(biases[0], gates);
      weights.bias_hh = reordered(biases[1], gates);
    }
    const auto state = [&](int input) {
      return !n.has(input) ? NDArray() : batch_first ? n[input](all(), d) : n[input](d);
    };
    const ops::RecurrenceInputs inputs{state(5), state(6), n.has(7) ? reordered(n[7](d), {0, 2, 1}) : NDArray(),
                                       n.optional(4)};
    const Arrays outputs = ops::run_recurrence(Cell, x, weights, inputs, variant);
    for (std::size_t i = 0; i < results.size(); ++i) results[i].push_back(outputs[i]);
  }
  Arrays outputs{batch_first ? stack(results[0], 2) : permute(stack(results[0]), {2, 0, 1, 3})};
  for (std::size_t i = 1; i < results.size(); ++i) outputs.push_back(stack(results[i], batch_first ? 1 : 0));
  return outputs;
}

/// An input as [batch, heads, positions, features]. One of three axes has its heads side by side.
NDArray by_heads(const SourceNode& n, int input, int64_t heads) {
  if (SourceNode::rank(n[input]) == 4) return n[input];
  const Shape& x = shape_of_rank(n, input, 3);
  return swapaxes(reshape(n[input], {x[0], x[1], heads, x[2] / bounded("the number of heads", heads, 1)}), 1, 2);
}

constexpr double unseen = -std::numeric_limits<double>::infinity();

/// What Attention adds to its scores; undefined for nothing.
NDArray attention_bias(const SourceNode& n, bool causal, int64_t queries, int64_t keys, int64_t past) {
  if (!n.has(3) && !n.has(6) && !causal) return {};
  NDArray bias = zeros({}, n[0].dtype());
  if (n.has(3)) {
    bias = n[3].dtype() == DType::boolean ? where(n[3], bias, unseen) : in_dtype(n[3], bias.dtype());
    const Ints nothing = Ints::filled(SourceNode::rank(bias), 0);
    const int64_t missing = keys - SourceNode::size(bias, -1);
    if (missing > 0 && (n.version >= 24 || missing != keys - 1))
      bias = pad(bias, nothing, ops::with_size(nothing, -1, missing), {.value = unseen});
  }
  if (causal) bias = where(tril(ones({queries, keys}, DType::boolean), past), bias, unseen);
  return n.has(6) ? where(arange(keys) < along(n[6], 0, 4), bias, unseen) : bias;
}

Arrays map_attention(SourceNode& n) {
  const bool causal = n.attrs.flag("is_causal", false), has_scale = n.attrs.has("scale");
  const int64_t query_heads = n.attrs.integer("q_num_heads", 0), key_heads = n.attrs.integer("kv_num_heads", 0);
  const int64_t stage = n.attrs.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) unsupported("qk_matmul_output_mode {}", stage);
  const double softcap = n.attrs.real("softcap", 0), given_scale = n.attrs.real("scale", 1);
  const DType dtype = n[0].dtype(), wide = promote_types(dtype, dtype_attribute(n, "softmax_precision", dtype));
  n.expected = {{ranked(n[0].rank()), dtype}, {ranked(4), dtype}, {ranked(4), n[2].dtype()}, {ranked(4), dtype}};
  const NDArray query = by_heads(n, 0, query_heads);
  NDArray key = by_heads(n, 1, key_heads), value = by_heads(n, 2, key_heads);
  if (n.has(4) || n.has(5)) {
    key = concat({n[4], key}, 2);
    value = concat({n[5], value}, 2);
  }
  const Shape &q = SourceNode::shape(query), &k = SourceNode::shape(key);
  const int64_t sharing = q[1] / bounded("the number of heads", k[1], 1);
  const NDArray keys = sharing == 1 ? key : repeat(key, sharing, 1);
  const NDArray values = sharing == 1 ? value : repeat(value, sharing, 1);
  const double scale = has_scale ? given_scale : 1 / std::sqrt(static_cast<double>(q[3]));
  const NDArray bias = attention_bias(n, causal, q[2], k[2], n.has(4) ? SourceNode::size(n[4], 2) : 0);
  NDArray y, stages[4];
  if (softcap == 0 && n.outputs < 4 && wide != DType::float64) {
    y = attention(query, keys, values, {.mask = bias, .scale = scale});
  } else {
    stages[0] = matmul(query * scale, swapaxes(keys, 2, 3));
    stages[1] = softcap == 0 ? stages[0] : tanh(stages[0] / softcap) * softcap;
    stages[2] = bias.defined() ? stages[1] + bias : stages[1];
    const NDArray blind = all(stages[2] == unseen, -1, {.keepdims = true});
    stages[3] = in_dtype(where(blind, 0, softmax(in_dtype(where(blind, 0, stages[2]), wide))), dtype);
    y = matmul(stages[3], values);
  }
  if (n[0].rank() == 3) y = reshape(swapaxes(y, 1, 2), {q[0], q[2], q[1] * SourceNode::size(value, 3)});
  return {in_dtype(y, dtype), key, value, stages[stage]};
}

Arrays map_rotary_embedding(SourceNode& n) {
  const bool interleaved = n.attrs.flag("interleaved", false);
  const int64_t heads = n.attrs.integer("num_heads", 0), given = n.attrs.integer("rotary_embedding_dim", 0);
  expect_input_shape(n);
  const NDArray x = by_heads(n, 0, heads);
  const int64_t width = bounded("rotary_embedding_dim", given != 0 ? given : SourceNode::size(x, 3));
  const auto table = [&](int input) { return expand_dims(n.has(3) ? take(n[input], n[3], 0) : n[input], 1); };
  const NDArray cosines = table(1), sines = table(2);
  const NDArray a = x(ellipsis, interleaved ? range(0, width, 2) : range(0, width / 2));
  const NDArray b = x(ellipsis, interleaved ? range(1, width, 2) : range(width / 2, width));
  const NDArray turned = stack({cosines * a - sines * b, sines * a + cosines * b}, interleaved ? -1 : -2);
  const NDArray y =
      concat({reshape(turned, ops::with_size(SourceNode::shape(x), 3, width)), x(ellipsis, range(width, none))}, 3);
  return {n[0].rank() == 4 ? y : reshape(swapaxes(y, 1, 2), n[0].shape())};
}

Arrays map_linear_attention(SourceNode& n) {
  const int rule = n.attrs.choice("update_rule", {"linear", "gated", "delta", "gated_delta"}, "gated_delta");
  const bool gated = rule % 2 == 1, corrects = rule >= 2;
  const int64_t query_heads = n.attrs.integer("q_num_heads"), heads = n.attrs.integer("kv_num_heads");
  const double scale = n.attrs.real("scale", 0);
  // It is only a hint for speed.
  n.attrs.ignore({"chunk_size"});
  const DType dtype = n[0].dtype(), state_dtype = n.has(3) ? n[3].dtype() : dtype;
  n.expected = {{ranked(3), dtype}, {ranked(4), state_dtype}};
  // The steps are unrolled, so only a run takes them.
  const Shape x = n.known(0).shape();
  const DType wide = promote_types(dtype, DType::float32);
  const auto unpacked = [&](int input, int64_t count) { return in_dtype(by_heads(n, input, count), wide); };
  const NDArray query = unpacked(0, query_heads), key = unpacked(1, heads), value = unpacked(2, heads);
  const NDArray decay = gated ? exp(unpacked(4, heads)) : NDArray();
  const NDArray rate = corrects ? unpacked(5, SourceNode::size(n[5], -1)) : NDArray();
  const int64_t width = SourceNode::size(key, 3), value_width = SourceNode::size(value, 3);
  NDArray state = n.has(3) ? in_dtype(n[3], wide) : zeros({x[0], heads, width, value_width}, wide);
  const Shape row{x[0], 1, element_count({query_heads, value_width})};
  Arrays rows{zeros(ops::with_size(row, 1, 0), wide)};
  for (int64_t t = 0; t < x[1]; ++t) {
    const auto now = [&](const NDArray& y) { return ops::narrow(y, 2, t, 1); };
    if (gated) state = state * swapaxes(now(decay), 2, 3);
    const NDArray written = corrects ? now(rate) * (now(value) - matmul(now(key), state)) : now(value);
    state = state + swapaxes(now(key), 2, 3) * written;
    rows.push_back(reshape(matmul(reshape(now(query), {x[0], heads, query_heads / heads, width}), state), row));
  }
  const NDArray y = concat(rows, 1) * (scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(width)));
  return {in_dtype(y, dtype), in_dtype(state, state_dtype)};
}

Arrays map_causal_conv(SourceNode& n) {
  const bool activates = n.attrs.choice("activation", {"none", "silu", "swish"}, "none") != 0;
  n.expected = {n[0], {ranked(3), n[0].dtype()}};
  const Shape& weight = shape_of_rank(n, 1, 3);
  const NDArray x = n.has(3) ? concat({n[3], n[0]}, 2) : pad(n[0], {0, 0, weight[2] - 1}, {0, 0, 0});
  const NDArray y = conv1d(x, n[1], n.optional(2), {.groups = weight[0]});
  return {activates ? silu(y) : y, x(ellipsis, weight[2] > 1 ? range(1 - weight[2], none) : range(0, 0))};
}

}  // namespace

Family sequence_layer_mappings() {
  return {
      {"Attention", map_attention},
      {"CausalConvWithState", map_causal_conv},
      {"GRU", map_recurrence<CellKind::gru>},
      {"LSTM", map_recurrence<CellKind::lstm>},
      {"LinearAttention", map_linear_attention},
      {"RNN", map_recurrence<CellKind::rnn>},
      {"RotaryEmbedding", map_rotary_embedding},
  };
}

}  // namespace ndtape::detail::importing::onnx
