#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "ndtape/check/profiler.hpp"

namespace ndtape::test {

/// How often `work` runs an op, outside backward passes.
inline std::int64_t calls_of(std::string_view op, const std::function<void()>& work) {
  Profiler profiler;
  work();
  profiler.stop();
  for (const ProfileRow& row : profiler.rows()) {
    if (row.op == op) return row.forward.calls;
  }
  return 0;
}

}  // namespace ndtape::test
