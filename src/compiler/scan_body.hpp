#pragma once

// A scan's body as data, which outlives the C++ function that it was recorded from. It is a pure function: what that
// function captured, and the states of its random draws, have become arguments.

#include <memory>
#include <optional>
#include <vector>

#include "compiler/trace.hpp"
#include "ndtape/autodiff/scanning.hpp"

namespace ndtape::detail::compiling {

using Mask = std::vector<bool>;

struct ScanBody {
  int arguments() const noexcept { return states + inputs + captures; }
  int results() const noexcept { return static_cast<int>(trace.results.size()); }

  /// The results that depend on these arguments. States that come to do so in later steps are added to `given`. With
  /// `by_slopes`, only what a derivative passes through counts.
  Mask reached_from(Mask& given, bool by_slopes) const;
  /// The arguments that these results need. The states that later steps need are added to `wanted`.
  Mask needed_for(Mask& wanted) const;

  /// Runs it through dispatch, where transforms can see it.
  Arrays replay(const Arrays& arguments) const;

  /// Its arguments are the states, an entry of each input, and the captures. Its results are the next states and the
  /// outputs.
  Trace trace;
  int states = 0, inputs = 0, captures = 0;
  /// Its last outputs are the states that each step was given, which is what a gradient needs.
  bool keeps_states = false;
  /// A `cond` or a `while_loop` is planned already, and cannot be replayed.
  bool has_control_flow = false;
  bool has_effects = false;
};

struct ScanParams {
  std::shared_ptr<const ScanBody> body;
  std::int64_t steps = 0;
  bool reverse = false;
  void fields(Fields&) {}
};

/// Null for a step of another op.
const ScanParams* scan_of(const Step& step);

/// Runs the op on the states, the inputs and the captures.
Arrays apply_scan(ScanParams params, const Arrays& arrays);

}  // namespace ndtape::detail::compiling
