#pragma once

#include <cstdint>
#include <span>

#include "backends/dense.hpp"
#include "ndtape/core/pool.hpp"

namespace ndtape::detail {

/// The sparse matrix of a call of `mix_cells`, by rows and without its zeros. The input is [outer, cells, inner] in C
/// order, and the output [outer, rows, inner].
class TapRows {
 public:
  struct Tap {
    std::int64_t cell;
    double weight;
  };

  /// Refuses a cell that is out of range.
  explicit TapRows(const KernelCall& call);

  std::span<const Tap> taps_of(std::int64_t row) const noexcept {
    return {taps_.data() + starts_[row], taps_.data() + starts_[row + 1]};
  }
  std::int64_t tap_count() const noexcept { return std::ssize(taps_); }

  std::int64_t outer, cells, rows, inner;

 private:
  PoolVector<Tap> taps_;
  PoolVector<std::int64_t> starts_;
};

}  // namespace ndtape::detail
