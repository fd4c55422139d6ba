#pragma once

#include <cstdint>
#include <vector>

#include "ndtape/core/ndarray.hpp"

namespace ndtape::detail {

/// While one lives, the thread's new arrays start out filled and lie between guard bytes, so that a kernel which
/// leaves elements unwritten, or writes past its output, is found out.
class GuardedMemory {
 public:
  /// With `nan`, every bit of a new array is set, which is NaN in each floating type. Otherwise none is.
  explicit GuardedMemory(bool nan) noexcept;
  ~GuardedMemory();
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;

  Storage* allocate(std::size_t bytes, DType dtype);
  /// Whether every guard byte is as it was.
  bool intact() const noexcept;

 private:
  static constexpr std::size_t guard_bytes = 256;
  /// It differs from array to array, or copying one array's guard over another's would go unseen.
  static unsigned char pattern(std::size_t block) noexcept { return static_cast<unsigned char>(0x41 + block % 7); }

  GuardedMemory* outer_;
  bool nan_;
  std::vector<StorageRef> blocks_;
};

/// The thread's innermost one, or null.
extern constinit thread_local GuardedMemory* guarded_memory;

}  // namespace ndtape::detail
