#pragma once

#include <cmath>
#include <cstddef>
#include <map>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "ndtape/autodiff/tape.hpp"
#include "ndtape/core/from_values.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/creation.hpp"

namespace ndtape::detail {

/// Of two arrays that start at the same address.
inline bool same_elements_in_any_order(const NDArray& a, const NDArray& b) {
  if (a.size() != b.size()) return false;
  const Extent first = extent_of(raw(a)), second = extent_of(raw(b));
  return static_cast<const Layout&>(raw(a)) == raw(b) ||
         (first.end - first.begin == a.size() && first.begin == second.begin && first.end == second.end);
}

/// The positions of the parameters that do not repeat an earlier one. Refuses an array that cannot be trained.
inline std::vector<std::size_t> distinct_parameters(std::string_view caller, const std::vector<NDArray>& parameters) {
  std::vector<std::size_t> distinct;
  std::multimap<const char*, const NDArray*> seen;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const NDArray& x = parameters[i];
    if (!x.defined()) fail(caller, "parameter {} is undefined", i);
    if (x.is_stale()) require_data(caller, x, fmt::format("parameter {}", i));
    if (!is_inexact(x.dtype())) fail(caller, "parameter {} is {}, and must be floating or complex", i, x.dtype());
    if (storage(x).read_only || is_broadcast(raw(x)))
      fail(caller, "parameter {} cannot be written to; copy() it first", i);
    // Tied weights may be listed as an array and as its transpose.
    auto [other, end] = seen.equal_range(raw(x).bytes());
    while (other != end && !same_elements_in_any_order(*other->second, x)) ++other;
    if (other != end) continue;
    seen.emplace(raw(x).bytes(), &x);
    distinct.push_back(i);
  }
  return distinct;
}

}  // namespace ndtape::detail

namespace ndtape::optim {

/// What the optimisers share. One writes to its parameters in place, and keeps all of its state in arrays,
/// outside any workspace.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;

  /// Updates the parameters from one gradient for each, in the order that they were given. If any gradient does not
  /// fit, nothing changes. Tapes record a step only if they follow a gradient, as in learning a hyperparameter.
  void step(const std::vector<NDArray>& gradients) { step_with(gradients); }

  /// Takes one step down the gradient of `loss()`, and returns the loss from before it.
  template <class Loss> NDArray minimize(Loss&& loss) {
    Tape tape;
    tape.watch(parameters_);
    NDArray value = loss();
    detail::PoolVector<NDArray> gradients(parameters_.size());
    detail::gradients_into(tape, value, parameters_, gradients);
    step_with(gradients);
    return value;
  }

  const std::vector<NDArray>& parameters() const noexcept { return parameters_; }

  double learning_rate() const { return learning_rate_.item<double>(); }
  void set_learning_rate(double rate) {
    require("learning_rate", rate, rate >= 0, "0 or more");
    learning_rate_.assign(rate);
  }

 protected:
  Optimizer(std::string_view name, std::vector<NDArray> parameters, double rate)
      : name_(name), parameters_(std::move(parameters)) {
    const OutsideWorkspaces outside;
    learning_rate_ = scalar(0.0);
    step_count_ = scalar(0.0);
    set_learning_rate(rate);
    distinct_ = detail::distinct_parameters(name, parameters_);
  }

  /// Computes what the parameters' updates share.
  virtual void begin_step() {}
  /// `gradient` has the parameter's working type.
  virtual void update(std::size_t parameter, const NDArray& gradient) = 0;

  void require(std::string_view option, double value, bool holds, std::string_view wanted) const {
    if (!holds || !std::isfinite(value)) detail::fail(name_, "{} is {}, and must be {}", option, value, wanted);
  }

  /// The dtype of a parameter's state and arithmetic. Half types would lose small updates.
  static DType working_type(const NDArray& parameter) {
    return detail::is_half(parameter.dtype()) ? DType::float32 : parameter.dtype();
  }
  /// Zeros for each parameter, in its working type.
  std::vector<NDArray> zero_state() const {
    const OutsideWorkspaces outside;
    std::vector<NDArray> state;
    state.reserve(parameters_.size());
    for (const NDArray& parameter : parameters_) state.push_back(zeros_like(parameter, working_type(parameter)));
    return state;
  }
  /// A rank-0 factor in the precision of `x`, so that it does not widen it.
  static NDArray factor_for(const NDArray& x, const NDArray& factor) {
    return detail::ops::in_dtype(factor, detail::real_dtype(x.dtype()));
  }

  const NDArray& rate() const noexcept { return learning_rate_; }
  /// As a float64, this step included.
  const NDArray& step_count() const noexcept { return step_count_; }

 private:
  void step_with(std::span<const NDArray> gradients) {
    if (gradients.size() != parameters_.size()) {
      detail::fail(name_, "there are {} parameters and {} gradients", parameters_.size(), gradients.size());
    }
    bool recorded = false;
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const NDArray &gradient = gradients[i], &parameter = parameters_[i];
      if (!gradient.defined()) detail::fail(name_, "gradient {} is undefined", i);
      if (gradient.is_stale()) detail::require_data(name_, gradient, fmt::format("gradient {}", i));
      if (parameter.is_stale()) detail::require_data(name_, parameter, fmt::format("parameter {}", i));
      if (gradient.shape() != parameter.shape() ||
          detail::kind_of(gradient.dtype()) != detail::kind_of(parameter.dtype())) {
        detail::fail(name_, "gradient {} is {} {}, and its parameter is {} {}", i, gradient.dtype(), gradient.shape(),
                     parameter.dtype(), parameter.shape());
      }
      recorded = recorded || detail::is_recorded(gradient);
    }
    const auto update_all = [&] {
      step_count_ += 1;
      begin_step();
      for (const std::size_t i : distinct_)
        update(i, detail::ops::in_dtype(gradients[i], working_type(parameters_[i])));
    };
    recorded ? update_all() : detail::without_recording(update_all);
  }

  std::string_view name_;
  std::vector<NDArray> parameters_;
  std::vector<std::size_t> distinct_;
  NDArray learning_rate_;
  NDArray step_count_;
};

}  // namespace ndtape::optim
