#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "backends/cpu/loops/instructions.hpp"
#include "backends/cpu/loops/machine_code.hpp"

namespace ndtape::detail::cpu {

/// Runs a loop program block by block, so that what passes between its instructions stays in the cache. Stretches of
/// plain arithmetic become machine code where there can be any, and stay in registers. Threads share it.
class FusedLoop {
 public:
  explicit FusedLoop(Instructions instructions);

  /// Whether its values fit a thread's scratch memory. Otherwise it cannot run.
  bool fits() const noexcept;
  /// False where a sum is not finite. That may be an overflow on the way, so the caller has to compute again with care.
  [[nodiscard]] bool run(char* const* buffers) const;

 private:
  /// One instruction, or a stretch of them as machine code.
  struct Operation {
    std::vector<Instruction> instructions;
    /// Of a stretch; boolean for an instruction that is none.
    DType dtype = DType::boolean;
    MachineCode::Function code = nullptr;
  };
  /// The rows' axes and the blocks, outermost first, and how far a step along each moves each stream.
  struct Axis {
    std::int64_t size;
    std::vector<std::int64_t> steps;
  };

  void arrange(bool encodes);
  void form_operations(bool encodes);
  std::int64_t assign_slots();
  void plan_walk();
  void execute(const Operation& operation, char* const* streams, char* scratch, std::int64_t count) const;
  void walk(char* const* buffers, double* totals, std::int64_t begin, std::int64_t end) const;
  void clear(double* totals) const;
  void combine(double* totals, const double* more) const;
  bool write_totals(char* const* buffers, const double* totals) const;

  Instructions program_;
  std::vector<Operation> per_block_, per_row_;
  std::vector<Axis> axes_;
  std::size_t block_axis_ = 0;
  std::int64_t block_ = 1, scratch_used_ = 0, visits_ = 1, totals_ = 0;
  /// The streams whose later blocks are fetched ahead.
  std::vector<int> fetched_;
  std::unique_ptr<const MachineCode> code_;
};

}  // namespace ndtape::detail::cpu
