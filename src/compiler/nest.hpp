#pragma once

// A step as a nest of loops, which is what fusion works on. The long axes of a nest are matched to those of a fused
// loop's domain, and the short ones are unrolled: each of their points becomes instructions of its own.

#include <optional>
#include <vector>

#include "backends/cpu/loops/loop_program.hpp"
#include "compiler/trace.hpp"

namespace ndtape::detail::compiling {

using cpu::Cell;

struct Nest {
  /// A product is a matrix product: the sum of its two inputs' products.
  enum class Kind : std::uint8_t { map, sum, max, min, any, all, product, cross };

  /// Whether a fused loop gives the bits that the kernel gives.
  bool is_exact() const noexcept { return kind == Kind::map || kind == Kind::any || kind == Kind::all; }
  bool reduces(int axis) const { return output.strides[axis] == 0 && shape[axis] > 1; }

  Kind kind;
  Shape shape;
  /// Their strides are for `shape`, and are 0 along an axis that is broadcast, reduced or of size 1.
  Cell output = {};
  std::vector<Cell> inputs = {};
  /// Of a map, with the attributes that it takes after its inputs.
  const cpu::SimdRun* run = nullptr;
  cpu::AttributeValues attributes = {};
  int attribute_count = 0;
  /// A mean's count.
  double divisor = 1;
  /// Of a cross product's vectors.
  int axis = 0;
};

/// Nothing for a step that no fused loop can stand for.
std::optional<Nest> nest_of(const Step& step);

/// Whether the step sets all of a new buffer to one constant.
bool is_fill(const Step& step, const Trace& trace);

/// A nest within a fused loop.
struct Member {
  /// The operand at each unrolled point, in C order, with strides for the domain.
  std::vector<Cell> cells(const Cell& operand) const;
  bool is_unrolled(int axis) const;
  /// Whether it reduces along the domain, so that its output is complete only when the loop has ended.
  bool folds() const;

  const Step* step;
  /// Missing for a step that runs its kernel.
  std::optional<Nest> nest = {};
  /// The nest's axis for each axis of the domain.
  Ints axes = {};
  bool fills = false;
};

/// Whether two cells of one buffer, which are not equal, may share an element.
bool may_overlap(const Cell& a, const Cell& b, const Shape& domain);

}  // namespace ndtape::detail::compiling
