// Moving data in and out of vectors. Compiled once per target: include it after hwy/foreach_target.h.
#if defined(NDTAPE_KERNELS_CPU_LANES_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef NDTAPE_KERNELS_CPU_LANES_INL_HPP
#undef NDTAPE_KERNELS_CPU_LANES_INL_HPP
#else
#define NDTAPE_KERNELS_CPU_LANES_INL_HPP
#endif

#include <algorithm>
#include <cstdint>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The number of lanes, which is a constant on every target that simd.hpp allows.
template <class D> inline constexpr int lane_count = static_cast<int>(hn::MaxLanes(D()));

/// Whether masked loads and stores leave the memory of the other lanes alone. Highway does not promise it for AVX2,
/// but compilers rely on it when they vectorise conditional accesses to 4- and 8-byte elements.
template <class D>
inline constexpr bool has_masked_access =
    HWY_TARGET == HWY_AVX3 ||
    (HWY_TARGET == HWY_AVX2 && sizeof(hn::TFromD<D>) >= 4 && sizeof(hn::TFromD<D>) * lane_count<D> >= 16);

/// Loads `count` elements, from none to a whole vector, and reads nothing past them. The other lanes are zero.
template <class D> HWY_INLINE hn::Vec<D> load_partial(D d, const hn::TFromD<D>* from, std::int64_t count) {
  if constexpr (has_masked_access<D>) {
    // A count of one byte spares FirstN its test for large ones.
    return hn::MaskedLoad(hn::FirstN(d, static_cast<std::uint8_t>(count)), d, from);
  } else {
    hn::TFromD<D> lanes[lane_count<D>];
    for (int i = 0; i < lane_count<D>; ++i) lanes[i] = i < count ? from[i] : hn::TFromD<D>{};
    return hn::LoadU(d, lanes);
  }
}

/// Stores the first `count` lanes, from none to all, and touches nothing past them.
template <class D> HWY_INLINE void store_partial(hn::Vec<D> v, D d, hn::TFromD<D>* to, std::int64_t count) {
  if constexpr (has_masked_access<D>) {
    hn::BlendedStore(v, hn::FirstN(d, static_cast<std::uint8_t>(count)), d, to);
  } else {
    hn::TFromD<D> lanes[lane_count<D>];
    hn::StoreU(v, d, lanes);
    for (int i = 0; i < lane_count<D>; ++i) {
      if (i < count) to[i] = lanes[i];
    }
  }
}

/// Transposes the square tile held in `rows`, in registers.
template <class D>
HWY_INLINE void transpose_tile([[maybe_unused]] D d, [[maybe_unused]] hn::Vec<D> (&rows)[lane_count<D>]) {
  static_assert(sizeof(hn::TFromD<D>) == 4 || sizeof(hn::TFromD<D>) == 8);
  constexpr int size = lane_count<D>;
  if constexpr (size > 1) {
#if HWY_TARGET != HWY_SCALAR
    // Interleaving works within 16-byte blocks and is cheap. It leaves one exchange of halves to do on AVX2; wider
    // vectors have a shuffle across the whole register.
    constexpr int block = 16 / sizeof(hn::TFromD<D>);
    constexpr int group = size == 2 * block ? block : size;
    constexpr int half = group / 2;
    hn::Vec<D> next[size];
    HWY_UNROLL(4)
    for (int round = 1; round < group; round *= 2) {
      HWY_UNROLL(8)
      for (int pair = 0; pair < size / 2; ++pair) {
        const int first = pair / half * group;
        const int i = pair % half;
        if constexpr (group <= block) {
          next[first + 2 * i] = hn::InterleaveLower(d, rows[first + i], rows[first + i + half]);
          next[first + 2 * i + 1] = hn::InterleaveUpper(d, rows[first + i], rows[first + i + half]);
        } else {
          next[i] = hn::ConcatEven(d, rows[2 * i + 1], rows[2 * i]);
          next[i + half] = hn::ConcatOdd(d, rows[2 * i + 1], rows[2 * i]);
        }
      }
      HWY_UNROLL(16)
      for (int i = 0; i < size; ++i) rows[i] = next[i];
    }
    if constexpr (group < size) {
      HWY_UNROLL(4)
      for (int i = 0; i < group; ++i) {
        rows[i] = hn::ConcatLowerLower(d, next[i + group], next[i]);
        rows[i + group] = hn::ConcatUpperUpper(d, next[i + group], next[i]);
      }
    }
#endif
  }
}

/// Reads a square tile and writes its transpose. Strides count elements from one row to the next.
template <class D>
HWY_INLINE void transpose_tile(D d, const hn::TFromD<D>* from, std::int64_t from_stride, hn::TFromD<D>* to,
                               std::int64_t to_stride) {
  hn::Vec<D> rows[lane_count<D>];
  HWY_UNROLL(16)
  for (int i = 0; i < lane_count<D>; ++i) rows[i] = hn::LoadU(d, from + i * from_stride);
  transpose_tile(d, rows);
  HWY_UNROLL(16)
  for (int i = 0; i < lane_count<D>; ++i) hn::StoreU(rows[i], d, to + i * to_stride);
}

/// Writes `rows` by `columns` elements that are the transpose of `from`, in squares of D's size. `from` is read in
/// order. If `Padded`, the rows of `to` may be filled up to whole vectors.
template <bool Padded, class D, class T>
void copy_transposing(D d, std::int64_t rows, std::int64_t columns, const T* from, std::int64_t from_stride, T* to,
                      std::int64_t to_stride) {
  constexpr std::int64_t size = lane_count<D>;
  for (std::int64_t j = 0; j < columns; j += size) {
    for (std::int64_t i = 0; i < rows; i += size) {
      const T* corner = from + (i + j * from_stride);
      const std::int64_t height = std::min(size, rows - i), width = std::min(size, columns - j);
      if (height == size && width == size) {
        transpose_tile(d, corner, from_stride, to + (i * to_stride + j), to_stride);
        continue;
      }
      hn::Vec<D> square[size];
      HWY_UNROLL(16)
      for (int v = 0; v < size; ++v)
        square[v] = v < width ? load_partial(d, corner + v * from_stride, height) : hn::Zero(d);
      transpose_tile(d, square);
      HWY_UNROLL(16)
      for (int v = 0; v < size; ++v) {
        if (v >= height) continue;
        T* row = to + ((i + v) * to_stride + j);
        Padded ? hn::StoreU(square[v], d, row) : store_partial(square[v], d, row, width);
      }
    }
  }
}

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
