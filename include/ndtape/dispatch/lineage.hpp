#pragma once

// Some results are computed where whoever should know of them cannot see: on another thread than a tape's, or at once
// from a layer's parameter that is also a graph's variable. Dispatch passes a mark on from inputs to outputs, so that
// such a result is refused, and not taken for a constant. `stop_gradient` clears the marks.

#include <atomic>
#include <cstdint>

#include "ndtape/dispatch/interceptor.hpp"

namespace ndtape::detail {

/// How many threads have claims, and how many graphs there are. Without any but its own, a thread passes no marks on.
extern constinit std::atomic<int> lineage_readers;

inline bool passes_lineage_on() noexcept {
  return lineage_readers.load(std::memory_order_relaxed) > (interceptors.claim != 0 ? 1 : 0);
}

/// Gives `output` the marks of `input`. With `in_place`, it existed before.
void pass_lineage_on(Storage& input, Storage& output, bool in_place) noexcept;

/// `Storage::lineage` is a claim's serial number, its slot, and these.
inline constexpr std::uint64_t made_elsewhere = 1, claimed_by_several = 2;

/// Starts and ends the calling thread's claim, which lasts from its first claiming interceptor to its last.
void begin_claim() noexcept;
void end_claim() noexcept;
void claim_again(Storage& memory) noexcept;

/// Marks an array as followed by the calling thread.
inline void claim(Storage& memory) noexcept {
  if (memory.lineage.load(std::memory_order_relaxed) != 0) [[unlikely]]
    return claim_again(memory);
  memory.lineage.store(interceptors.claim, std::memory_order_relaxed);
}

bool strayed_from_claim(std::uint64_t lineage) noexcept;

/// Whether another thread computed it, or wrote to it, from an array that the calling thread has claimed.
inline bool has_strayed(const Storage& memory) noexcept {
  const std::uint64_t lineage = memory.lineage.load(std::memory_order_relaxed);
  return (lineage & made_elsewhere) != 0 && strayed_from_claim(lineage);
}

/// Notes a read of elements, for whoever claims them.
void note_raw_read(Storage& memory) noexcept;
/// Whether another thread has read elements of a claimed array, or written what it computed from one over an older one.
bool claim_was_disturbed() noexcept;

/// `Storage::parameter` is the number of a layer's array, with these.
inline constexpr std::uint32_t computed_from_parameter = 1, trainable_parameter = 2;

void mark_as_parameter(Storage& memory, bool trainable) noexcept;

}  // namespace ndtape::detail
