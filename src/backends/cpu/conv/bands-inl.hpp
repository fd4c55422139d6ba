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
#include "backends/cpu/gemm/epilogue-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE::bands {

using std::int64_t;
using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
inline constexpr int64_t lanes = lane_count<D>;

/// Rows of one example with their channels last, from some channel on. The offset is that of the plane's first cell,
/// which need not be among them.
struct Band {
  float* at(int64_t y, int64_t x) const { return data + (offset + y * row + x * column); }

  float* data;
  int64_t offset, row, column;
};

/// Gives bands of images: in place if those have their channels last, and else a vector of channels in a buffer.
class Bands {
 public:
  Bands(const Images& images, int64_t most_rows, int64_t width)
      : images_(images), width_(width), turned_({images.has_channels_last() ? 0 : most_rows * width, lanes}) {}

  Band to_write(int64_t example, int64_t channel, int64_t first_row) const {
    if (images_.has_channels_last()) return {images_.at(example, channel), 0, images_.row, images_.column};
    return {turned_.begin(), -first_row * width_ * lanes, width_ * lanes, lanes};
  }
  void store(int64_t example, int64_t channel, int64_t channels, int64_t begin, int64_t end) const {
    if (images_.has_channels_last()) return;
    copy_transposing<false>(D(), channels, (end - begin) * width_, turned_.begin(), lanes,
                            images_.at(example, channel, begin), images_.channel);
  }

  Band load(int64_t example, int64_t channel, int64_t channels, std::pair<int64_t, int64_t> rows) const {
    if (!images_.has_channels_last()) {
      copy_transposing<true>(D(), (rows.second - rows.first) * width_, channels,
                             images_.at(example, channel, rows.first), images_.channel, turned_.begin(), lanes);
    }
    return to_write(example, channel, rows.first);
  }

 private:
  Images images_;
  int64_t width_;
  Buffer<float> turned_;
};

/// A bit for each of at most 32 cells, `step` apart, that lies within the plane.
inline unsigned cells_inside(const WindowAxis& axis, int64_t first, int64_t step, int count) {
  if (first >= 0 && first + (count - 1) * step < axis.size) return ~0U;
  unsigned inside = 0;
  for (int i = 0; i < count; ++i) inside |= static_cast<unsigned>(axis.is_inside(first + i * step)) << i;
  return inside;
}

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE::bands
HWY_AFTER_NAMESPACE();

#endif
