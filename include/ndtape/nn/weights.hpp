#pragma once

// How the built-in layers make and keep their weights.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <utility>

#include "ndtape/core/workspace.hpp"
#include "ndtape/nn/layer.hpp"
#include "ndtape/ops/initializers.hpp"

namespace ndtape::nn {

struct LayerOptions {
  bool bias = true;
  DType dtype = DType::float32;
  /// Gives the weight's first value, such as `init::he_normal()`. The bias then starts at 0.
  std::function<NDArray(const Shape&, DType)> initializer = {};
};

}  // namespace ndtape::nn

namespace ndtape::detail {

/// Whether the thread is inside `nn::skip_init`.
extern constinit thread_local bool skipping_init;

/// Makes the arrays of one layer, outside any workspace.
class FirstValues {
 public:
  FirstValues(std::string_view layer, const nn::LayerOptions& options) : layer_(layer), options_(options) {}

  /// The caller's initializer, or else `usual`.
  template <class Usual> NDArray weight(const Shape& shape, const Usual& usual) const {
    return on_behalf_of(layer_, [&] {
      if (!is_concrete(shape)) refuse("a size is negative: the weight would have shape {}", shape);
      if (skipping_init) return unloaded(shape);
      NDArray x = options_.initializer ? options_.initializer(shape, options_.dtype) : usual(shape, options_.dtype);
      if (x.shape() != shape || x.dtype() != options_.dtype)
        refuse("the initializer gave {} {}, not {} {}", x.dtype(), x.shape(), options_.dtype, shape);
      return x;
    });
  }
  template <class Usual> NDArray bias(const Shape& shape, const Usual& usual) const {
    if (skipping_init) return unloaded(shape);
    return options_.initializer ? zeros(shape, options_.dtype) : usual(shape, options_.dtype);
  }

  /// Uniform within 1 / sqrt(count) of 0.
  static auto scaled_for(double count) {
    const double bound = 1 / std::sqrt(std::max(count, 1.0));
    return init::uniform(-bound, bound);
  }

 private:
  /// NaN, so that a weight which is never loaded cannot go unnoticed.
  NDArray unloaded(const Shape& shape) const { return full(shape, std::nan(""), options_.dtype); }

  const OutsideWorkspaces outside_;
  std::string_view layer_;
  const nn::LayerOptions& options_;
};

struct WeightAndBias {
  NDArray weight, bias;
};

/// For a layer that sums over all axes of its weight but the first.
inline WeightAndBias summing_arrays(std::string_view layer, const Shape& shape, std::int64_t outputs,
                                    const nn::LayerOptions& options) {
  const FirstValues first(layer, options);
  const auto usual = FirstValues::scaled_for(fan(layer, shape, 1));
  const NDArray weight = first.weight(shape, usual);
  return {weight, options.bias ? first.bias({outputs}, usual) : NDArray()};
}

/// For a layer that scales and shifts.
inline WeightAndBias scaling_arrays(std::string_view layer, const Shape& shape, const nn::LayerOptions& options,
                                    double scale = 1) {
  const FirstValues first(layer, options);
  const NDArray weight = first.weight(shape, init::constant(scale));
  return {weight, options.bias ? zeros(shape, options.dtype) : NDArray()};
}

/// A layer with a weight and perhaps a bias.
template <class Self> class Weighted : public nn::Layer<Self> {
 public:
  const NDArray& weight() const noexcept { return weight_; }
  /// Undefined if there is none.
  const NDArray& bias() const noexcept { return bias_; }

 protected:
  void keep(const WeightAndBias& arrays) {
    this->list_member("weight", weight_ = arrays.weight);
    if (arrays.bias.defined()) this->list_member("bias", bias_ = arrays.bias);
  }

  NDArray weight_, bias_;
};

}  // namespace ndtape::detail

namespace ndtape::nn {

/// The layer that `make()` returns, for `load_state` to fill. Built-in layers draw nothing, and their weights are NaN.
template <class Make> auto skip_init(const Make& make) {
  const struct Scope {
    bool outer = std::exchange(detail::skipping_init, true);
    ~Scope() { detail::skipping_init = outer; }
  } scope{};
  return make();
}

}  // namespace ndtape::nn
