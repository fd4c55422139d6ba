#pragma once

#include <optional>
#include <vector>

#include "compiler/grouping.hpp"
#include "ndtape/core/function_ref.hpp"

namespace ndtape::detail::compiling {

struct Lowered {
  cpu::LoopProgram program;
  /// The fills that have to run first, because the loop leaves some of their elements as they are.
  std::vector<const Step*> fills;
  /// The buffers that the loop reads or writes in memory.
  std::vector<int> in_memory;
};

/// The group's program, in which a value is stored only if its buffer is used later. Nothing where the loop has sums
/// and changes its own inputs, since it could then not be done again after an overflow.
std::optional<Lowered> lower(const Group& group, const Trace& trace, FunctionRef<bool(int buffer)> is_used_later);

}  // namespace ndtape::detail::compiling
