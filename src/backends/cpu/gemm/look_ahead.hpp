#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

namespace ndtape::detail::cpu {

/// Fetches memory into the second-level cache, one piece every few terms: bursts would stall the arithmetic.
class LookAhead {
 public:
  struct Level {
    std::int64_t count, step;
  };

  LookAhead() = default;
  /// Groups of runs of so many bytes, to have arrived when that many terms have been added.
  LookAhead(const void* start, std::int64_t bytes, Level runs, Level groups, std::int64_t terms)
      : next_(reinterpret_cast<std::uintptr_t>(start)), levels_{{(bytes - 1) / piece + 1, piece}, runs, groups} {
    const std::int64_t pieces = levels_[0].count * runs.count * groups.count;
    spacing_ = std::clamp<std::int64_t>(terms * 7 / 8 / pieces, 1, 16);
    wait = std::max<std::int64_t>(terms * 7 / 8 - pieces * spacing_, 1);
  }

  /// Gives the terms to wait before the next call.
  [[gnu::always_inline]] std::int64_t fetch() {
    for (std::uintptr_t line = 0; line < piece; line += 64)
      __builtin_prefetch(reinterpret_cast<const void*>(next_ + line), 0, 2);  // NOLINT(performance-no-int-to-ptr)
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i) {
      next_ += static_cast<std::uintptr_t>(levels_[i].step);
      if (++done_[i] < levels_[i].count) return spacing_;
      next_ -= static_cast<std::uintptr_t>(levels_[i].step * std::exchange(done_[i], 0));
    }
    return never;
  }

  /// Fetches what is due after so many terms, for loops that do not count them one by one.
  void pass(std::int64_t terms) {
    for (wait -= terms; wait <= 0;) wait += fetch();
  }

  std::int64_t wait = never;

 private:
  static constexpr std::int64_t piece = 256, never = std::numeric_limits<std::int64_t>::max();

  std::uintptr_t next_ = 0;
  Level levels_[3] = {};
  std::int64_t done_[3] = {}, spacing_ = 1;
};

}  // namespace ndtape::detail::cpu
