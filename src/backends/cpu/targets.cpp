#include "backends/cpu/targets.hpp"

#include "backends/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/targets.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

int vector_bytes() {
  return static_cast<int>(sizeof(float) * hwy::HWY_NAMESPACE::Lanes(hwy::HWY_NAMESPACE::ScalableTag<float>()));
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(target_name);
HWY_EXPORT(vector_bytes);

std::string_view simd_target_name() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

int simd_vector_bytes() { return HWY_DYNAMIC_DISPATCH(vector_bytes)(); }

}  // namespace ndtape::detail::cpu
#endif
