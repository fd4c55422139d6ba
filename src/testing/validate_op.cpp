#include <algorithm>
#include <ostream>

#include <fmt/format.h>

#include "check/subject.hpp"
#include "ndtape/check/check_gradients.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/op_def.hpp"
#include "ndtape/ops/arithmetic.hpp"
#include "ndtape/ops/comparisons.hpp"
#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/random.hpp"
#include "testing/trial.hpp"

namespace ndtape {
namespace detail {
namespace {

/// The nearest values in another dtype.
NDArray converted(const NDArray& x, DType dtype) {
  return (is_complex(x.dtype()) && !is_complex(dtype) ? real(x) : x).astype(dtype);
}

Arrays each_converted(const Arrays& arrays, const Arrays& like) {
  Arrays result;
  for (const NDArray& x : arrays) result.push_back(converted(x, like[result.size()].dtype()));
  return result;
}

/// `x`, with an infinity for each value that is too large for `dtype`.
NDArray overflowed(const NDArray& x, DType dtype) {
  if (!is_inexact(x.dtype()) || !is_inexact(dtype) || x.dtype() == dtype) return x;
  const NDArray rounded = converted(x, dtype).astype(x.dtype());
  return where(isinf(rounded), rounded, x);
}

class Validator {
 public:
  Validator(const Op& op, const Arrays& inputs, const testing::ValidateOptions& options)
      : op_(op), def_(definition_of(op)), inputs_(inputs), options_(options), generator_(options.seed) {
    result_.subject = op.name();
    for (int i = 0; i < std::ssize(inputs); ++i) {
      require_data("validate_op", inputs[i], fmt::format("input {}", i));
      if (def_.custom == nullptr && !def_.promoted.contains(i)) continue;
      if (!main_ || (is_inexact(inputs[i].dtype()) && !is_inexact(*main_))) main_ = inputs[i].dtype();
    }
  }

  testing::Validation run() {
    const Trial sample(op_, inputs_, options_.attrs, {}, {});
    if (sample.fault) {
      result_.failures.push_back(*sample.fault);
      return result_;
    }
    check_expected(sample.outputs);
    check_dtypes();
    check_derivatives(sample.outputs);
    return result_;
  }

 private:
  bool has_gradient() const { return options_.order > 0 && (def_.custom == nullptr || def_.gradients != nullptr); }

  /// Rounding may cost a few units in the last place of the largest value that takes part.
  testing::Tolerance tolerance_for(const NDArray& expected, double rounding, const Arrays& inputs) const {
    if (!is_inexact(expected.dtype())) return options_.tolerance;
    double scale = largest_finite(reals_of(expected));
    for (int i = 0; i < std::ssize(inputs); ++i) {
      // Integers take part where the op computes with them, and not as indices.
      if (is_inexact(inputs[i].dtype()) || (def_.custom == nullptr && def_.promoted.contains(i)))
        scale = std::max(scale, std::min(largest_finite(reals_of(inputs[i])), 1.0));
    }
    const double units = rounding > 1e-5 ? 4 : 64;
    return {options_.tolerance.rtol.value_or(units * rounding),
            options_.tolerance.atol.value_or(units * rounding * scale)};
  }

  /// Returns whether they agree. `context` ends a sentence that starts with "output 0 differs".
  bool compare(std::string_view what, const Arrays& actual, const Arrays& expected, const Arrays& inputs,
               std::string_view context) {
    if (actual.size() != expected.size()) {
      result_.failures.push_back(
          fmt::format("the number of {}s differs {}: {}, not {}", what, context, actual.size(), expected.size()));
      return false;
    }
    for (std::size_t i = 0; i < actual.size(); ++i) {
      double rounding = 0;
      for (const Arrays* arrays : {&actual, &expected, &inputs}) {
        for (const NDArray& x : *arrays) rounding = std::max(rounding, is_inexact(x.dtype()) ? epsilon(x.dtype()) : 0);
      }
      const NDArray target = overflowed(expected[i], actual[i].dtype());
      const std::string difference = describe_difference(actual[i], target, tolerance_for(target, rounding, inputs));
      if (difference.empty()) continue;
      result_.failures.push_back(fmt::format("{} {} differs {}, {}", what, i, context, difference));
      return false;
    }
    return true;
  }

  bool compare(const Trial& actual, const Trial& expected, const Arrays& inputs, std::string_view context) {
    return compare("output", actual.outputs, expected.outputs, inputs, context) &&
           compare("gradient", actual.gradients, expected.gradients, inputs, context);
  }

  void check_expected(const Arrays& outputs) {
    if (options_.expected.empty()) return;
    for (const NDArray& y : options_.expected) require_data("validate_op", y, "an expected output");
    compare("output", outputs, options_.expected, inputs_, "from the expected one");
    result_.checked.emplace_back("the expected outputs");
  }

  Arrays in_dtype(const Arrays& arrays, DType from, DType to) const {
    Arrays result;
    for (const NDArray& x : arrays) {
      const bool varies =
          x.dtype() == from && (def_.custom != nullptr || def_.promoted.contains(static_cast<int>(result.size())));
      result.push_back(varies ? converted(x, to) : x);
    }
    return result;
  }

  /// A custom op that lists no dtypes is held to those of the sample alone.
  bool declares(DType dtype) const {
    if (dtype == *main_) return true;
    if (def_.custom != nullptr) return def_.custom->lists(dtype);
    try {
      const Arrays inputs = in_dtype(inputs_, *main_, dtype);
      op_.infer({inputs.begin(), inputs.end()}, options_.attrs);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  void check_dtypes() {
    std::vector<DType> tried;
    for (int i = 0; main_ && i < dtype_count; ++i) {
      if (const auto dtype = static_cast<DType>(i); declares(dtype)) tried.push_back(dtype);
    }
    if (!main_) check_dtype(inputs_, "", false);
    for (const DType dtype : tried) {
      const Arrays inputs = in_dtype(inputs_, *main_, dtype);
      // Rounding to integers can take a sample out of the op's domain, as when a matrix becomes singular.
      if (!is_inexact(dtype) && is_inexact(*main_) &&
          Trial(op_, each_converted(inputs, inputs_), options_.attrs, {}, {}).fault)
        continue;
      const std::optional<Trial> base =
          check_dtype(inputs, fmt::format("in {} ", dtype), is_inexact(dtype) && is_inexact(*main_));
      const DType wide = promote_types(dtype, DType::float64);
      if (!base || !is_inexact(dtype) || dtype == wide || !declares(wide)) continue;
      // The same rounded inputs, computed with more digits.
      const Arrays wide_inputs = in_dtype(inputs, dtype, wide);
      const Trial forward(op_, wide_inputs, options_.attrs, {}, {});
      if (forward.fault) continue;
      const Arrays upstream = base->gradients.empty() ? Arrays() : each_converted(upstream_, forward.outputs);
      const Trial exact(op_, wide_inputs, options_.attrs, {}, upstream);
      if (!exact.fault) compare(*base, exact, inputs, fmt::format("in {} from {}", dtype, wide));
    }
    if (def_.custom == nullptr || def_.custom->has_shape_rule()) {
      result_.checked.emplace_back("the shape rule");
    } else {
      result_.skipped.emplace_back("the shape rule, since it has none");
    }
    result_.checked.push_back(fmt::format("{} layouts on both backends in guarded memory{}{}", layout_count,
                                          tried.empty() ? "" : ", in ", fmt::join(tried, ", ")));
  }

  void check_shape_rule(const Arrays& inputs, const Arrays& outputs, std::string_view where) {
    if (def_.custom != nullptr && !def_.custom->has_shape_rule()) return;
    const std::vector<ArraySpec> specs = op_.infer({inputs.begin(), inputs.end()}, options_.attrs);
    const auto agrees = [](const ArraySpec& spec, const NDArray& y) {
      return spec.dtype == y.dtype() && shapes_agree(spec.shape, y.shape());
    };
    if (!std::equal(specs.begin(), specs.end(), outputs.begin(), outputs.end(), agrees)) {
      result_.failures.push_back(fmt::format("{}its shape rule does not describe its outputs", where));
    }
  }

  /// Holds every setting against the plainest one, which it returns if all agree.
  std::optional<Trial> check_dtype(const Arrays& inputs, std::string_view where, bool with_gradients) {
    const auto failed = [&](const Trial& trial, const Setting& setting) {
      if (trial.fault) result_.failures.push_back(fmt::format("{}{}, {}", where, to_string(setting), *trial.fault));
      return trial.fault.has_value();
    };
    const Trial forward(op_, inputs, options_.attrs, {}, {});
    if (failed(forward, {})) return std::nullopt;
    check_shape_rule(inputs, forward.outputs, where);
    upstream_.clear();
    for (std::size_t i = 0; with_gradients && has_gradient() && i < forward.outputs.size(); ++i) {
      upstream_.push_back(converted(generator_.uniform(forward.outputs[i].shape(), {.low = -1, .high = 1}),
                                    forward.outputs[i].dtype()));
    }
    Trial base(op_, inputs, options_.attrs, {}, upstream_);
    if (failed(base, {})) return std::nullopt;
    const Trial zeroed(op_, inputs, options_.attrs, {.nan = false}, upstream_);
    if (failed(zeroed, {}) ||
        !compare(base, zeroed, inputs,
                 fmt::format("{}with what new memory held, so it is left unwritten or read too soon", where))) {
      return std::nullopt;
    }
    for (int i = 0; i < 2 * layout_count; ++i) {
      for (const bool into : {false, true}) {
        const Setting setting{i < layout_count ? Backend::cpu : Backend::reference, i % layout_count,
                              into && inputs.size() > 1, true, into};
        const Trial trial(op_, inputs, options_.attrs, setting, upstream_);
        if (failed(trial, setting) || !compare(trial, base, inputs, fmt::format("{}{}", where, to_string(setting))))
          return std::nullopt;
      }
    }
    return base;
  }

  void check_derivatives(const Arrays& outputs) {
    const auto any_entries = [](const Arrays& arrays) {
      return std::any_of(arrays.begin(), arrays.end(),
                         [](const NDArray& x) { return is_inexact(x.dtype()) && x.size() > 0; });
    };
    if (options_.order == 0) return;
    if (!has_gradient() || !any_entries(inputs_) || !any_entries(outputs)) {
      result_.skipped.emplace_back(has_gradient() ? "gradients, since no input or no output has floating entries"
                                                  : "gradients, since it has no backward");
      return;
    }
    const auto f = [&](const Arrays& x) { return op_.run(x, options_.attrs); };
    const GradCheck report = check_gradients(f, inputs_, {.order = options_.order, .seed = options_.seed});
    // Such an error only arises above the first order, once that has passed.
    if (!report.ok() && def_.custom != nullptr && to_string(report).find(no_higher_derivative) != std::string::npos) {
      result_.checked.emplace_back("gradients to order 1");
      result_.skipped.emplace_back("higher derivatives, since its backward is not written in ops on its inputs");
    } else if (report.ok()) {
      result_.checked.push_back(fmt::format("gradients to order {}", options_.order));
    } else {
      result_.failures.push_back(to_string(report));
    }
  }

  const Op& op_;
  const OpDef& def_;
  const Arrays& inputs_;
  const testing::ValidateOptions& options_;
  random::Generator generator_;
  /// The dtype of the inputs that other dtypes are tried for.
  std::optional<DType> main_;
  /// For the dtype that was checked last.
  Arrays upstream_;
  testing::Validation result_;
};

}  // namespace
}  // namespace detail

namespace testing {

Validation validate_op(const Op& op, const std::vector<NDArray>& inputs, const ValidateOptions& options) {
  if (options.order < 0) detail::fail("validate_op", "order is {}, and must be 0 or more", options.order);
  const detail::Unobserved unobserved;
  return detail::Validator(op, inputs, options).run();
}

std::string to_string(const Validation& validation) {
  std::string text = fmt::format("{} {} validation", validation.subject, validation.ok() ? "passed" : "failed");
  const auto add = [&](std::string_view label, const std::vector<std::string>& lines) {
    for (const std::string& line : lines) {
      text += fmt::format("\n  {:8} ", label);
      for (const char letter : line) text += letter == '\n' ? "\n           " : std::string(1, letter);
    }
  };
  add("failed", validation.failures);
  add("checked", validation.checked);
  add("skipped", validation.skipped);
  return text;
}

std::ostream& operator<<(std::ostream& stream, const Validation& validation) { return stream << to_string(validation); }

}  // namespace testing
}  // namespace ndtape
