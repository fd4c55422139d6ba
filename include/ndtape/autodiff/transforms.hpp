#pragma once

// Derivatives of functions. Each works on private copies of the arguments, so an array that the function also captures
// counts as a constant there, and each can be nested in the others or in a tape.

#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/autodiff/arguments.hpp"
#include "ndtape/ops/joining.hpp"

namespace ndtape {

/// A function's value and a derivative of it: one array for one argument, and a std::vector for several.
template <class Derivative = NDArray> struct ValueAnd {
  NDArray value;
  Derivative derivative;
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

/// The backward pass is linear in its upstream gradient, so its own gradient by that gives products with the Jacobian.
class Pushforward {
 public:
  Pushforward(Taped& taped, bool reusable) : tape_({.reusable = reusable}) {
    const NDArray& y = taped.value;
    // Any values would do for a linear map. Uneven ones keep a custom backward away from special cases.
    const DType dtype = is_inexact(y.dtype()) ? y.dtype() : DType::float64;
    upstream_ = reshape(linspace(0.5, 1.5, y.size(), {.dtype = dtype}), y.shape());
    tape_.watch(upstream_);
    gradients_ = taped.tape.gradient(y, taped.x.watched(), upstream_);
  }

  NDArray operator()(const Arrays& tangents) { return tape_.gradients(gradients_, {upstream_}, tangents)[0]; }
  NDArray operator()(std::size_t argument, const NDArray& tangent) {
    return tape_.gradient(gradients_[argument], upstream_, tangent);
  }

 private:
  Tape tape_;
  NDArray upstream_;
  Arrays gradients_;
};

/// One vector for each floating or complex argument, in its shape.
inline void check_vectors(std::string_view caller, const Arrays& x, const Arrays& vectors) {
  if (vectors.size() != x.size()) fail(caller, "there are {} arguments and {} vectors", x.size(), vectors.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (!x[i].defined() || !is_inexact(x[i].dtype())) continue;
    if (!vectors[i].defined()) fail(caller, "vector {} is undefined", i);
    if (vectors[i].shape() != x[i].shape())
      fail(caller, "vector {} has shape {}, and its argument has {}", i, vectors[i].shape(), x[i].shape());
  }
}

inline NDArray unit_vector(const NDArray& like, std::int64_t position) {
  NDArray unit = zeros_like(like);
  flatten(unit)(position) = 1;
  return unit;
}

/// Rows or columns as a Jacobian.
inline NDArray as_jacobian(const Arrays& parts, int axis, const NDArray& y, const NDArray& x) {
  const Shape shape = joined(y.shape(), x.shape());
  return parts.empty() ? zeros(shape, x.dtype()) : reshape(ops::in_dtype(stack(parts, axis), x.dtype()), shape);
}

inline Arrays jacobians_by_rows(Taped& taped) {
  const Arrays& x = taped.x.watched();
  std::vector<Arrays> rows(x.size());
  for (std::int64_t i = 0; i < taped.value.size(); ++i) {
    Arrays gradients = taped.tape.gradient(taped.value, x, unit_vector(taped.value, i));
    for (std::size_t j = 0; j < x.size(); ++j) rows[j].push_back(std::move(gradients[j]));
  }
  Arrays result;
  for (std::size_t j = 0; j < x.size(); ++j) result.push_back(as_jacobian(rows[j], 0, taped.value, x[j]));
  return result;
}

/// Nothing where a backward cannot be differentiated, as one of raw loops cannot.
inline std::optional<Arrays> jacobians_by_columns(Taped& taped) {
  Pushforward push(taped, true);
  Arrays result;
  for (const NDArray& x : taped.x.watched()) {
    Arrays columns;
    try {
      for (std::int64_t i = 0; i < x.size(); ++i) columns.push_back(push(result.size(), unit_vector(x, i)));
    } catch (const Error&) {
      return std::nullopt;
    }
    result.push_back(as_jacobian(columns, -1, taped.value, x));
  }
  return result;
}

/// An undefined `upstream` stands for ones.
template <class = CompiledOnce>
Derived pull_back(std::string_view caller, ArraysFunction f, const Arrays& x, const NDArray& upstream) {
  Taped taped(caller, f, x, false);
  return {taped.value, taped.x.widened(taped.tape.gradient(taped.value, taped.x.watched(), upstream))};
}

template <class = CompiledOnce> ValueAnd<> push_forward(ArraysFunction f, const Arrays& x, const Arrays& tangents) {
  check_vectors("jvp", x, tangents);
  Taped taped("jvp", f, x, false);
  return {taped.value, Pushforward(taped, false)(taped.x.narrowed(tangents))};
}

template <class = CompiledOnce> Derived hessian_product(ArraysFunction f, const Arrays& x, const Arrays& directions) {
  check_vectors("hvp", x, directions);
  Tape outer;
  const Arguments arguments("hvp", x, outer);
  const auto [value, gradients] = pull_back("hvp", f, arguments.all(), {});
  return {value, arguments.widened(outer.gradients(arguments.narrowed(gradients), arguments.watched(),
                                                   arguments.narrowed(directions)))};
}

template <class = CompiledOnce> Derived jacobians(std::string_view caller, ArraysFunction f, const Arrays& x) {
  Taped taped(caller, f, x, true);
  const Tape::Pause done = taped.tape.pause();
  std::int64_t columns = 0;
  bool any_complex = is_complex(taped.value.dtype());
  for (const NDArray& argument : taped.x.watched()) {
    columns += argument.size();
    any_complex |= is_complex(argument.dtype());
  }
  if (any_complex)
    fail(caller, "a complex function has no single Jacobian; pass real and imaginary parts, or use vjp or jvp");
  std::optional<Arrays> result;
  if (columns < taped.value.size()) result = jacobians_by_columns(taped);
  return {taped.value, taped.x.widened(result ? std::move(*result) : jacobians_by_rows(taped))};
}

template <class = CompiledOnce> NDArray hessian_of(ArraysFunction f, const NDArray& x) {
  const auto gradient = [&](const Arrays& at) { return pull_back("hessian", f, at, {}).derivative; };
  return jacobians("hessian", gradient, {x}).derivative[0];
}

extern template Derived pull_back<>(std::string_view, ArraysFunction, const Arrays&, const NDArray&);
extern template ValueAnd<> push_forward<>(ArraysFunction, const Arrays&, const Arrays&);
extern template Derived hessian_product<>(ArraysFunction, const Arrays&, const Arrays&);
extern template Derived jacobians<>(std::string_view, ArraysFunction, const Arrays&);
extern template NDArray hessian_of<>(ArraysFunction, const NDArray&);

inline ValueAnd<> only(Derived derived) { return {std::move(derived.value), std::move(derived.derivative[0])}; }

enum class Transform { gradient, jacobian };

template <class F, Transform Kind, bool WithValue> class Transformed {
 public:
  explicit Transformed(F f) : f_(std::move(f)) {}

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
    return jacobians(WithValue ? "value_and_jacobian" : "jacobian", on_lists(f_), x);
  }
  template <class Derivative> static auto result(ValueAnd<Derivative> both) {
    if constexpr (WithValue) {
      return both;
    } else {
      return std::move(both.derivative);
    }
  }

  mutable F f_;
};

}  // namespace detail

/// The function that gives the gradient of sum(f): an array for one argument, and a std::vector for several, with an
/// undefined array for each that is an integer or boolean.
template <class F> auto grad(F f) { return detail::Transformed<F, detail::Transform::gradient, false>(std::move(f)); }

/// The same with the value: `auto [y, dx] = value_and_grad(f)(x)`.
template <class F> auto value_and_grad(F f) {
  return detail::Transformed<F, detail::Transform::gradient, true>(std::move(f));
}

/// The function that gives f's Jacobian for each argument, in the output's shape followed by the argument's. It takes
/// one pass for each element of the arguments or of the output, whichever are fewer.
template <class F> auto jacobian(F f) {
  return detail::Transformed<F, detail::Transform::jacobian, false>(std::move(f));
}

/// The same with the value: `auto [y, j] = value_and_jacobian(f)(x)`.
template <class F> auto value_and_jacobian(F f) {
  return detail::Transformed<F, detail::Transform::jacobian, true>(std::move(f));
}

/// The function that gives the second derivatives of sum(f), in the argument's shape twice over.
template <class F> auto hessian(F f) {
  struct Hessian {
    NDArray operator()(const NDArray& x) const { return detail::hessian_of(detail::on_lists(f), x); }
    mutable F f;
  };
  return Hessian{std::move(f)};
}

/// f(x), and `upstream` times its Jacobian: the gradient of sum(f(x) · upstream).
template <class F> ValueAnd<> vjp(F&& f, const NDArray& x, const NDArray& upstream) {
  return detail::only(detail::pull_back("vjp", detail::on_lists(f), {x}, upstream));
}
template <class F> ValueAnd<std::vector<NDArray>> vjp(F&& f, const std::vector<NDArray>& x, const NDArray& upstream) {
  return detail::pull_back("vjp", detail::on_lists(f), x, upstream);
}

/// f(x), and its Jacobian times `tangent`: how fast f changes along it.
template <class F> ValueAnd<> jvp(F&& f, const NDArray& x, const NDArray& tangent) {
  return detail::push_forward(detail::on_lists(f), {x}, {tangent});
}
template <class F> ValueAnd<> jvp(F&& f, const std::vector<NDArray>& x, const std::vector<NDArray>& tangents) {
  return detail::push_forward(detail::on_lists(f), x, tangents);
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
