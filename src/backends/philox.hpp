#pragma once

#include <array>
#include <cstdint>

namespace ndtape::detail {

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): 128 random bits for each key and counter.
/// `block` is the low half of the counter and `draw` the high half.
[[gnu::always_inline]] inline std::array<std::uint32_t, 4> philox(std::uint64_t key, std::uint64_t draw,
                                                                  std::uint64_t block) {
  const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  const auto high = [](std::uint64_t x) { return static_cast<std::uint32_t>(x >> 32); };
  std::array<std::uint32_t, 4> words{low(block), high(block), low(draw), high(draw)};
  std::uint32_t key0 = low(key), key1 = high(key);
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * words[0], second = std::uint64_t{0xCD9E8D57} * words[2];
    words = {high(second) ^ words[1] ^ key0, low(second), high(first) ^ words[3] ^ key1, low(first)};
  }
  return words;
}

}  // namespace ndtape::detail
