// Attention and rotary positions in the domain com.microsoft.

#include "exchange/onnx/attention.hpp"
#include "exchange/onnx/quantized.hpp"
#include "ndtape/ops/attention.hpp"
#include "ndtape/ops/padding.hpp"
#include "ndtape/ops/scatter.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

int64_t head_count(SourceNode& n, std::string_view name) { return bounded(name, n.attrs.integer(name), 1); }

std::optional<double> given_scale(SourceNode& n) {
  const double scale = n.attrs.real("scale", 0);
  return scale != 0 ? std::optional(scale) : none;
}

void require_off(SourceNode& n, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (n.attrs.integer(name, 0) > 0) unsupported("{}", name);
  }
}

NDArray side_by_side(const NDArray& x) {
  const Shape& shape = SourceNode::shape(x);
  return reshape(swapaxes(x, 1, 2), {shape[0], shape[2], element_count({shape[1], shape[3]})});
}

/// The attention of encoders, whose masks add a large negative number.
class MaskedAttention {
 public:
  explicit MaskedAttention(SourceNode& n)
      : heads_(head_count(n, "num_heads")),
        scale_(given_scale(n)),
        causal_(n.attrs.flag("unidirectional", false)),
        filter_(n.attrs.real("mask_filter_value", -10000)) {
    require_off(n, {"do_rotary", "past_present_share_buffer"});
    n.attrs.ignore({"rotary_embedding_dim"});
  }

  /// The result, and if the cache is wanted all keys and values by heads. The others may be undefined.
  Arrays operator()(Arrays x, const Arrays& past, const NDArray& mask, NDArray bias, bool gives_cache) const {
    const bool by_head = gives_cache || past[0].defined() || SourceNode::rank(x[1]) == 4;
    for (std::size_t i = 0; by_head && i < 3; ++i) {
      x[i] = by_heads(x[i], heads_);
      if (i > 0 && past[0].defined()) x[i] = concat({past[i - 1], x[i]}, 2);
    }
    if (mask.defined()) {
      const NDArray hidden = where(visible(mask, x[1]), zeros({}, x[0].dtype()), filter_);
      bias = bias.defined() ? bias + hidden : hidden;
    }
    const NDArray y = attention(x[0], x[1], x[2],
                                {.mask = bias,
                                 .causal = causal_,
                                 .scale = scale_,
                                 .heads = by_head ? none : std::optional(heads_),
                                 .query_offset = past[0].defined() ? SourceNode::size(past[0], 2) : 0});
    return {by_head ? side_by_side(y) : y, x[1], x[2]};
  }

 private:
  /// A vector holds where each sequence's keys end, and then perhaps where they start.
  static NDArray visible(const NDArray& mask, const NDArray& keys) {
    const int rank = SourceNode::rank(mask);
    if (rank == 2 || rank == 3) return expand_dims(mask > 0, rank == 2 ? Ints{1, 2} : Ints{1});
    if (rank != 1) unsupported("a mask of {} axes", rank);
    const int64_t batch = SourceNode::size(keys, 0), count = SourceNode::size(mask, 0);
    if (count != batch && count != 2 * batch) unsupported("a mask of cumulated lengths");
    const NDArray places = arange(SourceNode::size(keys, -2)), before_end = places < along(mask(range(0, batch)), 0, 4);
    return count == batch ? before_end : before_end & (places >= along(mask(range(batch, none)), 0, 4));
  }

  int64_t heads_;
  std::optional<double> scale_;
  bool causal_;
  double filter_;
};

/// For the ops that project their input themselves, and keep keys and values in one cache.
template <bool Quantized> Arrays map_projecting_attention(SourceNode& n) {
  const MaskedAttention attend(n);
  const std::vector<int64_t> widths = n.attrs.integers("qkv_hidden_sizes", {});
  const DType dtype = n[Quantized ? 3 : 0].dtype();
  n.expected = {{ranked(3), dtype}, {ranked(5), dtype}};
  NDArray x = Quantized ? in_dtype(rescaled(integer_product(n, 6, 1, 7), n[3] * n[4]), dtype) : matmul(n[0], n[1]);
  if (n.has(2)) x = x + n[2];
  if (!widths.empty() && widths.size() != 3) refuse("qkv_hidden_sizes has {} entries, not 3", widths.size());
  const Arrays parts = widths.empty()
                           ? split(x, 3, -1)
                           : split(x, {bounded("a size", widths[0]), widths[0] + bounded("a size", widths[1])}, -1);
  const NDArray past = n.optional(Quantized ? 8 : 4);
  const Arrays y = attend(parts, past.defined() ? Arrays{past(0), past(1)} : Arrays(2), n.optional(Quantized ? 5 : 3),
                          Quantized ? NDArray() : n.optional(5), n.outputs > 1);
  return {y[0], n.outputs > 1 ? stack({y[1], y[2]}) : NDArray()};
}

Arrays map_multi_head_attention(SourceNode& n) {
  const MaskedAttention attend(n);
  if (!n.has(2)) unsupported("packed keys and values");
  if (n.has(8) || n.has(9) || n.outputs > 3) unsupported("a shared cache, or scores as an output");
  n.expected = {{ranked(3), n[0].dtype()}, {ranked(4), n[0].dtype()}, {ranked(4), n[0].dtype()}};
  Arrays x{n[0], n[1], n[2]};
  if (n.has(3)) {
    const int64_t width = SourceNode::size(n[0], -1);
    const Arrays biases = split(n[3], {width, 2 * width});
    // Keys and values that come by heads have their biases already.
    for (std::size_t i = 0; i < 3; ++i) x[i] = SourceNode::rank(x[i]) == 3 ? x[i] + biases[i] : x[i];
  }
  return attend(x, {n.optional(6), n.has(6) ? n[7] : NDArray()}, n.optional(4), n.optional(5), n.outputs > 1);
}

/// By tables of [positions, pairs] and positions of [batch, steps].
NDArray rotated_at(const NDArray& x, const NDArray& positions, const NDArray& cosines, const NDArray& sines,
                   int64_t width, bool interleaved) {
  const auto rows = [&](const NDArray& table) {
    return expand_dims(take(table(all(), range(0, width / 2)), positions, 0), 1);
  };
  return rotated(x, rows(cosines), rows(sines), width, interleaved);
}

Arrays map_rotary_embedding(SourceNode& n) {
  const bool interleaved = n.attrs.flag("interleaved", false);
  const int64_t heads = n.attrs.integer("num_heads", 0),
                given = bounded("rotary_embedding_dim", n.attrs.integer("rotary_embedding_dim", 0));
  require_off(n, {"is_packed_batching"});
  if (n.attrs.real("scale", 1) != 1) unsupported("a scale");
  expect_input_shape(n);
  const int64_t width = given > 0 ? given : 2 * bounded("the tables' width", SourceNode::size(n[2], 1), 1);
  const NDArray x = by_heads(n[0], heads > 0 ? heads : SourceNode::size(n[0], -1) / width);
  // A single position is that of the first step.
  const NDArray positions = SourceNode::rank(n[1]) == 2 ? n[1] : reshape(n[1], {1, 1}) + arange(SourceNode::size(x, 2));
  const NDArray y = rotated_at(x, positions, n[2], n[3], width, interleaved);
  return {n[0].rank() == 4 ? y : side_by_side(y)};
}

Arrays map_group_query_attention(SourceNode& n) {
  const int64_t heads = head_count(n, "num_heads"), key_heads = head_count(n, "kv_num_heads");
  const int64_t window = n.attrs.integer("local_window_size", -1);
  const bool rotates = n.attrs.flag("do_rotary", false), interleaved = n.attrs.flag("rotary_interleaved", false);
  const std::optional<double> scale = given_scale(n);
  const double softcap = n.attrs.real("softcap", 0);
  require_off(n, {"smooth_softmax", "qk_output"});
  for (int input = 11; input < std::ssize(n.inputs); ++input) {
    if (n.has(input)) unsupported("sinks, norms or a quantised cache");
  }
  n.expected = {{ranked(3), n[0].dtype()}, {ranked(4), n[0].dtype()}, {ranked(4), n[0].dtype()}};
  const int64_t total = bounded("total_sequence_length", n.integer(6));
  Arrays x = n.has(1) ? Arrays{by_heads(n[0], heads), by_heads(n[1], key_heads), by_heads(n[2], key_heads)}
                      : split(by_heads(n[0], heads + 2 * key_heads), {heads, heads + key_heads}, 1);
  const int64_t steps = SourceNode::size(x[0], 2), length = std::max(total, n.has(3) ? SourceNode::size(n[3], 2) : 0);
  // Input 5 has each sequence's last position. A first prompt starts at 0, and may be padded after that.
  const NDArray ends = along(n[5].astype(DType::int64), 0, 2) + 1,
                first = steps == total ? zeros_like(ends) : ends - steps;
  const NDArray positions = ops::provided((first >= 0) & (ends <= length),
                                          "seqlens_k does not fit the steps and the cache", first + arange(steps));
  for (std::size_t i = 0; rotates && i < 2; ++i)
    x[i] = rotated_at(x[i], n.has(9) ? n[9] : positions, n[7], n[8], 2 * SourceNode::size(n[7], 1), interleaved);
  const NDArray places = arange(length);
  for (int i = 1; i < 3; ++i) {
    NDArray cache = zeros(ops::with_size(SourceNode::shape(x[i]), 2, length), x[i].dtype());
    if (n.has(3)) {
      const NDArray past = pad(n[i + 2], {0, 0, 0, 0}, {0, 0, length - SourceNode::size(n[i + 2], 2), 0});
      cache = where(expand_dims(places < first, {1, 3}), past, cache);
    }
    const NDArray step = expand_dims(places - first, {1, 3});
    x[i] = where((step >= 0) & (step < steps), take_along_axis(x[i], clip(step, 0, steps - 1), 2), cache);
  }
  const NDArray behind = expand_dims(positions, {1, 3}) - places;
  NDArray visible = (behind >= 0) & (places < expand_dims(ends, {1, 3}));
  if (window > 0) visible = visible & (behind < window);
  NDArray bias = zeros({}, x[0].dtype());
  if (n.has(10)) bias = pad(n[10], {0, 0, 0, 0}, {0, 0, 0, length - SourceNode::size(n[10], 3)});
  const NDArray keys = for_each_head(x[1], heads), values = for_each_head(x[2], heads);
  if (softcap <= 0)
    return {side_by_side(attention(x[0], keys, values, {.mask = where(visible, bias, unseen), .scale = scale})), x[1],
            x[2]};
  const double factor = scale.value_or(1 / std::sqrt(static_cast<double>(x[0].shape()[3]))) / softcap;
  const NDArray scores = tanh(matmul(x[0], swapaxes(keys, 2, 3)) * factor) * softcap + bias;
  return {side_by_side(weighted_by(where(visible, scores, unseen), values)), x[1], x[2]};
}

}  // namespace

Family runtime_attention_mappings() {
  return {
      {"com.microsoft.Attention", rounded_once<map_projecting_attention<false>>},
      {"com.microsoft.GroupQueryAttention", rounded_once<map_group_query_attention>},
      {"com.microsoft.MultiHeadAttention", rounded_once<map_multi_head_attention>},
      {"com.microsoft.QAttention", rounded_once<map_projecting_attention<true>, 3>},
      {"com.microsoft.RotaryEmbedding", rounded_once<map_rotary_embedding>},
  };
}

}  // namespace ndtape::detail::importing::onnx
