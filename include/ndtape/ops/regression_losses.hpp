#pragma once

// Losses of predictions against labels of the same shape.

#include <cmath>

#include "ndtape/ops/loss_weighting.hpp"
#include "ndtape/ops/powers.hpp"
#include "ndtape/ops/statistics.hpp"

namespace ndtape {

namespace loss {

struct HuberOptions {
  NDArray weights = {};
  NDArray mask = {};
  Reduction reduction = Reduction::mean;
  Axes axes = all();
  /// The size of error at which the loss turns from quadratic to linear.
  double delta = 1;
};

struct CosineOptions {
  NDArray weights = {};
  NDArray mask = {};
  Reduction reduction = Reduction::mean;
  Axes axes = all();
  /// The axis along which the vectors lie. The unreduced loss lacks it.
  int vector_axis = -1;
};

struct PoissonOptions {
  NDArray weights = {};
  NDArray mask = {};
  Reduction reduction = Reduction::mean;
  Axes axes = all();
  /// Whether the predictions are rates, and not their logarithms.
  bool from_rates = false;
};

}  // namespace loss

namespace detail::ops {

/// The mean of the squares, which may be beyond the dtype themselves.
struct MeanSquare : Reduction {
  static constexpr std::string_view name = "mean_square";
  static constexpr Kinds accepts = floats;
  static constexpr bool needs_float = true;
  static NDArray gradient(const NDArray& g, Input<0> x, const Params& p) {
    return times(with_kept_axes(g, p) / (static_cast<double>(reduced_count(x->shape(), p.axes)) / 2), x);
  }
};

struct L1Loss : Loss {
  static constexpr std::string_view name = "l1_loss";
  static NDArray compose(Inputs in, const Params& p) {
    return loss_of_each(in, p, [](const NDArray& x, const NDArray& y) { return abs(x - y); });
  }
};

struct MseLoss : Loss {
  static constexpr std::string_view name = "mse_loss";
  static NDArray compose(Inputs in, const Params& p) {
    using How = ndtape::Reduction;
    if (in[0].size() == 0 || (in.size() == 2 && (p.reduction == How::none || p.reduction == How::sum)))
      return loss_of_each(in, p, [](const NDArray& x, const NDArray& y) { return square(x - y); });
    if (in.size() == 2) return apply_with<MeanSquare>({p.axes}, in[0] - in[1]);
    // A square may overflow where its part of the result does not, so the factor goes in first.
    const Weighting weighting = weighting_of(in, p);
    const NDArray factors = weighting.factors(in[0].shape(), in[0].dtype(), p);
    NDArray error = weighting.kept_or(in[0], 0) - weighting.kept_or(in[1], 0);
    error = where((factors != 0) | isfinite(error), error, 0);
    const NDArray parts = factors * error * error;
    return p.reduction == How::none ? parts : sum(parts, p.axes);
  }
};

struct MsleLoss : Loss {
  static constexpr std::string_view name = "msle_loss";
  static NDArray compose(Inputs in, const Params& p) {
    return loss_of_each(in, p, [](const NDArray& x, const NDArray& y) { return square(log1p(x) - log1p(y)); });
  }
};

struct HuberLoss : Loss {
  static constexpr std::string_view name = "huber_loss";
  struct Params : LossParams {
    double delta = 1;
    void fields(Fields& field) {
      LossParams::fields(field);
      field("delta", delta);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    if (!(p.delta > 0 && std::isfinite(p.delta))) refuse("delta is {}, and must be positive and finite", p.delta);
    return Loss::shape(in, p);
  }
  static NDArray compose(Inputs in, const Params& p) {
    return loss_of_each(in, p, [&](const NDArray& x, const NDArray& y) {
      const NDArray error = x - y, size = abs(error);
      return where(size <= p.delta, square(error) * 0.5, (size - p.delta / 2) * p.delta);
    });
  }
};

struct CosineLoss : Loss {
  static constexpr std::string_view name = "cosine_loss";
  struct Params : LossParams {
    int vector_axis = -1;
    void fields(Fields& field) {
      LossParams::fields(field);
      field("vector_axis", vector_axis);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    const auto [weights, mask] = flagged_inputs(in, 2, {p.has_weights, p.has_mask});
    const Shape shape = paired_shape(in);
    return reduced_loss_shape(without_axis(shape, normalize_axis(p.vector_axis, shape.rank())), weights, mask, p);
  }
  static NDArray compose(Inputs in, const Params& p) {
    const Weighting weighting = weighting_of(in, p);
    const auto direction = [&](const NDArray& x) {
      const int axis = normalize_axis(p.vector_axis, x.rank());
      const NDArray vectors = vectors_kept(weighting, moveaxis(x, axis, x.rank() - 1));
      const NDArray length = norm2(vectors, -1, {.keepdims = true});
      return apply_with<Norm2Gradient>({-1}, 1, vectors, where(length == 0, 1, length));
    };
    return weighting.reduce(1 - sum(direction(in[0]) * direction(in[1]), -1), p);
  }
};

struct PoissonLoss : Loss {
  static constexpr std::string_view name = "poisson_loss";
  struct Params : LossParams {
    bool from_rates = false;
    void fields(Fields& field) {
      LossParams::fields(field);
      field("from_rates", from_rates);
    }
  };
  static NDArray compose(Inputs in, const Params& p) {
    return loss_of_each(in, p, [&](const NDArray& x, const NDArray& y) {
      return p.from_rates ? x - weighed_by(y, log(x)) : exp(x) - weighed_by(y, x);
    });
  }
};

using RegressionLossOps = OpList<MeanSquare, L1Loss, MseLoss, MsleLoss, HuberLoss, CosineLoss, PoissonLoss>;

}  // namespace detail::ops

namespace loss {

/// The absolute error |p - y|.
inline NDArray l1(const NDArray& predictions, const NDArray& labels, const Options& options = {}) {
  return detail::ops::run_loss<detail::ops::L1Loss>(predictions, labels, options);
}

/// The squared error (p - y)².
inline NDArray mse(const NDArray& predictions, const NDArray& labels, const Options& options = {}) {
  return detail::ops::run_loss<detail::ops::MseLoss>(predictions, labels, options);
}

/// The squared logarithmic error (log1p(p) - log1p(y))².
inline NDArray msle(const NDArray& predictions, const NDArray& labels, const Options& options = {}) {
  return detail::ops::run_loss<detail::ops::MsleLoss>(predictions, labels, options);
}

/// Half the squared error up to an error of `delta`, and the tangent to that beyond.
inline NDArray huber(const NDArray& predictions, const NDArray& labels, const HuberOptions& options = {}) {
  return detail::ops::run_loss<detail::ops::HuberLoss>(predictions, labels, options, options.delta);
}

/// 1 minus the cosine of the angle between each pair of vectors; 1 where either is all zeros.
inline NDArray cosine(const NDArray& predictions, const NDArray& labels, const CosineOptions& options = {}) {
  return detail::ops::run_loss<detail::ops::CosineLoss>(predictions, labels, options, options.vector_axis);
}

/// The negative log-likelihood of counts under Poisson distributions, without its constant: rate - count log(rate).
inline NDArray poisson(const NDArray& log_rates, const NDArray& counts, const PoissonOptions& options = {}) {
  return detail::ops::run_loss<detail::ops::PoissonLoss>(log_rates, counts, options, options.from_rates);
}

}  // namespace loss
}  // namespace ndtape
