#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/loops/fused_loop.hpp"
#include "compiler/trace.hpp"

namespace ndtape::detail::compiling {

/// So many consecutive steps, which run as a loop; or one that runs its kernel.
struct Fused {
  int steps = 1;
  std::unique_ptr<const cpu::FusedLoop> loop = {};
  /// The buffers that the loop needs memory for, in order.
  std::vector<int> in_memory = {};
  /// Whether it gives the bits that its steps' kernels give.
  bool is_exact = true;
};

/// Reorders the trace's steps, and says how they run.
std::vector<Fused> fuse(Trace& trace);

}  // namespace ndtape::detail::compiling
