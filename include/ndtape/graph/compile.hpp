#pragma once

#include <array>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/graph/plan_cache.hpp"

namespace ndtape {

/// What `compile` gives. Copies share the function and its plans, and any number of threads may call one.
template <class F> class Compiled {
  template <class... Args>
  static constexpr bool takes = [] {
    if constexpr ((std::is_base_of_v<NDArray, Args> && ...)) {
      return std::is_invocable_v<F&, std::conditional_t<true, NDArray&, Args>...>;
    } else if constexpr (sizeof...(Args) == 1 && (std::is_same_v<Args, detail::Arrays> && ...)) {
      return std::is_invocable_v<F&, detail::Arrays&>;
    } else {
      return false;
    }
  }();

 public:
  explicit Compiled(F f) : state_(std::make_shared<State>(std::move(f))) {}

  /// Takes the arrays one by one, or as a std::vector, as the function does.
  template <class... Args>
    requires takes<Args...>
  auto operator()(const Args&... args) const {
    using Given = decltype(call<Args...>(std::declval<F&>(), std::declval<detail::Arrays&>()));
    using Result = std::conditional_t<std::is_base_of_v<NDArray, Given>, NDArray, Given>;
    return detail::from_arrays<Result>(state_->plans.run(on_lists<Args...>(), listed(args...)));
  }

  /// What a call with these arguments runs. If that takes a trace, the function's writes and draws are undone.
  template <class... Args>
    requires takes<Args...>
  PlanReport explain(const Args&... args) const {
    return state_->plans.explain(on_lists<Args...>(), listed(args...));
  }

 private:
  struct State {
    explicit State(F function) : f(std::move(function)) {}
    F f;
    detail::PlanCache plans{detail::PlanCache::Use::function};
  };

  static const detail::Arrays& listed(const detail::Arrays& arrays) { return arrays; }
  template <class... Args> static std::array<NDArray, sizeof...(Args)> listed(const Args&... args) { return {args...}; }

  template <class... Args> static auto call(F& f, detail::Arrays& x) {
    if constexpr ((std::is_same_v<Args, detail::Arrays> || ...)) {
      return f(x);
    } else {
      return
          [&]<std::size_t... I>(std::index_sequence<I...>) { return f(x[I]...); }(std::index_sequence_for<Args...>());
    }
  }

  template <class... Args> auto on_lists() const {
    return [&f = state_->f](detail::Arrays x) {
      if constexpr (std::is_void_v<decltype(call<Args...>(f, x))>) {
        call<Args...>(f, x);
        return detail::Arrays();
      } else {
        return detail::as_arrays(call<Args...>(f, x));
      }
    };
  }

  std::shared_ptr<State> state_;
};

/// `f`, traced once for each layout of its arguments and from then on replayed as an optimised plan. It follows the
/// arrays that `f` captures, their handles, and the library's settings. Plain C++ values are frozen.
template <class F> Compiled<F> compile(F f) { return Compiled<F>(std::move(f)); }

}  // namespace ndtape
