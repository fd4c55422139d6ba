#pragma once

// Straight-through gradients. Integers have no gradient, so each quantised value has a twin: float32 zeros of its
// shape, which carry the gradient that the integers would have if rounding had a slope of 1. Results are computed from
// the integers alone.
//
// A twin is made by a node that is put off to each run. Unless something differentiates its inputs, it computes
// nothing. Otherwise it runs the mapping of the model's node again, on the sums of the integers and their twins.

#include <set>

#include "exchange/onnx/importer.hpp"

namespace ndtape::detail::importing::onnx {

/// Whether a derivative may be taken through `x`: now, or later, of a scan's body that is being recorded.
bool may_be_differentiated(const NDArray& x);

/// Fills in an output's zero point that is left out, since floats in place of the input would hide its dtype.
void add_default_zero_point(SourceNode& n);
/// Gives twins to a mapped node's integer results, and links its floating ones to the twins of its inputs.
void add_twins(ModelBuilder& builder, const SourceNode& n, const Values& inputs, Values& results);
/// The same for an op that has no straight-through gradient. Taking one is then an error that names `op_type`.
void add_refusing_twins(ModelBuilder& builder, std::string_view op_type, const Values& inputs, Values& results);

/// The op type of the nodes that make twins, and their mapping. No model can name it, because of its dot.
inline constexpr std::string_view twin_op_type = "ndtape.Twin";
Arrays map_twin(SourceNode& n);

/// Takes twins through control flow, as values of their own. Each follows its integers in a list of values.
class TwinLanes {
 public:
  /// Thrown for a twin that has no lane. It has one from then on, so the control flow has to be built again.
  struct Widened {
    const TwinLanes* lanes;
  };

  /// Gives each of these values that has a twin a lane, and returns whether any is new.
  bool admit(const Values& values);
  Values spread(const Values& values);
  Values gathered(const Values& all) const;
  /// How many values the first `count` are with their twins.
  std::size_t width(std::size_t count) const;

  /// Calls `build` until its twins all have lanes.
  template <class Build> Values settled(const Build& build) const {
    for (;;) {
      try {
        return gathered(build());
      } catch (const Widened& widened) {
        if (widened.lanes != this) throw;
      }
    }
  }

 private:
  std::set<std::size_t> positions_;
};

}  // namespace ndtape::detail::importing::onnx
