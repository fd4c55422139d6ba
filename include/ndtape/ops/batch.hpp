#pragma once

#include <cstdint>
#include <vector>

#include "ndtape/core/signed_indexing.hpp"
#include "ndtape/ops/views.hpp"

namespace ndtape::detail {

/// One call of an op for all the examples of a `vmap`. An op's `batch` rule gives the outputs with the examples first,
/// or nothing, to be called once for each example. The op's shape rule has passed.
struct Batch {
  int size() const noexcept { return static_cast<int>(inputs.size()); }
  /// Of one example.
  int rank(int input) const { return inputs[input].rank() - (batched[input] ? 1 : 0); }
  /// An input with the examples first, even if they share it.
  NDArray all(int input) const {
    return batched[input] ? inputs[input] : broadcast_to(inputs[input], joined({count}, inputs[input].shape()));
  }
  /// An input that broadcasts against the examples of this rank.
  NDArray aligned(int input, int to_rank) const {
    NDArray x = inputs[input];
    while (batched[input] && x.rank() <= to_rank) x = expand_dims(x, 1);
    return x;
  }
  /// An example's axes as those of the batch.
  static Axes shifted(const Axes& axes, int example_rank) {
    const AxisSet chosen(axes, example_rank);
    Ints list;
    for (int axis = 0; axis < example_rank; ++axis) {
      if (chosen.contains(axis)) list.push_back(axis + 1);
    }
    return list;
  }

  Arrays run(const Arrays& arrays, const void* params) const { return dispatch_all(op, operands_of(arrays), params); }
  Arrays run_on_all(const void* params) const {
    Arrays arrays;
    for (int i = 0; i < size(); ++i) arrays.push_back(all(i));
    return run(arrays, params);
  }
  Arrays run_aligned(const void* params) const {
    int highest = 0;
    Arrays arrays;
    for (int i = 0; i < size(); ++i) highest = std::max(highest, rank(i));
    for (int i = 0; i < size(); ++i) arrays.push_back(aligned(i, highest));
    return run(arrays, params);
  }

  const OpDef& op;
  std::int64_t count;
  /// Those that are `batched` have the examples first.
  SignedIndexing<Arrays> inputs;
  SignedIndexing<std::vector<bool>> batched;
  /// The op is to update input 0, which is batched, in place.
  bool in_place = false;
};

namespace ops {

/// The base of an op that works along the `axes` of its attributes, and takes the others as a batch.
struct AlongAxes : Definition {
  template <class P> static Arrays batch(const Batch& b, P p) {
    p.axes = Batch::shifted(p.axes, b.rank(0));
    return b.run_on_all(&p);
  }
};

/// The same for one `axis`.
struct AlongOneAxis : Definition {
  template <class P> static Arrays batch(const Batch& b, P p) {
    if (p.axis >= 0) ++p.axis;
    return b.run_on_all(&p);
  }
};

}  // namespace ops
}  // namespace ndtape::detail
