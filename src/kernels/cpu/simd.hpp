#pragma once

// Every translation unit with SIMD code includes this before any Highway header, so that all agree on the targets.
// Each target costs a compilation of every kernel. SSSE3 and AVX3_DL would gain little, and the kernels keep vectors
// in arrays and structs, which the scalable targets forbid.
#ifdef HIGHWAY_HWY_DETECT_TARGETS_H_
#error "Include kernels/cpu/simd.hpp before any Highway header"
#endif

#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
// Its emulated vectors get signed zeros and NaN wrong. Under GCC it falls back on scalars anyway.
#define HWY_BROKEN_EMU128 1

#include <hwy/targets.h>

// Under GCC 12 at -O0, a pragma in fmt 9 leaves __OPTIMIZE__ defined. The x86 intrinsics then take a form that only
// compiles with optimisation, so they are read here, with the macro put right.
#if HWY_ARCH_X86 && HWY_COMPILER_GCC_ACTUAL && defined(__NO_INLINE__)
#undef __OPTIMIZE__
#include <immintrin.h>
#endif
