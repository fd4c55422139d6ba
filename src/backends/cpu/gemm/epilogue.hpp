#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backends/cpu/gemm/gemm.hpp"
#include "backends/cpu/loops/simd_runs.hpp"

namespace ndtape::detail::cpu {

/// Element-wise work on a float32 matrix of sums, which gives the bits that the ops give one by one. The stages run
/// while the sums are in registers, and the activation while they are in the cache.
struct Epilogue {
  struct Stage {
    enum class Kind : std::uint8_t { add, subtract, multiply, at_least, at_most };

    Kind kind;
    /// Its column stride is 0 or 1. A bound is one number, and neither NaN nor -0.
    Matrix<float> operand;
  };
  static constexpr std::size_t most_stages = 8;

  std::span<const Stage> stages() const { return {room.data(), count}; }
  void add(Stage::Kind kind, Matrix<float> operand) { room.at(count++) = {kind, operand}; }

  /// For the part of the matrix that starts at one of its elements.
  Epilogue starting_at(std::int64_t row, std::int64_t column) const {
    Epilogue part = *this;
    for (std::size_t i = 0; i < count; ++i) part.room[i].operand = cpu::starting_at(room[i].operand, row, column);
    return part;
  }

  void activate(float* c, std::int64_t row_stride, std::int64_t rows, std::int64_t columns) const {
    const bool is_one_run = columns == row_stride;
    for (std::int64_t i = 0; activation != nullptr && i < (is_one_run ? 1 : rows); ++i, c += row_stride)
      activation(c, c, &attributes[0], &attributes[1], 0b110, is_one_run ? rows * columns : columns);
  }

  std::array<Stage, most_stages> room = {};
  std::size_t count = 0;
  RunFunction activation = nullptr;
  AttributeValues attributes = {};
};

/// Runs all of it, on sums that have been stored.
void run_epilogue(const Epilogue& epilogue, float* c, std::int64_t row_stride, std::int64_t rows, std::int64_t columns);

}  // namespace ndtape::detail::cpu
