#pragma once

#include <string_view>

namespace ndtape::detail::cpu {

/// The SIMD target that kernels are dispatched to now, such as "AVX3" or "NEON".
std::string_view simd_target_name();

/// The size of that target's vectors.
int simd_vector_bytes();

}  // namespace ndtape::detail::cpu
