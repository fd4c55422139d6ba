// Attention, and the layers that decoders put around it.

#include "ndtape/ops/attention.hpp"

#include <cmath>

#include "exchange/onnx/attention.hpp"
#include "exchange/onnx/importer.hpp"
#include "ndtape/ops/network_activations.hpp"
#include "ndtape/ops/rearranging.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

double default_scale(int64_t features) { return 1 / std::sqrt(static_cast<double>(features)); }

/// The softmax of each row, and zeros for one that sees no key.
NDArray weights_of(const NDArray& scores) {
  const NDArray blind = all(scores == unseen, -1, {.keepdims = true});
  return where(blind, 0, softmax(where(blind, 0, scores)));
}

/// How many keys before and after its own position a query sees; -1 for all.
struct Reach {
  int64_t before, after;
};

/// What Attention adds to its scores; undefined for nothing.
NDArray attention_bias(const SourceNode& n, DType dtype, Reach reach, int64_t queries, int64_t keys) {
  const bool is_bounded = reach.before >= 0 || reach.after >= 0;
  if (!n.has(3) && !n.has(6) && !is_bounded) return {};
  NDArray bias = zeros({}, dtype);
  if (n.has(3)) {
    bias = n[3].dtype() == DType::boolean ? where(n[3], bias, unseen) : in_dtype(n[3], dtype);
    const Ints nothing = Ints::filled(SourceNode::rank(bias), 0);
    const int64_t missing = nothing.empty() ? 0 : keys - SourceNode::size(bias, -1);
    if (missing > 0 && (n.version >= 24 || missing != keys - 1))
      bias = pad(bias, nothing, ops::with_size(nothing, -1, missing), {.value = unseen});
  }
  if (n.has(6)) bias = where(arange(keys) < along(n[6], 0, 4), bias, unseen);
  if (!is_bounded) return bias;
  // The queries follow the past, or else are the last of the keys that are not padding.
  const NDArray first = n.has(4)   ? full({}, SourceNode::size(n[4], 2))
                        : n.has(6) ? along(n[6], 0, 4) - queries
                                   : full({}, int64_t{0});
  const NDArray ahead = arange(keys) - (expand_dims(arange(queries), 1) + first);
  if (reach.after >= 0) bias = where(ahead <= reach.after, bias, unseen);
  return reach.before >= 0 ? where(ahead >= -reach.before, bias, unseen) : bias;
}

Arrays map_attention(SourceNode& n) {
  Reach reach{n.attrs.integer("left_window_size", -1), n.attrs.integer("right_window_size", -1)};
  if (std::min(reach.before, reach.after) < -1) refuse("a window's size must be -1 or more");
  if (n.attrs.flag("is_causal", false)) reach.after = 0;
  const bool has_scale = n.attrs.has("scale");
  const int64_t query_heads = n.attrs.integer("q_num_heads", 0), key_heads = n.attrs.integer("kv_num_heads", 0);
  const int64_t stage = n.attrs.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) unsupported("qk_matmul_output_mode {}", stage);
  const double softcap = n.attrs.real("softcap", 0), given_scale = n.attrs.real("scale", 1);
  const DType dtype = n[0].dtype();
  const DType wide =
      promote_types(promote_types(dtype, DType::float32), dtype_attribute(n, "softmax_precision", dtype));
  n.expected = {{ranked(n[0].rank()), dtype}, {ranked(4), dtype}, {ranked(4), n[2].dtype()}, {ranked(4), dtype}};
  const NDArray query = in_dtype(by_heads(n[0], query_heads), wide);
  NDArray key = by_heads(n[1], key_heads), value = by_heads(n[2], key_heads);
  if (n.has(4) || n.has(5)) {
    key = concat({n[4], key}, 2);
    value = concat({n[5], value}, 2);
  }
  const Shape& q = SourceNode::shape(query);
  const NDArray keys = for_each_head(in_dtype(key, wide), q[1]), values = for_each_head(in_dtype(value, wide), q[1]);
  const double scale = has_scale ? given_scale : default_scale(q[3]);
  const NDArray bias = attention_bias(n, wide, reach, q[2], SourceNode::size(key, 2));
  const auto scores_at = [&](int64_t last) {
    // A key that no query sees must not reach the queries' gradient either.
    const bool is_masked = last >= 2 && bias.defined();
    const NDArray seen = is_masked ? broadcast_to(bias != unseen, {q[0], q[1], q[2], key.shape()[2]}) : NDArray();
    NDArray scores =
        matmul(query * scale, swapaxes(is_masked ? where(expand_dims(any(seen, 2), 3), keys, 0) : keys, 2, 3));
    if (last >= 1 && softcap > 0) scores = tanh(scores / softcap) * softcap;
    if (is_masked) scores = where(seen, scores + bias, unseen);
    return last == 3 ? weights_of(scores) : scores;
  };
  NDArray y =
      softcap > 0 ? weighted_by(scores_at(2), values) : attention(query, keys, values, {.mask = bias, .scale = scale});
  if (n[0].rank() == 3) y = reshape(swapaxes(y, 1, 2), {q[0], q[2], q[1] * SourceNode::size(value, 3)});
  return {in_dtype(y, dtype), key, value, n.outputs < 4 ? NDArray() : in_dtype(scores_at(stage), dtype)};
}

Arrays map_rotary_embedding(SourceNode& n) {
  const bool interleaved = n.attrs.flag("interleaved", false);
  const int64_t heads = n.attrs.integer("num_heads", 0), given = n.attrs.integer("rotary_embedding_dim", 0);
  expect_input_shape(n);
  const NDArray x = by_heads(n[0], heads);
  const int64_t width = bounded("rotary_embedding_dim", given != 0 ? given : SourceNode::size(x, 3));
  const auto table = [&](int input) { return expand_dims(n.has(3) ? take(n[input], n[3], 0) : n[input], 1); };
  const NDArray y = rotated(x, table(1), table(2), width, interleaved);
  return {n[0].rank() == 4 ? y : reshape(swapaxes(y, 1, 2), n[0].shape())};
}

Arrays map_linear_attention(SourceNode& n) {
  const int rule = n.attrs.choice("update_rule", {"linear", "gated", "delta", "gated_delta"}, "gated_delta");
  const bool gated = rule % 2 == 1, corrects = rule >= 2;
  const int64_t query_heads = bounded("q_num_heads", n.attrs.integer("q_num_heads"), 1);
  const int64_t key_heads = bounded("kv_num_heads", n.attrs.integer("kv_num_heads"), 1);
  const int64_t value_heads = bounded("v_num_heads", n.attrs.integer("v_num_heads", 0));
  const int64_t heads = value_heads > 0 ? value_heads : key_heads, output_heads = std::max(query_heads, heads);
  const double scale = n.attrs.real("scale", 0);
  // It is only a hint for speed.
  n.attrs.ignore({"chunk_size"});
  const DType dtype = n[0].dtype(), state_dtype = n.has(3) ? n[3].dtype() : dtype;
  n.expected = {{ranked(3), dtype}, {ranked(4), state_dtype}, {ranked(5), state_dtype}};
  // The steps are unrolled, so only a run takes them.
  const Shape x = n.known(0).shape();
  const DType wide = promote_types(dtype, DType::float32);
  const auto unpacked = [&](int input, int64_t count) { return in_dtype(by_heads(n[input], count), wide); };
  const NDArray query = for_each_head(unpacked(0, query_heads), output_heads);
  const NDArray key = for_each_head(unpacked(1, key_heads), heads), value = unpacked(2, heads);
  const NDArray decay = gated ? exp(unpacked(4, heads)) : NDArray();
  const NDArray rate = corrects ? unpacked(5, SourceNode::size(n[5], -1)) : NDArray();
  const int64_t width = SourceNode::size(key, 3), value_width = SourceNode::size(value, 3);
  NDArray state = n.has(3) ? in_dtype(n[3], wide) : zeros({x[0], heads, width, value_width}, wide);
  const Shape row{x[0], 1, element_count({output_heads, value_width})};
  Arrays rows{zeros(ops::with_size(row, 1, 0), wide)}, states{zeros({x[0], 0, heads, width, value_width}, wide)};
  for (int64_t t = 0; t < x[1]; ++t) {
    const auto now = [&](const NDArray& y) { return ops::narrow(y, 2, t, 1); };
    if (gated) state = state * swapaxes(now(decay), 2, 3);
    const NDArray written = corrects ? now(rate) * (now(value) - matmul(now(key), state)) : now(value);
    state = state + swapaxes(now(key), 2, 3) * written;
    rows.push_back(reshape(matmul(reshape(now(query), {x[0], heads, output_heads / heads, width}), state), row));
    if (n.outputs > 2) states.push_back(expand_dims(state, 1));
  }
  const NDArray y = concat(rows, 1) * (scale != 0 ? scale : default_scale(width));
  return {in_dtype(y, dtype), in_dtype(state, state_dtype), in_dtype(concat(states, 1), state_dtype)};
}

Arrays map_causal_conv(SourceNode& n) {
  const bool activates = n.attrs.choice("activation", {"none", "silu", "swish"}, "none") != 0;
  const int64_t dilation = bounded("dilation", n.attrs.integer("dilation", 1), 1);
  n.expected = {n[0], {ranked(3), n[0].dtype()}};
  const Shape& weight = shape_of_rank(n, 1, 3);
  const int64_t history = (bounded("the kernel", weight[2], 1) - 1) * dilation;
  const NDArray x = n.has(3) ? concat({n[3], n[0]}, 2) : pad(n[0], {0, 0, history}, {0, 0, 0});
  // With one more step, the kernel fits an input that has none.
  const ConvOptions options{.padding = Padding::sides(0, 1), .dilation = dilation, .groups = weight[0]};
  const NDArray y = conv1d(x, n[1], n.optional(2), options)(ellipsis, range(0, -1));
  return {activates ? silu(y) : y, x(ellipsis, history > 0 ? range(-history, none) : range(0, 0))};
}

}  // namespace

NDArray by_heads(const NDArray& x, int64_t heads) {
  if (SourceNode::rank(x) == 4) return x;
  if (x.rank() != 3) refuse("an input has shape {}, and must have 3 or 4 axes", x.shape());
  const Shape& shape = SourceNode::shape(x);
  return swapaxes(reshape(x, {shape[0], shape[1], heads, shape[2] / bounded("the number of heads", heads, 1)}), 1, 2);
}

NDArray for_each_head(const NDArray& x, int64_t heads) {
  const int64_t own = bounded("the number of heads", SourceNode::size(x, 1), 1);
  if (heads % own != 0) refuse("{} heads cannot be shared among {}", own, heads);
  return heads == own ? x : repeat(x, heads / own, 1);
}

NDArray weighted_by(const NDArray& scores, const NDArray& values) {
  const auto featureless = [&](const NDArray& x) {
    return zeros_like(sum(stop_gradient(x), -1, {.keepdims = true}), scores.dtype());
  };
  return attention(featureless(scores), featureless(values), in_dtype(values, scores.dtype()), {.mask = scores});
}

NDArray rotated(const NDArray& x, const NDArray& cosines, const NDArray& sines, int64_t width, bool interleaved) {
  const NDArray a = x(ellipsis, interleaved ? range(0, width, 2) : range(0, width / 2));
  const NDArray b = x(ellipsis, interleaved ? range(1, width, 2) : range(width / 2, width));
  const NDArray turned = stack({cosines * a - sines * b, sines * a + cosines * b}, interleaved ? -1 : -2);
  return concat({reshape(turned, ops::with_size(SourceNode::shape(x), 3, width)), x(ellipsis, range(width, none))}, 3);
}

Values map_flex_attention(Importer& importer, Step& step) {
  if (step.inputs.size() != 3) refuse("it has {} inputs, not 3", step.inputs.size());
  for (const Value& input : step.inputs) {
    const NDArray& x = input.array;
    if (input.element || !x.defined() || x.rank() != 4 || x.shape()[1] == unknown_size || x.shape()[3] == unknown_size)
      unsupported("an input whose heads and features are not known at import");
  }
  const NDArray query = widened_half(step.inputs[0].array);
  const DType dtype = step.inputs[0].array.dtype();
  const int64_t code = step.attrs.integer("softmax_precision", 0), heads = query.shape()[1];
  const auto modified = [&](std::string_view attribute, const NDArray& x) {
    if (!step.attrs.has(attribute)) return x;
    const Value argument{code == 0 ? x : in_dtype(x, dtype_of_code(code))};
    const Values results = importer.call(step, Importer::subgraph(step, attribute), {argument});
    if (results.size() != 1 || results[0].element || !results[0].array.defined())
      refuse("{} must give one tensor", attribute);
    return widened_half(results[0].array);
  };
  const double scale = step.attrs.real("scale", default_scale(query.shape()[3]));
  const NDArray keys = for_each_head(step.inputs[1].array, heads), values = for_each_head(step.inputs[2].array, heads);
  const NDArray scores = modified("score_mod", matmul(query * scale, swapaxes(keys, 2, 3)));
  return {{in_dtype(step.attrs.has("prob_mod") ? matmul(modified("prob_mod", weights_of(scores)), values)
                                               : weighted_by(scores, values),
                    dtype)}};
}

Family attention_mappings() {
  return {
      {"Attention", map_attention},
      {"CausalConvWithState", rounded_once<map_causal_conv>},
      {"LinearAttention", map_linear_attention},
      {"RotaryEmbedding", rounded_once<map_rotary_embedding>},
  };
}

}  // namespace ndtape::detail::importing::onnx
