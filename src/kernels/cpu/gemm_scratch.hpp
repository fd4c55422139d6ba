#pragma once

#include <cstddef>

namespace ndtape::detail::cpu {

inline constexpr std::size_t gemm_scratch_bytes = std::size_t{640} * 1024;

/// This thread's memory for packed operands, aligned to a cache line. It is allocated at the first call and kept until
/// the thread ends.
void* gemm_scratch();

}  // namespace ndtape::detail::cpu
