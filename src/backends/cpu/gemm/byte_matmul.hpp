#pragma once

#include "ndtape/dispatch/kernel.hpp"

namespace ndtape::detail::cpu {

/// The op's kernel for float32.
void byte_matmul(const KernelCall& call);

}  // namespace ndtape::detail::cpu
