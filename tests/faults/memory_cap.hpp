#pragma once

#include <fstream>

#include <sys/resource.h>
#include <unistd.h>

#include "support/sanitizers.hpp"

namespace ndtape::test {

/// While one lives, the process can map only this much more memory.
class MemoryCap {
 public:
  explicit MemoryCap([[maybe_unused]] rlim_t bytes = 1'000'000'000) {
    getrlimit(RLIMIT_AS, &before_);
#ifndef NDTAPE_SANITIZED
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit tight{pages * sysconf(_SC_PAGESIZE) + bytes, before_.rlim_max};
    holds_ = setrlimit(RLIMIT_AS, &tight) == 0;
#endif
  }
  ~MemoryCap() { setrlimit(RLIMIT_AS, &before_); }
  MemoryCap(const MemoryCap&) = delete;
  MemoryCap& operator=(const MemoryCap&) = delete;

  bool holds() const { return holds_; }

 private:
  rlimit before_{};
  bool holds_ = false;
};

}  // namespace ndtape::test
