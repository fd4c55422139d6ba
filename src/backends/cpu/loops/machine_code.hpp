#pragma once

// Machine code for stretches of a fused loop, made in the process for AVX2 and AVX-512. It rounds exactly as the runs
// that it stands for do, apart from the order within a sum.

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/loops/instructions.hpp"

namespace ndtape::detail::cpu {

class MachineCode {
 public:
  using Function = void (*)(char* const* streams, char* scratch, const char* constants, std::int64_t count);

  /// Instructions whose numbers all have this dtype.
  struct Stretch {
    std::span<const Instruction> instructions;
    DType dtype;
  };

  /// In one stretch.
  static constexpr int most_folds = 4;
  static constexpr std::int64_t most_spilled_bytes = 1 << 17;

  /// Whether this build, on the current SIMD target, has code for the run.
  static bool encodes(const SimdRun& run);
  /// The dtype of a stretch that can hold the instruction, or boolean for none. One on booleans alone fits `open`.
  static DType lanes_of(const Instructions& program, const Instruction& instruction, DType open);
  /// Null where the system forbids making memory executable. Values that do not fit the registers go to scratch memory
  /// from `spill_offset` on.
  static std::unique_ptr<const MachineCode> generate(const Instructions& program, std::span<const Stretch> stretches,
                                                     std::int64_t spill_offset);

  MachineCode(void* pages, std::size_t bytes, std::vector<std::size_t> entries)
      : pages_(pages), bytes_(bytes), entries_(std::move(entries)) {}
  ~MachineCode();
  MachineCode(const MachineCode&) = delete;
  MachineCode& operator=(const MachineCode&) = delete;

  Function function(std::size_t stretch) const {
    return reinterpret_cast<Function>(static_cast<char*>(pages_) + entries_[stretch]);
  }

 private:
  void* pages_;
  std::size_t bytes_;
  std::vector<std::size_t> entries_;
};

}  // namespace ndtape::detail::cpu
