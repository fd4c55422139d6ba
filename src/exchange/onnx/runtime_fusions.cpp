// The ops of the domain com.microsoft into which ONNX Runtime's optimiser fuses standard ones, but for attention.

#include "exchange/onnx/mappings.hpp"
#include "formats/names.hpp"
#include "ndtape/ops/network_activations.hpp"
#include "ndtape/ops/normalization.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

NDArray plus_input(const NDArray& x, const SourceNode& n, int input) { return n.has(input) ? x + n[input] : x; }

/// `x` after the standard op of this name, which has these attributes.
NDArray activated(const NDArray& x, std::string_view name, std::vector<Attribute> settings) {
  if (name.empty()) return x;
  if (name == "Clip" && settings.size() == 2) return clip(x, settings[0].real, settings[1].real);
  constexpr std::string_view known[] = {"Elu",     "HardSigmoid", "HardSwish", "LeakyRelu", "Relu",           "Selu",
                                        "Sigmoid", "Softplus",    "Softsign",  "Tanh",      "ThresholdedRelu"};
  if (std::ranges::count(known, name) == 0) unsupported("the activation {}", shown(name));
  Attributes attributes(std::move(settings));
  SourceNode node(name, newest_opset, attributes, {x}, 1);
  return find_mapping(name)(node)[0];
}

Arrays map_fused_conv(SourceNode& n) {
  const std::string_view activation = n.attrs.text("activation", "");
  std::vector<Attribute> settings;
  for (const float value : n.attrs.reals("activation_params"))
    settings.push_back({.name = settings.empty() ? "alpha" : "beta", .kind = Attribute::Kind::real, .real = value});
  expect_input_rank(n);
  return {activated(plus_input(map_as(n, "Conv", {n[0], n[1], n.optional(2)}), n, 3), activation, settings)};
}

Arrays map_fused_gemm(SourceNode& n) {
  const std::string_view activation = n.attrs.text("activation", "");
  std::vector<Attribute> settings;
  for (const std::string_view name : {"activation_alpha", "activation_beta", "activation_gamma"}) {
    if (n.attrs.has(name))
      settings.push_back(
          {.name = name.substr(name.find('_') + 1), .kind = Attribute::Kind::real, .real = n.attrs.real(name)});
  }
  return {activated(map_as(n, "Gemm", n.inputs), activation, settings)};
}

Arrays map_fused_matmul(SourceNode& n) {
  const double alpha = n.attrs.real("alpha", 1);
  const bool flags[2][2] = {{n.attrs.flag("transBatchA", false), n.attrs.flag("transA", false)},
                            {n.attrs.flag("transBatchB", false), n.attrs.flag("transB", false)}};
  const auto factor = [&](int input) {
    const NDArray x = flags[input][0] ? moveaxis(n[input], 0, -2) : n[input];
    return flags[input][1] && SourceNode::rank(x) > 1 ? swapaxes(x, -2, -1) : x;
  };
  const NDArray y = matmul(factor(0), factor(1));
  return {alpha == 1 ? y : y * alpha};
}

template <bool Approximate> Arrays map_gelu(SourceNode& n) { return {gelu(plus_input(n[0], n, 1), {Approximate})}; }

Arrays map_quick_gelu(SourceNode& n) { return {n[0] * sigmoid(n[0] * n.attrs.real("alpha", 1.702))}; }

template <bool Centered> Arrays map_skip_layer_norm(SourceNode& n) {
  const double epsilon = n.attrs.real("epsilon", 1e-12);
  const NDArray x = plus_input(n[0] + n[1], n, Centered ? 4 : 3);
  const NDArray y = Centered ? layer_norm(x, n[2], n.optional(3), {-1, epsilon}) : rms_norm(x, n[2], {-1, epsilon});
  if (n.outputs < 2) return {y};
  const NDArray centre = mean(x, -1, {.keepdims = true});
  return {y, centre, 1 / sqrt(mean(square(Centered ? x - centre : x), -1, {.keepdims = true}) + epsilon), x};
}

/// From the ids of words and segments, their tables and that of positions, a weight, a bias and a mask.
Arrays embedded_and_normalized(SourceNode& n, const Arrays& tables, const NDArray& given_positions) {
  const double epsilon = n.attrs.real("epsilon", 1e-12);
  n.attrs.ignore({"mask_index_type"});
  const NDArray positions =
      given_positions.defined() ? given_positions : cumsum(ones_like(n[0]), 1, {.exclusive = true});
  NDArray x = take(tables[0], n[0], 0) + take(tables[1], positions, 0);
  if (n.has(1)) x = x + take(tables[2], n[1], 0);
  const NDArray lengths = sum(n.has(7) ? n[7] == 1 : zeros_like(n[0], DType::boolean), 1).astype(DType::int32);
  return {layer_norm(x, tables[3], tables[4], {-1, epsilon}), lengths, x};
}

Arrays map_embed_layer_norm(SourceNode& n) {
  return embedded_and_normalized(n, {n[2], n[3], n.optional(4), n[5], n[6]}, n.optional(8));
}

Arrays map_quantized_embed_layer_norm(SourceNode& n) {
  n.expected = {{ranked(3), DType::float32}, {ranked(1), DType::int32}};
  n.attrs.ignore({"epsilon", "mask_index_type"});
  Arrays tables;
  for (int i = 2; i < 7; ++i)
    tables.push_back(n.has(i) ? (n[i].astype(DType::float32) - n[i + 11]) * n[i + 6] : NDArray());
  return embedded_and_normalized(n, tables, {});
}

}  // namespace

Family runtime_fusion_mappings() {
  return {
      {"com.microsoft.BiasGelu", rounded_once<map_gelu<false>>},
      {"com.microsoft.EmbedLayerNormalization", rounded_once<map_embed_layer_norm, 2>},
      {"com.microsoft.FastGelu", rounded_once<map_gelu<true>>},
      {"com.microsoft.FusedConv", rounded_once<map_fused_conv>},
      {"com.microsoft.FusedGemm", rounded_once<map_fused_gemm>},
      {"com.microsoft.FusedMatMul", rounded_once<map_fused_matmul>},
      {"com.microsoft.Gelu", map_gelu<false>},
      {"com.microsoft.QEmbedLayerNormalization", map_quantized_embed_layer_norm},
      {"com.microsoft.QuickGelu", rounded_once<map_quick_gelu>},
      {"com.microsoft.SkipLayerNormalization", rounded_once<map_skip_layer_norm<true>>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", rounded_once<map_skip_layer_norm<false>>},
  };
}

}  // namespace ndtape::detail::importing::onnx
