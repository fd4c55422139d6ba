#pragma once

#include <mutex>
#include <span>
#include <variant>

#include "compiler/chain.hpp"
#include "ndtape/core/pool.hpp"

namespace ndtape::detail::compiling {

/// A program with its chains fused and its temporaries laid out in one block of memory. Threads share it.
class Executable {
 public:
  explicit Executable(Program program);

  /// Whether every layer is in the mode that it was traced in.
  bool guards_hold() const noexcept;
  /// Whether no two of the arguments and the captured arrays overlap, beyond arguments that share a storage.
  bool is_safe_for(std::span<const NDArray> arguments) const noexcept;

  PoolVector<NDArray> run(std::span<const NDArray> arguments) const;

 private:
  /// The handles that kernels are given, which each run points at its own memory.
  struct Frame {
    std::vector<NDArray> handles;
    std::vector<const NDArray*> pointers;
    std::vector<char*> buffers;
  };
  struct Single {
    const Step* step;
    std::size_t first_handle;
  };
  using Task = std::variant<Single, Chain>;
  /// The steps from the first that uses a buffer to the last.
  struct Life {
    int first = -1, last = -1;
    bool is_result = false, is_cached = false;
  };

  std::vector<int> form_tasks(std::vector<Life>& lives);
  void lay_out(const std::vector<Life>& lives, const std::vector<int>& task_of_step);
  std::unique_ptr<Frame> take_frame() const;
  void run_step(const Single& single, Frame& frame) const;

  Program program_;
  std::vector<Task> tasks_;
  std::vector<int> externals_, returned_;
  /// The temporaries that lie in the block, and where.
  std::vector<std::pair<int, std::int64_t>> offsets_;
  std::int64_t block_bytes_ = 0;
  bool captures_overlap_ = false;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Frame>> idle_frames_;
};

}  // namespace ndtape::detail::compiling
