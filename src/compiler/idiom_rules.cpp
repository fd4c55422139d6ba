// The ways in which exporters spell out the fused ops.

#include "compiler/idiom_rules.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <optional>
#include <string>

#include "ndtape/ops/attention.hpp"
#include "ndtape/ops/einsum.hpp"
#include "ndtape/ops/network_activations.hpp"
#include "ndtape/ops/normalization.hpp"

namespace ndtape::detail::compiling {
namespace {

/// a · b · c, in any order.
Pattern product_of(const Pattern& a, const Pattern& b, const Pattern& c) {
  return either({a * b * c, a * c * b, b * c * a});
}

Pattern squared(const Pattern& x) { return either({node_of("square", {x}), x * x, node_of("pow", {x, 2})}); }

IdiomRule erf_gelu() {
  constexpr double root = std::numbers::sqrt2;
  const Pattern x = any_array();
  const auto over_root = [](const Pattern& y, double sign) { return either({y / (sign * root), y * (sign / root)}); };
  const Pattern opposite =
      either({over_root(node_of("negative", {x}), 1), node_of("negative", {over_root(x, 1)}), over_root(x, -1)});
  const Pattern gate = either({1 + node_of("erf", {over_root(x, 1)}), node_of("erfc", {opposite})});
  return {either({product_of(x, 0.5, gate), x * gate / 2, x * (gate / 2), x / 2 * gate}),
          [=](const Matched& m) { return gelu(m.last_use(x)); }};
}

IdiomRule tanh_gelu() {
  constexpr double linear = gates::linear / 2, cubic = gates::cubic / gates::linear;
  const Pattern x = any_array();
  const Pattern square = either({cubic * squared(x), cubic * x * x});
  const Pattern cube = either({cubic * node_of("pow", {x, 3}), product_of(cubic, x, squared(x)), cubic * x * x * x});
  const Pattern gate = 1 + node_of("tanh", {either({linear * (x + cube), product_of(linear, x, 1 + square)})});
  return {product_of(x, 0.5, gate), [=](const Matched& m) { return gelu(m.last_use(x), {.approximate = true}); }};
}

IdiomRule swish() {
  const Pattern x = any_array();
  return {x * node_of("sigmoid", {x}), [=](const Matched& m) { return silu(m.last_use(x)); }};
}

IdiomRule hard_gated_swish() {
  const Pattern x = any_array();
  return {x * node_of("hard_sigmoid", {x}), [=](const Matched& m) {
            const ops::HardSigmoid::Params usual, &p = *m.params<ops::HardSigmoid>()[0];
            const bool fits = is_rounding_of(p.slope, usual.slope, m.array(x).dtype()) && p.offset == usual.offset;
            return fits ? hard_swish(m.last_use(x)) : NDArray();
          }};
}

/// As Keras spells it.
IdiomRule clipped_swish() {
  const Pattern x = any_array(), gate = node_of("relu6", {x + 3});
  // At -3 the nodes have another slope than the op.
  return {either({product_of(x, gate, 1.0 / 6), x * gate / 6, x * (gate / 6)}),
          [=](const Matched& m) { return is_recorded(m.array(x)) ? NDArray() : hard_swish(m.last_use(x)); },
          {"relu", "clip"}};
}

/// The axes in order, from 0; none if they do not fit the rank.
Ints sorted_axes(const Axes& axes, int rank) {
  Ints sorted;
  for (int axis = 0; axis < rank; ++axis) {
    const auto is_axis = [&](std::int64_t given) { return given == axis || given == axis - rank; };
    if (axes.is_all() || std::ranges::any_of(axes.list(), is_axis)) sorted.push_back(axis);
  }
  return axes.is_all() || sorted.rank() == axes.list().rank() ? sorted : Ints();
}

/// Layer normalisation, or without `centered` RMS normalisation.
class Normalization {
 public:
  explicit Normalization(bool centered) : centered_(centered) {}

  Pattern pattern() const {
    const Pattern mean = node_of("mean", {x_}), deviations = centered_ ? x_ - mean : x_;
    // TensorFlow stops the gradient at the variance's mean, where it is 0.
    const Pattern spread_of = centered_ ? x_ - either({mean, node_of("stop_gradient", {mean})}) : x_;
    const Pattern spread = node_of("mean", {squared(spread_of)}) + epsilon_;
    const Pattern root = either({node_of("sqrt", {spread}), node_of("pow", {spread, 0.5})});
    const Pattern inverse = either({1 / root, node_of("reciprocal", {root}), node_of("pow", {spread, -0.5})});
    const Pattern plain = either({deviations / root, deviations * inverse});
    const Pattern weighted = either({plain * weight_, deviations * weight_ / root, deviations * (inverse * weight_)});
    if (!centered_) return either({weighted, plain});
    const Pattern factor = shared(either({inverse * weight_, inverse}));
    return either({weighted + bias_, weighted, plain, x_ * factor + (bias_ - mean * factor)});
  }

  NDArray operator()(const Matched& m) const {
    const NDArray x = m.array(x_), weight = m.array(weight_), bias = m.array(bias_);
    const auto means = m.params<ops::Mean>();
    const Ints axes = sorted_axes(means[0]->axes, x.rank());
    const auto is_alike = [&](const ops::ReduceParams* p) {
      return p->keepdims && sorted_axes(p->axes, x.rank()) == axes;
    };
    const auto fits = [&](const NDArray& y) { return !y.defined() || broadcasts_to(y.shape(), x.shape()); };
    // The op would transpose for other axes than the last, and with no epsilon give zeros for 0 / 0.
    const double epsilon = m.number(epsilon_);
    if (axes.empty() || axes[0] != x.rank() - axes.rank() || !std::ranges::all_of(means, is_alike) || !fits(weight) ||
        !fits(bias) || !(epsilon > 0 && std::isfinite(epsilon)))
      return {};

    const auto normalized = [&](const NDArray& w, const NDArray& b) {
      return centered_ ? layer_norm(x, w, b, {axes, epsilon}) : rms_norm(x, w, {axes, epsilon});
    };
    const Shape each = sub_shape(x.shape(), x.rank() - axes.rank(), x.rank());
    const auto is_per_feature = [&](const NDArray& y) { return !y.defined() || y.shape() == each; };
    if (is_per_feature(weight) && is_per_feature(bias)) return normalized(weight, bias);
    NDArray y = normalized({}, {});
    if (weight.defined()) y = std::move(y) * weight;
    return bias.defined() ? std::move(y) + bias : y;
  }

 private:
  bool centered_;
  Pattern x_ = any_array(), weight_ = any_array(), bias_ = any_array(), epsilon_ = any_number();
};

/// The terms of an einsum of two arrays, and its output.
struct Equation {
  explicit Equation(const std::string& text) {
    const std::size_t comma = text.find(','), arrow = text.find("->");
    if (arrow == std::string::npos || comma > arrow || text.find_first_of(". ") != std::string::npos) return;
    left = text.substr(0, comma);
    right = text.substr(comma + 1, arrow - comma - 1);
    output = text.substr(arrow + 2);
  }
  std::string left, right, output;
};

/// The order that turns axes with the labels `from` into `to`; empty unless both have the same ones, each once.
Ints order_of(const std::string& from, const std::string& to) {
  Ints order;
  for (const char label : to) {
    if (from.size() != to.size() || std::ranges::count(from, label) != 1 || std::ranges::count(to, label) != 1)
      return {};
    order.push_back(static_cast<std::int64_t>(from.find(label)));
  }
  return order;
}

/// The first label of `term` that `others` lacks.
std::string label_beside(const std::string& term, const std::string& others) {
  return term.substr(std::min(term.find_first_not_of(others), term.size()), 1);
}

/// The arrays of attention, each as [..., positions, features].
struct Heads {
  /// Lays them out by the equations of the scores and of the result. Gives the order of the result's axes, or none.
  Ints arrange(Equation scores, const Equation& result) {
    const std::string &weights = scores.output, &same = result.left;
    if (weights.size() < 2 || same.size() != weights.size()) return {};
    const std::size_t batch = weights.size() - 2;
    if (scores.left.find(weights.back()) != std::string::npos) {
      std::swap(scores.left, scores.right);
      std::swap(query, key);
    }
    const std::string feature = label_beside(scores.left, weights), column = label_beside(result.right, same);
    const auto lay_out = [](NDArray& x, const std::string& from, const std::string& to) {
      const Ints order = order_of(from, to);
      const bool fits = !order.empty() && order.rank() == x.rank();
      if (fits) x = permute(x, order);
      return fits;
    };
    if (feature.empty() || column.empty() || order_of(same, same).empty() ||
        !lay_out(query, scores.left, weights.substr(0, batch + 1) + feature) ||
        !lay_out(key, scores.right, weights.substr(0, batch) + weights.back() + feature) ||
        !lay_out(value, result.right, same.substr(0, batch) + same.back() + column))
      return {};
    return order_of(same.substr(0, batch + 1) + column, result.output);
  }

  /// None where they do not fit, so that a node reports it.
  std::optional<Shape> scores_shape() const {
    const NDArray* arrays[] = {&query, &key, &value};
    try {
      ops::scores_shape({arrays, 3}, 0);
      const NDArray* without_value[] = {&query, &key, &key};
      return ops::scores_shape({without_value, 3}, 0);
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  NDArray query, key, value;
};

class Attention {
 public:
  /// The op of both of its products.
  explicit Attention(std::string_view product) : product_(product) {}

  Pattern pattern() const {
    const auto scaled = [&](const Pattern& x, std::size_t i) { return either({x * factors_[i], x / divisors_[i], x}); };
    const auto biased = [](const Pattern& x, const Pattern& bias) { return either({x + bias, x}); };
    const Pattern product = scaled(node_of(product_, {scaled(query_, 0), scaled(key_, 1)}), 2);
    const Pattern scores = biased(product, early_bias_);
    const Pattern masked =
        either({node_of("where", {visible_, scores, fill_}), node_of("where", {hidden_, fill_, scores}), scores});
    const Pattern weights = shared(node_of("softmax", {biased(masked, late_bias_)}));
    // PyTorch clears the NaN that its softmax gives a row with no visible key.
    return node_of(product_, {either({node_of("where", {node_of("isnan", {weights}), 0, weights}), weights}), value_});
  }

  NDArray operator()(const Matched& m) const {
    Heads heads{m.array(query_), m.array(key_), m.array(value_)};
    Ints order;
    if (const auto products = m.params<ops::Einsum>(); !products.empty()) {
      order = heads.arrange(Equation(products[1]->subscripts), Equation(products[0]->subscripts));
      if (order.empty()) return {};
    } else if (heads.key.rank() >= 2) {
      heads.key = swapaxes(heads.key, -2, -1);
    }
    const std::optional<Shape> scores = heads.scores_shape();
    if (!scores || sorted_axes(m.params<ops::Softmax>()[0]->axes, scores->rank()) != Ints{scores->rank() - 1})
      return {};
    for (const Pattern* mask : {&early_bias_, &late_bias_, &visible_, &hidden_}) {
      if (m.has(*mask) && !broadcasts_to(m.array(*mask).shape(), *scores)) return {};
    }
    double scale = 1;
    for (std::size_t i = 0; i < std::size(factors_); ++i) scale *= m.number(factors_[i], 1) / m.number(divisors_[i], 1);
    if (!std::isfinite(scale) || (m.has(fill_) && !fills_as_a_bias_would(m))) return {};
    const NDArray y = attention(heads.query, heads.key, heads.value, {.mask = bias_of(m), .scale = scale});
    return order.empty() ? y : permute(y, order);
  }

 private:
  /// Adding this leaves nothing of any score that a network has.
  static constexpr double swamping = -1e30;
  static constexpr double lowest_float16 = -65504;

  bool is_biased(const Matched& m) const { return m.has(early_bias_) || m.has(late_bias_); }

  bool fills_as_a_bias_would(const Matched& m) const {
    const double fill = m.number(fill_);
    if (fill == ops::hidden_score) return true;
    // In a row of nothing but a finite fill, the gradient would pass through a bias.
    const auto is_differentiated = [&](const Pattern* x) { return m.has(*x) && is_recorded(m.array(*x)); };
    if (std::ranges::any_of(std::array{&query_, &key_}, is_differentiated)) return false;
    return fill <= (m.array(query_).dtype() == DType::float16 ? lowest_float16 : is_biased(m) ? swamping : -1e9);
  }

  /// All that is added to the scores or replaces them; undefined for nothing.
  NDArray bias_of(const Matched& m) const {
    const DType dtype = m.array(query_).dtype();
    NDArray bias = m.array(early_bias_);
    if (m.has(fill_)) {
      const double fill = dtype == DType::float16 ? m.number(fill_) : std::min(m.number(fill_), swamping);
      const NDArray kept = bias.defined() ? bias : zeros({}, dtype);
      bias = m.has(visible_) ? where(m.array(visible_), kept, fill) : where(m.array(hidden_), fill, kept);
    }
    if (m.has(late_bias_)) bias = bias.defined() ? bias + m.array(late_bias_) : m.array(late_bias_);
    if (!bias.defined() || dtype != DType::float16) return bias;
    // The op adds in float32, where the lowest float16 would not swamp a score.
    const NDArray wide = bias.astype(DType::float32);
    return where(bias == lowest_float16, wide + swamping, wide);
  }

  std::string_view product_;
  Pattern query_ = any_array(), key_ = any_array(), value_ = any_array();
  /// Of the query, the key and their product.
  Pattern factors_[3] = {any_number(), any_number(), any_number()};
  Pattern divisors_[3] = {any_number(), any_number(), any_number()};
  /// Before and after the scores are filled.
  Pattern early_bias_ = any_array(), late_bias_ = any_array();
  Pattern visible_ = any_condition(), hidden_ = any_condition(), fill_ = any_number();
};

template <class Form> IdiomRule rule_of(const Form& form, std::vector<std::string_view> called = {}) {
  return {form.pattern(), form, std::move(called)};
}

}  // namespace

const std::vector<IdiomRule>& idiom_rules() {
  // Never destroyed, because a graph may run while the program exits.
  static const auto* const rules = new std::vector{erf_gelu(),
                                                   tanh_gelu(),
                                                   swish(),
                                                   hard_gated_swish(),
                                                   clipped_swish(),
                                                   rule_of(Normalization(true)),
                                                   rule_of(Normalization(false)),
                                                   rule_of(Attention("matmul")),
                                                   rule_of(Attention("einsum"), {"matmul"})};
  return *rules;
}

}  // namespace ndtape::detail::compiling
