#include "ndtape/nn/optimizer.hpp"

#include <algorithm>
#include <cmath>

#include "ndtape/autodiff/tape.hpp"
#include "ndtape/core/from_values.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/ops/powers.hpp"
#include "ndtape/ops/statistics.hpp"
#include "nn/parameters.hpp"

namespace ndtape::optim {
namespace {

using detail::fail;
using detail::ops::in_dtype;

/// Half types would lose small updates.
DType working_type(const NDArray& parameter) {
  return detail::is_half(parameter.dtype()) ? DType::float32 : parameter.dtype();
}

void check_limits(std::string_view caller, const ClipOptions& options) {
  for (const auto& [limit, name] : {std::pair{options.value, "value"}, {options.norm, "norm"}}) {
    if (limit && !(*limit > 0)) fail(caller, "the clipping {} is {}, and must be above 0", name, *limit);
  }
}

void clip_in_list(std::span<NDArray> gradients, const ClipOptions& options) {
  for (NDArray& g : options.value ? gradients : std::span<NDArray>()) {
    const auto limited = [&](const NDArray& x) { return clip(x, -*options.value, *options.value); };
    g = is_complex(g.dtype()) ? complex(limited(real(g)), limited(imag(g))) : limited(g);
  }
  if (!options.norm) return;
  NDArray squares = scalar(0.0);
  for (const NDArray& g : gradients)
    squares = squares + square(norm2(in_dtype(g, working_type(g))).astype(DType::float64));
  const NDArray factor = *options.norm / maximum(sqrt(squares), *options.norm);
  for (NDArray& g : gradients) g = g * factor.astype(detail::real_dtype(g.dtype()));
}

}  // namespace

std::vector<NDArray> clip_gradients(std::vector<NDArray> gradients, const ClipOptions& options) {
  check_limits("clip_gradients", options);
  detail::on_behalf_of("clip_gradients", [&] { clip_in_list(gradients, options); });
  return gradients;
}

Optimizer::Optimizer(std::string_view name, std::vector<NDArray> parameters, double rate, double weight_decay)
    : name_(name),
      parameters_(std::move(parameters)),
      distinct_(detail::distinct_parameters(name, parameters_)),
      groups_(parameters_.size()),
      weight_decay_(weight_decay) {
  const OutsideWorkspaces outside;
  state_["learning_rate"] = learning_rate_ = scalar(0.0);
  state_["step"] = step_count_ = scalar(0.0);
  accumulated_count_ = scalar(0.0);
  set_learning_rate(rate);
  require("weight_decay", weight_decay, weight_decay >= 0, "0 or more");
}

void Optimizer::require(std::string_view option, double value, bool holds, std::string_view wanted) const {
  if (!holds || !std::isfinite(value)) fail(name_, "{} is {}, and must be {}", option, value, wanted);
}

double Optimizer::learning_rate() const { return learning_rate_.item<double>(); }

void Optimizer::set_learning_rate(double rate) {
  require("learning_rate", rate, rate >= 0, "0 or more");
  learning_rate_.assign(rate);
}

void Optimizer::set_group(const std::vector<NDArray>& parameters, const GroupOptions& options) {
  require("rate_factor", options.rate_factor, options.rate_factor >= 0, "0 or more");
  require("weight_decay", options.weight_decay.value_or(0), options.weight_decay.value_or(0) >= 0, "0 or more");
  std::vector<GroupOptions> groups = groups_;
  for (const NDArray& x : parameters) {
    const auto found =
        std::ranges::find_if(distinct_, [&](std::size_t i) { return detail::same_parameter(parameters_[i], x); });
    if (found == distinct_.end())
      fail(name_, "array {} of the group is none of its parameters", &x - parameters.data());
    groups[*found] = options;
  }
  groups_ = std::move(groups);
}

void Optimizer::set_clipping(const ClipOptions& options) {
  check_limits(name_, options);
  clipping_ = options;
}

std::vector<NDArray> Optimizer::add_state(std::string_view name, double value) {
  const OutsideWorkspaces outside;
  std::vector<NDArray> arrays(parameters_.size());
  for (const std::size_t i : distinct_) {
    const DType dtype = working_type(parameters_[i]);
    arrays[i] = full(parameters_[i].shape(), is_complex(dtype) ? Scalar(std::complex(value, value)) : value, dtype);
    state_[fmt::format("{}.{}", name, i)] = arrays[i];
  }
  return arrays;
}

NamedArrays Optimizer::state() const {
  if (accumulated_count_.item<bool>())
    fail(name_, "gradients are put by; call step_accumulated() before taking its state");
  return state_;
}

NDArray Optimizer::differentiate(detail::FunctionRef<NDArray()> loss,
                                 void (Optimizer::*use)(std::span<const NDArray>)) {
  Tape tape;
  tape.watch(parameters_);
  NDArray value = loss();
  detail::PoolVector<NDArray> gradients(parameters_.size());
  detail::gradients_into(tape, value, parameters_, gradients);
  (this->*use)(gradients);
  return value;
}

void Optimizer::put_by(std::span<const NDArray> gradients) {
  for (const OutsideWorkspaces outside; accumulated_.size() < parameters_.size();) {
    const NDArray& parameter = parameters_[accumulated_.size()];
    accumulated_.push_back(zeros(parameter.shape(), working_type(parameter)));
  }
  for (const std::size_t i : distinct_) accumulated_[i] += gradients[i];
  accumulated_count_ += 1;
}

void Optimizer::step_accumulated() {
  if (accumulated_.empty()) fail(name_, "no gradient was put by; call accumulate() first");
  detail::PoolVector<NDArray> means;
  for (const NDArray& total : accumulated_)
    means.push_back(total / maximum(accumulated_count_, 1).astype(detail::real_dtype(total.dtype())));
  step_with(means);
  for (const NDArray& total : accumulated_) total.assign(0);
  accumulated_count_.assign(0);
}

void Optimizer::step_with(std::span<const NDArray> gradients) {
  if (gradients.size() != parameters_.size()) {
    fail(name_, "there are {} parameters and {} gradients", parameters_.size(), gradients.size());
  }
  bool recorded = false;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const NDArray &gradient = gradients[i], &parameter = parameters_[i];
    if (!gradient.defined()) fail(name_, "gradient {} is undefined", i);
    if (gradient.is_stale()) detail::require_data(name_, gradient, fmt::format("gradient {}", i));
    if (parameter.is_stale()) detail::require_data(name_, parameter, fmt::format("parameter {}", i));
    if (gradient.shape() != parameter.shape() ||
        detail::kind_of(gradient.dtype()) != detail::kind_of(parameter.dtype())) {
      fail(name_, "gradient {} is {} {}, and its parameter is {} {}", i, gradient.dtype(), gradient.shape(),
           parameter.dtype(), parameter.shape());
    }
    recorded = recorded || detail::is_recorded(gradient);
  }
  recorded ? update_all(gradients) : detail::without_recording([&] { update_all(gradients); });
}

void Optimizer::update_all(std::span<const NDArray> gradients) {
  detail::PoolVector<NDArray> used;
  used.reserve(distinct_.size());
  for (const std::size_t i : distinct_) used.push_back(in_dtype(gradients[i], working_type(parameters_[i])));
  clip_in_list(used, clipping_);
  const NDArray rate = schedule_ ? learning_rate_ * schedule_(step_count_.copy()) : learning_rate_;
  if (rate.rank() != 0 || rate.dtype() != DType::float64)
    fail(name_, "the schedule must give one real number of rank 0");
  step_count_ += 1;
  for (std::size_t k = 0; k < used.size(); ++k) {
    const std::size_t i = distinct_[k];
    const GroupOptions& group = groups_[i];
    update({i, parameters_[i], used[k], group.rate_factor == 1 ? rate : rate * group.rate_factor,
            group.weight_decay.value_or(weight_decay_)});
  }
}

}  // namespace ndtape::optim
