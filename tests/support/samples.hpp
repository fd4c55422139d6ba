#pragma once

// The samples of every op, which scripts/make_op_samples.py writes to fixtures/ops/.

#include <optional>
#include <string>
#include <vector>

#include "ndtape/core/index.hpp"
#include "ndtape/dispatch/attrs.hpp"

namespace ndtape::random {
class Generator;
}

namespace ndtape::test {

/// One call of an op, with the results of NumPy, SciPy or PyTorch. Every test shares its arrays, so write to none.
struct Sample {
  /// Where the real and imaginary parts of an input may lie.
  struct Domain {
    double low, high, imaginary_low, imaginary_high;
    /// Whether those count from the sample's own values.
    bool relative = false;
  };

  /// Inputs of the same shapes and dtypes: floating and complex ones drawn from their domains, others as they are.
  std::vector<NDArray> redraw(random::Generator& generator) const;

  std::string op;
  /// Such as "sum #2: float64[2, 3] {axes: 0}".
  std::string label;
  std::vector<NDArray> inputs;
  Attrs attrs;
  std::vector<NDArray> outputs;
  /// One for each output and one for each input, or none at all. An integer input's gradient is undefined.
  std::vector<NDArray> upstream, gradients;
  /// It holds values that are not finite, edge values or narrow floats, and only its outputs are checked.
  bool special = false;
  /// The inputs lie on a tie or a corner, so the gradients are a convention that no numerical check confirms.
  bool kinked = false;
  /// The outputs allow no rounding error.
  bool exact = false;
  /// A zero among the outputs may have either sign.
  bool either_zero = false;
  /// The outputs' shapes depend on the inputs' values.
  bool sized_by_data = false;
  /// The rounding error that the outputs allow.
  double epsilons = 16;
  /// One for each input, or none where nothing can be redrawn.
  std::vector<std::optional<Domain>> domains;
};

/// Read on first use, from the working directory tests/.
const std::vector<Sample>& samples();

/// A line of fixtures/indexing.jsonl: NumPy's `arange(n).reshape(shape)[index]`.
struct IndexSample {
  std::string label;
  Shape shape;
  std::vector<Index> index;
  bool has_array = false;
  /// Undefined where NumPy refuses the index.
  NDArray chosen;
};
std::vector<IndexSample> index_samples();

/// A line of fixtures/reshapes.jsonl: `arange(n).reshape(shape)[index]`, permuted, broadcast and reshaped.
struct ReshapeSample {
  std::string label;
  Shape shape;
  std::vector<Index> index;
  Ints order;
  Shape broadcast;
  NDArray reshaped;
  bool is_view = false;
};
std::vector<ReshapeSample> reshape_samples();

}  // namespace ndtape::test
