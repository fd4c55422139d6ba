#pragma once

#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/autodiff/callable.hpp"

namespace ndtape {
namespace detail {

using SharedFunction = std::shared_ptr<const std::function<Arrays(const Arrays&)>>;
Arrays run_checkpointed(const SharedFunction& f, const Arrays& arguments);

}  // namespace detail

/// `f` as a function for which a tape keeps only what goes in and comes out, and which it runs again for the gradient,
/// with the same random draws and without repeating its writes. Whatever `f` refers to must live until then.
template <class F> auto checkpoint(F f) {
  const auto on_lists = [f = std::move(f)](const detail::Arrays& x) mutable { return detail::call_with(f, x); };
  return [shared = std::make_shared<const std::function<detail::Arrays(const detail::Arrays&)>>(
              on_lists)]<class... Args>(const Args&... args)
    requires(std::is_base_of_v<NDArray, Args> && ...) &&
            std::is_invocable_v<F&, std::conditional_t<true, NDArray&, Args>...>
  {
    std::vector<NDArray> results = detail::run_checkpointed(shared, {args...});
    if constexpr (std::is_base_of_v<NDArray, std::invoke_result_t<F&, std::conditional_t<true, NDArray&, Args>...>>) {
      return NDArray(std::move(results[0]));
    } else {
      return results;
    }
  };
}

}  // namespace ndtape
