#pragma once

// Layers over sequences [N, T, features], with PyTorch's parameters.

#include <cstdint>
#include <functional>
#include <vector>

#include "ndtape/nn/layers.hpp"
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

class MultiheadAttention : public Module {
 public:
  MultiheadAttention(std::int64_t features, std::int64_t heads, double dropout = 0, const LayerOptions& layer = {});

  NDArray operator()(const NDArray& query, const NDArray& key, const NDArray& value,
                     const AttentionMasks& masks = {}) const;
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
                          const LayerOptions& layer = {});
  NDArray operator()(const NDArray& x, const AttentionMasks& masks = {}) const;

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
                 const nn::LayerOptions& layer);
  LstmResult run(const NDArray& x, const nn::RecurrentInputs& inputs) const;

 private:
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
