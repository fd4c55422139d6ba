#pragma once

// What a fused loop computes at each point of its domain, in static single assignment form.

#include <array>
#include <cstdint>
#include <vector>

#include "backends/cpu/loops/simd_runs.hpp"
#include "ndtape/core/shape.hpp"

namespace ndtape::detail::cpu {

/// One element for each point of the domain, in a numbered buffer. The offset and the strides count bytes.
struct Cell {
  friend bool operator==(const Cell&, const Cell&) = default;

  int buffer = -1;
  std::int64_t offset = 0;
  Strides strides = {};
  DType dtype = DType::float32;
};

enum class Fold : std::uint8_t { sum, max, min };

/// The bytes of an element of any dtype.
using Bits = std::array<std::uint64_t, 2>;

/// Every load sees memory as it was before the loop. A cell that is stored to overlaps no other, unless they are equal.
struct LoopProgram {
  struct Value {
    enum class Kind : std::uint8_t { constant, load, run };

    Kind kind;
    DType dtype;
    Bits bits = {};
    Cell cell = {};
    const SimdRun* run = nullptr;
    /// Earlier values, and then -1.
    std::array<int, max_run_inputs> inputs = {-1, -1, -1};
  };
  struct Store {
    Cell cell;
    int value;
  };
  /// A float32 or float64 value, reduced over the axes along which the cell's strides are 0. With a cell in no buffer,
  /// it is a sum that only has to be finite.
  struct Reduction {
    Cell cell;
    int value;
    Fold fold = Fold::sum;
    double divisor = 1;
  };

  /// Every size is 2 or more. With no axes, the program runs once.
  Shape domain;
  std::vector<Value> values;
  std::vector<Store> stores;
  std::vector<Reduction> reductions;
};

}  // namespace ndtape::detail::cpu
