// Reductions, scans, sorting and products.

#include <algorithm>
#include <set>

#include "exchange/onnx_export/rules.hpp"
#include "ndtape/ops/quantized.hpp"

namespace ndtape::detail::exporting {
namespace {

using L = const Lowering&;

constexpr ReduceOptions kept{.keepdims = true};

NDArray reduced(L c, std::string_view type, const NDArray& x) {
  if (c.axes().empty()) return x;
  return c.model.emit(type, {x, constant_list(c.axes())}, {c.results[0].shape, x.dtype()},
                      {{"keepdims", c.flag("keepdims") ? 1 : 0}});
}

/// Input 0 in the dtype of the result. Sums and products of uint64 have the bits of those of int64.
NDArray terms(L c) {
  return c.model.cast(c[0], c.results[0].dtype == DType::uint64 ? DType::int64 : c.results[0].dtype);
}

NDArray without_kept_axes(L c, const NDArray& y) { return c.flag("keepdims") ? y : squeeze(y, c.axes()); }

NDArray reduced_count(L c) {
  NDArray count = scalar(int64_t{1});
  for (const int64_t axis : c.axes()) count = count * size_along(c[0], static_cast<int>(axis));
  return count.astype(c.results[0].dtype);
}

Lowered average(L c) {
  // Runtimes keep their own layout for images through this op.
  if (c[0].rank() == 4 && c.axes() == Ints{2, 3} && c[0].dtype() == DType::float32 && c[0].size() != 0)
    return without_kept_axes(
        c, c.model.emit("GlobalAveragePool", c.in, {joined(sub_shape(c[0].shape(), 0, 2), {1, 1}), DType::float32}));
  // The mean of nothing is NaN, and ONNX leaves it undefined.
  return is_known(reduced_count(c)) && c[0].size() == 0 ? reduced(c, "ReduceSum", terms(c)) / 0.0
                                                        : reduced(c, "ReduceMean", terms(c));
}

template <bool All> Lowered quantified(L c) {
  const NDArray against = (All ? c[0] == 0 : c[0] != 0).astype(DType::int64), count = reduced(c, "ReduceSum", against);
  return All ? count == 0 : count != 0;
}

/// Over several axes the position counts in C order.
template <bool Largest> Lowered position_of_extreme(L c) {
  const Ints axes = c.axes();
  const char* const type = Largest ? "ArgMax" : "ArgMin";
  if (axes.empty()) return zeros_like(c[0], DType::int64);
  if (axes.rank() == 1) return c.emit(type, c.in, {{"axis", axes[0]}, {"keepdims", c.flag("keepdims") ? 1 : 0}});
  NDArray x = c[0];
  for (int i = 0; i < axes.rank(); ++i) x = moveaxis(x, static_cast<int>(axes[i]) - i, -1);
  const NDArray rows = reshape_after(c.model, x, x.rank() - axes.rank(), {-1}),
                y = Largest ? argmax(rows, -1) : argmin(rows, -1);
  return c.flag("keepdims") ? expand_dims(y, axes) : y;
}

NDArray variance(L c) {
  const NDArray deviations = c[0] - mean(c[0], c.axes(), kept);
  return reduced(c, "ReduceSum", square(deviations)) / maximum(reduced_count(c) - c.real("correction"), 0);
}

/// The largest element, or 0 where that is not finite.
NDArray shift_of(L c) {
  const NDArray top = max(c[0], c.axes(), kept);
  return where(isfinite(top), top, 0);
}

NDArray log_of_sum(L c) {
  const NDArray shift = shift_of(c);
  return log(sum(exp(c[0] - shift), c.axes(), kept)) + shift;
}

template <bool Logarithm> Lowered normalised(L c) {
  if (c.axes().rank() == 1) return c.emit(Logarithm ? "LogSoftmax" : "Softmax", c.in, {{"axis", c.axes()[0]}});
  const NDArray x = c[0] - shift_of(c), total = sum(exp(x), c.axes(), kept);
  return Logarithm ? x - log(total) : exp(x) / total;
}

Lowered running_sum(L c) {
  const NDArray x = terms(c);
  return c.model.emit("CumSum", {x, scalar(int64_t{c.axis()})}, x,
                      {{"exclusive", c.flag("exclusive") ? 1 : 0}, {"reverse", c.flag("reverse") ? 1 : 0}});
}

/// By doubling: after each round an element holds the product of twice as many.
Lowered running_product(L c) {
  const int64_t count = c[0].shape()[c.axis()];
  if (count == unknown_size) refuse("the size of its axis is free");
  NDArray x = moveaxis(terms(c), c.axis(), 0);
  if (c.flag("reverse")) x = flip(x, 0);
  const auto shifted = [&](int64_t gap) { return concat({ones_like(x(range(0, gap))), x(range(0, count - gap))}); };
  if (c.flag("exclusive") && count > 0) x = shifted(1);
  for (int64_t gap = 1; gap < count; gap *= 2) x = x * shifted(gap);
  return moveaxis(c.flag("reverse") ? flip(x, 0) : x, 0, c.axis());
}

/// The values and their indices. Equal ones keep their order.
Arrays top(L c, int axis, const NDArray& count, bool largest) {
  const Shape& shape = c.results[0].shape;
  return c.model.emit_all("TopK", {c[0], reshape(count, {1})}, {{shape, c[0].dtype()}, {shape, DType::int64}},
                          {{"axis", axis}, {"largest", largest ? 1 : 0}});
}

template <int Output> Lowered sorted(L c) {
  return top(c, c.axis(), size_along(c[0], c.axis()), c.flag("descending"))[Output];
}

Lowered contraction(L c) {
  const std::string subscripts = c.text("subscripts");
  // ONNX has only small letters, and ONNX Runtime broadcasts less, so its op serves only where composing cannot.
  const bool is_fixed = std::ranges::all_of(c.in, [](const NDArray& x) { return is_concrete(x.shape()); });
  if (is_fixed || subscripts.find_first_not_of("abcdefghijklmnopqrstuvwxyz,.-> ") != std::string::npos) return {};
  // In ONNX an ellipsis stands for equally many axes everywhere.
  std::set<int64_t> spans;
  std::string_view terms = std::string_view(subscripts).substr(0, subscripts.find('-'));
  for (const NDArray& x : c.in) {
    const std::string_view term = terms.substr(0, terms.find(','));
    if (term.find('.') != term.npos)
      spans.insert(x.rank() - std::ranges::count_if(term, [](char letter) { return letter >= 'a'; }));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
  }
  return spans.size() > 1 ? Lowered() : c.emit("Einsum", c.in, {{"equation", subscripts}});
}

Lowered class_loss(L c) {
  const NDArray labels = expand_dims(c.model.cast(c[1], DType::int64), 1);
  const NDArray each = -squeeze(
      c.model.emit("GatherElements", {log_softmax(c[0]), labels}, {labels.shape(), c[0].dtype()}, {{"axis", 1}}), 1);
  return c.flag("mean") ? mean(each) : each;
}

template <class Def> Lowered in_ops(const Lowering& c) {
  return Def::in_ops(c.in, *static_cast<const typename Def::Params*>(c.params));
}

/// ONNX Runtime has no MatMulInteger for the other operands.
Lowered integer_product(const Lowering& c) {
  const bool is_usual = c[0].dtype() == DType::uint8 && c[1].rank() == 2;
  return is_usual ? c.emit("MatMulInteger", c.in) : in_ops<ops::QuantizedMatMul>(c);
}

}  // namespace

Rules reduction_rules() {
  return {
      {"all", quantified<true>},
      {"any", quantified<false>},
      {"argmax", position_of_extreme<true>},
      {"argmin", position_of_extreme<false>},
      {"argsort", sorted<1>},
      {"cumprod", running_product},
      {"cumsum", running_sum},
      {"det", [](L c) -> Lowered { return c.emit("Det", c.in); }},
      {"einsum", contraction},
      {"log_softmax", normalised<true>},
      {"byte_matmul", [](L c) -> Lowered { return ops::ByteMatMul::in_ops(c[0], c[1]); }},
      {"packed_linear", in_ops<ops::PackedLinear>},
      {"quantized_conv", in_ops<ops::QuantizedConv>},
      {"requantized_conv", in_ops<ops::RequantizedConv>},
      {"quantized_matmul", integer_product},
      {"logsumexp", [](L c) -> Lowered { return without_kept_axes(c, log_of_sum(c)); }},
      {"matmul", [](L c) -> Lowered { return c.emit("MatMul", c.in); }},
      {"max", [](L c) -> Lowered { return reduced(c, "ReduceMax", c[0]); }},
      {"mean", average},
      {"mean_square", [](L c) -> Lowered { return reduced(c, "ReduceMean", square(c[0])); }},
      {"min", [](L c) -> Lowered { return reduced(c, "ReduceMin", c[0]); }},
      {"norm2", [](L c) -> Lowered { return sqrt(reduced(c, "ReduceSum", square(c[0].astype(DType::float64)))); }},
      {"prod", [](L c) -> Lowered { return reduced(c, "ReduceProd", terms(c)); }},
      {"rank_rows", [](L c) -> Lowered { return top(c, -1, scalar(c.integer("count")), c.flag("descending"))[1]; }},
      {"softmax", normalised<false>},
      {"softmax_loss", class_loss},
      {"sort", sorted<0>},
      {"stddev", [](L c) -> Lowered { return sqrt(variance(c)); }},
      {"sum", [](L c) -> Lowered { return reduced(c, "ReduceSum", terms(c)); }},
      {"topk", [](L c) -> Lowered { return top(c, c.axis(), scalar(c.integer("k")), c.flag("largest")); }},
      {"var", [](L c) -> Lowered { return variance(c); }},
  };
}

}  // namespace ndtape::detail::exporting
