#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/core/named_arrays.hpp"
#include "ndtape/nn/schedules.hpp"

namespace ndtape::optim {
class Optimizer;
}

namespace ndtape::detail {
/// A step as `minimize` takes it, from gradients that fit. An undefined one is that of a parameter that was not used.
void step_used(optim::Optimizer& optimizer, std::span<const NDArray> gradients);
}  // namespace ndtape::detail

namespace ndtape::optim {

struct GroupOptions {
  /// Multiplies the optimiser's learning rate.
  double rate_factor = 1;
  /// In place of the optimiser's own.
  std::optional<double> weight_decay = {};
};

struct ClipOptions {
  /// Limits each entry to [-value, value].
  std::optional<double> value = {};
  /// Then scales all the gradients down together, so that their joint `norm2` is at most this.
  std::optional<double> norm = {};
};

/// The gradients, clipped.
std::vector<NDArray> clip_gradients(std::vector<NDArray> gradients, const ClipOptions& options);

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
  void step(const std::vector<NDArray>& gradients);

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
  void step_accumulated();

  const std::vector<NDArray>& parameters() const noexcept { return parameters_; }

  /// The rate that the schedule and the groups multiply.
  double learning_rate() const;
  void set_learning_rate(double rate);
  void set_schedule(Schedule schedule) { schedule_ = std::move(schedule); }
  /// Gives some of the parameters settings of their own.
  void set_group(const std::vector<NDArray>& parameters, const GroupOptions& options);
  /// Clips the gradients of every later step.
  void set_clipping(const ClipOptions& options);

  /// The optimiser's own arrays, for a checkpoint. Writing to them changes it.
  NamedArrays state() const;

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

  Optimizer(std::string_view name, std::vector<NDArray> parameters, double rate, double weight_decay);

  virtual void update(const Update& update) = 0;

  /// An array of this value for each parameter, which `state()` lists under this name.
  std::vector<NDArray> add_state(std::string_view name, double value = 0);
  /// As a float64, this step included.
  const NDArray& step_count() const noexcept { return step_count_; }
  /// Refuses an option that is not finite, or for which `holds` is false.
  void require(std::string_view option, double value, bool holds, std::string_view wanted) const;

 private:
  friend void detail::step_used(Optimizer&, std::span<const NDArray>);

  NDArray differentiate(detail::FunctionRef<NDArray()> loss, void (Optimizer::*use)(std::span<const NDArray>));
  /// In these lists an undefined gradient is that of a parameter which the loss did not use.
  void step_with(std::span<const NDArray> gradients);
  void update_all(std::span<const NDArray> gradients);
  void put_by(std::span<const NDArray> gradients);
  bool is_stepped(std::size_t index, const NDArray& gradient) const;
  void step_where_used(std::span<const NDArray> gradients);
  void refresh_copy(std::size_t index) const;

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
  NDArray learning_rate_, step_count_, accumulated_count_;
  double weight_decay_;
  Schedule schedule_;
  ClipOptions clipping_;
};

}  // namespace ndtape::optim
