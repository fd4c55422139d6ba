#pragma once

#include <cstdint>

#include "ndtape/dispatch/op_def.hpp"

namespace ndtape::detail {

/// Whether `register_kernel` has left the op with a kernel that is not the library's.
bool has_replaced_kernel(const OpDef& op);

/// How often `register_kernel` has been called.
std::int64_t kernel_replacements() noexcept;

}  // namespace ndtape::detail
