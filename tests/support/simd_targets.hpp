#pragma once

#include <cstdint>

#include <gtest/gtest.h>

#include "backends/cpu/simd.hpp"

namespace ndtape::test {

/// Calls `body()` once for each compiled SIMD target that this machine can run, with all kernels dispatched to it.
template <class Body> void for_each_simd_target(const Body& body) {
  struct Restore {
    ~Restore() {
      hwy::SetSupportedTargetsForTest(0);
      hwy::GetChosenTarget().DeInit();
    }
  };
  for (std::int64_t rest = hwy::SupportedTargets() & HWY_TARGETS; rest != 0; rest &= rest - 1) {
    const std::int64_t target = rest & -rest;
    SCOPED_TRACE(hwy::TargetName(target));
    const Restore restore;
    hwy::SetSupportedTargetsForTest(target);
    hwy::GetChosenTarget().Update(target);
    body();
  }
}

}  // namespace ndtape::test
