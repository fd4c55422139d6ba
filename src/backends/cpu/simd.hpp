#pragma once

// Every translation unit with SIMD code includes this before any Highway header, so that all agree on the targets.
#ifdef HIGHWAY_HWY_DETECT_TARGETS_H_
#error "Include kernels/cpu/simd.hpp before any Highway header"
#endif

// The kernels are tuned for these targets, and each costs a compilation of every kernel. Listing them, and not the
// others, keeps a newer Highway from preferring one that the tuning does not know: AVX3 serves Zen 4, Sapphire Rapids
// and AVX10 too. The kernels keep vectors in arrays and structs, which the scalable targets forbid.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | NDTAPE_NEON_TARGETS | HWY_SCALAR))
// The bit above HWY_NEON is the target without AES, in the versions that have one.
#define NDTAPE_NEON_TARGETS (HWY_NEON | HWY_NEON << 1)
// Its emulated vectors get signed zeros and NaN wrong. Under GCC it falls back on scalars anyway.
#define HWY_BROKEN_EMU128 1

#include <hwy/targets.h>

// Under GCC 12 at -O0, a pragma in fmt 9 leaves __OPTIMIZE__ defined. The x86 intrinsics then take a form that only
// compiles with optimisation, so they are read here, with the macro put right.
#if HWY_ARCH_X86 && HWY_COMPILER_GCC_ACTUAL && defined(__NO_INLINE__)
#undef __OPTIMIZE__
#include <immintrin.h>
#endif
