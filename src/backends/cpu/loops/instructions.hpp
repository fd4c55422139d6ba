#pragma once

// A loop program with its lanes chosen: instructions that each work on one block of adjacent points.

#include <array>
#include <cstdint>
#include <vector>

#include "backends/cpu/loops/loop_program.hpp"

namespace ndtape::detail::cpu {

/// Where a value's block lies.
struct Location {
  /// A value that stays in the processor's registers lies `nowhere`.
  enum class Space : std::uint8_t { nowhere, scratch, constants, stream };

  Space space = Space::nowhere;
  /// Whether it is one element for all lanes.
  bool repeated = false;
  int stream = 0;
  std::int64_t offset = 0;
};

struct Instruction {
  enum class Kind : std::uint8_t {
    run,
    /// Copies from or to a stream whose lanes are `stride` bytes apart.
    gather,
    scatter,
    /// Reduces the lanes into the one double that its output is.
    fold,
  };

  Kind kind;
  const SimdRun* run = nullptr;
  /// Places in `Instructions::operands`; -1 for an input that it lacks.
  int output = -1;
  std::array<int, max_run_inputs> inputs = {-1, -1, -1};
  std::int64_t stride = 0;
  Fold fold = Fold::sum;
};

struct Instructions {
  struct Operand {
    DType dtype;
    Location location = {};
  };
  /// Cells that move through memory together share a pointer.
  struct Stream {
    /// -1 for the accumulators.
    int buffer;
    std::int64_t offset;
    Strides strides;
  };
  /// The doubles in which a reduction is gathered, in C order over its kept axes, with the lanes last.
  struct Accumulator {
    LoopProgram::Reduction reduction;
    std::int64_t first, count;
  };

  /// The program's, with the axes merged that can be, and the lanes last.
  Shape domain;
  std::vector<Operand> operands;
  std::vector<Stream> streams;
  std::vector<Bits> constants;
  std::vector<Accumulator> accumulators;
  /// Gathers that are the same for every row, and all the rest.
  std::vector<Instruction> per_block, per_row;
  /// Without a domain: the operands that have to be finite.
  std::vector<int> checked;
  /// Whether all rows of a block are visited before the next block, because strided lanes share their cache lines.
  bool blocks_first = false;
  /// A rough count of cycles, to compare ways of fusing and to decide on threads.
  double cycles = 0;
};

/// Drops what nothing needs, and puts the lanes along the axis where they cost least. Without a domain, stream i is
/// buffer i.
Instructions select_instructions(LoopProgram program);

/// Reduces `count` adjacent float32 or float64 elements into `total`.
void fold_run(Fold fold, DType dtype, double& total, const void* elements, std::int64_t count);

}  // namespace ndtape::detail::cpu
