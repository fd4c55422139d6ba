// A lane of 32 bits holds two or four consecutive terms, which one instruction multiplies and adds. Terms of 16 bits
// have their zero points taken off as they are packed. Those of 8 bits have no room for that, so their sums start from
//
//   -a_zero * (the sum of a column of b, less k * b_zero) - b_zero * (the sum of a row of a).

#include "backends/cpu/gemm/byte_gemm.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/simd.hpp"
#include "backends/dense.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/byte_gemm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/gemm/byte_products-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int32_t, std::int64_t, std::uint8_t;

HWY_INLINE int32_t value_of(uint8_t byte, bool is_signed) { return is_signed ? (byte ^ 128) - 128 : byte; }

#if HWY_TARGET != HWY_SCALAR
using namespace byte_products;

/// Packs a block of b that stays in the L2 cache, and passes the rows of a over it a tile at a time.
template <Terms Kind> class PackedProduct {
 public:
  explicit PackedProduct(const ByteProduct& p)
      : p_(p),
        most_terms_(block_depth(p)),
        panel_stride_((most_terms_ / terms_in_word + 1) * panel_width),
        panels_(std::min(block_words / panel_stride_, (p.n - 1) / panel_width + 1)),
        packed_b_({panels_, panel_stride_}),
        b_zeros_({panels_, panel_width}),
        b_sums_({panels_, panel_width}),
        packed_a_({max_rows, most_terms_}) {
    for (int64_t i = 0; i < (p.a.zero_stride == 0 ? 1 : p.m); ++i)
      has_a_zero_ |= p.a.zero_points[i * p.a.zero_stride] != 0;
  }

  void run() {
    for (column_ = 0; column_ < p_.n; column_ += columns_) {
      columns_ = std::min(panels_ * panel_width, p_.n - column_);
      read_b_zeros();
      for (term_ = 0; term_ < p_.k; term_ += terms_) {
        terms_ = std::min(most_terms_, p_.k - term_);
        pack_b();
        int64_t row = 0;
        for (; p_.m - row >= max_rows - 1; row += max_rows) multiply_rows<max_rows>(row);
        for (; row < p_.m; row += 2) multiply_rows<2>(row);
      }
    }
  }

 private:
  static constexpr bool in_bytes = Kind != Terms::shorts;
  using Term = std::conditional_t<in_bytes, uint8_t, std::int16_t>;
  static constexpr int term_bits = 8 * sizeof(Term), terms_in_word = 32 / term_bits;
  static constexpr int64_t block_words = 80 << 10;

  struct Row {
    const Term* terms;
    int32_t zero, sum;
  };

  /// With few rows the time goes into reading b, which is fastest along a few long rows of it.
  static int64_t block_depth(const ByteProduct& p) {
    const int64_t most = p.m <= int64_t{2} * max_rows ? 64 : 2048, blocks = (p.k - 1) / most + 1;
    return ((p.k - 1) / blocks / 4 + 1) * 4;
  }
  int64_t depth() const { return (terms_ - 1) / terms_in_word + 1; }
  int64_t padded_columns() const { return ((columns_ - 1) / panel_width + 1) * panel_width; }
  /// Flipping the top bit adds 128 to a signed byte, or takes it off an unsigned one.
  uint8_t b_flip() const { return (in_bytes ? p_.a.is_signed == p_.b.is_signed : p_.b.is_signed) ? 128 : 0; }

  void read_b_zeros() {
    has_b_zero_ = false;
    std::fill_n(b_zeros_.begin(), padded_columns(), 0);
    for (int64_t j = 0; j < columns_; ++j) {
      const uint8_t zero = p_.b.zero_points[(column_ + j) * p_.b.zero_stride] ^ b_flip();
      b_zeros_[j] = value_of(zero, Kind == Terms::unsigned_bytes);
      has_b_zero_ |= zero != 0;
    }
  }

  /// One vector of words from `rows` by `columns` bytes. The terms past the last are zeros.
  HWY_INLINE static Words packed_words(const uint8_t* from, int64_t stride, int64_t rows, int64_t columns, Words flip,
                                       const int32_t* zeros) {
    const hn::Rebind<uint8_t, tiles::Wide<int32_t>> bytes;
    Words packed = hn::Zero(words);
    HWY_UNROLL(4)
    for (int t = 0; t < terms_in_word; ++t) {
      if (t >= rows) continue;
      const uint8_t* const row = from + t * stride;
      Words term = hn::PromoteTo(words, columns == width ? hn::LoadU(bytes, row) : load_partial(bytes, row, columns));
      term = hn::Xor(term, flip);
      if constexpr (!in_bytes) term = hn::And(term - hn::LoadU(words, zeros), hn::Set(words, 0xffff));
      packed = hn::Or(packed, hn::ShiftLeftSame(term, t * term_bits));
    }
    return packed;
  }

  HWY_NOINLINE void pack_b() const {
    const Words flip = hn::Set(words, b_flip());
    const int64_t stride = p_.b.row_stride, columns = columns_, padded = padded_columns(), panel_stride = panel_stride_;
    const int32_t* const zeros = b_zeros_.begin();
    for (int64_t word = 0; word < depth(); ++word) {
      const uint8_t* const from = p_.b.data + ((term_ + word * terms_in_word) * stride + column_);
      const int64_t rows = terms_ - word * terms_in_word;
      int32_t* to = packed_b_.begin() + word * panel_width;
      int64_t j = 0;
      for (; rows >= terms_in_word && j + panel_width <= columns; j += panel_width, to += panel_stride) {
        HWY_UNROLL(4)
        for (int64_t v = 0; v < panel_width; v += width)
          hn::StoreU(packed_words(from + j + v, stride, terms_in_word, width, flip, zeros + j + v), words, to + v);
      }
      for (; j < padded; j += panel_width, to += panel_stride) {
        for (int64_t v = 0; v < panel_width; v += width) {
          const int64_t count = std::min(width, columns - j - v);
          hn::StoreU(count > 0 ? packed_words(from + j + v, stride, rows, count, flip, zeros + j + v) : hn::Zero(words),
                     words, to + v);
        }
      }
    }
    if (in_bytes && has_a_zero_) sum_columns();
  }

  void sum_columns() const {
    const Words ones = hn::Set(words, 0x01010101), count = hn::Set(words, static_cast<int32_t>(terms_));
    for (int64_t j = 0; j < columns_; j += panel_width) {
      const int32_t* const panel = packed_b_.begin() + j / panel_width * panel_stride_;
      Words sums[max_vectors];
      HWY_UNROLL(4)
      for (int v = 0; v < max_vectors; ++v) sums[v] = hn::Neg(count * hn::LoadU(words, &b_zeros_[j + v * width]));
      for (int64_t at = 0, end = depth() * panel_width; at < end; at += panel_width) {
        HWY_UNROLL(4)
        for (int v = 0; v < max_vectors; ++v)
          sums[v] = add_products<Kind>(sums[v], ones, hn::LoadU(words, panel + (at + v * width)));
      }
      HWY_UNROLL(4)
      for (int v = 0; v < max_vectors; ++v) hn::StoreU(sums[v], words, &b_sums_[j + v * width]);
    }
  }

  static int32_t sum_of(const uint8_t* terms, int64_t count) {
    const tiles::Wide<uint8_t> bytes;
    const Words ones = hn::Set(words, 0x01010101);
    Words sums = hn::Zero(words);
    for (int64_t l = 0; l < count; l += 4 * width) {
      const auto x = l + 4 * width <= count ? hn::LoadU(bytes, terms + l) : load_partial(bytes, terms + l, count - l);
      sums += add_products<Kind>(hn::Zero(words), hn::BitCast(words, x), ones);
    }
    return hn::GetLane(hn::SumOfLanes(words, sums));
  }

  /// Bytes that fill whole words are read where they lie.
  Row row_of_a(int64_t row, Term* HWY_RESTRICT room) const {
    const uint8_t* const HWY_RESTRICT from = p_.a.data + (row * p_.a.row_stride + term_);
    const uint8_t zero = p_.a.zero_points[row * p_.a.zero_stride];
    const int64_t count = terms_;
    if constexpr (in_bytes) {
      if (count % terms_in_word != 0) std::fill(std::copy_n(from, count, room), room + depth() * terms_in_word, 0);
      return {count % terms_in_word != 0 ? room : from, value_of(zero, p_.a.is_signed),
              has_b_zero_ ? sum_of(from, count) : 0};
    } else {
      const int flip = p_.a.is_signed ? 128 : 0;
      for (int64_t l = 0; l < count; ++l) room[l] = static_cast<Term>((from[l] ^ flip) - (zero ^ flip));
      std::fill(room + count, room + depth() * terms_in_word, 0);
      return {room, 0, 0};
    }
  }

  /// Rows past the last repeat it, and are not stored.
  template <int Rows> HWY_NOINLINE void multiply_rows(int64_t first) const {
    const int64_t count = std::min<int64_t>(Rows, p_.m - first);
    Row rows[Rows];
    for (int i = 0; i < Rows; ++i) rows[i] = i < count ? row_of_a(first + i, &packed_a_[i * most_terms_]) : rows[0];
    for (int64_t j = 0; j < columns_; j += panel_width) {
      int32_t* const c = p_.c + (first * p_.c_row_stride + column_ + j);
      const int64_t columns = std::min(panel_width, columns_ - j);
      if (count == Rows && columns == panel_width) {
        multiply_tile(rows, j, c, p_.c_row_stride);
        continue;
      }
      int32_t tile[Rows * panel_width] = {};
      for (int i = 0; term_ > 0 && i < count; ++i)
        std::copy_n(c + i * p_.c_row_stride, columns, tile + i * panel_width);
      multiply_tile(rows, j, tile, panel_width);
      for (int i = 0; i < count; ++i) std::copy_n(tile + i * panel_width, columns, c + i * p_.c_row_stride);
    }
  }

  template <int Rows>
  HWY_NOINLINE void multiply_tile(const Row (&rows)[Rows], int64_t column, int32_t* c, int64_t stride) const {
    constexpr int size = Rows * max_vectors;
    Words sums[size];
    HWY_UNROLL(24)
    for (Words& sum : sums) sum = hn::Zero(words);
    const auto take_off = [&](int32_t Row::*of_row, const int32_t* of_columns) HWY_ATTR {
      HWY_UNROLL(24)
      for (int s = 0; s < size; ++s)
        sums[s] -=
            hn::Set(words, rows[s / max_vectors].*of_row) * hn::LoadU(words, of_columns + s % max_vectors * width);
    };
    if (in_bytes && has_a_zero_) take_off(&Row::zero, &b_sums_[column]);
    if (in_bytes && has_b_zero_) take_off(&Row::sum, &b_zeros_[column]);
    const int32_t* panel = packed_b_.begin() + column / panel_width * panel_stride_;
    const int64_t end = terms_;
    int64_t l = 0;
    do {
      Words b[max_vectors];
      HWY_UNROLL(4)
      for (int v = 0; v < max_vectors; ++v) b[v] = hn::LoadU(words, panel + v * width);
      HWY_UNROLL(6)
      for (int i = 0; i < Rows; ++i) {
        int32_t word = 0;
        std::memcpy(&word, rows[i].terms + l, sizeof word);
        HWY_UNROLL(4)
        for (int v = 0; v < max_vectors; ++v)
          sums[i * max_vectors + v] = add_products<Kind>(sums[i * max_vectors + v], hn::Set(words, word), b[v]);
      }
      panel += panel_width;
    } while ((l += terms_in_word) < end);
    const bool accumulate = term_ > 0;
    HWY_UNROLL(24)
    for (int s = 0; s < size; ++s) {
      int32_t* const place = c + (s / max_vectors * stride + s % max_vectors * width);
      hn::StoreU(accumulate ? sums[s] + hn::LoadU(words, place) : sums[s], words, place);
    }
  }

  ByteProduct p_;
  int64_t most_terms_, panel_stride_, panels_;
  Buffer<int32_t> packed_b_, b_zeros_, b_sums_;
  Buffer<Term> packed_a_;
  bool has_a_zero_ = false, has_b_zero_ = false;
  /// The block of b that is packed.
  int64_t column_ = 0, columns_ = 0, term_ = 0, terms_ = 0;
};
#endif

void multiply_bytes(const ByteProduct& p) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (may_have_vnni) {
    if (has_vnni() && p.a.is_signed) return PackedProduct<Terms::signed_bytes>(p).run();
    if (has_vnni()) return PackedProduct<Terms::unsigned_bytes>(p).run();
  }
  PackedProduct<Terms::shorts>(p).run();
#else
  const auto term = [](const ByteMatrix& x, int64_t row, int64_t column, int64_t channel) {
    return value_of(x.data[row * x.row_stride + column], x.is_signed) -
           value_of(x.zero_points[channel * x.zero_stride], x.is_signed);
  };
  for (int64_t i = 0; i < p.m; ++i) {
    for (int64_t j = 0; j < p.n; ++j) {
      int64_t sum = 0;
      for (int64_t l = 0; l < p.k; ++l) sum += int64_t{term(p.a, i, l, i)} * term(p.b, l, j, j);
      p.c[i * p.c_row_stride + j] = static_cast<int32_t>(sum);
    }
  }
#endif
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(multiply_bytes);

void byte_gemm(const ByteProduct& product) { HWY_DYNAMIC_DISPATCH(multiply_bytes)(product); }

}  // namespace ndtape::detail::cpu
#endif
