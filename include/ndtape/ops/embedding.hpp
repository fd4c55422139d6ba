#pragma once

#include <cstdint>
#include <optional>

#include "ndtape/ops/arithmetic.hpp"
#include "ndtape/ops/gather.hpp"
#include "ndtape/ops/logic.hpp"
#include "ndtape/ops/shape_rules.hpp"

namespace ndtape {

struct EmbeddingOptions {
  /// This index gives zeros, and its row no gradient.
  std::optional<std::int64_t> padding_index = {};
};

namespace detail::ops {

struct Embedding : Definition {
  static constexpr std::string_view name = "embedding";
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(1);
  struct Params : EmbeddingOptions {
    void fields(Fields& field) { field("padding_index", padding_index); }
  };
  static Shape shape(Inputs in, const Params& p) {
    const Shape& weight = in[1].shape();
    require_indices(in[0]);
    if (weight.rank() != 2) refuse("the weight has shape {}, and must be [rows, features]", weight);
    if (p.padding_index && (*p.padding_index < 0 || (weight[0] != unknown_size && *p.padding_index >= weight[0])))
      refuse("padding_index is {}, and must be a row of a weight of {}", *p.padding_index, weight);
    return joined(in[0].shape(), {weight[1]});
  }
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray rows = take_at(in[1], {&in[0], 1}, {.wrap = false});
    return p.padding_index ? where(expand_dims(in[0] == *p.padding_index, -1), false, rows) : rows;
  }
};

using EmbeddingOps = OpList<Embedding>;

}  // namespace detail::ops

/// The row of `weight` [rows, features] for each index, which must not be negative.
inline NDArray embedding(const NDArray& indices, const NDArray& weight, const EmbeddingOptions& options = {}) {
  return detail::apply_with<detail::ops::Embedding>({options}, indices, weight);
}

}  // namespace ndtape
