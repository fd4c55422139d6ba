#pragma once

#include <concepts>
#include <cstdint>
#include <iterator>
#include <optional>
#include <type_traits>
#include <vector>

#include "ndtape/check/grad_check.hpp"
#include "ndtape/core/from_values.hpp"
#include "ndtape/core/function_ref.hpp"

namespace ndtape {
namespace detail {

template <class T>
concept EigenObject = requires(const T& m) { m.derived(); };

/// Converts a user's type to an array, and back to a value that is sized like another.
template <class T> struct PlainValues {
  static_assert(sizeof(T) == 0,
                "check_derivative takes numbers, std::vector, std::array, NDArray and, with ndtape/interop/eigen.hpp, "
                "Eigen types");
};

template <class T> NDArray plain_to_array(const T& value) { return PlainValues<T>::to_array(value); }

/// A float keeps its type, so that the check allows for its rounding.
template <class T> using PlainReal = std::conditional_t<std::is_same_v<T, float>, float, double>;

template <class T>
  requires std::is_arithmetic_v<T>
struct PlainValues<T> {
  static NDArray to_array(T number) { return scalar(static_cast<PlainReal<T>>(number)); }
  static PlainReal<T> from_array(const NDArray& x, T) { return x.item<PlainReal<T>>(); }
};

template <std::derived_from<NDArray> T> struct PlainValues<T> {
  static NDArray to_array(const NDArray& x) { return x; }
  static NDArray from_array(const NDArray& x, const NDArray&) { return x; }
};

/// A list of numbers, or of rows of them.
template <class T>
  requires(!EigenObject<T> && !std::derived_from<T, NDArray>) && requires(const T& list) { std::begin(list); }
struct PlainValues<T> {
  using Item = std::remove_cvref_t<decltype(*std::begin(std::declval<const T&>()))>;

  static NDArray to_array(const T& list) {
    if constexpr (std::is_arithmetic_v<Item>) {
      return array(std::vector<PlainReal<Item>>(std::begin(list), std::end(list)));
    } else {
      std::vector<PlainReal<std::remove_cvref_t<decltype(*std::begin(*std::begin(list)))>>> values;
      std::int64_t rows = 0, columns = 0;
      for (const Item& row : list) {
        if (rows++ > 0 && std::ssize(row) != columns)
          fail("check_derivative", "row 0 has {} entries, and row {} has {}", columns, rows - 1, std::ssize(row));
        columns = std::ssize(row);
        values.insert(values.end(), std::begin(row), std::end(row));
      }
      return from_elements(values.data(), {rows, columns}, dtype_of<typename decltype(values)::value_type>);
    }
  }

  static T from_array(const NDArray& x, const T& like) {
    static_assert(std::is_floating_point_v<Item>, "x must be a list of floating-point numbers");
    static_assert(!std::is_const_v<std::remove_reference_t<decltype(*std::begin(std::declval<T&>()))>> &&
                      std::is_const_v<std::remove_reference_t<decltype(*std::begin(like))>>,
                  "x must own its numbers, as a std::vector or a std::array does");
    T list = like;
    const auto* next = x.data<const PlainReal<Item>>();
    for (Item& item : list) item = *next++;
    return list;
  }
};

using ArrayFunction = FunctionRef<NDArray(const NDArray&)>;
GradCheck run_derivative_check(ArrayFunction f, ArrayFunction derivative, const NDArray& x,
                               const CheckOptions& options);

}  // namespace detail

/// Holds `derivative(x)`, a derivative, gradient or Jacobian of your own, against differences of `f`. Both are plain
/// functions of a number, a std::vector, a std::array or, with interop/eigen.hpp, an Eigen type. A Jacobian has one
/// row for each output: a matrix, a list of rows, or the rows end to end.
template <class F, class Derivative, class X = std::vector<double>>
GradCheck check_derivative(F&& f, Derivative&& derivative, const X& x, const CheckOptions& options = {}) {
  const auto on_arrays = [&x](auto& function) {
    return [&x, &function](const NDArray& at) {
      auto argument = detail::PlainValues<X>::from_array(at, x);
      return detail::plain_to_array(function(argument));
    };
  };
  return detail::run_derivative_check(on_arrays(f), on_arrays(derivative), detail::plain_to_array(x), options);
}

}  // namespace ndtape
