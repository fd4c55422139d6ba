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
/// outside any workspace. A parameter that is listed twice is stepped once.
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
    return differentiate([&]() -> NDArray { return loss(); }, &Optimizer::step_with);
  }

  /// Puts the gradient of `loss()` by for `step_accumulated`, and returns the loss.
  template <class Loss> NDArray accumulate(Loss&& loss) {
    return differentiate([&]() -> NDArray { return loss(); }, &Optimizer::put_by);
  }
  /// Takes one step with the mean of the gradients that were put by since the last such step.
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
    const NDArray& parameter;
    /// In the dtype of the parameter's state, which for half types is float32.
    const NDArray& gradient;
    /// A float64 of rank 0, with the schedule and the group taken in.
    const NDArray& rate;
    double weight_decay;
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
  NDArray differentiate(detail::FunctionRef<NDArray()> loss, void (Optimizer::*use)(std::span<const NDArray>));
  void step_with(std::span<const NDArray> gradients);
  void update_all(std::span<const NDArray> gradients);
  void put_by(std::span<const NDArray> gradients);

  std::string name_;
  std::vector<NDArray> parameters_, accumulated_;
  std::vector<std::size_t> distinct_;
  std::vector<GroupOptions> groups_;
  NamedArrays state_;
  NDArray learning_rate_, step_count_, accumulated_count_;
  double weight_decay_;
  Schedule schedule_;
  ClipOptions clipping_;
};

}  // namespace ndtape::optim
