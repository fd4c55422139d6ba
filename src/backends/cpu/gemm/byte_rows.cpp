#include "backends/cpu/gemm/byte_rows.hpp"

#include <algorithm>

#include "backends/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/byte_rows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int32_t, std::int64_t, std::uint8_t;

constexpr hn::ScalableTag<int32_t> words;
constexpr hn::ScalableTag<float> floats;
constexpr int64_t width = lane_count<hn::ScalableTag<int32_t>>;
using Words = hn::Vec<hn::ScalableTag<int32_t>>;

/// The same run of `count` cells in each of several channels.
struct Runs {
  const uint8_t* from;
  uint8_t* to;
  int64_t count, channels, from_stride, to_stride;

  template <class Move> HWY_INLINE void for_each(const Move& move) const {
    for (int64_t channel = 0; channel < channels; ++channel)
      move(from + channel * from_stride, to + channel * to_stride);
  }
};

/// A last vector overlaps the one before, and short runs take narrow ones.
template <class D> HWY_INLINE void copy_cells([[maybe_unused]] D d, const Runs runs, int64_t step) {
  const int64_t count = runs.count;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (constexpr int64_t lanes = lane_count<D>; lanes >= 4) {
    const int64_t last = count - lanes;
    if (last < step - 1 && step <= 2) return copy_cells(hn::Half<D>(), runs, step);
    if (step == 1) {
      return runs.for_each([=](const uint8_t* from, uint8_t* to) HWY_ATTR {
        for (int64_t i = 0; i < last; i += lanes) hn::StoreU(hn::LoadU(d, from + i), d, to + i);
        hn::StoreU(hn::LoadU(d, from + last), d, to + last);
      });
    }
    if (step == 2) {
      return runs.for_each([=](const uint8_t* from, uint8_t* to) HWY_ATTR {
        for (int64_t i = 0; i < last; i += lanes)
          hn::StoreU(hn::ConcatEven(d, hn::LoadU(d, from + 2 * i + lanes), hn::LoadU(d, from + 2 * i)), d, to + i);
        const uint8_t* const end = from + 2 * last - 1;
        hn::StoreU(hn::ConcatOdd(d, hn::LoadU(d, end + lanes), hn::LoadU(d, end)), d, to + last);
      });
    }
  }
#endif
  runs.for_each([=](const uint8_t* from, uint8_t* to) {
    for (int64_t i = 0; i < count; ++i) to[i] = from[i * step];
  });
}

void gather_windows(const WindowTile& tile, const uint8_t* planes, int64_t channels, uint8_t padding, uint8_t* rows) {
  std::fill_n(rows, channels * tile.taps * tile.count, padding);
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    for (const Segment segment : tile.segments(tap)) {
      copy_cells(hn::CappedTag<uint8_t, 32>(),
                 {planes + segment.cell, rows + (tap * tile.count + segment.window), segment.count, channels,
                  tile.cells, tile.taps * tile.count},
                 tile.step);
    }
  }
}

/// The product of lanes that fit 16 bits.
HWY_INLINE Words short_product(Words x, int32_t weight) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR
  // This is one cheap instruction, where a product of 32 bits takes two.
  const hn::ScalableTag<std::int16_t> halves;
  Words unused = hn::Zero(words);
  return hn::ReorderWidenMulAccumulate(words, hn::BitCast(halves, x), hn::BitCast(halves, hn::Set(words, weight)),
                                       hn::Zero(words), unused);
#else
  return x * hn::Set(words, weight);
#endif
}

/// The bytes are unsigned, so that the upper half of a lane is 0.
template <bool Flips>
void sum_unsigned_taps(std::span<const ByteTap> taps, const uint8_t* x, int32_t start, int64_t count, int32_t* sums) {
  constexpr int vectors = 4;
  static_assert(vectors * width <= byte_taps_overrun);
  const hn::Rebind<uint8_t, decltype(words)> bytes;
  for (int64_t i = 0; i < count; i += vectors * width) {
    Words totals[vectors];
    HWY_UNROLL(4)
    for (Words& total : totals) total = hn::Set(words, start);
    for (const ByteTap& tap : taps) {
      HWY_UNROLL(4)
      for (int v = 0; v < vectors; ++v) {
        const Words cells = hn::PromoteTo(words, hn::LoadU(bytes, x + (i + tap.offset + v * width)));
        totals[v] += short_product(Flips ? hn::Xor(cells, hn::Set(words, 128)) : cells, tap.weight);
      }
    }
    HWY_UNROLL(4)
    for (int v = 0; v < vectors; ++v) hn::StoreU(totals[v], words, sums + (i + v * width));
  }
}

void sum_taps(std::span<const ByteTap> taps, const uint8_t* x, uint8_t zero_point, bool is_signed, int64_t count,
              int32_t* sums) {
  int64_t total = 0;
  for (const ByteTap& tap : taps) total += tap.weight;
  const auto start = static_cast<int32_t>(-total * (is_signed ? zero_point ^ 128 : zero_point));
  is_signed ? sum_unsigned_taps<true>(taps, x, start, count, sums)
            : sum_unsigned_taps<false>(taps, x, start, count, sums);
}

template <class T>
void requantize_to(const Requantization& how, const int32_t* sums, int64_t rows, int64_t columns, T* to,
                   int64_t stride) {
  const hn::Rebind<T, decltype(words)> bytes;
  const T zero = static_cast<T>(how.zero_point);
  const auto low = hn::Set(floats, static_cast<float>(hwy::LimitsMin<T>() - zero));
  const auto high = hn::Set(floats, static_cast<float>(hwy::LimitsMax<T>() - zero));
  // Adding this rounds a small float to the nearest integer, which its lowest bits then hold.
  const auto shift = hn::Set(floats, 0x1.8p23F);
  const Words offset = hn::BitCast(words, shift) - hn::Set(words, zero);
  for (int64_t row = 0; row < rows; ++row) {
    const Words bias = hn::Set(words, how.bias[row]);
    const auto scale = hn::Set(floats, how.scale[row]);
    const auto rounded = [&](Words sum) HWY_ATTR {
      const auto y = hn::Min(hn::Max(hn::ConvertTo(floats, sum + bias) * scale, low), high);
      return hn::DemoteTo(bytes, hn::BitCast(words, y + shift) - offset);
    };
    const int32_t* const from = sums + row * columns;
    T* const out = to + row * stride;
    if (columns < width) {
      store_partial(rounded(load_partial(words, from, columns)), bytes, out, columns);
      continue;
    }
    const int64_t last = columns - width;
    for (int64_t i = 0; i < last; i += width) hn::StoreU(rounded(hn::LoadU(words, from + i)), bytes, out + i);
    hn::StoreU(rounded(hn::LoadU(words, from + last)), bytes, out + last);
  }
}

void requantize_rows(const Requantization& how, const int32_t* sums, int64_t rows, int64_t columns, uint8_t* to,
                     int64_t stride) {
  if (!how.is_signed) return requantize_to(how, sums, rows, columns, to, stride);
  requantize_to(how, sums, rows, columns, reinterpret_cast<std::int8_t*>(to), stride);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(gather_windows);
HWY_EXPORT(sum_taps);
HWY_EXPORT(requantize_rows);

void gather_byte_windows(const WindowTile& tile, const std::uint8_t* planes, std::int64_t channels,
                         std::uint8_t padding, std::uint8_t* rows) {
  HWY_DYNAMIC_DISPATCH(gather_windows)(tile, planes, channels, padding, rows);
}

void sum_byte_taps(std::span<const ByteTap> taps, const std::uint8_t* x, std::uint8_t zero_point, bool is_signed,
                   std::int64_t count, std::int32_t* sums) {
  HWY_DYNAMIC_DISPATCH(sum_taps)(taps, x, zero_point, is_signed, count, sums);
}

void requantize(const Requantization& how, const std::int32_t* sums, std::int64_t rows, std::int64_t columns,
                std::uint8_t* to, std::int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(requantize_rows)(how, sums, rows, columns, to, to_stride);
}

}  // namespace ndtape::detail::cpu
#endif
