// byte_matmul in integers. With u = a - low from 0 to 255, and s = b - shift from -128 to 127, each sum is that of
// u * s, plus low times the sum of a column of s, plus shift times the sum of a row of a. A lane of 32 bits holds two
// or four consecutive terms, which one instruction multiplies and adds.

#include "backends/cpu/gemm/byte_matmul.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "backends/cpu/simd.hpp"
#include "backends/dense.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/byte_matmul.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/gemm/gemm_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR
using std::int32_t, std::int64_t, tiles::max_rows, tiles::max_vectors;
using Words = hn::Vec<tiles::Wide<int32_t>>;

constexpr tiles::Wide<int32_t> words;
constexpr tiles::Wide<float> floats;
constexpr int64_t width = tiles::lanes<int32_t>, panel_width = tiles::max_columns<int32_t>;

/// The least element, if all are small whole numbers within 255 of it.
std::optional<float> low_end(const float* x, int64_t count) {
  auto low = hn::Set(floats, x[0]), high = low;
  auto whole = hn::FirstN(floats, width);
  for (int64_t i = 0; i < count; i += width) {
    const auto v = i + width <= count ? hn::LoadU(floats, x + i)
                                      : hn::IfThenElse(hn::FirstN(floats, static_cast<std::size_t>(count - i)),
                                                       load_partial(floats, x + i, count - i), low);
    whole = hn::And(whole, hn::Round(v) == v);
    low = hn::Min(low, v);
    high = hn::Max(high, v);
  }
  const float least = hn::GetLane(hn::MinOfLanes(floats, low)), most = hn::GetLane(hn::MaxOfLanes(floats, high));
  const bool fits = hn::AllTrue(floats, whole) && most - least <= 255 && std::abs(least) < 1 << 14;
  return fits ? std::optional(least) : std::nullopt;
}

/// `sum` plus the products of the terms in each lane.
template <class Term> HWY_INLINE Words add_products(Words sum, Words u, Words s) {
  if constexpr (sizeof(Term) == 1) {
#if HWY_TARGET == HWY_AVX3
    // The target does not promise VNNI, so its intrinsic cannot be used here.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(u.raw), "v"(s.raw));
#endif
    return sum;
  } else {
    const tiles::Wide<std::int16_t> halves;
    Words second = hn::Zero(words);
    const Words first =
        hn::ReorderWidenMulAccumulate(words, hn::BitCast(halves, u), hn::BitCast(halves, s), hn::Zero(words), second);
    return sum + hn::RearrangeToOddPlusEven(first, second);
  }
}

template <class Term> class ByteProduct {
 public:
  ByteProduct(const KernelCall& call, const float* a, float low)
      : b_(dense_input(call, 1, call.input(1).dtype)),
        k_(b_.shape()[0]),
        n_(b_.shape()[1]),
        m_(call.output().size / n_),
        stride_((k_ + width - 1) / width * width),
        low_(low),
        is_unsigned_(b_.dtype() == DType::uint8),
        c_(call.output().data<double>()),
        u_({m_, stride_}),
        row_starts_({m_}) {
    share_work(m_, k_, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t i = begin; i < end; ++i) pack_row(a + i * k_, i);
    });
  }

  void run() const {
    constexpr int64_t band = int64_t{64} * max_rows;
    const int64_t panels = (n_ - 1) / panel_width + 1, bands = (m_ - 1) / band + 1;
    share_work(bands * panels, k_ * (std::min(m_, band) + 32), [&](int64_t begin, int64_t end) HWY_ATTR {
      const Buffer<int32_t> panel({depth(), panel_width});
      double column_starts[panel_width];
      for (int64_t part = begin; part < end; ++part) {
        const int64_t column = part % panels * panel_width, row = part / panels * band;
        pack_panel(column, panel.begin(), column_starts);
        for (int64_t i = row; i < std::min(row + band, m_); i += max_rows)
          multiply_tile(i, column, panel.begin(), column_starts);
      }
    });
  }

 private:
  static constexpr int term_bits = 8 * sizeof(Term), terms_in_word = 32 / term_bits;

  int64_t depth() const { return (k_ - 1) / terms_in_word + 1; }

  void pack_row(const float* row, int64_t i) const {
    const hn::Rebind<Term, tiles::Wide<int32_t>> terms;
    const Words low = hn::Set(words, static_cast<int32_t>(low_));
    Words total = hn::Zero(words);
    for (int64_t l = 0; l < k_; l += width) {
      const Words x = hn::ConvertTo(words, load_partial(floats, row + l, std::min(width, k_ - l)));
      total += x;
      hn::StoreU(hn::DemoteTo(terms, x - low), terms, &u_[i * stride_ + l]);
    }
    row_starts_[i] = is_unsigned_ ? 128.0 * hn::GetLane(hn::SumOfLanes(words, total)) : 0;
  }

  /// The terms past the last are zeros.
  void pack_panel(int64_t column, int32_t* panel, double* column_starts) const {
    const hn::Rebind<std::uint8_t, tiles::Wide<int32_t>> bytes;
    const Words sign = hn::Set(words, is_unsigned_ ? 0 : 128), mask = hn::Set(words, (1 << term_bits) - 1);
    int32_t totals[panel_width] = {};
    for (int64_t word = 0; word < depth(); ++word) {
      for (int64_t j = 0; j < panel_width; j += width) {
        const int64_t count = std::min(width, n_ - column - j), first = word * terms_in_word;
        Words packed = hn::Zero(words), total = hn::LoadU(words, totals + j);
        for (int t = 0; t < terms_in_word && first + t < k_ && count > 0; ++t) {
          const auto* const from = raw(b_).data<const std::uint8_t>() + ((first + t) * n_ + column + j);
          const auto stored = count == width ? hn::LoadU(bytes, from) : load_partial(bytes, from, count);
          const Words s = hn::Xor(hn::PromoteTo(words, stored), sign) - hn::Set(words, 128);
          total += s;
          packed = hn::Or(packed, hn::ShiftLeftSame(hn::And(s, mask), t * term_bits));
        }
        hn::StoreU(total, words, totals + j);
        hn::StoreU(packed, words, panel + (word * panel_width + j));
      }
    }
    for (int64_t j = 0; j < panel_width; ++j) column_starts[j] = double{low_} * totals[j];
  }

  /// Rows past the last repeat it, and are not stored.
  HWY_NOINLINE void multiply_tile(int64_t row, int64_t column, const int32_t* panel, const double* starts) const {
    const Term* rows[max_rows];
    for (int i = 0; i < max_rows; ++i) rows[i] = &u_[std::min(row + i, m_ - 1) * stride_];
    Words sums[max_rows * max_vectors];
    HWY_UNROLL(24)
    for (Words& sum : sums) sum = hn::Zero(words);
    int64_t l = 0;
    for (const int64_t end = k_; l < end; l += terms_in_word, panel += panel_width) {
      Words s[max_vectors];
      HWY_UNROLL(4)
      for (int v = 0; v < max_vectors; ++v) s[v] = hn::LoadU(words, panel + v * width);
      HWY_UNROLL(6)
      for (int i = 0; i < max_rows; ++i) {
        int32_t word = 0;
        std::memcpy(&word, rows[i] + l, sizeof word);
        HWY_UNROLL(4)
        for (int v = 0; v < max_vectors; ++v)
          sums[i * max_vectors + v] = add_products<Term>(sums[i * max_vectors + v], hn::Set(words, word), s[v]);
      }
    }
    int32_t tile[max_rows * panel_width];
    HWY_UNROLL(24)
    for (int s = 0; s < max_rows * max_vectors; ++s) hn::StoreU(sums[s], words, tile + s * width);
    store_tile(row, column, tile, starts);
  }

  void store_tile(int64_t row, int64_t column, const int32_t* tile, const double* column_starts) const {
    const tiles::Wide<double> doubles;
    const hn::Rebind<int32_t, tiles::Wide<double>> half;
    const int64_t rows = std::min<int64_t>(max_rows, m_ - row), columns = std::min(panel_width, n_ - column);
    for (int64_t i = 0; i < rows; ++i) {
      double* const to = c_ + ((row + i) * n_ + column);
      const auto row_start = hn::Set(doubles, row_starts_[row + i]);
      for (int64_t j = 0; j < columns; j += width / 2) {
        const auto sum = hn::PromoteTo(doubles, hn::LoadU(half, tile + (i * panel_width + j)));
        store_partial(sum + hn::LoadU(doubles, column_starts + j) + row_start, doubles, to + j,
                      std::min(width / 2, columns - j));
      }
    }
  }

  NDArray b_;
  int64_t k_, n_, m_, stride_;
  float low_;
  bool is_unsigned_;
  double* c_;
  Buffer<Term> u_;
  Buffer<double> row_starts_;
};
#endif

/// Returns whether the operands allow it.
bool multiply_bytes([[maybe_unused]] const KernelCall& call) {
#if HWY_TARGET == HWY_SCALAR
  return false;
#else
  // No longer sum of u * s is sure to fit 32 bits.
  constexpr int64_t most_terms = 1 << 16;
  if (call.input(0).size == 0 || call.input(1).size == 0 || call.input(1).shape[0] > most_terms) return false;
  const Dense<float> a(call, 0);
  const std::optional<float> low = low_end(a.begin(), call.input(0).size);
  if (!low) return false;
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni")) {
    ByteProduct<std::uint8_t>(call, a.begin(), *low).run();
    return true;
  }
#endif
  ByteProduct<std::int16_t>(call, a.begin(), *low).run();
  return true;
#endif
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(multiply_bytes);

void byte_matmul(const KernelCall& call) {
  if (!HWY_DYNAMIC_DISPATCH(multiply_bytes)(call)) run_on_reference(call);
}

}  // namespace ndtape::detail::cpu
#endif
