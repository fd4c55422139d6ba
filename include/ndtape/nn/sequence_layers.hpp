#pragma once

// Layers over sequences [N, T, features], with PyTorch's parameters.

#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "ndtape/nn/layers.hpp"
#include "ndtape/ops/dropout.hpp"
#include "ndtape/ops/network_activations.hpp"
#include "ndtape/ops/ops.hpp"
#include "ndtape/ops/sequences.hpp"

namespace ndtape::nn {

/// What a query may see. Both masks are true, or not 0, where it may.
struct AttentionMasks {
  /// Broadcasts to [N, heads, queries, keys]. A floating one is added to the scores.
  NDArray mask = {};
  /// [N, keys], for padding.
  NDArray key_mask = {};
  bool causal = false;
};

}  // namespace ndtape::nn

namespace ndtape::detail {

inline NDArray joint_mask(const nn::AttentionMasks& masks) {
  const NDArray mask = is_integer(masks.mask.dtype()) ? masks.mask != 0 : masks.mask;
  if (!masks.key_mask.defined()) return mask;
  const NDArray keys = expand_dims(masks.key_mask.astype(DType::boolean), {-3, -2});
  if (!mask.defined()) return keys;
  return mask.dtype() == DType::boolean ? keys & mask : where(keys, mask, -std::numeric_limits<double>::infinity());
}

/// `x` with 0 for what is not finite in the padding, which would reach the gradient of every weight that it meets.
inline NDArray with_finite_padding(const NDArray& x, const NDArray& key_mask) {
  if (!key_mask.defined()) return x;
  return where(expand_dims(key_mask.astype(DType::boolean), -1) | isfinite(x), x, 0);
}

}  // namespace ndtape::detail

namespace ndtape::nn {

class MultiheadAttention : public Module {
 public:
  MultiheadAttention(std::int64_t features, std::int64_t heads, double dropout = 0, const LayerOptions& layer = {})
      : heads_(heads), dropout_(dropout), out_(features, features, layer) {
    if (heads < 1 || features % heads != 0)
      detail::fail("MultiheadAttention", "heads is {}, and must divide the {} features", heads, features);
    const detail::FirstValues first("MultiheadAttention", layer);
    list_member("in_proj_weight", weight_ = first.weight({3 * features, features}, init::xavier_uniform()));
    if (layer.bias) {
      list_member("in_proj_bias", bias_ = zeros({3 * features}, layer.dtype));
      out_.bias().assign(0);
    }
    child("out_proj", out_);
  }

  NDArray operator()(const NDArray& query, const NDArray& key, const NDArray& value,
                     const AttentionMasks& masks = {}) const {
    const auto forward = [&] {
      std::vector<NDArray> parts;
      const auto is_query = [&](const NDArray& x) {
        return shares_storage(x, query) && detail::raw(x) == static_cast<const detail::Layout&>(detail::raw(query));
      };
      if (is_query(key) && is_query(value)) {
        parts = split(linear(detail::with_finite_padding(query, masks.key_mask), weight_, bias_), 3, -1);
      } else {
        parts = {query, detail::with_finite_padding(key, masks.key_mask),
                 detail::with_finite_padding(value, masks.key_mask)};
        const std::vector<NDArray> weights = split(weight_, 3),
                                   biases = bias_.defined() ? split(bias_, 3) : std::vector<NDArray>(3);
        for (std::size_t i = 0; i < 3; ++i) parts[i] = linear(parts[i], weights[i], biases[i]);
      }
      return out_(attention(parts[0], parts[1], parts[2],
                            {.mask = detail::joint_mask(masks),
                             .causal = masks.causal,
                             .heads = heads_,
                             .dropout = dropout_ > 0 && training() ? dropout_ : 0}));
    };
    return called_on({&query, &key, &value, &masks.mask, &masks.key_mask},
                     [&] { return detail::on_behalf_of("MultiheadAttention", forward); });
  }

  /// Self-attention.
  NDArray operator()(const NDArray& x, const AttentionMasks& masks = {}) const { return (*this)(x, x, x, masks); }

 private:
  std::int64_t heads_;
  double dropout_;
  NDArray weight_, bias_;
  Linear out_;
};

struct TransformerOptions {
  /// The width of the feed-forward part; by default four times the features.
  std::int64_t hidden = 0;
  double dropout = 0;
  /// By default relu.
  std::function<NDArray(const NDArray&)> activation = {};
  /// Whether each part normalises its input, and not its sum with that.
  bool norm_first = false;
  double epsilon = 1e-5;
};

/// Self-attention and a feed-forward part, each added to its input.
class TransformerEncoderLayer : public Module {
 public:
  TransformerEncoderLayer(std::int64_t features, std::int64_t heads, const TransformerOptions& options = {},
                          const LayerOptions& layer = {})
      : options_(options),
        attention_(child("self_attn", MultiheadAttention(features, heads, options.dropout, layer))),
        up_(child("linear1", Linear(features, options.hidden != 0 ? options.hidden : 4 * features, layer))),
        down_(child("linear2", Linear(up_.weight().shape()[0], features, layer))),
        first_norm_(child("norm1", LayerNorm(features, options.epsilon, {layer.bias, layer.dtype}))),
        second_norm_(child("norm2", LayerNorm(features, options.epsilon, {layer.bias, layer.dtype}))),
        dropout_(child("dropout", Dropout(options.dropout))) {
    if (!options_.activation) options_.activation = relu;
  }

  NDArray operator()(const NDArray& x, const AttentionMasks& masks = {}) const {
    const auto added = [&](const NDArray& input, const LayerNorm& norm, const auto& part) {
      return options_.norm_first ? input + dropout_(part(norm(input))) : norm(input + dropout_(part(input)));
    };
    return called_on({&x, &masks.mask, &masks.key_mask}, [&] {
      const NDArray mixed = added(detail::with_finite_padding(x, masks.key_mask), first_norm_,
                                  [&](const NDArray& h) { return attention_(h, masks); });
      return added(mixed, second_norm_, [&](const NDArray& h) { return down_(dropout_(options_.activation(up_(h)))); });
    });
  }

 private:
  TransformerOptions options_;
  MultiheadAttention attention_;
  Linear up_, down_;
  LayerNorm first_norm_, second_norm_;
  Dropout dropout_;
};

struct RecurrentOptions {
  int layers = 1;
  /// Whether each layer also runs backwards. Its outputs then follow the forward ones along the features.
  bool bidirectional = false;
  /// Between layers, in training.
  double dropout = 0;
  /// For a plain RNN.
  Nonlinearity nonlinearity = Nonlinearity::tanh;
};

/// States are [layers · directions, N, H], here and in the results. Lengths and masks are as for `lstm`.
struct RecurrentInputs {
  NDArray hidden = {};
  NDArray cell = {};
  NDArray lengths = {};
  NDArray mask = {};
};

}  // namespace ndtape::nn

namespace ndtape::detail {

class RecurrentStack : public nn::Module {
 protected:
  /// A plain RNN has 1 gate, a GRU 3 and an LSTM 4.
  RecurrentStack(int gates, std::int64_t in, std::int64_t hidden, const nn::RecurrentOptions& options,
                 const nn::LayerOptions& layer)
      : gates_(gates), options_(options) {
    if (options.layers < 1) fail(stack_name(gates), "layers is {}, and must be 1 or more", options.layers);
    const FirstValues first(stack_name(gates), layer);
    const auto usual = FirstValues::scaled_for(static_cast<double>(hidden));
    const int directions = options.bidirectional ? 2 : 1;
    const std::int64_t rows = element_count({gates, hidden});
    for (int level = 0; level < options.layers; ++level) {
      for (int direction = 0; direction < directions; ++direction) {
        const auto named = [&](std::string_view stem, const NDArray& value) {
          return parameter(fmt::format("{}_l{}{}", stem, level, direction == 1 ? "_reverse" : ""), value);
        };
        weights_.push_back({named("weight_ih", first.weight({rows, level == 0 ? in : directions * hidden}, usual)),
                            named("weight_hh", first.weight({rows, hidden}, usual)),
                            layer.bias ? named("bias_ih", first.bias({rows}, usual)) : NDArray(),
                            layer.bias ? named("bias_hh", first.bias({rows}, usual)) : NDArray()});
      }
    }
    separate_with([](ModuleHandle& copy, std::vector<ModuleData::Entry>&, Cloning& cloning) {
      for (RecurrentWeights& w : static_cast<RecurrentStack&>(copy).weights_) {
        for (NDArray* x : {&w.weight_ih, &w.weight_hh, &w.bias_ih, &w.bias_hh}) {
          if (x->defined()) *x = cloning.array_for(*x);
        }
      }
    });
  }

  LstmResult run(const NDArray& x, const nn::RecurrentInputs& inputs) const {
    const auto forward = [&] {
      if (gates_ != 4 && inputs.cell.defined()) refuse("only an LSTM has a cell state");
      std::vector<NDArray> hidden, cells, outputs;
      const auto start = [&](const NDArray& states) {
        if (states.defined() && !shapes_agree(states.shape(), {std::ssize(weights_), unknown_size, unknown_size}))
          refuse("a state has shape {}, and must be [{}, N, H]", states.shape(), weights_.size());
        return states.defined() ? states(hidden.size()) : NDArray();
      };
      NDArray input = x;
      for (const RecurrentWeights& w : weights_) {
        const bool reverse = outputs.size() == 1;
        const NDArray h = start(inputs.hidden), &lengths = inputs.lengths, &mask = inputs.mask;
        RecurrentResult y;
        if (gates_ == 4) {
          const LstmResult full = lstm(input, w, {h, start(inputs.cell), lengths, mask, reverse});
          y = {full.output, full.hidden};
          cells.push_back(full.cell);
        } else {
          y = gates_ == 3 ? gru(input, w, {h, lengths, mask, reverse})
                          : rnn(input, w, {h, lengths, mask, reverse, options_.nonlinearity});
        }
        hidden.push_back(y.hidden);
        outputs.push_back(y.output);
        if (options_.bidirectional && !reverse) continue;
        input = reverse ? concat(outputs, -1) : outputs[0];
        outputs.clear();
        if (hidden.size() < weights_.size() && options_.dropout != 0)
          input = called_on({&input}, [&] { return training() ? dropout(input, options_.dropout) : input; });
      }
      return LstmResult{input, stack(hidden), cells.empty() ? NDArray() : stack(cells)};
    };
    return called_on({&x, &inputs.hidden, &inputs.cell, &inputs.lengths, &inputs.mask},
                     [&] { return on_behalf_of(stack_name(gates_), forward); });
  }

 private:
  static std::string_view stack_name(int gates) { return gates == 4 ? "LSTM" : gates == 3 ? "GRU" : "RNN"; }

  int gates_;
  nn::RecurrentOptions options_;
  std::vector<RecurrentWeights> weights_;
};

template <int Gates> struct Recurrent : RecurrentStack {
  Recurrent(std::int64_t in, std::int64_t hidden, const nn::RecurrentOptions& options = {},
            const nn::LayerOptions& layer = {})
      : RecurrentStack(Gates, in, hidden, options, layer) {}

  auto operator()(const NDArray& x, const nn::RecurrentInputs& inputs = {}) const {
    if constexpr (Gates == 4) {
      return run(x, inputs);
    } else {
      const LstmResult y = run(x, inputs);
      return RecurrentResult{y.output, y.hidden};
    }
  }
};

}  // namespace ndtape::detail

namespace ndtape::nn {

/// Each is made from the sizes of its input and its state, `RecurrentOptions` and `LayerOptions`. A call takes `x` and
/// `RecurrentInputs`, and gives what `rnn`, `gru` or `lstm` does.
using RNN = detail::Recurrent<1>;
using GRU = detail::Recurrent<3>;
using LSTM = detail::Recurrent<4>;

}  // namespace ndtape::nn
