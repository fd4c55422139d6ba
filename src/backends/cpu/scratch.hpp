#pragma once

#include <cstddef>

namespace ndtape::detail::cpu {

inline constexpr std::size_t scratch_bytes = std::size_t{640} * 1024;

/// This thread's memory for packed operands and tiles, aligned to a cache line. It is allocated at the first call and
/// kept until the thread ends. Products, element-wise kernels and reductions all overwrite it.
void* thread_scratch();

}  // namespace ndtape::detail::cpu
