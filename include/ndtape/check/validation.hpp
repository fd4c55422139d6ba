#pragma once

// The part of the testing kit that needs no test framework. Programs include ndtape/testing.hpp.

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ndtape/dispatch/op.hpp"
#include "ndtape/graph/graph.hpp"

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

struct ValidateGraphOptions {
  /// The values that variables should have for the feeds, where they are known.
  NamedArrays expected = {};
  Tolerance tolerance = {};
  /// The variables whose gradients are checked: by default the losses, else the expected ones, else the outputs.
  std::vector<std::string> gradients_of = {};
  /// The highest order of derivative to check; 0 for none.
  int order = 1;
  std::uint64_t seed = 0;
};

/// The result of `validate_op` or `validate_graph`. Print it for the details.
struct [[nodiscard]] Validation {
  bool ok() const noexcept { return failures.empty(); }

  /// The op's name, or "the graph".
  std::string subject;
  /// What was found wrong, what was checked, and what there was no way to check.
  std::vector<std::string> failures;
  std::vector<std::string> checked;
  std::vector<std::string> skipped;
};

/// Checks an op on sample inputs: its shape rule, both backends, every layout and every dtype that it declares, that
/// it writes all of its outputs and nothing else, and its first and second gradients.
Validation validate_op(const Op& op, const std::vector<NDArray>& inputs, const ValidateOptions& options = {});

/// Checks a graph on these feeds: the expected outputs, that it gives the same after a save and a load, and its
/// gradients. The graph's variables keep their values.
Validation validate_graph(const Graph& graph, const NamedArrays& feeds = {}, const ValidateGraphOptions& options = {});

std::string to_string(const Validation& validation);
std::ostream& operator<<(std::ostream& stream, const Validation& validation);

}  // namespace testing

namespace detail {

/// How `actual` differs from `expected`, with the worst entries; empty where it is close. NaN is close to NaN.
std::string describe_difference(const NDArray& actual, const NDArray& expected, const testing::Tolerance& tolerance);

}  // namespace detail
}  // namespace ndtape

template <> struct fmt::formatter<ndtape::testing::Validation> : ndtape::detail::ToStringFormatter {};
