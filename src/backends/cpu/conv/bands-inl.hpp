// Bands of planes with a vector of channels at each cell. Compiled once per target: include it after
// hwy/foreach_target.h.
#if defined(NDTAPE_KERNELS_CPU_BANDS_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef NDTAPE_KERNELS_CPU_BANDS_INL_HPP
#undef NDTAPE_KERNELS_CPU_BANDS_INL_HPP
#else
#define NDTAPE_KERNELS_CPU_BANDS_INL_HPP
#endif

#include <algorithm>

#include "backends/cpu/conv/channel_lanes.hpp"
#include "backends/cpu/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE::bands {

using std::int64_t;
using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
inline constexpr int64_t lanes = lane_count<D>;

/// So many rows of the padded input, each of `width` cells.
class Band {
 public:
  Band(const PlaneConvolution& c, int64_t most_rows, int64_t width)
      : c_(c), width_(width), turned_({most_rows * c.across.size, lanes}), padded_({most_rows * width, lanes}) {}

  /// Takes rows from `first` on, counted in the padded plane, of at most a vector of adjacent planes.
  const float* load(const float* planes, int64_t channels, int64_t first, int64_t rows) const {
    const D d;
    const int64_t columns = c_.across.size, top = first - c_.down.before;
    const int64_t begin = std::clamp<int64_t>(top, 0, c_.down.size), end = std::clamp(top + rows, begin, c_.down.size);
    copy_transposing<true>(d, (end - begin) * columns, channels, planes + begin * columns, c_.down.size * columns,
                           turned_.begin(), lanes);
    const int64_t left = std::clamp<int64_t>(c_.across.before, 0, width_);
    const int64_t right = std::clamp(c_.across.before + columns, left, width_);
    for (int64_t row = top; row < top + rows; ++row) {
      float* const to = padded_.begin() + (row - top) * width_ * lanes;
      const int64_t source = (row - begin) * columns - c_.across.before,
                    filled = row < begin || row >= end ? left : right;
      for (int64_t x = 0; x < width_; ++x) {
        const V cell = x >= left && x < filled ? hn::LoadU(d, turned_.begin() + (source + x) * lanes) : hn::Zero(d);
        hn::StoreU(cell, d, to + x * lanes);
      }
    }
    return padded_.begin();
  }

 private:
  const PlaneConvolution& c_;
  int64_t width_;
  Buffer<float> turned_, padded_;
};

/// Writes whole rows of outputs, from `first` on, to adjacent planes.
inline void store_rows(const PlaneConvolution& c, const float* band, float* planes, int64_t channels, int64_t first,
                       int64_t rows) {
  const int64_t columns = c.across.outputs;
  copy_transposing<false>(D(), channels, rows * columns, band, lanes, planes + first * columns,
                          c.down.outputs * columns);
}

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE::bands
HWY_AFTER_NAMESPACE();

#endif
