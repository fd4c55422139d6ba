#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ndtape/autodiff/callable.hpp"

namespace ndtape {

struct VmapOptions {
  /// For each argument, the axis that lists the examples, or `none` where they share it. By default it is axis 0 of
  /// all.
  std::vector<std::optional<int>> axes = {};
};

namespace detail {
Arrays run_vmapped(ArraysFunction f, Arrays arguments, const VmapOptions& options);
}

/// What `vmap` gives.
template <class F> class Vmapped {
 public:
  Vmapped(F f, VmapOptions options) : f_(std::move(f)), options_(std::move(options)) {}

  /// Takes the arrays one by one, or as a std::vector, as the function does.
  template <class... Args>
    requires detail::Signature<F, Args...>::fits
  auto operator()(const Args&... args) const {
    using Signature = detail::Signature<F, Args...>;
    return Signature::result(detail::run_vmapped(Signature::on_lists(f_), detail::Arrays{args...}, options_));
  }

 private:
  mutable F f_;
  VmapOptions options_;
};

/// `f` of each example, stacked with the examples first. It calls `f` once, and each op runs on the whole batch.
template <class F> Vmapped<F> vmap(F f, VmapOptions options = {}) { return {std::move(f), std::move(options)}; }

}  // namespace ndtape
