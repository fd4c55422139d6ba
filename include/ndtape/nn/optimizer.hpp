#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ndtape/autodiff/tape.hpp"
#include "ndtape/core/function_ref.hpp"
#include "ndtape/core/named_arrays.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/guards.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/nn/clipping.hpp"
#include "ndtape/nn/parameters.hpp"
#include "ndtape/nn/schedules.hpp"

namespace ndtape::optim {

struct GroupOptions {
  /// Multiplies the optimiser's learning rate.
  double rate_factor = 1;
  /// In place of the optimiser's own.
  std::optional<double> weight_decay = {};
};

/// What the first-order optimisers share. One writes to its parameters in place, and keeps all of its state in arrays,
/// outside any workspace. A parameter that is listed twice is stepped once. One of a half type is stepped as a float32
/// copy, so that small steps add up; writing to the parameter replaces that copy.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;

  /// Updates the parameters from one gradient for each, in the order that they were given. If any gradient does not
  /// fit, nothing changes. Tapes record a step only if they follow a gradient, as in learning a hyperparameter.
  void step(const std::vector<NDArray>& gradients) {
    if (gradients.size() != parameters_.size()) {
      detail::fail(name_, "there are {} parameters and {} gradients", parameters_.size(), gradients.size());
    }
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const NDArray &gradient = gradients[i], &parameter = parameters_[i];
      if (!gradient.defined()) detail::fail(name_, "gradient {} is undefined", i);
      if (gradient.is_stale()) detail::require_data(name_, gradient, fmt::format("gradient {}", i));
      if (gradient.shape() != parameter.shape() ||
          detail::kind_of(gradient.dtype()) != detail::kind_of(parameter.dtype())) {
        detail::fail(name_, "gradient {} is {} {}, and its parameter is {} {}", i, gradient.dtype(), gradient.shape(),
                     parameter.dtype(), parameter.shape());
      }
    }
    step_with(gradients);
  }

  /// Takes one step down the gradient of `loss()`, and returns the loss from before it. A parameter that the loss
  /// does not use is left alone, with its state. A loss that uses none is refused.
  template <class Loss> NDArray minimize(Loss&& loss) {
    return differentiate([&]() -> NDArray { return loss(); }, &Optimizer::step_with);
  }

  /// Puts the gradient of `loss()` by for `step_accumulated`, and returns the loss.
  template <class Loss> NDArray accumulate(Loss&& loss) {
    return differentiate([&]() -> NDArray { return loss(); }, &Optimizer::put_by);
  }
  /// Takes one step with the mean of the gradients that were put by since the last such step, if any were.
  void step_accumulated() {
    if (!used_.defined()) detail::fail(name_, "no gradient was put by; call accumulate() first");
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

  const std::vector<NDArray>& parameters() const noexcept { return parameters_; }

  /// The rate that the schedule and the groups multiply.
  double learning_rate() const { return learning_rate_.item<double>(); }
  void set_learning_rate(double rate) {
    require("learning_rate", rate, rate >= 0, "0 or more");
    learning_rate_.assign(rate);
  }

  void set_schedule(Schedule schedule) {
    schedule_ = std::move(schedule);
    settings_.change();
  }
  /// Gives some of the parameters settings of their own.
  void set_group(const std::vector<NDArray>& parameters, const GroupOptions& options) {
    require("rate_factor", options.rate_factor, options.rate_factor >= 0, "0 or more");
    require("weight_decay", options.weight_decay.value_or(0), options.weight_decay.value_or(0) >= 0, "0 or more");
    std::vector<std::size_t> members;
    for (const NDArray& x : parameters) {
      const auto found =
          std::ranges::find_if(distinct_, [&](std::size_t i) { return detail::same_parameter(parameters_[i], x); });
      if (found == distinct_.end())
        detail::fail(name_, "array {} of the group is none of its parameters", &x - parameters.data());
      members.push_back(*found);
    }
    for (const std::size_t i : members) slots_[i].group = options;
    settings_.change();
  }

  /// Clips the gradients of every later step.
  void set_clipping(const ClipOptions& options) {
    detail::check_clipping(name_, options);
    clipping_ = options;
    settings_.change();
  }

  /// The joint norm of the last step's gradients before they were clipped, and NaN before any step. The clipping must
  /// name a `norm`, which may be infinite, or skip steps.
  double gradient_norm() const {
    if (!clipping_.norm && !clipping_.skip_nonfinite)
      detail::fail(name_, "the norm is only measured where set_clipping() names one, or skips steps");
    return shrunk_norm_.item<double>() / detail::norm_shrink;
  }

  /// The optimiser's own arrays, for a checkpoint. Writing to them changes it.
  NamedArrays state() const {
    if (accumulated_count_.item<bool>())
      detail::fail(name_, "gradients are put by; call step_accumulated() before taking its state");
    return state_;
  }

 protected:
  /// One parameter's part in a step.
  struct Update {
    std::size_t index;
    /// For a half type these are the float32 copy, and a float32 gradient.
    const NDArray& parameter;
    const NDArray& gradient;
    /// A float64 of rank 0, with the schedule and the group taken in.
    const NDArray& rate;
    double weight_decay;
    /// A float64 of rank 0: how many steps this parameter has taken, this one included.
    const NDArray& count;
  };

  Optimizer(std::string_view name, std::vector<NDArray> parameters, double rate, double weight_decay)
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
      state_[fmt::format("float32_copy.{}", i)] = slots_[i].float32_copy =
          zeros(parameters_[i].shape(), DType::float32);
    }
    accumulated_count_ = scalar(0.0);
    shrunk_norm_ = scalar(std::nan(""));
    set_learning_rate(rate);
    require("weight_decay", weight_decay, weight_decay >= 0, "0 or more");
  }

  virtual void update(const Update& update) = 0;

  /// An array of this value for each parameter, which `state()` lists under this name.
  std::vector<NDArray> add_state(std::string_view name, double value = 0) {
    const OutsideWorkspaces outside;
    std::vector<NDArray> arrays(parameters_.size());
    for (const std::size_t i : distinct_) {
      const DType dtype = detail::working_type(parameters_[i]);
      arrays[i] = full(parameters_[i].shape(), is_complex(dtype) ? Scalar(std::complex(value, value)) : value, dtype);
      state_[fmt::format("{}.{}", name, i)] = arrays[i];
      slots_[i].state.push_back(arrays[i]);
    }
    return arrays;
  }

  /// As a float64, this step included.
  const NDArray& step_count() const noexcept { return step_count_; }
  /// Refuses an option that is not finite, or for which `holds` is false.
  void require(std::string_view option, double value, bool holds, std::string_view wanted) const {
    if (!holds || !std::isfinite(value)) detail::fail(name_, "{} is {}, and must be {}", option, value, wanted);
  }

 private:
  /// Takes back the writes to each saved array unless its boolean says that they are to be kept.
  struct Undo {
    void save(const NDArray& kept, const NDArray& x) {
      if (x.defined()) saved.push_back({kept, x, x.copy()});
    }
    void finish() const {
      for (const auto& [kept, array, value] : saved) array.assign(where(kept, array, value));
    }

    std::vector<std::array<NDArray, 3>> saved;
  };

  void save_slot(Undo& undo, const NDArray& kept, std::size_t i) const {
    for (const NDArray& x : {parameters_[i], slots_[i].count, slots_[i].float32_copy}) undo.save(kept, x);
    for (const NDArray& x : slots_[i].state) undo.save(kept, x);
  }

  /// A step as `minimize` takes it, from gradients that fit. An undefined one is that of a parameter that was not used.
  friend void step_used(Optimizer& optimizer, std::span<const NDArray> gradients) {
    require_any_used(optimizer.name_, gradients);
    optimizer.step_with(gradients);
  }

  static void require_any_used(std::string_view caller, std::span<const NDArray> gradients) {
    if (std::ranges::none_of(gradients, &NDArray::defined))
      detail::fail(caller, "the loss depends on none of the parameters; compute it from them inside the function");
  }

  static bool any_recorded(std::span<const NDArray> gradients) {
    return std::ranges::any_of(gradients, [](const NDArray& g) { return g.defined() && detail::is_recorded(g); });
  }

  static void run_step(bool recorded, detail::FunctionRef<void()> step) {
    recorded ? step() : detail::without_recording(step);
  }

  NDArray differentiate(detail::FunctionRef<NDArray()> loss, void (Optimizer::*use)(std::span<const NDArray>)) {
    Tape tape;
    tape.watch(parameters_);
    NDArray value = loss();
    detail::PoolVector<NDArray> gradients(parameters_.size());
    detail::gradients_into(tape, value, parameters_, gradients);
    require_any_used(name_, gradients);
    (this->*use)(gradients);
    return value;
  }

  /// In these lists an undefined gradient is that of a parameter which the loss did not use.
  void step_with(std::span<const NDArray> gradients) {
    run_step(any_recorded(gradients), [&] { update_all(gradients); });
  }

  void update_all(std::span<const NDArray> gradients) {
    detail::PoolVector<std::size_t> stepped;
    detail::PoolVector<NDArray> used;
    settings_.read();
    stepped.reserve(distinct_.size());
    used.reserve(distinct_.size());
    for (const std::size_t i : distinct_) {
      if (parameters_[i].is_stale()) detail::require_data(name_, parameters_[i], fmt::format("parameter {}", i));
      if (!gradients[i].defined() || detail::is_frozen(parameters_[i])) continue;
      stepped.push_back(i);
      used.push_back(detail::ops::in_dtype(gradients[i], detail::working_type(parameters_[i])));
    }
    if (stepped.empty()) return;
    const NDArray norm = detail::clip_in_list(used, clipping_);
    if (norm.defined()) shrunk_norm_.assign(stop_gradient(norm));
    Undo undo;
    if (clipping_.skip_nonfinite) {
      const NDArray finite = isfinite(norm);
      // A trace has to serve for either case, so it takes the step and then perhaps takes it back.
      if (detail::interceptors.any_listening) {
        undo.save(finite, step_count_);
        for (const std::size_t i : stepped) save_slot(undo, finite, i);
      } else if (!finite.item<bool>()) {
        return;
      }
    }
    const NDArray rate = schedule_ ? learning_rate_ * schedule_(step_count_.copy()) : learning_rate_;
    if (rate.rank() != 0 || rate.dtype() != DType::float64)
      detail::fail(name_, "the schedule must give one real number of rank 0");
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
    undo.finish();
  }

  void put_by(std::span<const NDArray> gradients) {
    if (!used_.defined()) {
      const OutsideWorkspaces outside;
      NDArray used = zeros({std::ssize(parameters_)}, DType::boolean);
      for (const std::size_t i : distinct_) {
        slots_[i].accumulated = zeros(parameters_[i].shape(), detail::working_type(parameters_[i]));
        slots_[i].used = used(i);
      }
      used_ = std::move(used);
    }
    for (const std::size_t i : distinct_) {
      if (!gradients[i].defined() || detail::is_frozen(parameters_[i])) continue;
      slots_[i].accumulated += gradients[i];
      slots_[i].used.assign(true);
    }
    accumulated_count_ += 1;
  }

  /// Steps every parameter, and then takes back the steps of those that were not used.
  void step_where_used(std::span<const NDArray> gradients) {
    run_step(any_recorded(gradients), [&] {
      Undo undo;
      undo.save(any(used_), step_count_);
      for (const std::size_t i : distinct_) save_slot(undo, slots_[i].used, i);
      update_all(gradients);
      undo.finish();
    });
  }

  /// An element of the copy that no longer rounds to the parameter's has been overtaken by a write to the parameter.
  void refresh_copy(std::size_t index) const {
    const NDArray &parameter = parameters_[index], &copy = slots_[index].float32_copy;
    const NDArray wide = parameter.astype(DType::float32), current = copy.astype(parameter.dtype()) == parameter;
    // The sum is exact, and keeps the copy a function of the parameter.
    copy.assign(detail::is_recorded(parameter) ? wide + stop_gradient(where(current & isfinite(wide), copy - wide, 0))
                                               : where(current, copy, wide));
  }

  /// What is kept for each parameter.
  struct Slot {
    GroupOptions group;
    /// A view of `counts_`.
    NDArray count;
    /// Only for a half type.
    NDArray float32_copy;
    /// The sum of the gradients that are put by, and a boolean view of `used_`.
    NDArray accumulated, used;
    /// From `add_state`.
    std::vector<NDArray> state;
  };

  std::string name_;
  std::vector<NDArray> parameters_;
  std::vector<std::size_t> distinct_;
  std::vector<Slot> slots_;
  NamedArrays state_;
  /// The steps of each parameter, and last those of the optimiser, of which `step_count_` is a view.
  NDArray counts_;
  /// For each parameter, whether a gradient of it is put by. Undefined until the first is.
  NDArray used_;
  NDArray learning_rate_, step_count_, accumulated_count_, shrunk_norm_;
  double weight_decay_;
  Schedule schedule_;
  ClipOptions clipping_;
  /// Changes with the schedule, the groups and the clipping.
  detail::Dependency settings_;
};

}  // namespace ndtape::optim
