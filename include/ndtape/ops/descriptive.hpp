#pragma once

// Descriptive statistics. They are composed of other ops, in src/backends/table_descriptive.cpp.

#include <cstdint>
#include <optional>
#include <utility>

#include "ndtape/ops/reduction.hpp"

namespace ndtape {

struct CovOptions {
  /// Whether each row is a variable and each column an observation, or the other way round.
  bool rowvar = true;
  /// It divides by the number of observations less this. As in NumPy, the default is not that of `var`.
  double correction = 1;
};

struct HistogramOptions {
  /// The outer edges of equal bins, by default the least and the greatest element.
  std::optional<std::pair<double, double>> range = {};
  /// What each element adds to its bin, in place of 1.
  NDArray weights = {};
  /// Whether the counts are divided by their sum and the bins' widths.
  bool density = false;
};

struct HistogramResult {
  NDArray counts, edges;
};

struct BincountOptions {
  /// What each element adds to its bin, in place of 1.
  NDArray weights = {};
  std::int64_t minlength = 0;
};

NDArray count_nonzero(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {});

/// The sum and the mean of the elements that are not NaN.
NDArray nansum(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {});
NDArray nanmean(const NDArray& x, const Axes& axes = all(), const ReduceOptions& options = {});

/// The value below which the share `q` of the elements lies, interpolated linearly. The axes of `q` come first.
NDArray quantile(const NDArray& x, Operand q, const Axes& axes = all(), const ReduceOptions& options = {});

/// The covariance matrix of the variables in a matrix, or the variance of a vector.
NDArray cov(const NDArray& x, const CovOptions& options = {});
/// That of the variables of `x` followed by those of `y`.
NDArray cov(const NDArray& x, Operand y, const CovOptions& options = {});

/// How many elements fall in each of so many equal bins. A bin holds its left edge, and the last its right one too.
HistogramResult histogram(const NDArray& x, std::int64_t bins = 10, const HistogramOptions& options = {});
/// The same between rising edges.
HistogramResult histogram(const NDArray& x, const NDArray& edges, const HistogramOptions& options = {});

/// How often each integer from 0 to the greatest occurs in a vector.
NDArray bincount(const NDArray& x, const BincountOptions& options = {});

}  // namespace ndtape
