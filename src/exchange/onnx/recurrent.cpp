// Recurrent layers.

#include "exchange/onnx/mappings.hpp"
#include "formats/names.hpp"
#include "ndtape/ops/sequences.hpp"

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

}  // namespace

Family recurrent_mappings() {
  return {
      {"GRU", rounded_once<map_recurrence<CellKind::gru>>},
      {"LSTM", rounded_once<map_recurrence<CellKind::lstm>>},
      {"RNN", rounded_once<map_recurrence<CellKind::rnn>>},
  };
}

}  // namespace ndtape::detail::importing::onnx
