// Half types, widened to floats and rounded back in registers. Compiled once per target: include it after
// hwy/foreach_target.h.
#if defined(NDTAPE_KERNELS_CPU_HALVES_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef NDTAPE_KERNELS_CPU_HALVES_INL_HPP
#undef NDTAPE_KERNELS_CPU_HALVES_INL_HPP
#else
#define NDTAPE_KERNELS_CPU_HALVES_INL_HPP
#endif

#include <cstdint>
#include <type_traits>

#include "backends/cpu/lanes-inl.hpp"
#include "ndtape/core/half.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {

template <class Half> struct Halves {
  using D = hn::ScalableTag<float>;
  using Words = hn::RebindToUnsigned<D>;
  using Stored = std::uint16_t;
  using Tag = hn::Rebind<Stored, D>;
  static constexpr bool is_brain = std::is_same_v<Half, BFloat16>;
  // Elsewhere Highway's own conversions lose infinities, and do not round to the nearest.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)
  static constexpr bool has_instructions = true;
#else
  static constexpr bool has_instructions = false;
#endif

  static HWY_INLINE hn::Vec<Words> word(std::uint32_t x) { return hn::Set(Words(), x); }

  static HWY_INLINE hn::Vec<D> unpack(hn::Vec<Tag> halves) {
    if constexpr (is_brain) {
      return hn::BitCast(D(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), halves)));
    } else if constexpr (has_instructions) {
      return hn::PromoteTo(D(), hn::BitCast(hn::Rebind<hwy::float16_t, D>(), halves));
    } else {
      // Scaling puts the exponent right, for denormals too.
      const auto bits = hn::PromoteTo(Words(), halves), size = hn::ShiftLeft<13>(bits & word(0x7FFF));
      const auto scaled = hn::BitCast(Words(), hn::BitCast(D(), size) * hn::Set(D(), 0x1p112F));
      const auto special = hn::IfThenElseZero((bits & word(0x7C00)) == word(0x7C00), word(0x7F800000));
      return hn::BitCast(D(), scaled | special | hn::ShiftLeft<16>(bits & word(0x8000)));
    }
  }

  static HWY_INLINE hn::Vec<Tag> pack(hn::Vec<D> x) {
    const auto bits = hn::BitCast(Words(), x);
    const auto nan = hn::RebindMask(Words(), hn::IsNaN(x));
    if constexpr (is_brain) {
      const auto rounded = bits + word(0x7FFF) + (hn::ShiftRight<16>(bits) & word(1));
      return hn::TruncateTo(Tag(), hn::ShiftRight<16>(hn::IfThenElse(nan, bits | word(0x400000), rounded)));
    } else if constexpr (has_instructions) {
      return hn::BitCast(Tag(), hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), x));
    } else {
      const auto size = bits & word(0x7FFFFFFF);
      // Beside 0.5, a float's last place is that of the denormal halves.
      const auto denormal = hn::BitCast(Words(), hn::Abs(x) + hn::Set(D(), 0.5F)) - word(0x3F000000);
      const auto normal = hn::ShiftRight<13>(size - word((112U << 23) - 0xFFF) + (hn::ShiftRight<13>(size) & word(1)));
      const auto rounded = hn::IfThenElse(hn::RebindMask(Words(), hn::Abs(x) < hn::Set(D(), 0x1p-14F)), denormal,
                                          hn::Min(normal, word(0x7C00)));
      return hn::TruncateTo(Tag(),
                            hn::IfThenElse(nan, word(0x7E00), rounded) | (hn::ShiftRight<16>(bits) & word(0x8000)));
    }
  }
};

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
