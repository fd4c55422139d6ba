#pragma once

#include <algorithm>
#include <cmath>

#include "ndtape/core/workspace.hpp"
#include "ndtape/nn/layers.hpp"
#include "ndtape/ops/initializers.hpp"

namespace ndtape::detail {

/// Makes the arrays of one layer, outside any workspace.
class FirstValues {
 public:
  FirstValues(std::string_view layer, const nn::LayerOptions& options) : layer_(layer), options_(options) {}

  /// The caller's initializer, or else `usual`.
  template <class Usual> NDArray weight(const Shape& shape, const Usual& usual) const {
    return on_behalf_of(layer_, [&] {
      if (!is_concrete(shape)) refuse("a size is negative: the weight would have shape {}", shape);
      NDArray x = options_.initializer ? options_.initializer(shape, options_.dtype) : usual(shape, options_.dtype);
      if (x.shape() != shape || x.dtype() != options_.dtype)
        refuse("the initializer gave {} {}, not {} {}", x.dtype(), x.shape(), options_.dtype, shape);
      return x;
    });
  }
  template <class Usual> NDArray bias(const Shape& shape, const Usual& usual) const {
    return options_.initializer ? zeros(shape, options_.dtype) : usual(shape, options_.dtype);
  }

  /// Uniform within 1 / sqrt(count) of 0.
  static auto scaled_for(double count) {
    const double bound = 1 / std::sqrt(std::max(count, 1.0));
    return init::uniform(-bound, bound);
  }

 private:
  const OutsideWorkspaces outside_;
  std::string_view layer_;
  const nn::LayerOptions& options_;
};

}  // namespace ndtape::detail
