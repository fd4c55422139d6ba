#pragma once

#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/graph/plan_cache.hpp"

namespace ndtape {

/// What `compile` gives. Copies share the function and its plans, and any number of threads may call one.
template <class F> class Compiled {
 public:
  explicit Compiled(F f) : state_(std::make_shared<State>(std::move(f))) {}

  /// Takes the arrays one by one, or as a std::vector, as the function does.
  template <class... Args>
    requires detail::Signature<F, Args...>::fits
  auto operator()(const Args&... args) const {
    using Signature = detail::Signature<F, Args...>;
    return Signature::result(state_->plans.run(Signature::on_lists(state_->f), listed(args...)));
  }

  /// What a call with these arguments runs. If that takes a trace, the function's writes and draws are undone.
  template <class... Args>
    requires detail::Signature<F, Args...>::fits
  PlanReport explain(const Args&... args) const {
    return state_->plans.explain(detail::Signature<F, Args...>::on_lists(state_->f), listed(args...));
  }

 private:
  struct State {
    explicit State(F function) : f(std::move(function)) {}
    F f;
    detail::PlanCache plans{detail::PlanCache::Use::function};
  };

  static const detail::Arrays& listed(const detail::Arrays& arrays) { return arrays; }
  template <class... Args> static std::array<NDArray, sizeof...(Args)> listed(const Args&... args) { return {args...}; }

  std::shared_ptr<State> state_;
};

/// `f`, traced once for each layout of its arguments and from then on replayed as an optimised plan. It follows the
/// arrays that `f` captures, their handles, and the library's settings. Plain C++ values are frozen.
template <class F> Compiled<F> compile(F f) { return Compiled<F>(std::move(f)); }

}  // namespace ndtape
