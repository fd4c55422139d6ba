#pragma once

// The part of the testing kit that needs no test framework. Programs include ndtape/testing.hpp.

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ndtape/dispatch/op.hpp"

namespace ndtape {
namespace testing {

/// An element is close within atol + rtol · |expected|. One that is left out follows from the coarser dtype.
struct Tolerance {
  std::optional<double> rtol = {};
  std::optional<double> atol = {};
};

/// Arrays equal to `x`, each in memory of its own: in C order, in Fortran order, at an offset, strided, reversed and
/// with its axes permuted. The gaps between the elements hold NaN, or for integers a large number.
std::vector<NDArray> layouts(const NDArray& x);

struct ValidateOptions {
  Attrs attrs = {};
  /// The outputs that the op should give for the sample, where they are known.
  std::vector<NDArray> expected = {};
  /// For outputs that should agree. By default they may differ by rounding.
  Tolerance tolerance = {};
  /// The highest order of derivative to check; 0 for none.
  int order = 2;
  std::uint64_t seed = 0;
};

/// The result of `validate_op`. Print it for the details.
struct [[nodiscard]] OpValidation {
  bool ok() const noexcept { return failures.empty(); }

  std::string op;
  /// What was found wrong, what was checked, and what the op does not declare or offer.
  std::vector<std::string> failures;
  std::vector<std::string> checked;
  std::vector<std::string> skipped;
};

/// Checks an op on sample inputs: its shape rule, both backends, every layout and every dtype that it declares, that
/// it writes all of its outputs and nothing else, and its first and second gradients.
OpValidation validate_op(const Op& op, const std::vector<NDArray>& inputs, const ValidateOptions& options = {});

std::string to_string(const OpValidation& validation);
std::ostream& operator<<(std::ostream& stream, const OpValidation& validation);

}  // namespace testing

namespace detail {

/// How `actual` differs from `expected`, with the worst entries; empty where it is close. NaN is close to NaN.
std::string describe_difference(const NDArray& actual, const NDArray& expected, const testing::Tolerance& tolerance);

}  // namespace detail
}  // namespace ndtape

template <> struct fmt::formatter<ndtape::testing::OpValidation> : ndtape::detail::ToStringFormatter {};
