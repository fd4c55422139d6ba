// The derivatives that build on forward mode and vmap, and vmap's own entry.

#include "ndtape/autodiff/transforms.hpp"

#include "ndtape/autodiff/batching.hpp"
#include "ndtape/autodiff/jacobians.hpp"
#include "ndtape/autodiff/vmap.hpp"

namespace ndtape::detail {

template Pushed push_forward<>(std::string_view, ArraysFunction, const Arrays&, const Arrays&);
template Arrays map_examples<>(Examples&, ArraysFunction, Arrays, const std::vector<bool>&);
template Arrays run_scan<>(const Scanned&);

const char mark_of_example = 0;

namespace {

/// One vector for each floating or complex argument, in its shape.
void check_vectors(std::string_view caller, const Arrays& x, const Arrays& vectors) {
  if (vectors.size() != x.size()) fail(caller, "there are {} arguments and {} vectors", x.size(), vectors.size());
  bool any = false;
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (!x[i].defined() || !is_inexact(x[i].dtype())) continue;
    any = true;
    require_data(caller, vectors[i], fmt::format("vector {}", i));
    if (vectors[i].shape() != x[i].shape())
      fail(caller, "vector {} has shape {}, and its argument has {}", i, vectors[i].shape(), x[i].shape());
    if (is_complex(vectors[i].dtype()) && !is_complex(x[i].dtype()))
      fail(caller, "vector {} is {}, and its argument is {}", i, vectors[i].dtype(), x[i].dtype());
  }
  if (!any) fail(caller, "no argument is floating or complex, so there is nothing to differentiate");
}

}  // namespace

ValueAnd<> jacobian_product(ArraysFunction f, const Arrays& x, const Arrays& tangents) {
  check_vectors("jvp", x, tangents);
  const auto one = [&](const Arrays& at) { return Arrays{call_for_one("jvp", f, at)}; };
  const auto [values, slopes] = push_forward("jvp", one, x, tangents);
  return {values[0], or_zeros(slopes[0], values[0])};
}

Derived hessian_product(ArraysFunction f, const Arrays& x, const Arrays& directions) {
  check_vectors("hvp", x, directions);
  NDArray value;
  const auto gradients = [&](const Arrays& at) {
    Derived derived = pull_back("hvp", f, at, {});
    value = std::move(derived.value);
    return std::move(derived.derivative);
  };
  auto [values, slopes] = push_forward("hvp", gradients, x, directions);
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    if (values[i].defined()) slopes[i] = or_zeros(slopes[i], values[i]);
  }
  return {value, std::move(slopes)};
}

Derived jacobians(std::string_view caller, ArraysFunction f, const Arrays& x, const JacobianOptions& options) {
  return Jacobians(caller, f, x, options).run();
}

NDArray hessian_of(ArraysFunction f, const NDArray& x, const JacobianOptions& options) {
  const auto gradient = [&](const Arrays& at) { return pull_back("hessian", f, at, {}).derivative; };
  const Mode mode = options.mode == Mode::automatic ? Mode::forward : options.mode;
  return jacobians("hessian", gradient, {x}, {mode, options.chunk}).derivative[0];
}

Arrays run_vmapped(ArraysFunction f, Arrays arguments, const VmapOptions& options) {
  if (!options.axes.empty() && options.axes.size() != arguments.size())
    fail("vmap", "there are {} arguments and {} axes", arguments.size(), options.axes.size());
  std::vector<bool> mapped;
  std::optional<std::int64_t> count;
  for (NDArray& x : arguments) {
    const std::size_t i = mapped.size();
    const std::optional<int> axis = options.axes.empty() ? 0 : options.axes[i];
    mapped.push_back(axis.has_value());
    if (!axis) continue;
    require_data("vmap", x, fmt::format("argument {}", i));
    if (*axis < -x.rank() || *axis >= x.rank())
      fail("vmap", "argument {} has shape {}, and no axis {} to map", i, x.shape(), *axis);
    x = moveaxis(x, *axis, 0);
    if (count && *count != x.shape()[0])
      fail("vmap", "argument {} has {} examples, and an earlier one has {}", i, x.shape()[0], *count);
    count = x.shape()[0];
  }
  if (!count) fail("vmap", "no argument has an axis to map");
  Examples examples{*count};
  return map_examples(examples, f, std::move(arguments), mapped);
}

}  // namespace ndtape::detail
