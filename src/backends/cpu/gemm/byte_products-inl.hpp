// Sums of products of bytes, in lanes of 32 bits. Compiled once per target: include it after hwy/foreach_target.h.
#if defined(NDTAPE_KERNELS_CPU_BYTE_PRODUCTS_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef NDTAPE_KERNELS_CPU_BYTE_PRODUCTS_INL_HPP
#undef NDTAPE_KERNELS_CPU_BYTE_PRODUCTS_INL_HPP
#else
#define NDTAPE_KERNELS_CPU_BYTE_PRODUCTS_INL_HPP
#endif

#include <cstdint>

#include <hwy/highway.h>

#include "backends/cpu/gemm/gemm_tiles-inl.hpp"

#if HWY_ARCH_X86
#include <cpuid.h>
#endif

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE::byte_products {

using std::int32_t, std::int64_t, std::uint8_t;
using tiles::max_rows, tiles::max_vectors;
using Words = hn::Vec<tiles::Wide<int32_t>>;

inline constexpr tiles::Wide<int32_t> words;
inline constexpr int64_t width = tiles::lanes<int32_t>, panel_width = tiles::max_columns<int32_t>;

inline constexpr bool may_have_vnni = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2;

inline bool has_vnni() {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  static const bool found = [] {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    if (__get_cpuid_count(7, HWY_TARGET == HWY_AVX3 ? 0 : 1, &eax, &ebx, &ecx, &edx) == 0) return false;
    return (HWY_TARGET == HWY_AVX3 ? ecx & 1U << 11 : eax & 1U << 4) != 0;
  }();
  return found;
#else
  return false;
#endif
}

/// What the terms of a are. VNNI multiplies unsigned bytes by signed ones, so b's are made to be the other kind.
enum class Terms : uint8_t { unsigned_bytes, signed_bytes, shorts };

/// `sum` plus the products of the terms in each lane.
template <Terms Kind> HWY_INLINE Words add_products(Words sum, Words a, Words b) {
  if constexpr (Kind == Terms::shorts) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    // Left to itself, GCC forms all of a tile's products before it adds any, and spills the sums.
    Words products;
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum.raw), "=&v"(products.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
#else
    const tiles::Wide<std::int16_t> halves;
    Words second = hn::Zero(words);
    const Words first =
        hn::ReorderWidenMulAccumulate(words, hn::BitCast(halves, a), hn::BitCast(halves, b), hn::Zero(words), second);
    return sum + hn::RearrangeToOddPlusEven(first, second);
#endif
  } else if constexpr (Kind == Terms::signed_bytes) {
    return add_products<Terms::unsigned_bytes>(sum, b, a);
  } else {
    // The targets do not promise VNNI, so its intrinsics cannot be used here.
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#elif HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#endif
    return sum;
  }
}

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE::byte_products
HWY_AFTER_NAMESPACE();
#endif

#endif
