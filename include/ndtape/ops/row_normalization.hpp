#pragma once

// The kernels that normalise each row of a matrix, on which the normalisations of networks build.

#include <cstdint>
#include <utility>
#include <vector>

#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/shape_rules.hpp"
#include "ndtape/ops/sizes.hpp"
#include "ndtape/ops/statistics.hpp"

namespace ndtape {

namespace detail {

/// Of the op that scales each row to a mean square of 1, and of its gradient. A row that has nothing to
/// divide by gets a scale of 0.
struct NormalizeParams {
  double epsilon = 0;
  /// Whether the row's mean is taken out first.
  bool centered = true;
  void fields(Fields& field) {
    field("epsilon", epsilon);
    field("centered", centered);
  }
};

}  // namespace detail

namespace detail::ops {

inline void check_epsilon(double epsilon) {
  if (!(epsilon >= 0)) refuse("epsilon is {}, and must be 0 or more", epsilon);
}

inline Shape matrix_shape(const NDArray& x) {
  if (!shapes_agree(x.shape(), {unknown_size, unknown_size})) refuse("an array of {} is no matrix", x.shape());
  return x.rank() < 0 ? Shape{unknown_size, unknown_size} : x.shape();
}

inline NDArray row_means(const NDArray& x) { return mean(x, 1, {.keepdims = true}); }

/// From a, y and scale: (a - mean(a) - y mean(a y)) scale.
struct NormalizeRowsGradient : OnFloats {
  static constexpr std::string_view name = "normalize_rows_gradient";
  static constexpr Arity arity{3};
  static constexpr InputSet example_rows = InputSet::all();
  using Params = NormalizeParams;
  static Shape shape(Inputs in, const Params&) {
    Shape shape = agreed_shape("a gradient", matrix_shape(in[0]), "rows", in[1].shape());
    agreed_shape("scales", in[2].shape(), "one column", {shape[0], 1});
    return shape;
  }
  /// As `guarded_times` does for elements: a row that is not finite, and whose `a` is 0, passes nothing on.
  static NDArray guarded(const NDArray& g, const NDArray& a, const NDArray& y, const NDArray& scale) {
    return where(isfinite(row_means(y) + scale) | any(a, 1, {.keepdims = true}), g, 0);
  }
  static constexpr Saves saves{.inputs = InputSet::all()};
  static void gradients(Backward& backward, const Params& p) {
    const NDArray &a = backward.input(0), &y = backward.input(1), &scale = backward.input(2);
    const NDArray g = guarded(backward.upstream(0), a, y, scale);
    if (backward.needs(0)) backward.add(0, apply_with<NormalizeRowsGradient>(p, g, y, scale));
    if (backward.needs(1)) {
      backward.add(1,
                   -(times(times(g, scale), row_means(times(a, y))) + times(row_means(times(g, y)), times(a, scale))));
    }
    if (backward.needs(2)) backward.add(2, times(g, apply_with<NormalizeRowsGradient>(p, a, y, ones_like(scale))));
  }
};

/// The normalised rows, and a column of the scales that made them.
struct NormalizeRows : OnFloats {
  static constexpr std::string_view name = "normalize_rows";
  static constexpr bool any_rank = true;
  static constexpr InputSet example_rows = InputSet::all();
  using Params = NormalizeParams;
  static std::vector<Shape> shapes(Inputs in, const Params& p) {
    check_epsilon(p.epsilon);
    return {matrix_shape(in[0]), {matrix_shape(in[0])[0], 1}};
  }
  static constexpr Saves saves{.outputs = true};
  static void gradients(Backward& backward, const Params& p) {
    const NDArray &y = backward.output(0), &scale = backward.output(1);
    const NDArray &g = backward.upstream(0), &by_scale = backward.upstream(1);
    NDArray total = g.defined() ? apply_with<NormalizeRowsGradient>(p, g, y, scale) : zeros_like(y);
    if (by_scale.defined()) total = std::move(total) - times(times(times(by_scale, scale) / y.shape()[1], scale), y);
    backward.add(0, std::move(total));
  }
};

inline NDArray normalized_rows(const NDArray& x, std::int64_t count, const NormalizeParams& p) {
  if (x.size() == 0) return x.copy();
  return reshape(apply_all<NormalizeRows>(p, reshape(x, {-1, count}))[0], x.shape());
}

}  // namespace detail::ops
}  // namespace ndtape
