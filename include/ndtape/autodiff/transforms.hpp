#pragma once

// Derivatives of functions. Each works on private copies of the arguments, so an array that the function also captures
// counts as a constant there, and each can be nested in the others or in a tape.

#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/autodiff/arguments.hpp"
#include "ndtape/core/compiled_once.hpp"

namespace ndtape {

/// A function's value and a derivative of it: one array for one argument, and a std::vector for several.
template <class Derivative = NDArray> struct ValueAnd {
  NDArray value;
  Derivative derivative;
};

/// Forward mode takes a pass for each element of the arguments, and reverse mode for each element of the output.
enum class Mode : std::uint8_t { automatic, forward, reverse };

struct JacobianOptions {
  /// By default, the one with fewer directions.
  Mode mode = Mode::automatic;
  /// How many directions go through in one batch. By default, as many as fit in about 128 MB.
  std::int64_t chunk = 0;
};

namespace detail {

using Derived = ValueAnd<Arrays>;

/// A function's value, on a tape that can differentiate it.
struct Taped {
  Taped(std::string_view caller, ArraysFunction f, const Arrays& given, bool reusable)
      : tape({.reusable = reusable}), x(caller, given, tape) {
    if (x.watched().empty()) fail(caller, "no argument is floating or complex, so there is nothing to differentiate");
    value = call_for_one(caller, f, x.all());
  }

  Tape tape;
  Arguments x;
  NDArray value;
};

/// An undefined `upstream` stands for ones.
template <class = CompiledOnce>
Derived pull_back(std::string_view caller, ArraysFunction f, const Arrays& x, const NDArray& upstream) {
  Taped taped(caller, f, x, false);
  return {taped.value, taped.x.widened(taped.tape.gradient(taped.value, taped.x.watched(), upstream))};
}

extern template Derived pull_back<>(std::string_view, ArraysFunction, const Arrays&, const NDArray&);

// These build on forward mode and vmap, whose headers would slow every program's compilation.
ValueAnd<> jacobian_product(ArraysFunction f, const Arrays& x, const Arrays& tangents);
Derived hessian_product(ArraysFunction f, const Arrays& x, const Arrays& directions);
Derived jacobians(std::string_view caller, ArraysFunction f, const Arrays& x, const JacobianOptions& options);
NDArray hessian_of(ArraysFunction f, const NDArray& x, const JacobianOptions& options);

inline ValueAnd<> only(Derived derived) { return {std::move(derived.value), std::move(derived.derivative[0])}; }

enum class Transform { gradient, jacobian };

template <class F, Transform Kind, bool WithValue> class Transformed {
 public:
  explicit Transformed(F f, const JacobianOptions& options = {}) : f_(std::move(f)), options_(options) {}

  auto operator()(const NDArray& x) const { return result(only(derive({x}))); }
  auto operator()(const Arrays& x) const { return result(derive(x)); }
  template <class... More>
    requires(std::is_base_of_v<NDArray, More> && ...)
  auto operator()(const NDArray& first, const NDArray& second, const More&... more) const {
    return result(derive({first, second, more...}));
  }

 private:
  Derived derive(const Arrays& x) const {
    if (Kind == Transform::gradient) return pull_back(WithValue ? "value_and_grad" : "grad", on_lists(f_), x, {});
    return jacobians(WithValue ? "value_and_jacobian" : "jacobian", on_lists(f_), x, options_);
  }
  template <class Derivative> static auto result(ValueAnd<Derivative> both) {
    if constexpr (WithValue) {
      return both;
    } else {
      return std::move(both.derivative);
    }
  }

  mutable F f_;
  JacobianOptions options_;
};

}  // namespace detail

/// The function that gives the gradient of sum(f): an array for one argument, and a std::vector for several, with an
/// undefined array for each that is an integer or boolean.
template <class F> auto grad(F f) { return detail::Transformed<F, detail::Transform::gradient, false>(std::move(f)); }

/// The same with the value: `auto [y, dx] = value_and_grad(f)(x)`.
template <class F> auto value_and_grad(F f) {
  return detail::Transformed<F, detail::Transform::gradient, true>(std::move(f));
}

/// The function that gives f's Jacobian for each argument, in the output's shape followed by the argument's. It may
/// call `f` more than once, with the same random draws, and keeps the writes of the last call only.
template <class F> auto jacobian(F f, const JacobianOptions& options = {}) {
  return detail::Transformed<F, detail::Transform::jacobian, false>(std::move(f), options);
}

/// The same with the value: `auto [y, j] = value_and_jacobian(f)(x)`.
template <class F> auto value_and_jacobian(F f, const JacobianOptions& options = {}) {
  return detail::Transformed<F, detail::Transform::jacobian, true>(std::move(f), options);
}

/// The function that gives the second derivatives of sum(f), in the argument's shape twice over. By default it is
/// forward mode over reverse mode.
template <class F> auto hessian(F f, const JacobianOptions& options = {}) {
  struct Hessian {
    NDArray operator()(const NDArray& x) const { return detail::hessian_of(detail::on_lists(f), x, options); }
    mutable F f;
    JacobianOptions options;
  };
  return Hessian{std::move(f), options};
}

/// f(x), and `upstream` times its Jacobian: the gradient of sum(f(x) · upstream).
template <class F> ValueAnd<> vjp(F&& f, const NDArray& x, const NDArray& upstream) {
  return detail::only(detail::pull_back("vjp", detail::on_lists(f), {x}, upstream));
}
template <class F> ValueAnd<std::vector<NDArray>> vjp(F&& f, const std::vector<NDArray>& x, const NDArray& upstream) {
  return detail::pull_back("vjp", detail::on_lists(f), x, upstream);
}

/// f(x), and its Jacobian times `tangent`: how fast f changes along it. It keeps no tape.
template <class F> ValueAnd<> jvp(F&& f, const NDArray& x, const NDArray& tangent) {
  return detail::jacobian_product(detail::on_lists(f), {x}, {tangent});
}
template <class F> ValueAnd<> jvp(F&& f, const std::vector<NDArray>& x, const std::vector<NDArray>& tangents) {
  return detail::jacobian_product(detail::on_lists(f), x, tangents);
}

/// f(x), and the Hessian of sum(f) times `direction`, without forming the Hessian.
template <class F> ValueAnd<> hvp(F&& f, const NDArray& x, const NDArray& direction) {
  return detail::only(detail::hessian_product(detail::on_lists(f), {x}, {direction}));
}
template <class F>
ValueAnd<std::vector<NDArray>> hvp(F&& f, const std::vector<NDArray>& x, const std::vector<NDArray>& directions) {
  return detail::hessian_product(detail::on_lists(f), x, directions);
}

}  // namespace ndtape
