#include "ndtape/autodiff/transforms.hpp"

#include <algorithm>
#include <optional>

#include "autodiff/arguments.hpp"
#include "ndtape/dispatch/op.hpp"
#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/creation.hpp"
#include "ndtape/ops/joining.hpp"

namespace ndtape {
namespace detail {
namespace {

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
void check_vectors(std::string_view caller, const Arrays& x, const Arrays& vectors) {
  if (vectors.size() != x.size()) fail(caller, "there are {} arguments and {} vectors", x.size(), vectors.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (!x[i].defined() || !is_inexact(x[i].dtype())) continue;
    if (!vectors[i].defined()) fail(caller, "vector {} is undefined", i);
    if (vectors[i].shape() != x[i].shape())
      fail(caller, "vector {} has shape {}, and its argument has {}", i, vectors[i].shape(), x[i].shape());
  }
}

NDArray unit_vector(const NDArray& like, std::int64_t position) {
  NDArray unit = zeros_like(like);
  flatten(unit)(position) = 1;
  return unit;
}

/// Rows or columns as a Jacobian.
NDArray assemble(const Arrays& parts, int axis, const NDArray& y, const NDArray& x) {
  const Shape shape = joined(y.shape(), x.shape());
  return parts.empty() ? zeros(shape, x.dtype()) : reshape(ops::in_dtype(stack(parts, axis), x.dtype()), shape);
}

Arrays jacobians_by_rows(Taped& taped) {
  const Arrays& x = taped.x.watched();
  std::vector<Arrays> rows(x.size());
  for (std::int64_t i = 0; i < taped.value.size(); ++i) {
    Arrays gradients = taped.tape.gradient(taped.value, x, unit_vector(taped.value, i));
    for (std::size_t j = 0; j < x.size(); ++j) rows[j].push_back(std::move(gradients[j]));
  }
  Arrays result;
  for (std::size_t j = 0; j < x.size(); ++j) result.push_back(assemble(rows[j], 0, taped.value, x[j]));
  return result;
}

/// Nothing where a backward cannot be differentiated, as one of raw loops cannot.
std::optional<Arrays> jacobians_by_columns(Taped& taped) {
  Pushforward push(taped, true);
  Arrays result;
  for (const NDArray& x : taped.x.watched()) {
    Arrays columns;
    try {
      for (std::int64_t i = 0; i < x.size(); ++i) columns.push_back(push(result.size(), unit_vector(x, i)));
    } catch (const Error&) {
      return std::nullopt;
    }
    result.push_back(assemble(columns, -1, taped.value, x));
  }
  return result;
}

}  // namespace

Derived pull_back(std::string_view caller, ArraysFunction f, const Arrays& x, const NDArray& upstream) {
  Taped taped(caller, f, x, false);
  return {taped.value, taped.x.widened(taped.tape.gradient(taped.value, taped.x.watched(), upstream))};
}

ValueAnd<> push_forward(ArraysFunction f, const Arrays& x, const Arrays& tangents) {
  check_vectors("jvp", x, tangents);
  Taped taped("jvp", f, x, false);
  return {taped.value, Pushforward(taped, false)(taped.x.narrowed(tangents))};
}

Derived hessian_product(ArraysFunction f, const Arrays& x, const Arrays& directions) {
  check_vectors("hvp", x, directions);
  Tape outer;
  const Arguments arguments("hvp", x, outer);
  const auto [value, gradients] = pull_back("hvp", f, arguments.all(), {});
  return {value, arguments.widened(outer.gradients(arguments.narrowed(gradients), arguments.watched(),
                                                   arguments.narrowed(directions)))};
}

Derived jacobians(std::string_view caller, ArraysFunction f, const Arrays& x) {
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

NDArray hessian_of(ArraysFunction f, const NDArray& x) {
  const auto gradient = [&](const Arrays& at) { return pull_back("hessian", f, at, {}).derivative; };
  return jacobians("hessian", gradient, {x}).derivative[0];
}

}  // namespace detail

std::vector<NDArray> Op::backward(const std::vector<NDArray>& inputs, const std::vector<NDArray>& upstream,
                                  const Attrs& attrs) const {
  Tape tape;
  const detail::Arguments x(name(), inputs, tape);
  const std::vector<NDArray> outputs = run(x.all(), attrs);
  if (upstream.size() != outputs.size()) {
    detail::fail(name(), "it has {} outputs, and was given {} upstream gradients", outputs.size(), upstream.size());
  }
  // An undefined upstream gradient stands for zeros here, since the output is then not used.
  std::vector<NDArray> used, seeds;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!upstream[i].defined()) continue;
    used.push_back(outputs[i]);
    seeds.push_back(upstream[i]);
  }
  return detail::on_behalf_of(name(), [&] { return x.widened(tape.gradients(used, x.watched(), seeds)); });
}

}  // namespace ndtape
