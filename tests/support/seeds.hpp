#pragma once

#include <cstdint>
#include <cstdlib>

namespace ndtape::test {

/// How many seeds the checker's tests go through: one, or the number in the environment variable NDTAPE_TEST_SEEDS.
inline std::uint64_t seed_count() {
  const char* given = std::getenv("NDTAPE_TEST_SEEDS");
  return given != nullptr ? std::strtoull(given, nullptr, 10) : 1;
}

}  // namespace ndtape::test
