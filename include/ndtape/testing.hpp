#pragma once

// The testing kit: GoogleTest matchers, `layouts`, `validate_op` and `validate_graph`.

#include <ostream>
#include <string>
#include <utility>

#include <gmock/gmock.h>

#include "ndtape/check/validation.hpp"
#include "ndtape/ndtape.hpp"

namespace ndtape {
namespace detail {

/// Matches an array of which `fault` has nothing to say.
template <class Fault> class ArrayMatcher {
 public:
  using is_gtest_matcher = void;

  ArrayMatcher(std::string description, Fault fault) : description_(std::move(description)), fault_(std::move(fault)) {}

  bool MatchAndExplain(const NDArray& actual, std::ostream* stream) const {
    const std::string fault = actual.defined() ? fault_(actual) : "which is undefined";
    if (stream != nullptr) *stream << fault;
    return fault.empty();
  }
  void DescribeTo(std::ostream* stream) const { *stream << "is " << description_; }
  void DescribeNegationTo(std::ostream* stream) const { *stream << "is not " << description_; }

 private:
  std::string description_;
  Fault fault_;
};

inline std::string dtype_fault(const NDArray& actual, DType dtype) {
  return actual.dtype() == dtype ? "" : fmt::format("which is {}, not {}", actual.dtype(), dtype);
}

struct PassMatcher {
  using is_gtest_matcher = void;

  template <class Report> bool MatchAndExplain(const Report& report, std::ostream*) const { return report.ok(); }
  void DescribeTo(std::ostream* stream) const { *stream << "passes"; }
  void DescribeNegationTo(std::ostream* stream) const { *stream << "fails"; }
};

}  // namespace detail

namespace testing {

/// Matches an array of `expected`'s shape whose elements are close to its, in any dtype. NaN is close to NaN.
inline auto AllClose(const NDArray& expected, const Tolerance& tolerance = {}) {
  detail::require_data("AllClose", expected, "the expected array");
  return detail::ArrayMatcher(fmt::format("close to\n{}", expected), [expected, tolerance](const NDArray& actual) {
    return detail::describe_difference(actual, expected, tolerance);
  });
}

/// Matches an array of `expected`'s shape, dtype and elements. NaN equals NaN.
inline auto ArrayEq(const NDArray& expected) {
  detail::require_data("ArrayEq", expected, "the expected array");
  return detail::ArrayMatcher(fmt::format("the {} array\n{}", expected.dtype(), expected),
                              [expected](const NDArray& actual) {
                                const std::string fault = detail::dtype_fault(actual, expected.dtype());
                                return fault.empty() ? detail::describe_difference(actual, expected, {0, 0}) : fault;
                              });
}

/// Matches an array of this shape.
inline auto HasShape(const Shape& shape) {
  return detail::ArrayMatcher(fmt::format("of shape {}", shape), [shape](const NDArray& actual) {
    return actual.shape() == shape ? "" : fmt::format("which has shape {}", actual.shape());
  });
}

/// Matches an array of this dtype.
inline auto HasDType(DType dtype) {
  return detail::ArrayMatcher(fmt::format("of dtype {}", dtype),
                              [dtype](const NDArray& actual) { return detail::dtype_fault(actual, dtype); });
}

/// Matches a report from `check_gradients`, `check_derivative`, `validate_op` or `validate_graph` that is ok. A
/// failure prints the whole report.
inline detail::PassMatcher Passes() { return {}; }

}  // namespace testing
}  // namespace ndtape
