#pragma once

#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/arithmetic.hpp"
#include "ndtape/ops/random.hpp"

namespace ndtape {

namespace detail::ops {

/// From a generator's state and an array.
struct RandomDropout : OnFloats {
  static constexpr std::string_view name = "random_dropout";
  static constexpr Traits traits{.random = true};
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(1);
  struct Params {
    double probability = 0.5;
    void fields(Fields& field) { field("probability", probability); }
  };
  static Shape shape(Inputs in, const Params& p) {
    RandomBernoulli::shape(in, {p.probability, {}});
    return in[1].shape();
  }
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray dropped = apply_with<RandomBernoulli>({p.probability, in[1].shape()}, in[0]);
    return where(dropped, 0, in[1] * (p.probability < 1 ? 1 / (1 - p.probability) : 0));
  }
};

using DropoutOps = OpList<RandomDropout>;

}  // namespace detail::ops

/// Zeroes each element with this probability and scales the others up to keep the mean. A graph draws at each run.
inline NDArray dropout(const NDArray& x, double probability) {
  return detail::on_behalf_of("dropout", [&] {
    return detail::apply_with<detail::ops::RandomDropout>({probability}, detail::ops::draw_state_beside({&x, 1}), x);
  });
}

}  // namespace ndtape
