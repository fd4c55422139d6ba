// packed_linear without unpacking the weight. A lane holds one word of 32 bits, whose integers share a block, and
// masks give them in turn. Few rows take dot products with a row of words in the lanes. For more, the words are
// transposed and dequantised a panel at a time, for the product of floats.

#include <algorithm>
#include <bit>
#include <cstdint>

#include "backends/cpu/gemm/gemm.hpp"
#include "backends/cpu/gemm/quantized.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/dense.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/packed_linear.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/gemm/gemm_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR
using std::int32_t, std::int64_t, std::uint32_t;
using Floats = hn::Vec<tiles::Wide<float>>;
using Words = hn::Vec<tiles::Wide<uint32_t>>;

constexpr tiles::Wide<float> floats;
constexpr tiles::Wide<uint32_t> words;
constexpr int64_t width = tiles::lanes<float>;

template <int Bits> class PackedWeight {
 public:
  PackedWeight(const KernelCall& call, const NDArray& weight, int64_t block)
      : x_(call, 0),
        scales_(call, 2),
        weight_(raw(weight).data<const uint32_t>()),
        y_(call.output().data<float>()),
        k_(call.input(0).shape[-1]),
        m_(call.input(0).size / k_),
        n_(weight.shape()[0]),
        depth_((k_ - 1) / terms + 1),
        row_stride_(weight.shape()[1] / 4),
        blocks_(call.input(2).shape[1]),
        block_shift_(std::countr_zero(static_cast<uint32_t>(block / terms))) {
    if (call.num_inputs() == 4)
      zeros_ = dense_input(call, 3, call.input(3).dtype == DType::uint8 ? DType::uint8 : DType::float32);
  }

  void run() const {
    constexpr int64_t most_for_dots = 12;
    m_ <= most_for_dots ? multiply_by_dots() : multiply_by_panels();
  }

 private:
  static constexpr int terms = 32 / Bits;
  /// How many rows of the weight share each load of x.
  static constexpr int together = tiles::max_vectors;

  /// The integers at one place of the words, less their zero points. Scaling by a power of 2 is exact, and spares a
  /// shift.
  HWY_INLINE static Floats centred(Words packed, int place, Floats zero) {
    const tiles::Wide<int32_t> signed_words;
    if (place == terms - 1)
      return hn::ConvertTo(floats, hn::BitCast(signed_words, hn::ShiftRight<32 - Bits>(packed))) - zero;
    const uint32_t unit = 1U << (place * Bits);
    const Words part = hn::And(packed, hn::Set(words, ((1U << Bits) - 1) * unit));
    return hn::MulSub(hn::ConvertTo(floats, hn::BitCast(signed_words, part)),
                      hn::Set(floats, 1 / static_cast<float>(unit)), zero);
  }

  void read_zeros(int64_t first, int64_t count, float* HWY_RESTRICT to) const {
    if (!zeros_.defined()) {
      std::fill_n(to, count, float{1 << (Bits - 1)});
    } else if (zeros_.dtype() == DType::uint8) {
      const std::uint8_t* const HWY_RESTRICT from = raw(zeros_).template data<const std::uint8_t>() + first;
      for (int64_t i = 0; i < count; ++i) to[i] = from[i];
    } else {
      std::copy_n(raw(zeros_).template data<const float>() + first, count, to);
    }
  }

  void multiply_by_dots() const {
    // Each row of x in the order in which the words give the weights, and then zeros.
    const int64_t length = ((depth_ - 1) / width + 1) * width * terms;
    const Buffer<float> x({m_, length});
    std::fill(x.begin(), x.end(), 0.F);
    for (int64_t i = 0; i < m_; ++i) {
      for (int64_t l = 0; l < k_; ++l) {
        const int64_t word = l / terms;
        x[i * length + (word / width * terms + l % terms) * width + word % width] = x_[i * k_ + l];
      }
    }
    share_work((n_ - 1) / together + 1, together * k_ * m_ / 2, [&](int64_t begin, int64_t end) HWY_ATTR {
      const Buffer<float> zeros({together * blocks_ + width});
      std::fill(zeros.begin(), zeros.end(), 0.F);
      for (int64_t j = begin * together; j < end * together; j += together) {
        if (zeros_.defined() || j == begin * together)
          read_zeros(j * blocks_, std::min<int64_t>(together, n_ - j) * blocks_, zeros.begin());
        int64_t i = 0;
        for (; i + 4 <= m_; i += 4) dots<4, together>(&x[i * length], length, j, zeros.begin(), y_ + i * n_);
        for (; i + 2 <= m_; i += 2) dots<2, together>(&x[i * length], length, j, zeros.begin(), y_ + i * n_);
        // One row of x stays in the cache, and the weight is then best read in order.
        for (int64_t c = 0; i < m_ && c < std::min<int64_t>(together, n_ - j); ++c)
          dots<1, 1>(&x[i * length], length, j + c, &zeros[c * blocks_], y_ + i * n_);
      }
    });
  }

  /// For `Columns` outputs of each row. Those past the last repeat it, and are not stored.
  template <int Rows, int Columns>
  HWY_NOINLINE void dots(const float* x, int64_t length, int64_t first, const float* zeros, float* y) const {
    const int64_t depth = depth_, shift = block_shift_, blocks = blocks_,
                  count = std::min<int64_t>(Columns, n_ - first);
    const auto block_of_lane = hn::IndicesFromVec(floats, hn::ShiftRightSame(hn::Iota(words, 0), block_shift_));
    const uint32_t* rows[Columns];
    const float* scales[Columns];
    for (int j = 0; j < Columns; ++j) {
      rows[j] = weight_ + (first + std::min<int64_t>(j, count - 1)) * row_stride_;
      scales[j] = &scales_[(first + std::min<int64_t>(j, count - 1)) * blocks];
    }
    Floats totals[Rows * Columns];
    HWY_UNROLL(16)
    for (Floats& total : totals) total = hn::Zero(floats);
    const auto add_words = [&]<bool Whole>(std::bool_constant<Whole>, int64_t word) HWY_ATTR {
      const int64_t block = word >> shift;
      Words packed[Columns];
      Floats scale[Columns], zero[Columns];
      HWY_UNROLL(4)
      for (int j = 0; j < Columns; ++j) {
        packed[j] = Whole ? hn::LoadU(words, rows[j] + word)
                          : load_partial(words, rows[j] + word, std::min(width, depth - word));
        scale[j] =
            hn::TableLookupLanes(Whole ? hn::LoadU(floats, scales[j] + block)
                                       : load_partial(floats, scales[j] + block, std::min(width, blocks - block)),
                                 block_of_lane);
        zero[j] = hn::TableLookupLanes(hn::LoadU(floats, zeros + (j * blocks + block)), block_of_lane);
      }
      if constexpr (Rows * Columns == 1) {
        // One row has no use for the dequantised weights, so its sums are scaled instead.
        Floats sum = hn::Zero(floats);
        HWY_UNROLL(16)
        for (int t = 0; t < terms; ++t)
          sum = hn::MulAdd(centred(packed[0], t, zero[0]), hn::LoadU(floats, x + (word * terms + t * width)), sum);
        totals[0] = hn::MulAdd(sum, scale[0], totals[0]);
        return;
      }
      HWY_UNROLL(16)
      for (int t = 0; t < terms; ++t) {
        HWY_UNROLL(4)
        for (int j = 0; j < Columns; ++j) {
          const Floats w = centred(packed[j], t, zero[j]) * scale[j];
          HWY_UNROLL(4)
          for (int i = 0; i < Rows; ++i) {
            const Floats factor = hn::LoadU(floats, x + (i * length + word * terms + t * width));
            totals[i * Columns + j] = hn::MulAdd(w, factor, totals[i * Columns + j]);
          }
        }
      }
    };
    // A load of scales may reach into the next rows.
    const int64_t scales_left = (n_ - first - count + 1) * blocks;
    int64_t word = 0;
    for (; word + width <= depth && (word >> shift) + width <= scales_left; word += width)
      add_words(std::true_type(), word);
    for (; word < depth; word += width) add_words(std::false_type(), word);
    HWY_UNROLL(16)
    for (int s = 0; s < Rows * Columns; ++s) {
      if (s % Columns < count)
        y[s / Columns * n_ + first + s % Columns] = hn::GetLane(hn::SumOfLanes(floats, totals[s]));
    }
  }

  static constexpr int64_t panel_depth = 256, panel_width = 192;

  void multiply_by_panels() const {
    const int64_t unit = tiles::max_columns<float>;
    share_work((n_ - 1) / unit + 1, unit * k_ * m_ / 4, [&](int64_t begin, int64_t end) HWY_ATTR {
      const Buffer<float> panel({panel_depth, panel_width}), zeros({panel_width, blocks_});
      const Buffer<float> scales_by_block({blocks_, panel_width}), zeros_by_block({blocks_, panel_width});
      for (int64_t j = begin * unit, last = std::min(end * unit, n_); j < last; j += panel_width) {
        const int64_t columns = std::min(panel_width, last - j);
        read_zeros(j * blocks_, columns * blocks_, zeros.begin());
        copy_transposing<true>(floats, blocks_, columns, zeros.begin(), blocks_, zeros_by_block.begin(), panel_width);
        copy_transposing<true>(floats, blocks_, columns, &scales_[j * blocks_], blocks_, scales_by_block.begin(),
                               panel_width);
        for (int64_t l = 0; l < k_; l += panel_depth) {
          dequantize(j, columns, l / terms, scales_by_block.begin(), zeros_by_block.begin(), panel.begin());
          gemm_serial<float>(m_, columns, std::min(panel_depth, k_ - l), {&x_[l], k_, 1},
                             {panel.begin(), panel_width, 1}, y_ + j, n_, l > 0);
        }
      }
    });
  }

  HWY_NOINLINE void dequantize(int64_t column, int64_t columns, int64_t first_word, const float* scales,
                               const float* zeros, float* panel) const {
    const int64_t count = std::min(panel_depth / terms, depth_ - first_word);
    uint32_t turned[panel_depth / terms * width];
    for (int64_t j = 0; j < columns; j += width) {
      copy_transposing<true>(words, count, std::min(width, columns - j),
                             weight_ + ((column + j) * row_stride_ + first_word), row_stride_, turned, width);
      // The processor cannot follow so many short runs, so it is told of those for the next panel.
      for (int64_t i = j; i < std::min(j + width, columns); ++i) {
        for (int64_t word = first_word + count; word < std::min(first_word + 2 * count, depth_); word += 16)
          hwy::Prefetch(weight_ + ((column + i) * row_stride_ + word));
      }
      for (int64_t word = 0; word < count; ++word) {
        const int64_t at = ((first_word + word) >> block_shift_) * panel_width + j;
        const Floats scale = hn::LoadU(floats, scales + at), zero = hn::LoadU(floats, zeros + at);
        const Words packed = hn::LoadU(words, turned + word * width);
        HWY_UNROLL(16)
        for (int t = 0; t < terms; ++t)
          hn::StoreU(centred(packed, t, zero) * scale, floats, panel + ((word * terms + t) * panel_width + j));
      }
    }
  }

  Dense<float> x_, scales_;
  NDArray zeros_;
  const uint32_t* weight_;
  float* y_;
  /// The depth and the row stride count words.
  int64_t k_, m_, n_, depth_, row_stride_, blocks_;
  /// From the number of a word to that of its block.
  int block_shift_;
};
#endif

/// Returns whether the layout of the blocks allows it.
bool multiply_packed([[maybe_unused]] const KernelCall& call) {
#if HWY_TARGET == HWY_SCALAR
  return false;
#else
  const Attrs attrs = call.attrs();
  const auto bits = attrs.get<int64_t>("bits"), block = attrs.get<int64_t>("block");
  if (block < 32 / bits || block > 1 << 30 || !std::has_single_bit(static_cast<uint32_t>(block)) ||
      call.input(1).shape[1] % 4 != 0)
    return false;
  NDArray weight = dense_input(call, 1, DType::uint8);
  if (reinterpret_cast<std::uintptr_t>(raw(weight).bytes()) % alignof(uint32_t) != 0) {
    weight = allocate(call.input(1).shape, DType::uint8);
    copy_elements(raw(weight), call.input(1));
  }
  if (bits == 2) PackedWeight<2>(call, weight, block).run();
  if (bits == 4) PackedWeight<4>(call, weight, block).run();
  if (bits == 8) PackedWeight<8>(call, weight, block).run();
  return true;
#endif
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(multiply_packed);

void add_packed_linear(const OpTable& table) {
  table.add_kernel("packed_linear", Backend::cpu, DType::float32, [](const KernelCall& call) {
    if (!HWY_DYNAMIC_DISPATCH(multiply_packed)(call)) run_on_reference(call);
  });
}

}  // namespace ndtape::detail::cpu
#endif
