// The QDQ form of a quantised product: its operands are dequantised, multiplied as floats, and quantised again. These
// rules multiply the integers.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <ranges>

#include "compiler/idiom_rules.hpp"
#include "ndtape/ops/network_activations.hpp"
#include "ndtape/ops/quantized.hpp"

namespace ndtape::detail::compiling {
namespace {

using std::int64_t;

/// Stands for (integers - zero) * scale.
struct Quantized {
  /// Whether the scale and the zero point are each one number, or else have the shape `channels`.
  bool is_scaled_by(const Shape& channels) const {
    const auto fits = [&](const NDArray& x) { return x.rank() == 0 || x.shape() == channels; };
    return fits(scale) && fits(zero);
  }

  NDArray integers, zero, scale;
};

/// Within this range, no product of scales and integers overflows or loses digits to underflow.
bool is_moderate(const NDArray& scale) { return holds_throughout((scale > 0x1p-50) & (scale < 0x1p30)); }

NDArray rounded(const NDArray& x, const NDArray& zero, DType dtype) { return (round(x) + zero).astype(dtype); }

/// A vector, or one number as it is.
NDArray flat(const NDArray& x) { return x.rank() == 0 ? x : reshape(x, {-1}); }

/// As the importer spells DequantizeLinear.
class Dequantization {
 public:
  Pattern owned() const { return owned_; }
  /// An activation often has other users, for which its nodes run.
  Pattern owned_or_not() const { return either({owned_, floats_}); }
  bool is_in(const Matched& m) const { return m.has(integers_); }

  std::optional<Quantized> read(const Matched& m) const {
    const DType dtype = m.dtype(integers_);
    Quantized x{m.array(integers_), m.has(zero_) ? m.array(zero_) : zeros({}, dtype), m.array(scale_)};
    if (!x.zero.defined() || !x.scale.defined() || x.zero.dtype() != dtype) return std::nullopt;
    if (x.integers.defined()) return x;
    // A byte has so few digits that its float gives it back exactly.
    if (item_size(dtype) != 1 || !is_moderate(x.scale)) return std::nullopt;
    x.integers = rounded(m.array(floats_) / x.scale, x.zero, dtype);
    return x;
  }

 private:
  Pattern integers_ = any_integers(), zero_ = any_integers(), scale_ = any_array();
  Pattern cast_ = node_of("astype", {integers_});
  Pattern owned_ = twinned(either({cast_ - zero_, cast_}) * scale_), floats_ = outside(owned_);
};

class QuantizedProduct {
 public:
  Pattern pattern() const {
    const Pattern x = x_.owned_or_not(), weight = weight_.owned_or_not(), bias = bias_.owned();
    // Gemm's weight is [in, out] unless it says otherwise.
    const Pattern rows = either({weight, node_of("permute", {weight})});
    const Pattern matrices = either({node_of("linear", {x, rows}), node_of("matmul", {x, weight})});
    const Pattern product = either({node_of("conv", {x, weight, bias}), node_of("conv", {x, weight}),
                                    node_of("linear", {x, rows, bias}), matrices, matrices + bias});
    const Pattern y = either({product, node_of("relu", {product})});
    return node_of("astype", {node_of("round", {y / scale_}) + zero_});
  }

  NDArray operator()(const Matched& m) const {
    const auto is_exact = [&](const ops::AsType::Params* to) { return to->dtype == DType::float32; };
    // The first cast is the one that gives the result.
    if (m.is_differentiated() || !std::ranges::all_of(m.params<ops::AsType>() | std::views::drop(1), is_exact))
      return {};
    try {
      return fused(m);
    } catch (const Error&) {
      // The node that the shapes do not fit reports it.
      return {};
    }
  }

 private:
  /// The axis of the weight that has the output's channels.
  static std::optional<int> channel_axis(const Matched& m, int rank) {
    if (const auto conv = m.params<ops::Conv>(); !conv.empty())
      return conv[0]->channels_last ? std::nullopt : std::optional(0);
    if (m.params<ops::Linear>().empty()) return rank - 1;
    const auto turns = m.params<ops::Permute>();
    if (rank != 2 || (!turns.empty() && turns[0]->axes != Ints{1, 0})) return std::nullopt;
    return turns.empty() ? 0 : 1;
  }

  /// The bias as integers in steps of the sums, to which adding `terms` products cannot overflow; else undefined.
  NDArray bias_of(const Matched& m, const NDArray& step, int64_t channels, int64_t terms) const {
    const double room = std::numeric_limits<std::int32_t>::max() - static_cast<double>(terms) * 255 * 255;
    if (room < 0) return {};
    if (!bias_.is_in(m)) return zeros({channels}, DType::int32);
    const std::optional<Quantized> b = bias_.read(m);
    if (!b || b->integers.shape() != Shape{channels} || b->integers.dtype() != DType::int32 ||
        !b->is_scaled_by({channels}))
      return {};
    const NDArray is_in_steps = (b->zero == 0) & (abs(b->scale - step) <= step * (2 * epsilon(DType::float32)));
    return holds_throughout(is_in_steps & (abs(b->integers.astype(DType::float64)) <= room)) ? b->integers : NDArray();
  }

  NDArray fused(const Matched& m) const {
    const std::optional<Quantized> x = x_.read(m), w = weight_.read(m);
    if (!x || !w || !ops::holds_bytes(x->integers) || !ops::holds_bytes(w->integers) || w->integers.rank() < 2)
      return {};
    const Shape& shape = w->integers.shape();
    const std::optional<int> axis = channel_axis(m, shape.rank());
    const NDArray y_scale = m.array(scale_), y_zero = m.array(zero_);
    if (!axis || !x->is_scaled_by({}) || !w->is_scaled_by(ops::along_axis(shape.rank(), *axis, shape[*axis])) ||
        y_scale.rank() != 0 || y_zero.rank() != 0)
      return {};

    const DType dtype = m.result_dtype();
    const NDArray zero = y_zero.astype(dtype);
    if (!is_moderate(x->scale) || !is_moderate(w->scale) || !is_moderate(y_scale) || !holds_throughout(zero == y_zero))
      return {};
    const int64_t channels = shape[*axis], terms = *axis == 0 ? w->integers.size() / channels : shape[-2];
    const NDArray step = x->scale * flat(w->scale), bias = bias_of(m, step, channels, terms);
    if (!bias.defined()) return {};

    const NDArray y = product(m, *x, *w, *axis, bias, broadcast_to(step / y_scale, {channels}), zero);
    return m.params<ops::Relu>().empty() ? y : maximum(y, zero);
  }

  static NDArray product(const Matched& m, const Quantized& x, const Quantized& w, int axis, const NDArray& bias,
                         const NDArray& scale, const NDArray& zero) {
    const auto rescaled = [&](const NDArray& sums, const Shape& channels) {
      return rounded((sums + reshape(bias, channels)).astype(DType::float32) * reshape(scale, channels), zero,
                     zero.dtype());
    };
    const auto conv = m.params<ops::Conv>();
    if (conv.empty()) {
      // A plan copies a constant weight once, where the kernel would copy its view at each run.
      const NDArray columns = axis == 0 ? transpose(w.integers).copy() : w.integers;
      return rescaled(apply<ops::QuantizedMatMul>(x.integers, columns, x.zero, flat(w.zero)), {-1});
    }
    if (zero.dtype() == x.integers.dtype())
      return apply_with<ops::RequantizedConv>(*conv[0], x.integers, w.integers, x.zero, flat(w.zero), bias, scale,
                                              zero);
    return rescaled(apply_with<ops::QuantizedConv>(*conv[0], x.integers, w.integers, x.zero, flat(w.zero)),
                    ops::along_axis(w.integers.rank(), 1, -1));
  }

  Dequantization x_, weight_, bias_;
  /// Of the result.
  Pattern scale_ = any_array(), zero_ = any_array();
};

}  // namespace

const std::vector<IdiomRule>& quantized_rules() {
  // Never destroyed, because a graph may run while the program exits.
  static const auto* const rules = [] {
    const QuantizedProduct product;
    return new std::vector{IdiomRule{product.pattern(), product, {"convolve", "matmul", "add"}}};
  }();
  return *rules;
}

}  // namespace ndtape::detail::compiling
