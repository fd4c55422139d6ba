#pragma once

// Recurrences over sequences [N, T, features].

#include <cstdint>

#include "ndtape/core/ndarray.hpp"

namespace ndtape {

/// PyTorch's layout for H hidden units and G gates: [G H, features], [G H, H], and two optional biases [G H].
/// An LSTM's gates are input, forget, cell and output; a GRU's are reset, update and new.
struct RecurrentWeights {
  NDArray weight_ih = {};
  NDArray weight_hh = {};
  NDArray bias_ih = {};
  NDArray bias_hh = {};
};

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

struct LstmState {
  NDArray hidden, cell;
};

struct LastTimeStepOptions {
  /// The batch is the first of the other axes.
  int time_axis = 1;
};

/// h = tanh(x · weight_ihᵀ + h · weight_hhᵀ + biases), or the same with relu, at each step of `x` [N, T, features].
RecurrentResult rnn(const NDArray& x, const RecurrentWeights& weights, const RnnOptions& options = {});

/// A gated recurrent unit over `x` [N, T, features], as PyTorch defines it.
RecurrentResult gru(const NDArray& x, const RecurrentWeights& weights, const GruOptions& options = {});

/// A long short-term memory over `x` [N, T, features], as PyTorch defines it.
LstmResult lstm(const NDArray& x, const RecurrentWeights& weights, const LstmOptions& options = {});

/// One step of `rnn` on `x` [N, features]. An undefined state stands for zeros.
NDArray rnn_cell(const NDArray& x, const NDArray& hidden, const RecurrentWeights& weights,
                 Nonlinearity nonlinearity = Nonlinearity::tanh);

/// One step of `gru` on `x` [N, features]. An undefined state stands for zeros.
NDArray gru_cell(const NDArray& x, const NDArray& hidden, const RecurrentWeights& weights);

/// One step of `lstm` on `x` [N, features]. An undefined state stands for zeros.
LstmState lstm_cell(const NDArray& x, const LstmState& state, const RecurrentWeights& weights);

/// For each sequence, a copy of the step of the last non-zero entry in its row of `mask` [N, T], or of step 0 if there
/// is none. Without a mask, the final step.
NDArray last_time_step(const NDArray& x, const NDArray& mask = {}, const LastTimeStepOptions& options = {});

}  // namespace ndtape
