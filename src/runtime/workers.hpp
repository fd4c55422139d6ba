#pragma once

#include "ndtape/core/function_ref.hpp"

namespace ndtape::detail {

/// The cores that the process may use.
int available_cores();

/// Calls `share(i)` for each i below `threads`, side by side where workers are free. It must not throw.
void run_on_workers(int threads, FunctionRef<void(int)> share);

}  // namespace ndtape::detail
