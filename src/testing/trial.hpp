#pragma once

#include <optional>
#include <string>

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/check/validation.hpp"
#include "ndtape/dispatch/kernel.hpp"

namespace ndtape::detail {

/// One way to call an op.
struct Setting {
  Backend backend = Backend::reference;
  /// The place in `layouts` of the first input's layout.
  int layout = 0;
  /// Each further input has the next layout, not the same one.
  bool mixed = false;
  /// New memory starts out as NaN, not as zeros.
  bool nan = true;
  /// The outputs are given, and have the layout of the first input.
  bool into = false;
};

inline constexpr int layout_count = 6;

/// Such as "on the cpu backend with reversed inputs".
std::string to_string(const Setting& setting);

/// What came of one call in guarded memory.
struct Trial {
  /// Runs the op, and its backward pass too where there is an upstream gradient for each output.
  Trial(const Op& op, const Arrays& inputs, const Attrs& attrs, const Setting& setting, const Arrays& upstream);

  Arrays outputs;
  /// Of the floating and complex inputs.
  Arrays gradients;
  /// What the call did that no op may, or the error that it threw.
  std::optional<std::string> fault;

 private:
  void run(const Op& op, const Arrays& inputs, const Attrs& attrs, const Setting& setting, const Arrays& upstream);
};

}  // namespace ndtape::detail
