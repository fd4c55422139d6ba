#pragma once

#include <array>
#include <memory>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/core/pool.hpp"

namespace ndtape {
namespace detail {

class PlanCache;
std::shared_ptr<PlanCache> new_plan_cache();
PoolVector<NDArray> run_compiled(PlanCache& plans, ArraysFunction f, std::span<const NDArray> arguments);

/// The inverse of `as_arrays`.
// NOLINTNEXTLINE(performance-unnecessary-value-param): most results are moved out of it
template <class Result> Result from_arrays([[maybe_unused]] PoolVector<NDArray> arrays) {
  if constexpr (std::is_same_v<Result, NDArray>) {
    return std::move(arrays[0]);
  } else if constexpr (std::is_same_v<Result, Arrays>) {
    return {arrays.begin(), arrays.end()};
  } else if constexpr (!std::is_void_v<Result>) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return Result{std::move(arrays[I])...};
    }(std::make_index_sequence<std::tuple_size_v<Result>>());
  }
}

}  // namespace detail

/// What `compile` gives. Copies share the function and its plans, and any number of threads may call one.
template <class F> class Compiled {
 public:
  explicit Compiled(F f) : f_(std::make_shared<F>(std::move(f))), plans_(detail::new_plan_cache()) {}

  template <class... Args>
    requires(std::is_base_of_v<NDArray, Args> && ...) &&
            std::is_invocable_v<F&, std::conditional_t<true, NDArray&, Args>...>
  auto operator()(const Args&... args) const {
    const std::array<NDArray, sizeof...(Args)> arguments{args...};
    return run(arguments, [&](detail::Arrays& x) {
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return (*f_)(x[I]...);
      }(std::index_sequence_for<Args...>());
    });
  }

  template <class List>
    requires std::is_same_v<List, std::vector<NDArray>> && std::is_invocable_v<F&, List&>
  auto operator()(const List& arguments) const {
    return run(arguments, [&](List& x) { return (*f_)(x); });
  }

 private:
  template <class Call> auto run(std::span<const NDArray> arguments, const Call& call) const {
    using Given = std::invoke_result_t<Call, detail::Arrays&>;
    const auto on_lists = [&](detail::Arrays x) {
      if constexpr (std::is_void_v<Given>) {
        call(x);
        return detail::Arrays();
      } else {
        return detail::as_arrays(call(x));
      }
    };
    using Result = std::conditional_t<std::is_base_of_v<NDArray, Given>, NDArray, Given>;
    return detail::from_arrays<Result>(detail::run_compiled(*plans_, on_lists, arguments));
  }

  std::shared_ptr<F> f_;
  std::shared_ptr<detail::PlanCache> plans_;
};

/// `f`, traced once for each layout of its arguments and from then on replayed as an optimised plan. Arrays that it
/// captures are read afresh and its writes are repeated. All other C++ state, a rebound handle included, is frozen.
template <class F> Compiled<F> compile(F f) { return Compiled<F>(std::move(f)); }

}  // namespace ndtape
