#pragma once

// The fused steps of the adaptive optimisers.

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/ops/activations.hpp"
#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/logic.hpp"
#include "ndtape/ops/shape_rules.hpp"

namespace ndtape::detail {

/// Of the op that takes a parameter, its two averages, its gradient, the rate and the step's number, and gives the
/// first three anew.
struct AdamParams {
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, weight_decay = 0;
  bool decoupled = false;
  void fields(Fields& field) {
    field("beta1", beta1);
    field("beta2", beta2);
    field("epsilon", epsilon);
    field("weight_decay", weight_decay);
    field("decoupled", decoupled);
  }
};

/// Of the op that takes a running sum of squares and a gradient, and gives the new sum and its root. A sum that is
/// beyond the range of its dtype is held as minus its root, here and in Adam's second average.
struct SquaresParams {
  /// The new sum is (1 - forget) · sum + share · gradient².
  double forget = 0, share = 1;
  /// What will be added to the root. It says how small a sum still matters.
  double epsilon = 1e-8;
  void fields(Fields& field) {
    field("forget", forget);
    field("share", share);
    field("epsilon", epsilon);
  }
};

inline SquaresParams squares_of(const AdamParams& p) { return {1 - p.beta2, 1 - p.beta2, p.epsilon}; }

/// The sums of squares that are held as they are.
struct PlainRange {
  double least, most;
};

template <class T> PlainRange plain_range(double epsilon) {
  using Limits = std::numeric_limits<T>;
  const bool underflow_shows = epsilon * Limits::epsilon() < std::sqrt(double{Limits::min()});
  return {underflow_shows ? double{Limits::min()} : 0, Limits::max()};
}

}  // namespace ndtape::detail

namespace ndtape::detail::ops::stepping {

/// A rank-0 factor in the precision of `x`, so that it does not widen it.
inline NDArray factor_for(const NDArray& x, const NDArray& factor) { return in_dtype(factor, real_dtype(x.dtype())); }

inline NDArray with_decay(const NDArray& gradient, const NDArray& parameter, double decay) {
  return decay != 0 ? parameter * decay + gradient : gradient;
}

/// sqrt(x), with a slope of 0 at 0. A step's true slope is finite where every gradient so far has been 0.
inline NDArray root_of(const NDArray& x) { return is_followed(x) ? where(x == 0, 0, sqrt(x)) : sqrt(x); }

/// An epsilon of 0 must not turn a gradient that has always been 0 into 0 / 0.
inline double least_divisor(const NDArray& x) {
  return x.dtype() == DType::float32 ? std::numeric_limits<float>::denorm_min()
                                     : std::numeric_limits<double>::denorm_min();
}

struct SquaresStep : OnFloats {
  static constexpr std::string_view name = "squares_step";
  static constexpr Arity arity{2};
  static constexpr int updated_inputs = 2;
  static constexpr bool any_rank = true;
  using Params = SquaresParams;
  static void validate(Inputs in, const Params&) { agreed_shape("a sum", in[0].shape(), "a gradient", in[1].shape()); }
  static std::vector<Shape> shapes(Inputs in, const Params& p) {
    validate(in, p);
    return {2, in[0].shape()};
  }
  static Arrays in_ops(const NDArray& held, const NDArray& g, const Params& p) {
    const auto [least, most] = (g.dtype() == DType::float32 ? plain_range<float> : plain_range<double>)(p.epsilon);
    const auto in_range = [least = least, most = most](const NDArray& x) { return (x >= least) & (x <= most); };
    const NDArray sum = held - held * p.forget + g * p.share * g, plain = (held >= 0) & in_range(sum);
    const NDArray old = where(held < 0, -held, root_of(abs(held)));
    const NDArray root = hypot(old * std::sqrt(1 - p.forget), g * std::sqrt(p.share));
    return {where(plain, sum, where(in_range(square(root)) | (root == 0), square(root), -root)),
            where(plain, root_of(where(plain, sum, 1)), root)};
  }
  static constexpr Saves saves{.inputs = InputSet::all()};
  static void gradients(Backward& backward, const Params& p) {
    backward.add_gradients_of([&](const Arrays& in) { return in_ops(in[0], in[1], p); });
  }
  static void kernel(const KernelCall& call) {
    compute_with_ops(call, [&](Inputs in) { return in_ops(in[0], in[1], params<Params>(call)); });
  }
};

struct AdamStep : OnFloats {
  static constexpr std::string_view name = "adam_step";
  static constexpr Arity arity{6};
  static constexpr InputSet promoted{0b1111};
  static constexpr int updated_inputs = 3;
  static constexpr bool any_rank = true;
  using Params = AdamParams;
  static void validate(Inputs in, const Params&) {
    for (int i = 1; i < 6; ++i) {
      if (!shapes_agree(in[i].shape(), i < 4 ? in[0].shape() : Shape()) || is_complex(in[i].dtype()))
        refuse("input {} is {} {}, which does not fit a parameter of {}", i, in[i].dtype(), in[i].shape(),
               in[0].shape());
    }
  }
  static std::vector<Shape> shapes(Inputs in, const Params& p) {
    validate(in, p);
    return {3, in[0].shape()};
  }
  static Arrays in_ops(const Arrays& in, const Params& p) {
    const NDArray &x = in[0], g = with_decay(in[3], x, p.decoupled ? 0 : p.weight_decay);
    const NDArray rate = in_dtype(in[4], DType::float64), count = in_dtype(in[5], DType::float64);
    const NDArray mean = in[1] - in[1] * (1 - p.beta1) + g * (1 - p.beta1);
    const Arrays squares = SquaresStep::in_ops(in[2], g, squares_of(p));
    const NDArray root = sqrt(1 - pow(p.beta2, count)), step = rate * root / (1 - pow(p.beta1, count));
    const NDArray kept = p.decoupled ? x * factor_for(x, 1 - rate * p.weight_decay) : x;
    const NDArray floor = factor_for(x, maximum(root * p.epsilon, least_divisor(x)));
    return {kept - mean / (squares[1] + floor) * factor_for(x, step), mean, squares[0]};
  }
  static constexpr Saves saves{.inputs = InputSet::all()};
  static void gradients(Backward& backward, const Params& p) {
    backward.add_gradients_of([&](const Arrays& in) { return in_ops(in, p); });
  }
  static void kernel(const KernelCall& call) {
    compute_with_ops(call, [&](Inputs in) {
      return in_ops({in[0], in[1], in[2], in[3], in[4], in[5]}, params<Params>(call));
    });
  }
};

/// `f` of real arrays, or of the real parts and of the imaginary parts of complex ones.
template <class F, class... More> NDArray by_parts(const F& f, const NDArray& x, const More&... more) {
  return is_complex(x.dtype()) ? complex(f(real(x), real(more)...), f(imag(x), imag(more)...)) : f(x, more...);
}

/// Takes a gradient into a running sum of squares, and returns the root of that.
inline NDArray stepped_root(const NDArray& squares, const NDArray& g, const SquaresParams& p) {
  if (is_complex(g.dtype())) {
    const Arrays real_parts = apply_all<SquaresStep>(p, real(squares), real(g));
    const Arrays imaginary_parts = apply_all<SquaresStep>(p, imag(squares), imag(g));
    squares.assign(complex(real_parts[0], imaginary_parts[0]));
    return complex(real_parts[1], imaginary_parts[1]);
  }
  const NDArray changed[] = {squares, g.copy()};
  const Operand operands[] = {changed[0], changed[1]};
  dispatch_into(op_of<SquaresStep>(), changed, operands, &p);
  return changed[1];
}

inline NDArray over_root(const NDArray& x, const NDArray& root, double epsilon) {
  return by_parts(
      [&](const NDArray& part, const NDArray& r) { return part / (r + std::max(epsilon, least_divisor(r))); }, x, root);
}

/// sqrt(root² - mean²), without the squares. Rounding can take the difference below 0.
inline NDArray deviation(const NDArray& root, const NDArray& mean) {
  return root_of(relu(root - mean)) * root_of(relu(root + mean));
}

}  // namespace ndtape::detail::ops::stepping
