#pragma once

#include <cstdint>

#include "backends/dense.hpp"

namespace ndtape::detail::reference {

/// Finds the values that repeat in a list, in time and memory that follow its length.
class Repeats {
 public:
  struct Occurrence {
    /// Numbers the values that repeat from 0. It means nothing for one that does not.
    std::int64_t group;
    bool first, last;
  };

  /// Of a contiguous int64 array.
  explicit Repeats(const NDArray& values);

  /// How many distinct values repeat.
  std::int64_t count() const noexcept { return count_; }
  Occurrence operator[](std::int64_t position) const noexcept {
    const std::int64_t code = codes_[position];
    return {code / group_unit, (code & is_first) != 0, (code & is_last) != 0};
  }

 private:
  static constexpr std::int64_t is_first = 1, is_last = 2, group_unit = 4;

  Buffer<std::int64_t> codes_;
  std::int64_t count_ = 0;
};

}  // namespace ndtape::detail::reference
