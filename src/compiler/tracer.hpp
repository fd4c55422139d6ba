#pragma once

#include <optional>
#include <span>

#include "compiler/program.hpp"
#include "ndtape/autodiff/callable.hpp"

namespace ndtape::detail::compiling {

struct Trace {
  /// What the function gave. It has run in full, with all of its writes.
  Arrays results;
  /// Missing where no plan can stand for the function: it runs a custom op, or also captures one of its arguments.
  std::optional<Program> program;
  /// Whether it kept an array that it made, as it does in making state at its first call.
  bool keeps_arrays = false;
};

/// Runs `f` and notes what it does. Refuses a function that reads a value which can change.
Trace trace(ArraysFunction f, std::span<const NDArray> arguments);

/// Tells the thread's trace, if there is one, that the function depends on a layer's mode.
void note_setting(const std::shared_ptr<const bool>& setting);

}  // namespace ndtape::detail::compiling
