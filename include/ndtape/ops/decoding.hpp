#pragma once

// What a decoder needs to go on from a cache, one token at a time.

#include <cmath>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <vector>

#include "ndtape/core/signed_indexing.hpp"
#include "ndtape/dispatch/symbol.hpp"
#include "ndtape/ops/indexing.hpp"
#include "ndtape/ops/ops.hpp"
#include "ndtape/ops/require.hpp"
#include "ndtape/ops/sorting.hpp"

namespace ndtape {

/// The position of a sequence's first element: a number, or an integer array that graphs and compiled functions read at
/// each run. An array of [N] has one for each sequence of a batch.
struct Offset {
  template <class T>
    requires std::is_integral_v<T>
  Offset(T position) : number(detail::clamped(position)) {}
  Offset(NDArray positions) : array(std::move(positions)) {}

  std::int64_t number = 0;
  NDArray array;
};

struct RotaryOptions {
  /// Cuts the features into so many heads, and turns each alike.
  std::int64_t heads = 1;
  Offset offset = 0;
  /// Of n features, pair i turns by base^(-2i / n) at each position.
  double base = 10000;
  /// Whether a pair is two neighbours, and not one feature from each half.
  bool interleaved = false;
  /// How many of the first features of each head turn; by default all.
  std::optional<std::int64_t> features = {};
};

namespace random {

struct CategoricalOptions {
  /// Divides the logits. At 0 the largest is chosen.
  double temperature = 1;
  /// Keeps only so many of the likeliest classes, and any that tie with the last of them.
  std::optional<std::int64_t> top_k = {};
  /// Then keeps the fewest of the likeliest whose probabilities add up to this, and any that tie.
  std::optional<double> top_p = {};
};

}  // namespace random

namespace detail::ops {

inline std::int64_t feature_count(const NDArray& x) {
  if (x.rank() < 2) refuse("an array of {} must be [..., positions, features]", static_shape(x));
  return x.shape()[-1];
}

/// The position of each row of `x` [..., positions, features], with `inner` axes of size 1 after any of the offset's.
inline NDArray row_positions(const NDArray& x, const Offset& offset, int inner = 0) {
  const std::int64_t count = static_shape(x)[-2];
  const NDArray rows = count != unknown_size
                           ? arange(count)
                           : cumsum(ones(shape_of(x)(range(-2, -1)), DType::int64), 0, {.exclusive = true});
  if (offset.number < 0) refuse("the offset is {}, and must be 0 or more", offset.number);
  if (!offset.array.defined()) return rows + offset.number;
  if (!is_integer(offset.array.dtype())) refuse("the offset is {}, and must be an integer", offset.array.dtype());
  if (!broadcasts_to(static_shape(offset.array), sub_shape(static_shape(x), 0, x.rank() - 2)))
    refuse("offsets of {} do not fit the batch of {}", static_shape(offset.array), static_shape(x));
  NDArray first = offset.array.astype(DType::int64);
  for (int i = 0; i <= inner && offset.array.rank() > 0; ++i) first = expand_dims(first, -1);
  return rows + first;
}

inline NDArray categorical(const NDArray& logits, const random::CategoricalOptions& o, FunctionRef<NDArray()> state) {
  require_defined(unnamed, logits, "the array of logits");
  if (logits.rank() < 1 || !is_floating(logits.dtype()))
    refuse("the logits are {} {}, and must be floating with a last axis", logits.dtype(), static_shape(logits));
  if (!(o.temperature >= 0) || std::isinf(o.temperature))
    refuse("temperature is {}, and must be finite and 0 or more", o.temperature);
  if (o.top_k && *o.top_k < 1) refuse("top_k is {}, and must be 1 or more", *o.top_k);
  if (o.top_p && !(*o.top_p > 0 && *o.top_p <= 1)) refuse("top_p is {}, and must be above 0 and at most 1", *o.top_p);
  const NDArray wide = stop_gradient(logits).astype(DType::float64), top = max(wide, -1, {.keepdims = true});
  const NDArray x = wide - provided(isfinite(top), "a row of logits holds NaN or infinity, or no finite number", top);
  if (o.temperature == 0) return argmax(x, -1);
  NDArray weights = exp(x / o.temperature);
  if (o.top_k && *o.top_k < logits.shape()[-1])
    weights = where(x >= min(topk(x, *o.top_k).values, -1, {.keepdims = true}), weights, 0);
  if (o.top_p && *o.top_p < 1) {
    const NDArray sorted = sort(weights, -1, {.descending = true});
    const NDArray needed = cumsum(sorted, -1, {.exclusive = true}) < sum(sorted, -1, {.keepdims = true}) * *o.top_p;
    weights = where(weights >= min(where(needed, sorted, 1), -1, {.keepdims = true}), weights, 0);
  }
  Shape rows;
  for (int axis = 0; axis + 1 < logits.rank(); ++axis) rows.push_back(logits.shape()[axis]);
  const NDArray totals = cumsum(weights, -1),
                draws = apply_with<RandomUniform>({{.dtype = DType::float64}, rows}, state());
  return argmax((totals > expand_dims(draws * totals(ellipsis, -1), -1)) & (weights > 0), -1);
}

}  // namespace detail::ops

/// Rotary position embedding of `x` [..., positions, features], after Su and others (2021).
inline NDArray rotary(const NDArray& x, const RotaryOptions& options = {}) {
  using namespace detail;
  return on_behalf_of("rotary", [&] {
    require_defined(unnamed, x);
    const std::int64_t all_features = ops::feature_count(x);
    if (!is_floating(x.dtype())) refuse("it is not defined for {}", x.dtype());
    if (options.heads < 1 || all_features % options.heads != 0)
      refuse("heads is {}, and must divide the {} features", options.heads, all_features);
    const std::int64_t width = all_features / options.heads, turned = options.features.value_or(width);
    if (turned < 2 || turned % 2 != 0 || turned > width)
      refuse("{} of a head's {} features are to turn, which is no even number within them", turned, width);
    if (!(options.base > 0)) refuse("base is {}, and must be above 0", options.base);
    // Each feature has a partner and a signed rate, so that no axis has to be cut and sizes may stay free.
    std::vector<std::int64_t> partners, places;
    std::vector<double> rates;
    for (std::int64_t i = 0, half = turned / 2; i < width; ++i) {
      const auto pair = static_cast<double>(options.interleaved ? i / 2 : i % half);
      const bool is_first = options.interleaved ? i % 2 == 0 : i < half;
      rates.push_back(i < turned ? (is_first ? -1 : 1) * std::pow(options.base, -pair / static_cast<double>(half)) : 0);
    }
    for (std::int64_t i = 0; i < all_features; ++i) {
      const std::int64_t place = places.emplace_back(i % width), step = options.interleaved ? 1 : turned / 2;
      partners.push_back(place >= turned ? i : std::signbit(nth(rates, place)) ? i + step : i - step);
    }
    const NDArray angles = expand_dims(ops::row_positions(x, options.offset), -1) * array(rates);
    const NDArray wide = ops::at_least_float32(x);
    const auto table = [&](const NDArray& values) { return take(values.astype(wide.dtype()), array(places), -1); };
    return ops::in_dtype(wide * table(cos(angles)) + take(wide, array(partners), -1) * table(sin(angles)), x.dtype());
  });
}

namespace random {

/// For each row of `logits` [..., classes], an int64 class that is drawn with the probabilities of their softmax.
inline NDArray categorical(const NDArray& logits, const CategoricalOptions& options = {}) {
  return detail::on_behalf_of("categorical", [&] {
    return detail::ops::categorical(logits, options, [&] { return detail::ops::draw_state_beside({&logits, 1}); });
  });
}
/// The same from a generator of your own.
inline NDArray categorical(Generator& generator, const NDArray& logits, const CategoricalOptions& options = {}) {
  return detail::on_behalf_of("categorical", [&] {
    if (detail::symbol_of(logits) != nullptr) detail::refuse("a graph draws from the default generator");
    return detail::ops::categorical(logits, options, [&] { return next_state(generator); });
  });
}

}  // namespace random
}  // namespace ndtape
