// Random draws, a batch of Philox blocks at a time. This file is compiled without contraction into fused multiply-adds
// and calls nothing in libm, so a seed gives the same bits on every target.

#include "ndtape/ops/random.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/math_constants.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/dense.hpp"
#include "backends/philox.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/random.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

using std::uint32_t, std::uint64_t;
using Constants = MathConstants<double>;

constexpr int64_t blocks = 64, batch = 4 * blocks;

/// The words of consecutive blocks, in order.
HWY_NOINLINE void draw_words(uint64_t seed, uint64_t draw, uint64_t first, uint32_t* HWY_RESTRICT words) {
  for (int64_t i = 0; i < blocks; ++i) {
    const std::array<uint32_t, 4> block = philox(seed, draw, first + i);
    for (int j = 0; j < 4; ++j) words[4 * i + j] = block[j];
  }
}

/// A whole number below 2^52.
HWY_INLINE double exactly(uint64_t n) { return std::bit_cast<double>(n | std::bit_cast<uint64_t>(0x1p52)) - 0x1p52; }

/// Fraction i of a batch, in [0, 1) and of so many bits. Long ones take two words each.
template <int Bits> HWY_INLINE double fraction(const uint32_t* words, int64_t i) {
  if constexpr (Bits > 32) {
    return exactly(words[2 * i + 1]) * 0x1p-32 + exactly(words[2 * i] >> (64 - Bits)) / (uint64_t{1} << Bits);
  } else {
    return exactly(words[i] >> (32 - Bits)) / (uint64_t{1} << Bits);
  }
}

template <std::size_t First = 0, std::size_t Size>
HWY_INLINE double horner(double x, const std::array<double, Size>& c) {
  if constexpr (First + 1 == Size) {
    return c[First];
  } else {
    return horner<First + 1>(x, c) * x + c[First];
  }
}

/// As in math-inl.hpp, for a positive normal number.
HWY_INLINE double logarithm(double x) {
  constexpr auto lowest = std::bit_cast<uint64_t>(std::numbers::sqrt2 / 2);
  const uint64_t bits = std::bit_cast<uint64_t>(x) + (std::bit_cast<uint64_t>(1.0) - lowest);
  const double f = std::bit_cast<double>((bits & ((uint64_t{1} << 52) - 1)) + lowest) - 1,
               n = exactly(bits >> 52) - 1023;
  const double s = f / (f + 2), z = s * s;
  return (n * Constants::ln2[0] + f) + (n * Constants::ln2[1] - s * (f - z * horner(z, Constants::log)));
}

/// Box and Muller's transform of each pair of fractions.
template <class T>
void write_normal(const uint32_t* HWY_RESTRICT words, double mean, double spread, T* HWY_RESTRICT out) {
  constexpr int bits = sizeof(T) == 8 ? 53 : 32;
  constexpr int64_t pairs = batch * 2 / sizeof(T);
  constexpr double rounder = 0x1.8p52;
  HWY_ALIGN double radii[pairs];
  for (int64_t i = 0; i < pairs; ++i) radii[i] = spread * std::sqrt(-2 * logarithm(1 - fraction<bits>(words, 2 * i)));
  for (int64_t i = 0; i < pairs; ++i) {
    const double quarters = 4 * fraction<bits>(words, 2 * i + 1), shifted = quarters + rounder;
    const double r = (quarters - (shifted - rounder)) * (std::numbers::pi / 2), z = r * r;
    const auto sine = std::bit_cast<uint64_t>(r + r * z * horner(z, Constants::sin)),
               cosine = std::bit_cast<uint64_t>(1 + z * horner(z, Constants::cos));
    const uint64_t quadrant = std::bit_cast<uint64_t>(shifted), exchange = (sine ^ cosine) & -(quadrant & 1);
    out[2 * i] =
        static_cast<T>(mean + radii[i] * std::bit_cast<double>(cosine ^ exchange ^ ((quadrant + 1) >> 1 << 63)));
    out[2 * i + 1] = static_cast<T>(mean + radii[i] * std::bit_cast<double>(sine ^ exchange ^ (quadrant >> 1 << 63)));
  }
}

template <class T>
void write_uniform(const uint32_t* HWY_RESTRICT words, double low, double high, T* HWY_RESTRICT out) {
  const auto closed_end = static_cast<T>(low), open_end = static_cast<T>(high);
  for (int64_t i = 0; i < batch * 4 / int64_t{sizeof(T)}; ++i) {
    const auto value = static_cast<T>(low + fraction<std::numeric_limits<T>::digits>(words, i) * (high - low));
    // Rounding can reach the open end.
    out[i] = value >= open_end ? closed_end : value;
  }
}

void write_bernoulli(const uint32_t* HWY_RESTRICT words, double probability, double, std::uint8_t* HWY_RESTRICT out) {
  const double limit = std::ceil(probability * 0x1p32);
  if (limit < 1) return void(std::fill_n(out, batch, 0));
  const auto last = static_cast<uint32_t>(limit - 1);
  for (int64_t i = 0; i < batch; ++i) out[i] = words[i] <= last;
}

template <class T>
void fill(const KernelCall& call, void (*write)(const uint32_t*, double, double, T*), double first, double second) {
  constexpr int64_t each = sizeof(T) == 8 ? batch / 2 : batch;
  const uint64_t *state = call.input(0).data<uint64_t>(), seed = *state, draw = state[call.input(0).strides[0]];
  const int64_t size = call.output().size;
  share_work((size - 1) / each + 1, 8 * batch, [&](int64_t begin, int64_t end) {
    HWY_ALIGN uint32_t words[batch];
    HWY_ALIGN T last[each];
    for (int64_t i = begin; i < end; ++i) {
      T* const out = call.output().data<T>() + i * each;
      const bool whole = (i + 1) * each <= size;
      draw_words(seed, draw, i * blocks, words);
      write(words, first, second, whole ? out : last);
      if (!whole) std::copy_n(last, size - i * each, out);
    }
  });
}

void normal(const KernelCall& call) {
  const auto& p = params<ops::RandomNormal::Params>(call);
  if (call.output().dtype == DType::float32) return fill(call, write_normal<float>, p.mean, p.stddev);
  fill(call, write_normal<double>, p.mean, p.stddev);
}

void uniform(const KernelCall& call) {
  const auto& p = params<ops::RandomUniform::Params>(call);
  if (call.output().dtype == DType::float32) return fill(call, write_uniform<float>, p.low, p.high);
  fill(call, write_uniform<double>, p.low, p.high);
}

void bernoulli(const KernelCall& call) {
  fill(call, write_bernoulli, params<ops::RandomBernoulli::Params>(call).probability, 0);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(normal);
HWY_EXPORT(uniform);
HWY_EXPORT(bernoulli);

void add_random(const OpTable& table) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    table.add_kernel("random_normal", Backend::cpu, dtype, [](const KernelCall& call) {
      HWY_DYNAMIC_DISPATCH(normal)(call);
    });
    table.add_kernel("random_uniform", Backend::cpu, dtype, [](const KernelCall& call) {
      HWY_DYNAMIC_DISPATCH(uniform)(call);
    });
  }
  table.add_kernel("random_bernoulli", Backend::cpu, DType::boolean, [](const KernelCall& call) {
    HWY_DYNAMIC_DISPATCH(bernoulli)(call);
  });
}

}  // namespace ndtape::detail::cpu
#endif
