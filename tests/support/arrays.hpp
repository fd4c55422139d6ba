#pragma once

// Small helpers for tests that make arrays and look at their elements.

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gmock/gmock.h>

#include "ndtape/core/from_values.hpp"

namespace ndtape::test {

/// The elements of a real array in C order.
inline std::vector<double> values(const NDArray& x) { return x.to_vector<double>(); }

/// 0, 1, 2 and so on in C order, in memory of its own.
inline NDArray counting(const Shape& shape, DType dtype = DType::float64) {
  std::vector<double> numbers(static_cast<std::size_t>(detail::element_count(shape)));
  for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<double>(i);
  return array(numbers, shape, dtype);
}

/// The text of the Error that `work` throws, or "no error".
inline std::string error_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

/// Matches the text of an Error that names `op` and whose cause holds `part`.
inline ::testing::Matcher<std::string> Says(const std::string& op, const std::string& part = "") {
  return ::testing::AllOf(::testing::StartsWith(op + ": "), ::testing::HasSubstr(part));
}

/// Matches a real array by its elements in C order, and by its shape if one is given. NaN matches NaN.
class ElementsMatcher {
 public:
  using is_gtest_matcher = void;

  ElementsMatcher(std::optional<Shape> shape, std::vector<double> elements, double tolerance)
      : shape_(std::move(shape)), elements_(std::move(elements)), tolerance_(tolerance) {}

  bool MatchAndExplain(const NDArray& x, std::ostream* stream) const {
    if (!x.defined()) return false;
    const std::vector<double> found = values(x);
    if (stream != nullptr) *stream << "which is " << x.shape() << " of " << ::testing::PrintToString(found);
    bool same = found.size() == elements_.size() && (!shape_ || *shape_ == x.shape());
    for (std::size_t i = 0; same && i < found.size(); ++i) {
      same = ::testing::Value(found[i], ::testing::NanSensitiveDoubleNear(elements_[i], tolerance_));
    }
    return same;
  }
  void DescribeTo(std::ostream* stream) const {
    *stream << "is " << (shape_ ? to_string(*shape_) : "an array") << " of " << ::testing::PrintToString(elements_);
  }
  void DescribeNegationTo(std::ostream* stream) const { DescribeTo(&(*stream << "not ")); }

 private:
  std::optional<Shape> shape_;
  std::vector<double> elements_;
  double tolerance_;
};

/// `EXPECT_THAT(x, Are({1, 2, 3}))`: exactly these elements, in any shape and real dtype.
inline ElementsMatcher Are(std::vector<double> elements) { return {std::nullopt, std::move(elements), 0}; }
/// `EXPECT_THAT(x, Are({2, 2}, {1, 2, 3, 4}))`: this shape and exactly these elements.
inline ElementsMatcher Are(const Shape& shape, std::vector<double> elements) { return {shape, std::move(elements), 0}; }
/// These elements, each within an absolute tolerance.
inline ElementsMatcher AreNear(std::vector<double> elements, double tolerance = 1e-12) {
  return {std::nullopt, std::move(elements), tolerance};
}

}  // namespace ndtape::test
