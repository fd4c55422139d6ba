#include "ndtape/core/runtime_info.hpp"

#include "backends/cpu/gemm/gemm.hpp"
#include "backends/cpu/targets.hpp"
#include "ndtape/core/threads.hpp"

namespace ndtape {

RuntimeInfo runtime_info() {
  return {NDTAPE_VERSION, std::string(detail::cpu::simd_target_name()), detail::cpu::blas_description(), num_threads()};
}

}  // namespace ndtape
