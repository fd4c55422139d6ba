#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "ndtape/ops/decoding.hpp"
#include "ndtape/ops/diagonals.hpp"
#include "ndtape/ops/dropout.hpp"
#include "ndtape/ops/extrema.hpp"
#include "ndtape/ops/products.hpp"
#include "ndtape/ops/sizes.hpp"
#include "ndtape/ops/softmax.hpp"

namespace ndtape {

struct AttentionOptions {
  /// Broadcasts to the scores [..., queries, keys]. A boolean one is true where a query may see a key, and a floating
  /// one is added. A query that sees no key gives zeros.
  NDArray mask = {};
  /// Whether query i sees only the keys up to i + `query_offset`.
  bool causal = false;
  /// Multiplies the scores; by default 1 / sqrt(features of a head).
  std::optional<double> scale = {};
  /// Cuts the features into so many heads, and joins the results. The scores are then [..., heads, queries, keys].
  std::optional<std::int64_t> heads = {};
  /// The probability of dropping each weight.
  double dropout = 0;
  /// How many heads the key and the value have, if fewer. Each serves so many neighbouring heads of the query.
  std::optional<std::int64_t> key_heads = {};
  /// For `causal`: how many keys come before the first query's own, as those of a cache do.
  Offset query_offset = 0;
};

namespace detail {

/// Of the op on a query, a key, a value and perhaps a bias for the scores, which have the same leading axes. Its
/// gradient op takes the upstream gradient first, and gives those of the first three.
struct AttendParams {
  double scale = 1;
  bool causal = false;
  void fields(Fields& field) {
    field("scale", scale);
    field("causal", causal);
  }
};

}  // namespace detail

namespace detail::ops {

inline constexpr double hidden_score = -std::numeric_limits<double>::infinity();

/// The product of two batches of matrices, in which a 0 of the first, or of the upstream gradient, hides whatever it
/// meets, even NaN.
struct MaskedMatMul : OnFloats {
  static constexpr std::string_view name = "masked_matmul";
  static constexpr Arity arity{2};
  static constexpr bool batches_leading_axes = true;
  struct Params {
    /// Whether that holds only for the upstream gradient.
    bool gradients_only = false;
    void fields(Fields& field) { field("gradients_only", gradients_only); }
  };
  static Shape shape(Inputs in, const Params&) {
    const Shape &a = in[0].shape(), &b = in[1].shape();
    if (a.rank() < 2 || b.rank() < 2) refuse("it takes matrices, not {} and {}", a, b);
    agreed_shape("a batch", sub_shape(a, 0, a.rank() - 2), "another", sub_shape(b, 0, b.rank() - 2));
    return MatMul::shape(in, {});
  }
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b, const Params& p) {
    const NDArray slopes = apply_with<MaskedMatMul>({}, g, adjoint(b));
    return p.gradients_only ? slopes : where((*a != 0) | isfinite(slopes), slopes, 0);
  }
  static NDArray gradient1(const NDArray& g, Input<0> a) {
    return adjoint(apply_with<MaskedMatMul>({}, adjoint(g), a));
  }
};

inline NDArray masked_matmul(const NDArray& a, const NDArray& b) { return apply_with<MaskedMatMul>({}, a, b); }

/// The whole matrix of weights, from a query, a key, a value and perhaps a bias.
inline NDArray attention_weights(const Arrays& x, const AttendParams& p) {
  NDArray scores = apply_with<MaskedMatMul>({.gradients_only = true}, x[0], adjoint(x[1])) * p.scale, visible;
  if (x.size() > 3) {
    scores = std::move(scores) + x[3];
    visible = x[3] != hidden_score;
  }
  if (p.causal) {
    const NDArray earlier = tril(ones({x[0].shape()[-2], x[1].shape()[-2]}, DType::boolean));
    visible = visible.defined() ? visible & earlier : earlier;
  }
  // The outer `where` keeps a hidden value out of the gradient.
  return visible.defined() ? where(visible, softmax(where(visible, scores, hidden_score)), 0) : softmax(scores);
}

inline Arrays attended(const Arrays& x, const AttendParams& p) {
  return {masked_matmul(attention_weights(x, p), x[2])};
}

inline Arrays attention_gradients(const Arrays& given, const AttendParams& p) {
  const Arrays x(given.begin() + 1, given.end());
  const NDArray &g = given[0], weights = attention_weights(x, p), unseen = weights == 0;
  const NDArray by_weight = where(unseen, 0, masked_matmul(g, adjoint(x[2])));
  const NDArray centered = by_weight - sum(times(by_weight, weights), -1, {.keepdims = true});
  const NDArray slopes = where(unseen, 0, times(centered, weights)) * p.scale;
  return {masked_matmul(slopes, x[1]), masked_matmul(adjoint(slopes), x[0]),
          adjoint(masked_matmul(adjoint(g), weights))};
}

/// The shape of the scores, in which the leading axes of the three arrays from `first` on broadcast.
inline Shape scores_shape(Inputs in, int first) {
  const Shape &query = in[first].shape(), &key = in[first + 1].shape(), &value = in[first + 2].shape();
  if (std::min({query.rank(), key.rank(), value.rank()}) < 2 || !sizes_agree(query[-1], key[-1]) ||
      !sizes_agree(key[-2], value[-2])) {
    refuse("query {}, key {} and value {} must be [..., queries, E], [..., keys, E] and [..., keys, V]", query, key,
           value);
  }
  const auto leading = [](const Shape& x) { return sub_shape(x, 0, x.rank() - 2); };
  return joined(broadcast_shapes(broadcast_shapes(leading(query), leading(key)), leading(value)), {query[-2], key[-2]});
}

/// The shape of the result, for the ops whose inputs do not broadcast.
inline Shape attended_shape(Inputs in, int first) {
  const Shape scores = scores_shape(in, first), leading = sub_shape(scores, 0, scores.rank() - 2);
  for (int i = first; i < first + 3; ++i)
    agreed_shape("a batch", sub_shape(in[i].shape(), 0, in[i].rank() - 2), "another", leading);
  if (in.size() > first + 3) agreed_shape("a bias", in[first + 3].shape(), "scores", scores);
  return with_size(scores, -1, in[first + 2].shape()[-1]);
}

struct AttendGradient : OnFloats {
  static constexpr std::string_view name = "attend_gradient";
  static constexpr Arity arity{4, 5};
  static constexpr bool batches_leading_axes = true;
  static constexpr bool any_rank = true;
  using Params = AttendParams;
  static std::vector<Shape> shapes(Inputs in, const Params&) {
    const Arrays x = arrays_of(in);
    if (std::ranges::all_of(x, [](const NDArray& input) { return input.rank() >= 0; }))
      agreed_shape("a gradient", in[0].shape(), "a result", attended_shape(in, 1));
    return {in[1].shape(), in[2].shape(), in[3].shape()};
  }
  static constexpr Saves saves{.inputs = InputSet::all()};
  static void gradients(Backward& backward, const Params& p) {
    backward.add_gradients_of([&](const Arrays& x) { return attention_gradients(x, p); });
  }
};

struct Attend : OnFloats {
  static constexpr std::string_view name = "attend";
  static constexpr Arity arity{3, 4};
  static constexpr bool batches_leading_axes = true;
  using Params = AttendParams;
  static Shape shape(Inputs in, const Params&) { return attended_shape(in, 0); }
  static constexpr Saves saves{.inputs = InputSet::all()};
  static void gradients(Backward& backward, const Params& p) {
    const bool biased = backward.num_inputs() > 3;
    // The gradient of a bias is as large as the scores anyway.
    if (biased && backward.needs(3)) return backward.add_gradients_of([&](const Arrays& x) { return attended(x, p); });
    PoolVector<Operand> operands{backward.upstream(0)};
    for (int i = 0; i < backward.num_inputs(); ++i) operands.emplace_back(backward.input(i));
    Arrays found = dispatch_all(op_of<AttendGradient>(), operands, &p);
    for (int i = 0; i < 3; ++i) backward.add(i, std::move(nth(found, i)));
  }
};

struct AttentionParams {
  bool causal = false;
  std::optional<double> scale;
  std::optional<std::int64_t> heads;
  double dropout = 0;
  void fields(Fields& field) {
    field("causal", causal);
    field("scale", scale);
    field("heads", heads);
  }
};

/// With `Drops`, a generator's state comes before the query.
template <bool Drops> struct Attention : OnFloats {
  static constexpr std::string_view name = Drops ? "random_attention" : "attention";
  static constexpr Traits traits{.random = Drops};
  static constexpr int first = Drops ? 1 : 0;
  static constexpr Arity arity{first + 3, first + 4};
  static constexpr InputSet promoted{7U << first};
  struct Params : AttentionParams {
    void fields(Fields& field) {
      AttentionParams::fields(field);
      if (Drops) field("dropout", dropout);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    if (Drops) RandomBernoulli::shape(in, {p.dropout, {}});
    Shape scores = scores_shape(in, first), result = with_size(scores, -1, in[first + 2].shape()[-1]);
    if (p.heads) {
      for (const std::int64_t features : {in[first].shape()[-1], result[-1]}) {
        if (*p.heads < 1 || (features != unknown_size && features % *p.heads != 0))
          refuse("heads is {}, and must divide the {} features", *p.heads, features);
      }
      scores = joined(sub_shape(scores, 0, scores.rank() - 2), {*p.heads, scores[-2], scores[-1]});
    }
    if (in.size() > first + 3) {
      const NDArray& mask = in[first + 3];
      if (is_integer(mask.dtype()) || is_complex(mask.dtype()))
        refuse("the mask is {}, and must be boolean or floating", mask.dtype());
      if (!broadcasts_to(mask.shape(), scores))
        refuse("cannot broadcast a mask of {} to scores of {}", mask.shape(), scores);
    }
    return result;
  }
  static NDArray compose(Inputs in, const Params& p) {
    const Shape result = shape(in, p), leading = sub_shape(result, 0, result.rank() - 2);
    Arrays x = arrays_of(in, first);
    for (std::size_t i = 0; i < 3; ++i) {
      const std::int64_t positions = x[i].shape()[-2], features = x[i].shape()[-1];
      x[i] = broadcast_to(x[i], joined(leading, {positions, features}));
      if (p.heads) x[i] = swapaxes(reshape(x[i], joined(leading, {positions, *p.heads, features / *p.heads})), -3, -2);
    }
    const DType dtype = x[0].dtype();
    if (x.size() > 3) {
      const NDArray bias =
          x[3].dtype() == DType::boolean ? where(x[3], zeros({}, dtype), hidden_score) : in_dtype(x[3], dtype);
      x[3] = broadcast_to(bias, with_size(x[0].shape(), -1, x[1].shape()[-2]));
    }
    const auto features = static_cast<double>(std::max<std::int64_t>(x[0].shape()[-1], 1));
    const AttendParams attend{p.scale.value_or(1 / std::sqrt(features)), p.causal};
    const NDArray y =
        Drops ? masked_matmul(apply_with<RandomDropout>({p.dropout}, in[0], attention_weights(x, attend)), x[2])
              : dispatch(op_of<Attend>(), operands_of(x), &attend);
    return p.heads ? reshape(swapaxes(y, -3, -2), result) : y;
  }
};

using AttentionOps = OpList<MaskedMatMul, Attend, AttendGradient, Attention<false>, Attention<true>>;

/// A key or a value with each of its heads once for each head of the query that it serves.
inline NDArray with_shared_heads(const NDArray& x, const AttentionOptions& o) {
  const std::int64_t key_heads = *o.key_heads, features = feature_count(x);
  if (!o.heads || key_heads < 1 || *o.heads < 1 || *o.heads % key_heads != 0 || features % key_heads != 0)
    refuse("key_heads is {}, and must divide both heads and the {} features", key_heads, features);
  const NDArray columns = reshape(arange(features), {key_heads, 1, features / key_heads});
  return take(x, flatten(broadcast_to(columns, {key_heads, *o.heads / key_heads, features / key_heads})), -1);
}

/// The mask with the keys hidden that lie after each query.
inline NDArray with_later_keys_hidden(const NDArray& query, const NDArray& key, const AttentionOptions& o) {
  for (const NDArray* x : {&query, &key}) feature_count(*x);
  const NDArray visible =
      expand_dims(row_positions(query, o.query_offset, o.heads ? 1 : 0), -1) >= row_positions(key, 0);
  if (!o.mask.defined()) return visible;
  if (is_integer(o.mask.dtype())) refuse("the mask is {}, and must be boolean or floating", o.mask.dtype());
  return o.mask.dtype() == DType::boolean ? visible & o.mask : where(visible, o.mask, hidden_score);
}

}  // namespace detail::ops

/// softmax(query · keyᵀ · scale) · value, for arrays [..., positions, features] whose leading axes broadcast.
inline NDArray attention(const NDArray& query, const NDArray& key, const NDArray& value,
                         const AttentionOptions& options = {}) {
  const bool is_offset = options.causal && (options.query_offset.number != 0 || options.query_offset.array.defined());
  if (is_offset || options.key_heads) {
    return detail::on_behalf_of("attention", [&] {
      using namespace detail::ops;
      const AttentionOptions plain{is_offset ? with_later_keys_hidden(query, key, options) : options.mask,
                                   options.causal && !is_offset, options.scale, options.heads, options.dropout};
      if (!options.key_heads || options.key_heads == options.heads) return attention(query, key, value, plain);
      return attention(query, with_shared_heads(key, options), with_shared_heads(value, options), plain);
    });
  }
  const detail::ops::AttentionParams p{options.causal, options.scale, options.heads, options.dropout};
  if (options.dropout == 0)
    return detail::ops::apply_present<detail::ops::Attention<false>>({p}, {&query, &key, &value}, {&options.mask});
  return detail::on_behalf_of("attention", [&] {
    const NDArray state = detail::ops::draw_state_beside(std::array{query, key, value, options.mask});
    return detail::ops::apply_present<detail::ops::Attention<true>>({p}, {&state, &query, &key, &value},
                                                                    {&options.mask});
  });
}

}  // namespace ndtape
