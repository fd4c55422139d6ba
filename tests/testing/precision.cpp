#include "testing/precision.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <set>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/dispatch/op_def.hpp"
#include "ndtape/ops/ops.hpp"

namespace ndtape::test {
namespace {

using Complex = std::complex<double>;
using detail::is_inexact;

constexpr double single_epsilon = detail::epsilon(DType::float32);
/// How many roundings of float32 an op may make on the way.
constexpr double roundings = 32;

NDArray narrowed(const NDArray& x, DType dtype) {
  return is_inexact(x.dtype()) ? x.astype(is_complex(x.dtype()) ? DType::complex64 : dtype) : x;
}

/// Sizes from 1/2 to 1 that every dtype holds. They are positive, so that long sums grow.
NDArray weights_like(const NDArray& y, double size) {
  const NDArray weights = reshape(arange(y.size()) * 37 % 64 + 64, y.shape()) / 128.0;
  return rounded_to({weights * size}, DType::float32)[0].astype(is_inexact(y.dtype()) ? y.dtype() : DType::float64);
}

/// The outputs, and then the gradient of each input.
struct Results {
  Results(const Probe& probe, const Arrays& inputs, detail::FunctionRef<NDArray(const NDArray&)> adjust) {
    arrays = probe.op.run(inputs, probe.attrs);
    outputs = arrays.size();
    Arrays upstream;
    for (const NDArray& y : arrays) upstream.push_back(adjust(weights_like(y, probe.upstream)));
    for (NDArray& gradient : probe.op.backward(inputs, upstream, probe.attrs)) arrays.push_back(std::move(gradient));
  }
  Results(const Probe& probe, const Arrays& inputs) : Results(probe, inputs, [](const NDArray& g) { return g; }) {}

  Arrays arrays;
  std::size_t outputs;
};

double largest_finite(const NDArray& x) {
  if (!x.defined() || !is_inexact(x.dtype()) || x.size() == 0) return 0;
  return max(where(isfinite(x), abs(x), 0)).item<double>();
}

/// For each result, how far its entries move when the inputs and upstream gradients move by a rounding of float32.
Arrays sensitivities(const Probe& probe, const Results& exact) {
  random::Generator generator(1);
  const auto shaken = [&](const NDArray& x) {
    if (!is_inexact(x.dtype())) return x;
    return x * (1 + generator.uniform(x.shape(), {-single_epsilon, single_epsilon, DType::float64}));
  };
  Arrays moves(exact.arrays.size());
  for (int trial = 0; trial < 6; ++trial) {
    Arrays inputs = probe.inputs;
    for (NDArray& x : inputs) x = shaken(x);
    const Results near(probe, inputs, shaken);
    for (std::size_t i = 0; i < moves.size(); ++i) {
      if (!exact.arrays[i].defined() || !is_inexact(exact.arrays[i].dtype())) continue;
      const NDArray move = abs(near.arrays[i] - exact.arrays[i]);
      moves[i] = trial == 0 ? move : maximum(moves[i], move);
    }
  }
  return moves;
}

class Judge {
 public:
  explicit Judge(const Probe& probe) : probe_(probe), exact_(probe, probe.inputs) {}

  std::string fault_in(DType dtype) {
    Arrays inputs = probe_.inputs;
    for (NDArray& x : inputs) x = narrowed(x, dtype);
    try {
      const Results found(probe_, inputs);
      for (std::size_t i = 0; i < found.arrays.size(); ++i) {
        if (!found.arrays[i].defined() || !is_inexact(found.arrays[i].dtype())) continue;
        // Most results pass without the cost of measuring the condition.
        if (fault_of(i, found.arrays[i]).empty()) continue;
        if (moves_.empty()) moves_ = sensitivities(probe_, exact_);
        if (const std::string fault = fault_of(i, found.arrays[i]); !fault.empty()) {
          return i < exact_.outputs ? fmt::format("in {}, output {} {}", dtype, i, fault)
                                    : fmt::format("in {}, gradient {} {}", dtype, i - exact_.outputs, fault);
        }
      }
    } catch (const Error&) {
      // A refusal is no wrong number.
      return "";
    }
    return "";
  }

 private:
  /// An op that mixes elements errs relative to the largest. For a gradient that is in units of output over input,
  /// since its terms may cancel to nothing.
  double floor_of(std::size_t index) const {
    if (definition_of(probe_.op).elementwise) return 0;
    double size = largest_finite(exact_.arrays[index]);
    if (index >= exact_.outputs) {
      const double input = largest_finite(probe_.inputs[index - exact_.outputs]);
      if (input > 0) size = std::max(size, probe_.upstream * largest_finite(exact_.arrays[0]) / std::max(input, 1.0));
    }
    return roundings * single_epsilon * size;
  }

  std::string fault_of(std::size_t index, const NDArray& found) const {
    const NDArray& exact = exact_.arrays[index];
    if (found.shape() != exact.shape()) return fmt::format("has shape {}, not {}", found.shape(), exact.shape());
    // The terms of a sum are as large as the largest results, so no error bound holds once those overflow float32.
    if (!definition_of(probe_.op).elementwise && largest_finite(exact) > std::numeric_limits<float>::max()) return "";
    const bool half = found.dtype() == DType::float16;
    const double largest = half ? 65504 : 3.38e38, least = half ? 0x1p-24 : std::numeric_limits<float>::min();
    const NDArray size = abs(exact);
    NDArray allowed =
        size * (detail::epsilon(found.dtype()) / 2 + roundings * single_epsilon) + least + floor_of(index);
    if (!moves_.empty()) allowed = allowed + moves_[index] * roundings;
    const NDArray wrong =
        (size <= largest) & isfinite(allowed) & !(abs(found.astype(exact.dtype()) - exact) <= allowed);
    if (!any(wrong).item<bool>()) return "";
    const auto first = argmax(wrong).item<std::int64_t>();
    const auto entry = [&](const NDArray& x) {
      const auto value = flatten(x).at<Complex>(first);
      return is_complex(x.dtype()) ? Scalar(value) : Scalar(value.real());
    };
    return fmt::format("has {} at entry {} of {}, not {}", entry(found), first, found.shape(), entry(exact));
  }

  const Probe& probe_;
  Results exact_;
  Arrays moves_;
};

bool stays_small(const Op& op, const Attrs& attrs, const Arrays& inputs, std::int64_t limit) {
  try {
    std::vector<ArraySpec> specs(inputs.begin(), inputs.end());
    for (const ArraySpec& output : op.infer(specs, attrs)) specs.push_back(output);
    return std::ranges::all_of(specs, [&](const ArraySpec& x) { return detail::element_count(x.shape) <= limit; });
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Arrays rounded_to(const Arrays& arrays, DType dtype) {
  Arrays result;
  for (const NDArray& x : arrays) result.push_back(narrowed(x, dtype).astype(x.dtype()));
  return result;
}

std::vector<Arrays> lengthened(const Op& op, const Attrs& attrs, const Arrays& inputs, std::int64_t length) {
  // A choice has an axis for each input, or -1.
  std::set<std::vector<int>> choices;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    for (int axis = 0; axis < inputs[i].rank(); ++axis) {
      const std::int64_t size = inputs[i].shape()[axis];
      if (size == 0) continue;
      std::vector<std::vector<int>> partial{{}};
      for (std::size_t j = 0; j < inputs.size(); ++j) {
        std::vector<std::vector<int>> longer;
        for (int other = -1; other < inputs[j].rank(); ++other) {
          if (j == i ? other != axis : other >= 0 && inputs[j].shape()[other] != size) continue;
          for (std::vector<int> choice : partial) longer.push_back((choice.push_back(other), choice));
        }
        partial = std::move(longer);
      }
      choices.insert(partial.begin(), partial.end());
    }
  }
  std::vector<Arrays> found;
  for (const std::vector<int>& choice : choices) {
    Arrays longer = inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (choice[i] >= 0) longer[i] = take(inputs[i], arange(length) % inputs[i].shape()[choice[i]], choice[i]);
    }
    if (stays_small(op, attrs, longer, 64 * length)) found.push_back(std::move(longer));
  }
  return found;
}

std::optional<std::string> loss_of_precision(const Probe& probe, std::initializer_list<DType> dtypes) {
  try {
    Judge judge(probe);
    for (const DType dtype : dtypes) {
      if (std::string fault = judge.fault_in(dtype); !fault.empty()) return fault;
    }
    return "";
  } catch (const Error&) {
    return none;
  }
}

}  // namespace ndtape::test
