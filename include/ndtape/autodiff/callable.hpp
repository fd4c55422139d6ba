#pragma once

// Users write functions of arrays in several ways. The library calls them all with a list, and gets a list back.

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/dispatch/interceptor.hpp"

namespace ndtape::detail {

/// A function of more arrays than this takes them as a std::vector.
inline constexpr std::size_t max_array_parameters = 12;

/// An array, a range, pair or tuple of them, or a value with its derivatives, as a list.
template <class Result> Arrays as_arrays(Result&& result) {
  using Plain = std::remove_cvref_t<Result>;
  if constexpr (std::is_base_of_v<NDArray, Plain>) {
    Arrays arrays;
    arrays.emplace_back(std::forward<Result>(result));
    return arrays;
  } else if constexpr (std::is_same_v<Plain, Arrays>) {
    return std::forward<Result>(result);
  } else if constexpr (requires { result.value, result.derivative; }) {
    Arrays arrays = as_arrays(result.derivative);
    arrays.insert(arrays.begin(), result.value);
    return arrays;
  } else {
    static_assert(
        requires { std::tuple_size<Plain>::value; },
        "the function must return an NDArray, or a std::vector, std::array, std::pair or std::tuple of them");
    return std::apply([](const auto&... arrays) { return Arrays{arrays...}; }, result);
  }
}

/// The inverse of `as_arrays`.
// NOLINTNEXTLINE(performance-unnecessary-value-param): most results are moved out of it
template <class Result, class List> Result from_arrays([[maybe_unused]] List arrays) {
  if constexpr (std::is_same_v<Result, NDArray>) {
    return std::move(arrays[0]);
  } else if constexpr (std::is_same_v<Result, Arrays>) {
    return {arrays.begin(), arrays.end()};
  } else if constexpr (requires(Result both) { both.value, both.derivative; }) {
    NDArray value = std::move(arrays[0]);
    arrays.erase(arrays.begin());
    return {std::move(value), from_arrays<decltype(Result::derivative)>(std::move(arrays))};
  } else if constexpr (!std::is_void_v<Result>) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return Result{std::move(arrays[I])...};
    }(std::make_index_sequence<std::tuple_size_v<Result>>());
  }
}

template <std::size_t> using ArrayArgument = NDArray&;

template <class F, class Positions, class... Leading> inline constexpr bool takes_arrays = false;
template <class F, std::size_t... Position, class... Leading>
inline constexpr bool takes_arrays<F, std::index_sequence<Position...>, Leading...> =
    std::is_invocable_v<F&, Leading&..., ArrayArgument<Position>...>;

/// The numbers of arrays, as bits, that F takes after `Leading`.
template <class F, class... Leading> constexpr unsigned array_counts() {
  return []<std::size_t... Count>(std::index_sequence<Count...>) {
    return ((takes_arrays<F, std::make_index_sequence<Count>, Leading...> ? 1U << Count : 0U) | ...);
  }(std::make_index_sequence<max_array_parameters + 1>());
}

template <unsigned Counts, std::size_t Count = 0, class F, class... Leading>
Arrays call_spread(F& f, Arrays& arrays, Leading&... leading) {
  if constexpr ((Counts >> Count & 1) != 0) {
    if (arrays.size() == Count) {
      return [&]<std::size_t... Position>(std::index_sequence<Position...>) {
        return as_arrays(f(leading..., arrays[Position]...));
      }(std::make_index_sequence<Count>());
    }
  }
  if constexpr (Counts >> Count > 1) {
    return call_spread<Counts, Count + 1>(f, arrays, leading...);
  } else {
    refuse("the function takes {} array{}, and was to be given {}", Count, Count == 1 ? "" : "s", arrays.size());
  }
}

/// Calls `f(leading..., arrays[0], arrays[1], ...)`, or `f(leading..., arrays)` if that is how `f` takes them.
// NOLINTNEXTLINE(performance-unnecessary-value-param): `f` may change its handles
template <class F, class... Leading> Arrays call_with(F& f, Arrays arrays, Leading&... leading) {
  if constexpr (constexpr unsigned counts = array_counts<F, Leading...>(); counts != 0) {
    return call_spread<counts>(f, arrays, leading...);
  } else {
    static_assert(std::is_invocable_v<F&, Leading&..., Arrays&>,
                  "the function must take NDArrays, or a std::vector of them");
    return as_arrays(f(leading..., arrays));
  }
}

/// `f` as a function from a list to a list. It refers to `f`.
template <class F> auto on_lists(F& f) {
  return [&f](const Arrays& arrays) { return call_with(f, arrays); };
}

/// How a transform that gives what its function gives is called: with arrays one by one, or with a std::vector.
template <class F, class... Args> struct Signature {
  static constexpr bool is_list = sizeof...(Args) == 1 && (std::is_same_v<Args, Arrays> && ...);
  static constexpr bool fits = [] {
    if constexpr ((std::is_base_of_v<NDArray, Args> && ...)) {
      return std::is_invocable_v<F&, std::conditional_t<true, NDArray&, Args>...>;
    } else if constexpr (is_list) {
      return std::is_invocable_v<F&, Arrays&>;
    } else {
      return false;
    }
  }();

  static auto call(F& f, Arrays& x) {
    if constexpr (is_list) {
      return f(x);
    } else {
      return
          [&]<std::size_t... I>(std::index_sequence<I...>) { return f(x[I]...); }(std::index_sequence_for<Args...>());
    }
  }
  /// `f` as a function from a list to a list. It refers to `f`.
  static auto on_lists(F& f) {
    return [&f](Arrays x) {
      if constexpr (std::is_void_v<decltype(call(f, x))>) {
        call(f, x);
        return Arrays();
      } else {
        return as_arrays(call(f, x));
      }
    };
  }
  /// The list as the type that `f` returns.
  template <class List> static auto result(List arrays) {
    using Given = decltype(call(std::declval<F&>(), std::declval<Arrays&>()));
    return from_arrays<std::conditional_t<std::is_base_of_v<NDArray, Given>, NDArray, Given>>(std::move(arrays));
  }
};

/// `f(x)`, every array of which is defined. An Error that names no op gets the caller's name.
inline Arrays call(std::string_view caller, ArraysFunction f, const Arrays& x) {
  try {
    Arrays y = f(x);
    for (const NDArray& output : y) {
      if (!output.defined()) refuse("the function returned an undefined array");
    }
    return y;
  } catch (const Error& error) {
    if (error.op() != unnamed) throw;
    throw Error(caller, error.cause());
  }
}

/// The same for a function that must return one array.
inline NDArray call_for_one(std::string_view caller, ArraysFunction f, const Arrays& x) {
  Arrays y = call(caller, f, x);
  if (y.size() != 1) fail(caller, "the function returned {} arrays, not one", y.size());
  return std::move(y[0]);
}

}  // namespace ndtape::detail
