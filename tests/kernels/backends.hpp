#pragma once

// What it takes to hold the cpu backend against the reference.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "ndtape/dispatch/op.hpp"

namespace ndtape::test {

/// An op, and a dtype for which the cpu backend has a kernel of its own.
struct TunedKernel {
  std::string name() const;

  Op op;
  DType dtype;
};

enum class Family : std::uint8_t { elementwise, reduction, product, fused, rearranging, numerical, unknown };

/// The registry's tuned kernels of one family.
std::vector<TunedKernel> tuned_kernels(Family family);

/// What `work` gives on the reference backend.
NDArray on_reference(const std::function<NDArray()>& work);

/// Calls `work` with this many threads.
void with_threads(int count, const std::function<void()>& work);

/// Holds the arrays that `work` gives to the reference backend's, on every SIMD target and on threads.
void expect_as_on_reference(const std::function<std::vector<NDArray>()>& work, double epsilons = 0);

/// Numbers from -4 to 4, or for a boolean dtype either value. Unsigned ones wrap. The same seed gives the same ones.
NDArray noise(const Shape& shape, DType dtype, int seed);

struct NamedLayout {
  std::string name;
  NDArray array;
};

/// The elements of `x` in new memory: contiguous, transposed, with the last two axes swapped, reversed, offset within
/// longer rows, and strided.
std::vector<NamedLayout> layouts_of(const NDArray& x);

struct Tolerance {
  /// In epsilons of the dtype, relative to the expected magnitude plus `floor`.
  double epsilons = 0;
  double floor = 0;
  bool signed_zeros = true;
};

/// Whether shapes, dtypes and elements agree. NaN matches NaN, and an infinity only itself.
testing::AssertionResult agree(const NDArray& actual, const NDArray& expected, const Tolerance& tolerance = {});

}  // namespace ndtape::test
