#include "ndtape/nn/optimizer.hpp"

#include <algorithm>
#include <cmath>

#include "ndtape/autodiff/tape.hpp"
#include "ndtape/core/from_values.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/ops/ops.hpp"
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
  if (!options.norm || std::isinf(*options.norm)) return;
  // The norm of finite gradients may be beyond their dtype. After this exact scaling it is not.
  constexpr double shrink = 0x1p-16;
  NDArray norm = scalar(0.0);
  detail::PoolVector<NDArray> small;
  small.reserve(gradients.size());
  for (const NDArray& g : gradients) {
    small.push_back(in_dtype(g, working_type(g)) * shrink);
    norm = hypot(std::move(norm), norm2(small.back()).astype(DType::float64));
  }
  const NDArray factor = *options.norm / maximum(std::move(norm), *options.norm * shrink);
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const DType dtype = gradients[i].dtype(), wide = small[i].dtype();
    gradients[i] = std::move(small[i]) * factor.astype(detail::real_dtype(wide));
    if (detail::is_half(dtype)) gradients[i] = gradients[i].astype(dtype);
  }
}

void require_any_used(std::string_view caller, std::span<const NDArray> gradients) {
  if (std::ranges::none_of(gradients, &NDArray::defined))
    fail(caller, "the loss depends on none of the parameters; compute it from them inside the function");
}

bool any_recorded(std::span<const NDArray> gradients) {
  return std::ranges::any_of(gradients, [](const NDArray& g) { return g.defined() && detail::is_recorded(g); });
}

void run_step(bool recorded, detail::FunctionRef<void()> step) { recorded ? step() : detail::without_recording(step); }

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
      slots_(parameters_.size()),
      weight_decay_(weight_decay) {
  const OutsideWorkspaces outside;
  state_["learning_rate"] = learning_rate_ = scalar(0.0);
  counts_ = zeros({std::ssize(parameters_) + 1}, DType::float64);
  state_["step"] = step_count_ = counts_(-1);
  state_["parameter_steps"] = counts_(range(none, -1));
  for (const std::size_t i : distinct_) {
    slots_[i].count = counts_(i);
    if (!detail::is_half(parameters_[i].dtype())) continue;
    // The first step fills it.
    state_[fmt::format("float32_copy.{}", i)] = slots_[i].float32_copy = zeros(parameters_[i].shape(), DType::float32);
  }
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
  std::vector<std::size_t> members;
  for (const NDArray& x : parameters) {
    const auto found =
        std::ranges::find_if(distinct_, [&](std::size_t i) { return detail::same_parameter(parameters_[i], x); });
    if (found == distinct_.end())
      fail(name_, "array {} of the group is none of its parameters", &x - parameters.data());
    members.push_back(*found);
  }
  for (const std::size_t i : members) slots_[i].group = options;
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
    slots_[i].state.push_back(arrays[i]);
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
  require_any_used(name_, gradients);
  (this->*use)(gradients);
  return value;
}

bool Optimizer::is_stepped(std::size_t /*index*/, const NDArray& gradient) const { return gradient.defined(); }

void Optimizer::put_by(std::span<const NDArray> gradients) {
  if (!used_.defined()) {
    const OutsideWorkspaces outside;
    NDArray used = zeros({std::ssize(parameters_)}, DType::boolean);
    for (const std::size_t i : distinct_) {
      slots_[i].accumulated = zeros(parameters_[i].shape(), working_type(parameters_[i]));
      slots_[i].used = used(i);
    }
    used_ = std::move(used);
  }
  for (const std::size_t i : distinct_) {
    if (!is_stepped(i, gradients[i])) continue;
    slots_[i].accumulated += gradients[i];
    slots_[i].used.assign(true);
  }
  accumulated_count_ += 1;
}

void Optimizer::step_accumulated() {
  if (!used_.defined()) fail(name_, "no gradient was put by; call accumulate() first");
  // A trace has to serve for whichever parameters were used, so it cannot read that.
  const bool traced = detail::interceptors.any_listening;
  const NDArray count = maximum(accumulated_count_, 1);
  detail::PoolVector<NDArray> means(parameters_.size());
  for (const std::size_t i : distinct_) {
    const NDArray& total = slots_[i].accumulated;
    if (traced || slots_[i].used.item<bool>()) means[i] = total / count.astype(detail::real_dtype(total.dtype()));
  }
  traced ? step_where_used(means) : step_with(means);
  for (const std::size_t i : distinct_) slots_[i].accumulated.assign(0);
  used_.assign(false);
  accumulated_count_.assign(0);
}

/// Steps every parameter, and then takes back the steps of those that were not used.
void Optimizer::step_where_used(std::span<const NDArray> gradients) {
  struct Before {
    NDArray used, array, value;
  };
  const bool recorded = any_recorded(gradients);
  std::vector<Before> before;
  const auto save = [&](const NDArray& used, const NDArray& x) {
    if (x.defined()) before.push_back({used, x, x.copy()});
  };
  run_step(recorded, [&] {
    save(any(used_), step_count_);
    for (const std::size_t i : distinct_) {
      const Slot& slot = slots_[i];
      for (const NDArray& x : {parameters_[i], slot.count, slot.float32_copy}) save(slot.used, x);
      for (const NDArray& x : slot.state) save(slot.used, x);
    }
    update_all(gradients);
    for (const auto& [used, array, value] : before) array.assign(where(used, array, value));
  });
}

void Optimizer::step(const std::vector<NDArray>& gradients) {
  if (gradients.size() != parameters_.size()) {
    fail(name_, "there are {} parameters and {} gradients", parameters_.size(), gradients.size());
  }
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const NDArray &gradient = gradients[i], &parameter = parameters_[i];
    if (!gradient.defined()) fail(name_, "gradient {} is undefined", i);
    if (gradient.is_stale()) detail::require_data(name_, gradient, fmt::format("gradient {}", i));
    if (gradient.shape() != parameter.shape() ||
        detail::kind_of(gradient.dtype()) != detail::kind_of(parameter.dtype())) {
      fail(name_, "gradient {} is {} {}, and its parameter is {} {}", i, gradient.dtype(), gradient.shape(),
           parameter.dtype(), parameter.shape());
    }
  }
  step_with(gradients);
}

void Optimizer::step_with(std::span<const NDArray> gradients) {
  run_step(any_recorded(gradients), [&] { update_all(gradients); });
}

/// An element of the copy that no longer rounds to the parameter's has been overtaken by a write to the parameter.
void Optimizer::refresh_copy(std::size_t index) const {
  const NDArray &parameter = parameters_[index], &copy = slots_[index].float32_copy;
  const NDArray wide = parameter.astype(DType::float32), current = copy.astype(parameter.dtype()) == parameter;
  // The sum is exact, and keeps the copy a function of the parameter.
  copy.assign(detail::is_recorded(parameter) ? wide + stop_gradient(where(current & isfinite(wide), copy - wide, 0))
                                             : where(current, copy, wide));
}

void Optimizer::update_all(std::span<const NDArray> gradients) {
  detail::PoolVector<std::size_t> stepped;
  detail::PoolVector<NDArray> used;
  stepped.reserve(distinct_.size());
  used.reserve(distinct_.size());
  for (const std::size_t i : distinct_) {
    if (parameters_[i].is_stale()) detail::require_data(name_, parameters_[i], fmt::format("parameter {}", i));
    if (!is_stepped(i, gradients[i])) continue;
    stepped.push_back(i);
    used.push_back(in_dtype(gradients[i], working_type(parameters_[i])));
  }
  if (stepped.empty()) return;
  clip_in_list(used, clipping_);
  const NDArray rate = schedule_ ? learning_rate_ * schedule_(step_count_.copy()) : learning_rate_;
  if (rate.rank() != 0 || rate.dtype() != DType::float64)
    fail(name_, "the schedule must give one real number of rank 0");
  if (stepped.size() == parameters_.size()) {
    counts_ += 1;
  } else {
    step_count_ += 1;
    for (const std::size_t i : stepped) slots_[i].count += 1;
  }
  for (std::size_t k = 0; k < used.size(); ++k) {
    const std::size_t i = stepped[k];
    const Slot& slot = slots_[i];
    const bool is_half = slot.float32_copy.defined();
    if (is_half) refresh_copy(i);
    update({i, is_half ? slot.float32_copy : parameters_[i], used[k],
            slot.group.rate_factor == 1 ? rate : rate * slot.group.rate_factor,
            slot.group.weight_decay.value_or(weight_decay_), slot.count});
    if (is_half) parameters_[i].assign(slot.float32_copy);
  }
}

}  // namespace ndtape::optim

void ndtape::detail::step_used(optim::Optimizer& optimizer, std::span<const NDArray> gradients) {
  optim::require_any_used(optimizer.name_, gradients);
  optimizer.step_with(gradients);
}
