#pragma once

// Consecutive element-wise steps of one shape, run block by block so that what passes between them stays in the cache.

#include <array>
#include <optional>
#include <span>

#include "backends/cpu/loops/simd_runs.hpp"
#include "compiler/trace.hpp"
#include "ndtape/core/function_ref.hpp"

namespace ndtape::detail::compiling {

class Chain {
 public:
  /// Takes the next step if it can. Its attributes become constants of the trace.
  bool add(const Step& step, Trace& trace);
  int size() const noexcept { return static_cast<int>(links_.size()); }
  /// Whether it gains over running its steps one by one.
  bool pays() const noexcept;

  /// Moves into the cache the buffers that nothing outside it reads, and returns them.
  std::vector<int> finish(FunctionRef<bool(int buffer)> is_private);

  void run(char* const* buffers) const;

 private:
  static constexpr int most_links = 32;

  /// An operand, as rows of `columns_` elements. Offsets and strides count bytes.
  struct Stream {
    int buffer;
    std::int64_t offset, item;
    /// For each axis of the chain's shape.
    Strides strides;
    bool written = false, made_here = false;
    /// Whether a row is one element throughout.
    bool repeated = false;
    /// Its block of the cache, or -1.
    int slot = -1;
  };
  struct Link {
    cpu::RunFunction function;
    /// The output and then the inputs, with the output again in place of those that the op lacks.
    std::array<int, 1 + cpu::max_run_inputs> streams;
    unsigned repeated = 0;
    /// Null for a pair of ops.
    const cpu::SimdRun* run = nullptr;
  };

  int stream_of(const Place& place, bool writes);
  std::optional<Link> paired(const Link& first, const Link& second) const;
  std::vector<int> pair_links(FunctionRef<bool(int buffer)> is_private);
  void run_blocks(char* const* buffers, std::int64_t begin, std::int64_t end) const;

  Shape shape_;
  /// The axes from this one on make a row.
  int row_axis_ = 0;
  std::int64_t size_ = 0, columns_ = 0, block_ = 0, cost_ = 0;
  std::vector<Stream> streams_;
  std::vector<Link> links_;
};

}  // namespace ndtape::detail::compiling
