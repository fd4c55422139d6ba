// Quantised convolutions with output channels in the lanes. The input is made unsigned and padded with its zero point,
// a band of rows at a time, so that a window is a few runs of adjacent bytes. The zero point's share of each sum is
// taken off the bias beforehand, and sums are rounded to bytes in their registers.

#include "backends/cpu/conv/byte_layers.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/conv/channel_lanes.hpp"
#include "backends/cpu/gemm/quantized.hpp"
#include "backends/cpu/simd.hpp"
#include "runtime/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/byte_layers.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/byte_products-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR
using namespace byte_products;

constexpr tiles::Wide<float> floats;
constexpr hn::Rebind<uint8_t, tiles::Wide<int32_t>> low_bytes;

HWY_INLINE auto truncated(Words x) {
#if HWY_TARGET == HWY_AVX3
  return hn::Vec<decltype(low_bytes)>{_mm512_maskz_cvtepi32_epi8(0xffff, x.raw)};
#else
  return hn::TruncateTo(low_bytes, hn::BitCast(tiles::Wide<std::uint32_t>(), x));
#endif
}

/// A channel's zero point, less the middle of its dtype's range.
int skew_of(const RawArray& zero, int64_t channel) {
  const uint8_t byte = zero.data<const uint8_t>()[zero.shape.empty() ? 0 : channel * zero.strides[0]];
  return (zero.dtype == DType::int8 ? byte ^ 128 : byte) - 128;
}

[[maybe_unused]] bool is_skewed(const ByteLayer& layer) {
  for (int64_t channel = 0; channel < layer.weight.shape[0]; ++channel) {
    if (skew_of(layer.weight_zero, channel) != 0) return true;
  }
  return false;
}

/// Weights of 16 bits have their zero points taken off. Those of 8 bits have no room for that, so with `Skewed` each
/// sum starts less its channel's skew times the sum of its window.
template <Terms Kind, bool Depthwise, bool Skewed = false> class PackedLayer {
 public:
  explicit PackedLayer(const ByteLayer& layer)
      : down_(WindowAxis::of(-2, layer.p, layer.x, layer.weight.shape, layer.p.size)),
        across_(WindowAxis::of(-1, layer.p, layer.x, layer.weight.shape, layer.p.size)),
        inputs_(layer.x[1]),
        outputs_(layer.weight.shape[0]),
        taps_in_run_(Depthwise || across_.dilation > 1 ? 1 : across_.taps),
        runs_(down_.taps * across_.taps / taps_in_run_),
        run_words_(Depthwise ? 1 : (taps_in_run_ * inputs_ - 1) / terms_in_word + 1),
        flip_(layer.x_zero.dtype == DType::int8 ? 128 : 0),
        x_zero_(*layer.x_zero.data<const uint8_t>() ^ flip_),
        y_zero_(*layer.y_zero.data<const uint8_t>() ^ flip_),
        weights_(((outputs_ - 1) / width + 1) * runs_ * run_words_),
        bias_(tiles::round_up(outputs_, width)),
        skews_(Skewed ? bias_.size() : 0),
        scale_(bias_.size()) {
    for (int64_t channel = 0; channel < outputs_; ++channel) {
      const int64_t bias = layer.bias.data<const int32_t>()[channel * layer.bias.strides[0]];
      const int skew = skew_of(layer.weight_zero, channel);
      bias_[channel] = static_cast<int32_t>(bias - x_zero_ * pack(layer.weight, channel, skew));
      if constexpr (Skewed) skews_[channel] = skew;
      scale_[channel] = layer.scale.data<const float>()[channel * layer.scale.strides[0]];
    }
  }

  void run(const RawArray& x, uint8_t* y) const {
    const bool in_place = can_read_in_place(x);
    const int64_t rows = tiles::even_step(down_.outputs, std::max<int64_t>(pixels_in_band / across_.outputs, 4), 1);
    const int64_t cell_bytes = inputs_ * sizeof(Cell),
                  pitch = (in_place ? across_.size : across_.span(across_.outputs)) * cell_bytes;
    PoolVector<int64_t> pixels(rows * across_.outputs), offsets(runs_ * run_words_);
    for (int64_t row = 0, i = 0; row < rows; ++row) {
      for (int64_t column = 0; column < across_.outputs; ++column)
        pixels[i++] = row * down_.stride * pitch + column * across_.stride * cell_bytes;
    }
    for (int64_t i = 0, next = 0; i < down_.taps; ++i) {
      for (int64_t j = 0; j < across_.taps; j += taps_in_run_) {
        const int64_t run = i * down_.dilation * pitch + j * across_.dilation * cell_bytes;
        for (int64_t word = 0, count = run_words_; word < count; ++word) offsets[next++] = run + 4 * word;
      }
    }

    const int64_t bands = (down_.outputs - 1) / rows + 1, panels = (outputs_ - 1) / panel_width + 1;
    const int64_t cost = std::ssize(pixels) * (runs_ * run_words_ + 4) * 4 * panel_width / byte_products_per_addition;
    share_work(x.shape[0] * bands * panels, cost, [&](int64_t begin, int64_t end) HWY_ATTR {
      // A last word or vector may reach past the last cell.
      const Buffer<Cell> padded({in_place ? 0 : down_.span(rows) * across_.span(across_.outputs) * inputs_ + width});
      const Buffer<int32_t> totals({Skewed ? std::ssize(pixels) : 0});
      for (int64_t job = begin; job < end; ++job) {
        const int64_t example = job / panels / bands, row = job / panels % bands * rows;
        const int64_t count = std::min(rows, down_.outputs - row), channel = job % panels * panel_width;
        const uint8_t* const image = x.data<const uint8_t>() + example * x.strides[0];
        const bool is_new = job == begin || channel == 0;
        if (!in_place && is_new) pad_band(x, image, row, count, padded);
        const Band band{in_place ? image + down_.cell(row) * pitch : reinterpret_cast<const uint8_t*>(padded.begin()),
                        {pixels.data(), static_cast<std::size_t>(count * across_.outputs)},
                        {offsets.data(), offsets.size()},
                        y + (example * down_.outputs + row) * across_.outputs * outputs_,
                        totals.begin()};
        if (Skewed && is_new) sum_windows(band);
        run_panel<max_vectors>(band, channel);
      }
    });
  }

 private:
  static constexpr bool in_bytes = Kind != Terms::shorts;
  static constexpr int terms_in_word = in_bytes ? 4 : 2;
  static constexpr int64_t pixels_in_band = 256;
  /// A depthwise layer widens its bytes as it loads them.
  using Cell = std::conditional_t<in_bytes || Depthwise, uint8_t, std::uint16_t>;

  struct alignas(sizeof(Words)) Vector {
    std::uint32_t lanes[width];
  };
  struct Band {
    const uint8_t* x;
    /// In bytes: where each window starts, and each word within a window.
    std::span<const int64_t> pixels, words;
    uint8_t* y;
    /// The sum of each window, if the weights are skewed.
    int32_t* totals;
  };

  /// A panel has, for each word of each run, a vector for each `width` of its channels. Gives the sum of
  /// the weights less their zero point.
  int64_t pack(const RawArray& weight, int64_t channel, int skew) {
    const int64_t first = channel / panel_width * panel_width;
    const int64_t vectors = (std::min(panel_width, outputs_ - first) - 1) / width + 1;
    Vector* const panel = &weights_[first / width * runs_ * run_words_ + (channel - first) / width];
    const int64_t inputs = weight.shape[1], input_stride = weight.strides[1];
    const int flip = weight.dtype == DType::int8 ? 128 : 0;
    constexpr int bits = 32 / terms_in_word;
    int64_t sum = 0;
    for (int64_t tap = 0; tap < down_.taps * across_.taps; ++tap) {
      const uint8_t* const from =
          weight.data<const uint8_t>() + (channel * weight.strides[0] + tap / across_.taps * weight.strides[-2] +
                                          tap % across_.taps * weight.strides[-1]);
      Vector* const run = panel + tap / taps_in_run_ * run_words_ * vectors;
      for (int64_t i = 0, term = tap % taps_in_run_ * inputs; i < inputs; ++i, ++term) {
        const int byte = (from[i * input_stride] ^ flip) - 128, value = in_bytes ? byte : byte - skew;
        sum += byte - skew;
        run[term / terms_in_word * vectors].lanes[channel % width] |= (value & ((1U << bits) - 1))
                                                                      << (term % terms_in_word * bits);
      }
    }
    return sum;
  }

  bool can_read_in_place(const RawArray& x) const {
    const auto is_unpadded = [](const WindowAxis& a) { return a.before == 0 && a.span(a.outputs) <= a.size; };
    return sizeof(Cell) == 1 && flip_ == 0 && is_unpadded(down_) && is_unpadded(across_) && x.strides[1] == 1 &&
           x.strides[-1] == inputs_ && (x.shape.rank() == 3 || x.strides[2] == across_.size * inputs_) &&
           inputs_ % (Depthwise ? width : terms_in_word) == 0;
  }

  HWY_NOINLINE void pad_band(const RawArray& x, const uint8_t* image, int64_t row, int64_t rows,
                             const Buffer<Cell>& band) const {
    const int64_t span = across_.span(across_.outputs);
    const auto [begin, end] = across_.seen(0, across_.outputs);
    Cell* to = band.begin();
    for (int64_t i = down_.cell(row), last = i + down_.span(rows); i < last; ++i, to += span * inputs_) {
      if (!down_.is_inside(i) || begin == end) {
        std::fill_n(to, span * inputs_, x_zero_);
        continue;
      }
      Cell* const inside = std::fill_n(to, (begin + across_.before) * inputs_, x_zero_);
      copy_row(image + (i * x.strides[-2] + begin * x.strides[-1]), x.strides[-1], x.strides[1], end - begin, inside);
      std::fill(inside + (end - begin) * inputs_, to + span * inputs_, x_zero_);
    }
  }

  void copy_row(const uint8_t* HWY_RESTRICT from, int64_t step, int64_t plane, int64_t count,
                Cell* HWY_RESTRICT to) const {
    const int64_t channels = inputs_;
    const uint8_t flip = flip_;
    if (plane == 1 && step == channels) {
      if (sizeof(Cell) == 1 && flip == 0) return void(std::memcpy(to, from, count * channels));
      for (int64_t i = 0; i < count * channels; ++i) to[i] = from[i] ^ flip;
      return;
    }
    int64_t done = 0;
    if constexpr (sizeof(Cell) == 1) {
      // The planes of a colour image.
      const hn::Full128<uint8_t> d;
      const auto load = [&](int64_t at) HWY_ATTR { return hn::Xor(hn::LoadU(d, from + at), hn::Set(d, flip)); };
      for (; channels == 3 && step == 1 && done + 16 <= count; done += 16)
        hn::StoreInterleaved3(load(done), load(done + plane), load(done + 2 * plane), d, to + 3 * done);
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t i = done; i < count; ++i) to[i * channels + channel] = from[channel * plane + i * step] ^ flip;
    }
  }

  HWY_NOINLINE void sum_windows(const Band& band) const {
    const tiles::Wide<uint8_t> bytes;
    const int64_t count = taps_in_run_ * inputs_, whole = count - count % (4 * width);
    const auto add = [](Words sum, auto cells) HWY_ATTR {
      return add_products<Kind>(sum, hn::BitCast(words, cells), hn::Set(words, 0x01010101));
    };
    for (int64_t pixel = 0; pixel < std::ssize(band.pixels); ++pixel) {
      Words sum = hn::Zero(words);
      for (int64_t run = 0; run < runs_; ++run) {
        const uint8_t* const cells = band.x + (band.pixels[pixel] + band.words[run * run_words_]);
        for (int64_t i = 0; i < whole; i += 4 * width) sum = add(sum, hn::LoadU(bytes, cells + i));
        if (whole < count) sum = add(sum, load_partial(bytes, cells + whole, count - whole));
      }
      band.totals[pixel] = hn::GetLane(hn::SumOfLanes(words, sum));
    }
  }

  template <int Vectors> HWY_NOINLINE void run_panel(const Band& band, int64_t channel) const {
    if constexpr (Vectors > 1) {
      if (outputs_ - channel <= (Vectors - 1) * width) return run_panel<Vectors - 1>(band, channel);
    }
    const auto* const weights = reinterpret_cast<const int32_t*>(&weights_[channel / width * runs_ * run_words_]);
    const int64_t count = std::ssize(band.pixels);
    int64_t pixel = 0;
    for (; pixel + max_rows <= count; pixel += max_rows) run_tile<max_rows, Vectors>(band, weights, channel, pixel);
    for (; pixel + 2 <= count; pixel += 2) run_tile<2, Vectors>(band, weights, channel, pixel);
    if (pixel < count) run_tile<1, Vectors>(band, weights, channel, pixel);
  }

  /// With more than one loop, GCC keeps the sums in memory.
  template <int Rows, int Vectors>
  HWY_NOINLINE void run_tile(const Band& band, const int32_t* weights, int64_t channel, int64_t pixel) const {
    constexpr int size = Rows * Vectors;
    Words sums[size];
    HWY_UNROLL(24)
    for (int s = 0; s < size; ++s) {
      const int64_t first = channel + s % Vectors * width;
      sums[s] = hn::LoadU(words, &bias_[first]);
      if constexpr (Skewed)
        sums[s] -= hn::Set(words, band.totals[pixel + s / Vectors]) * hn::LoadU(words, &skews_[first]);
    }
    const uint8_t* windows[Rows];
    HWY_UNROLL(6)
    for (int i = 0; i < Rows; ++i) windows[i] = band.x + (band.pixels[pixel + i] + (Depthwise ? channel : 0));
    const int64_t *word = band.words.data(), *const end = word + band.words.size();
    do {
      add_terms<Rows, Vectors>(sums, windows, *word, weights);
      weights += Vectors * width;
    } while (++word != end);
    uint8_t* const y = band.y + (pixel * outputs_ + channel);
    if constexpr (max_vectors > 2) {
      round_tile<Rows, Vectors>(sums, channel, y);
    } else {
      // With 16 registers, the constants of rounding would push sums out of them in the loop too.
      HWY_ALIGN int32_t stored[size * width];
      HWY_UNROLL(24)
      for (int s = 0; s < size; ++s) hn::Store(sums[s], words, stored + s * width);
      round_stored_tile<Rows, Vectors>(stored, channel, y);
    }
  }

  template <int Rows, int Vectors>
  HWY_NOINLINE void round_stored_tile(const int32_t* stored, int64_t channel, uint8_t* y) const {
    Words sums[Rows * Vectors];
    HWY_UNROLL(24)
    for (int s = 0; s < Rows * Vectors; ++s) sums[s] = hn::Load(words, stored + s * width);
    round_tile<Rows, Vectors>(sums, channel, y);
  }

  template <int Rows, int Vectors> HWY_INLINE void round_tile(const Words* sums, int64_t channel, uint8_t* y) const {
    const int64_t outputs = outputs_, last_count = std::min(width, outputs - channel - (Vectors - 1) * width);
    const auto low = hn::Set(floats, static_cast<float>(-y_zero_)),
               high = hn::Set(floats, static_cast<float>(255 - y_zero_));
    // Adding this rounds a small float to the nearest integer, which its lowest bits then hold.
    const auto shift = hn::Set(floats, 0x1.8p23F);
    const Words zero = hn::Set(words, y_zero_ ^ flip_);
    const float* const scale = &scale_[channel];
    HWY_UNROLL(24)
    for (int s = 0; s < Rows * Vectors; ++s) {
      const int v = s % Vectors;
      const auto scaled = hn::ConvertTo(floats, sums[s]) * hn::LoadU(floats, scale + v * width);
      const auto bytes = truncated(hn::BitCast(words, hn::Min(hn::Max(scaled, low), high) + shift) + zero);
      uint8_t* const to = y + (s / Vectors * outputs + v * width);
      const bool is_whole = v < Vectors - 1 || (!tiles::masks_are_free && last_count == width);
      is_whole ? hn::StoreU(bytes, low_bytes, to) : store_partial(bytes, low_bytes, to, last_count);
    }
  }

  template <int Rows, int Vectors>
  HWY_INLINE static void add_terms(Words* sums, const uint8_t* const* windows, int64_t at, const int32_t* weights) {
    Words w[Vectors];
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) w[v] = hn::Load(words, weights + v * width);
    HWY_UNROLL(6)
    for (int i = 0; i < Rows; ++i) {
      int32_t word = 0;
      if constexpr (!Depthwise) std::memcpy(&word, windows[i] + at, sizeof word);
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) {
        const Words x = Depthwise ? hn::PromoteTo(words, hn::LoadU(low_bytes, windows[i] + (at + v * width)))
                                  : hn::Set(words, word);
        sums[i * Vectors + v] = add_products<Kind>(sums[i * Vectors + v], x, w[v]);
      }
    }
  }

  WindowAxis down_, across_;
  int64_t inputs_, outputs_, taps_in_run_, runs_, run_words_;
  /// Flipping the top bit adds 128 to a signed byte. Both zero points have had that.
  uint8_t flip_, x_zero_, y_zero_;
  std::vector<Vector> weights_;
  std::vector<int32_t> bias_, skews_;
  std::vector<float> scale_;
};

template <class Packed> std::function<void(const KernelCall&)> kernel_of(const ByteLayer& layer) {
  return [packed = std::make_shared<const Packed>(layer)](const KernelCall& call) {
    packed->run(call.input(0), call.output().data<uint8_t>());
  };
}

template <Terms Kind> std::function<void(const KernelCall&)> kernel_by(const ByteLayer& layer) {
  return layer.p.groups > 1 ? kernel_of<PackedLayer<Kind, true>>(layer) : kernel_of<PackedLayer<Kind, false>>(layer);
}
#endif

bool has_vectors() { return HWY_TARGET != HWY_SCALAR; }

void pack_layer([[maybe_unused]] const ByteLayer& layer,
                [[maybe_unused]] std::function<void(const KernelCall&)>& kernel) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (has_vnni() && !is_skewed(layer)) {
    kernel = kernel_by<Terms::unsigned_bytes>(layer);
  } else if (has_vnni() && layer.p.groups == 1) {
    kernel = kernel_of<PackedLayer<Terms::unsigned_bytes, false, true>>(layer);
  } else {
    kernel = kernel_by<Terms::shorts>(layer);
  }
#elif HWY_TARGET != HWY_SCALAR
  kernel = kernel_by<Terms::shorts>(layer);
#endif
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(has_vectors);
HWY_EXPORT(pack_layer);

bool can_pack(const ByteLayer& layer) {
  const std::int64_t outputs = layer.weight.shape[0], groups = layer.p.groups;
  if (layer.x.rank() > 4 || (groups > 1 && (groups != outputs || groups != layer.x[1])) ||
      layer.scale.dtype != DType::float32 || !HWY_DYNAMIC_DISPATCH(has_vectors)())
    return false;
  for (std::int64_t i = 0; i < outputs; ++i) {
    if (!std::isfinite(layer.scale.data<const float>()[i * layer.scale.strides[0]])) return false;
  }
  // A padded band must not be mostly padding, nor a step be far past the plane.
  return std::ranges::all_of(std::array{-2, -1}, [&](int axis) {
    const WindowAxis a = WindowAxis::of(axis, layer.p, layer.x, layer.weight.shape, layer.p.size);
    const std::int64_t most = 2 * (a.size + a.taps);
    return a.stride <= most && a.dilation <= most && a.span(a.outputs) <= most;
  });
}

std::function<void(const KernelCall&)> packed_kernel(const ByteLayer& layer) {
  std::function<void(const KernelCall&)> kernel;
  HWY_DYNAMIC_DISPATCH(pack_layer)(layer, kernel);
  return kernel;
}

}  // namespace ndtape::detail::cpu
#endif
