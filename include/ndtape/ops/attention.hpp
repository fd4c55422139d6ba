#pragma once

#include <cstdint>
#include <optional>

#include "ndtape/core/ndarray.hpp"

namespace ndtape {

struct AttentionOptions {
  /// Broadcasts to the scores [..., queries, keys]. A boolean one is true where a query may see a key, and a floating
  /// one is added. A query that sees no key gives zeros.
  NDArray mask = {};
  /// Whether query i sees only the keys up to i.
  bool causal = false;
  /// Multiplies the scores; by default 1 / sqrt(features of a head).
  std::optional<double> scale = {};
  /// Cuts the features into so many heads, and joins the results. The scores are then [..., heads, queries, keys].
  std::optional<std::int64_t> heads = {};
  /// The probability of dropping each weight.
  double dropout = 0;
};

struct EmbeddingOptions {
  /// This index gives zeros, and its row no gradient.
  std::optional<std::int64_t> padding_index = {};
};

/// softmax(query · keyᵀ · scale) · value, for arrays [..., positions, features] whose leading axes broadcast.
NDArray attention(const NDArray& query, const NDArray& key, const NDArray& value, const AttentionOptions& options = {});

/// The row of `weight` [rows, features] for each index, which must not be negative.
NDArray embedding(const NDArray& indices, const NDArray& weight, const EmbeddingOptions& options = {});

}  // namespace ndtape
