#pragma once

#include <functional>

#include "ndtape/autodiff/tape.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {

/// The gradient of sum(f(x)), from a tape that watches `x` itself.
inline NDArray gradient_of(const std::function<NDArray(const NDArray&)>& f, const NDArray& x) {
  Tape tape;
  tape.watch(x);
  return tape.gradient(f(x), x);
}

}  // namespace ndtape::test
